"""A `run` study from its settings to its report, for the command and for Python."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cllbench.errors import InputError
from cllbench.grid.config import RunConfig
from cllbench.grid.receipt import CommandOutput, Receipt
from cllbench.messages import recording, say
from cllbench.study.settings import load_settings

if TYPE_CHECKING:
    import pandas as pd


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
    from cllbench.study.results import load_studies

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

    from cllbench.grid.runner import plan_grid, run_grid
    from cllbench.grid.timing import estimate_grid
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
