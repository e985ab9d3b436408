"""A receipt shows that a command would change nothing, without loading torch, its data or its results."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cllbench.data.datasets.catalogue import dataset_path
from cllbench.files import write_atomically
from cllbench.grid.config import RunConfig
from cllbench.identity import content_key
from cllbench.messages import line_width
from cllbench.study.planning import versions

_RECEIPT_FORMAT = 1
_RECEIPT_NAME = ".receipt.json"
# A receipt covers these files of the checkout, and these of the output folder.
_CODE = ("cllbench/**/*.py", "theory/**/*.py")
_OUTPUTS = ("*", "store/**/*", "figures/*", "tables/*")


class CommandOutput(NamedTuple):
    """What the command told its user, apart from progress."""

    messages: list[str]
    summary: str


class Receipt:
    """What a command that left nothing undone read and wrote. Make it before anything is read."""

    def __init__(self, config: RunConfig, folder: Path) -> None:
        self._folder = folder
        # A plug-in may read anything, and so may a program that has loaded torch and now calls the command.
        self._inputs = None if config.plugin or "torch" in sys.modules else _inputs(config)

    def earlier(self) -> CommandOutput | None:
        """Return the last command's output if it was this command, and no file has been touched since."""
        try:
            kept = json.loads((self._folder / _RECEIPT_NAME).read_bytes())
            return CommandOutput(*kept["said"]) if self._inputs and kept["state"] == self._state() else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def keep(self, output: CommandOutput) -> None:
        if self._inputs:
            content = {"format": _RECEIPT_FORMAT, "state": self._state(), "said": output}
            write_atomically(self._folder / _RECEIPT_NAME, json.dumps(content))

    def _state(self) -> str:
        outputs = [path for pattern in _OUTPUTS for path in self._folder.glob(pattern)]
        return content_key(self._inputs, _stamps(p for p in outputs if p.name not in (_RECEIPT_NAME, "lock")))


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
    """Stamp each file. The time of its last change of status moves on even if its mtime is put back."""
    found = [(str(path.absolute()), path.stat()) for path in paths if path.is_file()]
    return sorted((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in found)
