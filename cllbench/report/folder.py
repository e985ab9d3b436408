"""Writing a report's files into a folder, with no file of the user's lost."""

import hashlib
import json
import re
import time
from pathlib import Path

from cllbench.files import write_atomically
from cllbench.messages import warn

_MANIFEST_FORMAT = 1
_MANIFEST = ".report-files.json"
_NAME = re.compile(r"((figures|tables)/)?\w[\w.-]*")


class ReportFolder:
    """Keeps a list of the files written, each with a hash: only such a file, unedited, is ever lost."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._earlier = self._listed()
        self._written: dict[str, str] = {}

    def write(self, files: dict[str, str | bytes]) -> None:
        contents = {
            name: c.encode(errors="replace") if isinstance(c, str) else c for name, c in files.items()
        }
        self._written |= {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        # Listed before they exist, so that a command killed here leaves no file unlisted.
        self._list(self._earlier | set(self._written.items()))
        for name, content in contents.items():
            if not self._holds(name, self._written[name]):
                self._keep_if_foreign(name)
                write_atomically(self.path / name, content)

    def remove_stale(self) -> None:
        for name, digest in self._earlier:
            if name not in self._written and self._holds(name, digest):
                (self.path / name).unlink(missing_ok=True)
        self._list(set(self._written.items()))

    def _keep_if_foreign(self, name: str) -> None:
        digests = (digest for listed, digest in self._earlier if listed == name)
        if (self.path / name).is_file() and not any(self._holds(name, digest) for digest in digests):
            kept = self.path / "replaced" / f"{time.time_ns()}-{Path(name).name}"
            kept.parent.mkdir(exist_ok=True)
            (self.path / name).rename(kept)
            warn(f"{self.path / name} was edited, or not written by a report; moved to {kept}")

    def _holds(self, name: str, digest: str) -> bool:
        if not (self.path / name).is_file():
            return False
        with (self.path / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == digest

    def _list(self, files: set[tuple[str, str]]) -> None:
        write_atomically(
            self.path / _MANIFEST, json.dumps({"format": _MANIFEST_FORMAT, "files": sorted(files)})
        )

    def _listed(self) -> set[tuple[str, str]]:
        try:
            files = json.loads((self.path / _MANIFEST).read_bytes())["files"]
            return {(name, str(digest)) for name, digest in files if _NAME.fullmatch(name)}
        except (OSError, ValueError, KeyError, TypeError):
            return set()
