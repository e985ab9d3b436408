"""A `run` study from its settings to its report, for the command and for Python.

A receipt shows that a command would change nothing, without loading torch, its data or its results.
"""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cllbench.data.datasets.catalogue import dataset_path
from cllbench.errors import InputError
from cllbench.files import write_atomically
from cllbench.grid.config import RunConfig
from cllbench.identity import content_key
from cllbench.messages import line_width, recording, say
from cllbench.study.planning import versions
from cllbench.study.settings import load_settings

if TYPE_CHECKING:
    import pandas as pd

_RECEIPT_FORMAT = 1
_RECEIPT_NAME = ".receipt.json"
# A receipt covers these files of the checkout, and these of the output folder.
_CODE = ("cllbench/**/*.py", "theory/**/*.py")
_OUTPUTS = ("*", "store/**/*", "figures/*", "tables/*")


def run(config: str | os.PathLike[str] | None = None, **flags: Any) -> "pd.DataFrame":
    """Do what `cllbench run` does, and return results.csv as a data frame.

    `config` is a TOML file or a preset. A flag has underscores for hyphens, and takes a value, a list or the
    command line's text. A cell that fails raises nothing: its `status` says why.
    """
    from cllbench.devices import usual_settings

    settings = run_settings(None if config is None else os.fspath(config), flags)
    with _plug_ins_forgotten(), usual_settings():
        execute(settings, may_spawn=False)
    return load(settings.out)


def load(folder: str | os.PathLike[str], *, all: bool = False) -> "pd.DataFrame":
    """Return the results of the last `run` into `folder` or, with `all`, of every one."""
    from cllbench.report.view import results_frame
    from cllbench.study.store import load_studies

    path = Path(folder).expanduser()
    study = load_studies([path], all).get("run")
    if study is None:
        raise InputError(f"{folder} holds no results of cllbench run")
    frame = results_frame(study, path).drop(columns="key")
    return frame.where(frame.notna()).infer_objects()


def run_settings(config: str | None, flags: Mapping[str, Any]) -> RunConfig:
    return load_settings(RunConfig, "run", config, flags)


def execute(settings: RunConfig, dry_run: bool = False, *, may_spawn: bool = True) -> int:
    """Run the study, and return how many cells failed. Nothing loads torch until there is work for it."""
    from cllbench.grid.reporter import start_reporter
    from cllbench.report.publishing import announce, output_folder

    folder = output_folder(settings.out, settings.data)
    receipt = None if dry_run else Receipt(settings, folder)
    if receipt and (earlier := receipt.earlier()):
        for line in earlier.messages:
            say(line)
        announce(earlier.summary, folder)
        return 0

    report = None if dry_run else start_reporter(folder, ahead=may_spawn)

    from cllbench.grid.runner import estimate_grid, plan_grid, run_grid
    from cllbench.study.store import Store

    with recording() as messages:
        grid = plan_grid(settings, may_spawn=may_spawn)
    if receipt is None or report is None:
        grid.describe()
        estimate_grid(grid, Store(folder, "run"))
        return 0
    with Store(folder, "run").writing() as store:
        failures = run_grid(grid, store)
        messages.append(grid.nothing_to_do)
        del grid  # the report needs the memory of its data and cells
        summary = report()
        if not failures:
            receipt.keep(CommandOutput(messages, summary))
    return failures


@contextmanager
def _plug_ins_forgotten() -> Iterator[None]:
    """Forget a plug-in file's methods and callbacks afterwards: they count only in its run."""
    from cllbench.methods.plugins import CALLBACKS
    from cllbench.methods.registry import METHODS

    registries: list[dict] = [METHODS, CALLBACKS]
    before = list(map(dict, registries))
    try:
        yield
    finally:
        for registry, content in zip(registries, before, strict=True):
            registry.clear()
            registry.update(content)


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
