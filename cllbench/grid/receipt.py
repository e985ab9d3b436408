"""Knowing that a command would change nothing, without loading torch, its data or its results."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cllbench.data.loading import dataset_path
from cllbench.files import write_atomically
from cllbench.grid.config import RunConfig
from cllbench.identity import content_key
from cllbench.messages import line_width
from cllbench.study.provenance import versions

_FORMAT = 1
_NAME = ".receipt.json"
_CODE = ("cllbench/**/*.py", "theory/**/*.py")
_OUTPUTS = ("*", "store/**/*", "figures/*", "tables/*")


class Said(NamedTuple):
    """What the command told its user, apart from progress."""

    messages: list[str]
    summary: str


class Receipt:
    """What a command that left nothing undone read and wrote. Make it before anything is read."""

    def __init__(self, config: RunConfig, folder: Path) -> None:
        self._folder = folder
        # A plug-in may read anything, and so may a program that has loaded torch and now calls the command.
        self._inputs = None if config.plugin or "torch" in sys.modules else _inputs(config)

    def earlier(self) -> Said | None:
        """None unless the last command here was this one, and no file has been touched since."""
        try:
            kept = json.loads((self._folder / _NAME).read_bytes())
            return Said(*kept["said"]) if self._inputs and kept["state"] == self._state() else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def keep(self, said: Said) -> None:
        if self._inputs:
            content = {"format": _FORMAT, "state": self._state(), "said": said}
            write_atomically(self._folder / _NAME, json.dumps(content))

    def _state(self) -> str:
        outputs = [path for pattern in _OUTPUTS for path in self._folder.glob(pattern)]
        return content_key(self._inputs, _stamps(p for p in outputs if p.name not in (_NAME, "lock")))


def _inputs(config: RunConfig) -> str | None:
    if config.encoder or config.image_size:  # the hub may change, and a table may name pictures anywhere
        return None
    files = [path for pattern in _CODE for path in Path(__file__).parents[2].glob(pattern)]
    for path in filter(None, map(dataset_path, config.data)):
        inside = list(path.glob("*"))
        # Folders of pictures may be linked and nested to any depth.
        if any(entry.is_dir() for entry in inside):
            return None
        files += [path, *inside]
    return content_key(config.model_dump(mode="json"), versions(), line_width(), _stamps(files))


def _stamps(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """The time of a file's last change of status moves on even if its time of writing is put back."""
    found = [(str(path.absolute()), path.stat()) for path in paths if path.is_file()]
    return sorted((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in found)
