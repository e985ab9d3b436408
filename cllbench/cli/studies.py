"""The commands that run studies, report on them, and list or check what is registered."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from cllbench.cli.flags import Flags, Plugins, flags_of, with_flags
from cllbench.data.tables.options import Reading
from cllbench.errors import InputError
from cllbench.grid.config import RunConfig
from theory.config import BoundsConfig, TheoryConfig

_MOST_REASONS = 5

Config = Annotated[str | None, Argument(help="A TOML file or a preset's name. Flags override it.")]


@with_flags(flags=flags_of(RunConfig))
def run(
    config: Config = None,
    *,
    flags: Flags,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the cells and a time estimate.")] = False,
) -> int:
    """Train a grid of methods over (K, L, n), and write the report."""
    from cllbench.grid.experiment import execute, run_settings

    failures = execute(run_settings(config, flags), dry_run)
    return 1 if failures else 0


@with_flags(flags=flags_of(TheoryConfig))
def theory(config: Config = None, *, flags: Flags) -> int:
    """Measure the estimation error, and test the paper's bounds or your own against it."""
    return _run_study(TheoryConfig, "theory", config, flags)


@with_flags(flags=flags_of(BoundsConfig))
def bounds(config: Config = None, *, flags: Flags) -> int:
    """Train nets, and set four bounds on their error beside the test error."""
    return _run_study(BoundsConfig, "bounds", config, flags)


def _run_study(kind: Any, section: str, config: str | None, flags: Flags) -> int:
    """Complete the grid, and write the report."""
    from cllbench.report.publishing import output_folder, publish
    from cllbench.study.settings import load_settings
    from theory.measure.completion import finished_experiment

    settings = load_settings(kind, section, config, flags)
    if settings.plugin:
        from cllbench.methods.plugins import load_plugins

        load_plugins(settings.plugin)
    folder = output_folder(settings.out, settings.data)
    with finished_experiment(settings, folder) as failed:
        publish([folder], folder)
    return 1 if failed else 0


def report(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Output folders of run, theory or bounds.")
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write. Needed with several folders.")
    ] = None,
    method: Annotated[
        str | None, Option(metavar="LIST", help="Only these methods or rows, in this order.")
    ] = None,
    metric: Annotated[
        str, Option(metavar="COLUMN", help="The score to compare by, such as sensitive_f1.")
    ] = "accuracy",
    reference: Annotated[
        str | None, Option(metavar="METHOD", help="Test the others against it. Default: the best.")
    ] = None,
    name: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Rename a method, row, model or data set. Repeat it for more."),
    ] = None,
    every_run: Annotated[bool, Option("--all", help="Every stored cell, not just the last run's.")] = False,
    sd: Annotated[
        bool, Option("--sd", help="Give standard deviations over seeds, not 95% intervals.")
    ] = False,
) -> None:
    """Write the tables, figures and page again from stored results. Several folders are merged."""
    distinct = {folder.resolve(): folder for folder in folders}
    if out is None and len(distinct) > 1:
        raise InputError("a report on several folders needs a folder of its own: add --out DIR")
    out = out or folders[0]
    if (out / "store").is_dir() and list(distinct) != [out.resolve()]:
        raise InputError(f"--out {out} holds a study with a report of its own: choose another folder")

    from cllbench.report.publishing import publish
    from cllbench.report.view import View

    publish(list(distinct.values()), out, View.of_flags(method, metric, reference, name or (), every_run, sd))


def status(folder: Annotated[Path, Argument(metavar="DIR", help="An output folder.")]) -> None:
    """Count the done, failed and missing cells of the last run, theory and bounds commands."""
    from collections import Counter

    from cllbench.messages import one_line, show
    from cllbench.study.results import load_studies
    from cllbench.study.store import MISSING

    for command, study in load_studies([folder]).items():
        done, failed, missing = study.counts()
        skipped = sum(len(plan.skipped) for plan in study.plans)
        show(f"{command}: {done} done, {failed} failed, {missing} missing, {skipped} skipped\n")
        reasons = Counter(r["status"] for r in study.records if r["status"] not in ("ok", MISSING))
        for reason, count in reasons.most_common(_MOST_REASONS):
            show(f"  {count} x {one_line(reason)}\n")


def list_names(plugin: Plugins = None) -> None:
    """Show the methods, models, data sets and presets."""
    from cllbench.data.datasets.catalogue import dataset_names
    from cllbench.messages import one_line, show
    from cllbench.methods.plugins import load_plugins
    from cllbench.methods.registry import METHODS
    from cllbench.models.registry import MODELS
    from cllbench.study.settings import presets

    load_plugins(plugin or ())
    methods = {
        name: f"{m.summary} ({f'{m.citation}; ' if m.citation else ''}needs {m.needs}"
        + (", if recorded)" if m.manages_without_shown else ")")
        + "".join(f"; {param}={','.join(map(str, values))}" for param, values in m.params.items())
        for name, m in METHODS.items()
    }
    models = {name: model.summary for name, model in MODELS.items()}
    tables = {"methods": methods, "models": models, "data sets": dataset_names(), "presets": presets()}
    width = max(len(name) for table in tables.values() for name in table)
    for heading, table in tables.items():
        show(f"{heading}:\n")
        for name, summary in table.items():
            show(one_line(f"  {name:{width}}  {summary}") + "\n")


@with_flags(reading=flags_of(Reading))
def check(
    plugin: Plugins = None,
    method: Annotated[
        str | None, Option(metavar="NAMES", help="Default: the plug-ins' methods, or else all.")
    ] = None,
    data: Annotated[str, Option(metavar="NAME", help="A data set, by name or path.")] = "gaussian",
    model: Annotated[str, Option(metavar="NAME", help="The model to train.")] = "mlp",
    label: Annotated[str | None, Option(metavar="COLUMN", help="A table's column of classes.")] = None,
    *,
    reading: Flags,
) -> int:
    """Run the conformance suite on methods."""
    from cllbench.data.datasets.sources import open_source
    from cllbench.grid.conformance import Conformance
    from cllbench.messages import one_line, show
    from cllbench.methods.plugins import load_plugins
    from cllbench.methods.registry import METHODS, method_named

    before = dict(METHODS) if plugin else {}
    load_plugins(plugin or ())
    names = [name for name, found in METHODS.items() if before.get(name) is not found]
    if method is not None:
        names = [method_named(name.strip().casefold()).name for name in method.split(",")]
    if not names:
        raise InputError("the plug-ins register no method")
    status, suite = 0, Conformance(open_source(data, label, Reading.of(reading)), model.strip().casefold())
    for name in names:
        found = list(suite.faults(name))
        status |= bool(found)
        for line in [f"FAILED {name}: {fault}" for fault in found] or [f"ok     {name}"]:
            show(one_line(line) + "\n")
    typer.echo(f"checked: {', '.join(suite.checks)}", err=True)
    return status
