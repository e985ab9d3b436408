"""The commands that run studies, report on them, and list or check what is registered."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from cllbench.cli.flags import Flags, Label, Plugins, reading_flags, with_flags
from cllbench.errors import InputError

_MOST_REASONS = 5


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


Text = str | None
Switch = bool | None


@with_flags(reading=reading_flags)
def run(
    config: Annotated[Text, typer.Argument(help="A TOML file or a preset; flags override it.")] = None,
    data: Annotated[Text, _option("LIST", "Names or paths. Default: digits.")] = None,
    label: Label = None,
    *,
    reading: Flags,
    sensitive: Annotated[Text, _option("LIST", "Sensitive classes, or `each`. Default: the last.")] = None,
    prior: Annotated[
        Text, _option("LIST", "Shares of the sensitive class. Default: `data`, its own.")
    ] = None,
    K: Annotated[Text, _option("LIST", "Insensitive classes. Default: all.", "--K")] = None,
    L: Annotated[Text, _option("LIST", "Labels shown to each row. Default: 1.", "--L")] = None,
    spread: Annotated[Text, _option("LIST", "Sizes are uniform on L-spread..L+spread. Default: 0.")] = None,
    skew: Annotated[Text, _option("LIST", "The last label's chance over the first's. Default: 1.")] = None,
    evasive: Annotated[Text, _option("LIST", "Rates of none for a shown own label. Default: 0.")] = None,
    careless: Annotated[Text, _option("LIST", "Rates of answers picked at random. Default: 0.")] = None,
    told: Annotated[Text, _option("LIST", "Whether those rates are known: yes (default), no.")] = None,
    n: Annotated[Text, _option("LIST", "Training rows. Default: all.")] = None,
    method: Annotated[
        Text, _option("LIST", "See `cllbench list`, or all. Default: fifteen, and plug-ins.")
    ] = None,
    param: Annotated[
        list[str] | None,
        _option("NAME=LIST", "Values to search for a method's parameter. Repeat it for more."),
    ] = None,
    phi: Annotated[Text, _option("LIST", "square, logistic, hinge, sigmoid or cross-entropy.")] = None,
    model: Annotated[Text, _option("LIST", "linear, mlp, cnn or resnet. Default: mlp.")] = None,
    seeds: Annotated[Text, _option("COUNT", "How many seeds. Default: 5.")] = None,
    first_seed: Annotated[Text, _option("SEED", "Default: 0.")] = None,
    epochs: Annotated[Text, _option("COUNT", "Default: 100.")] = None,
    lr: Annotated[
        Text, _option("LIST", "Rates to search. For adamw 1e-3,1e-2; 3e-4,2e-3 from 28 x 28.")
    ] = None,
    width: Annotated[Text, _option("LIST", "Hidden units of mlp and cnn, to search. Default: 128.")] = None,
    layers: Annotated[Text, _option("COUNT", "Hidden layers of mlp. Default: 1.")] = None,
    depth: Annotated[Text, _option("COUNT", "Layers of resnet, 6k+2. Default: 20.")] = None,
    batch_size: Annotated[Text, _option("COUNT", "Default: 256.")] = None,
    weight_decay: Annotated[Text, _option("LIST", "Values to search. For adamw 0.01.")] = None,
    optimizer: Annotated[Text, _option("NAME", "adamw (default), sgd or adadelta.")] = None,
    schedule: Annotated[Text, _option("NAME", "cosine (default), step or constant.")] = None,
    validation: Annotated[Text, _option("ROWS", "Validation rows: a number, or a share such as 0.2.")] = None,
    select: Annotated[Text, _option("RULE", "likelihood (default), caught, or answers.")] = None,
    precision: Annotated[Text, _option("TYPE", "fp32 (default) or bf16.")] = None,
    augment: Annotated[Switch, typer.Option(help="Flip and crop images. Default: for resnet.")] = None,
    device: Annotated[Text, _option("NAME", "auto (default), cpu, cuda or cuda:INDEX.")] = None,
    compile: Annotated[
        Switch, typer.Option(help="Use torch.compile on modules and on a GPU's losses.")
    ] = None,
    graphs: Annotated[Switch, typer.Option(help="On a GPU, replay each step as a CUDA graph.")] = None,
    deterministic: Annotated[Switch, typer.Option(help="Make runs on a GPU repeatable.")] = None,
    max_memory: Annotated[Text, _option("SIZE", "Split stacks to stay under this, such as 4GB.")] = None,
    workers: Annotated[Text, _option("COUNT", "Start a local Dask cluster.")] = None,
    scheduler: Annotated[Text, _option("ADDRESS", "Join a Dask cluster.")] = None,
    plugin: Plugins = None,
    save: Annotated[Text, _option("LIST", "Keep predictions, weights or both.")] = None,
    out: Annotated[Text, _option("DIR", "Default: results/local/latest.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the cells and a time estimate.")] = False,
) -> int:
    """Train a grid of methods over (K, L, n), and write the report."""
    flags = {name: value for name, value in locals().items() if name not in ("config", "reading", "dry_run")}
    from cllbench.grid.experiment import execute, run_settings

    flags |= reading | {"plugin": plugin or None, "param": param or None}
    failures = execute(run_settings(config, flags), dry_run)
    return 1 if failures else 0


def _flag(name: str, metavar: str, meaning: str, default: str = "") -> Any:
    """Flags arrive as text, and are checked together with a config's keys."""
    return Option(f"--{name}", metavar=metavar, help=meaning + (f" [default: {default}]" if default else ""))


Sensitive = Annotated[str | None, _flag("sensitive", "CLASS", "The sensitive class.", "the last")]
KeptClasses = Annotated[str | None, _flag("K", "4,9", "Insensitive classes to keep.", "all")]
Delta = Annotated[str | None, _flag("delta", "P", "The chance that a bound may fail.", "0.05")]
Out = Annotated[str | None, _flag("out", "DIR", "Where to write.", "results/local/latest")]


@with_flags(reading=reading_flags)
def theory(
    config: Annotated[str | None, Argument(help="A TOML file or a preset's name. Flags override it.")] = None,
    data: Annotated[str | None, _flag("data", "NAME|PATH", "The populations.", "digits")] = None,
    label: Label = None,
    *,
    reading: Flags,
    sensitive: Sensitive = None,
    classes: Annotated[str | None, _flag("class", "A,B", "linear, table or mlp.", "linear")] = None,
    B: Annotated[str | None, _flag("B", "1,5", "The class's norm limit.", "5")] = None,
    phi: Annotated[str | None, _flag("phi", "A,B", "square, logistic, hinge or sigmoid.", "square")] = None,
    K: KeptClasses = None,
    L: Annotated[str | None, _flag("L", "1,3", "Labels shown to each row.", "1,3")] = None,
    n: Annotated[str | None, _flag("n", "1e4,1e6", "Sample sizes.", "nine from 1e2 to 1e14")] = None,
    method: Annotated[
        str | None, _flag("method", "A,B", "Also cl-relu, cl-guided or supervised.", "cl,cl-released")
    ] = None,
    repeats: Annotated[
        str | None, _flag("repeats", "N", "Samples a point.", "100; logistic 10; mlp 5")
    ] = None,
    delta: Delta = None,
    seed: Annotated[str | None, _flag("seed", "N", "Seeds the samples and the signs.", "0")] = None,
    device: Annotated[str | None, _flag("device", "auto|cpu|cuda", "Where ascent runs.", "auto")] = None,
    plugin: Plugins = None,
    out: Out = None,
) -> int:
    """Measure the estimation error, and test the paper's bounds against it."""
    flags = dict(locals())
    flags["class"] = flags.pop("classes")
    from theory.config import TheoryConfig

    return _run_study(TheoryConfig, "theory", **flags)


@with_flags(reading=reading_flags)
def bounds(
    config: Annotated[str | None, Argument(help="A TOML file. Flags override it.")] = None,
    data: Annotated[str | None, _flag("data", "NAME|PATH", "The data sets.", "digits")] = None,
    label: Label = None,
    *,
    reading: Flags,
    sensitive: Sensitive = None,
    K: KeptClasses = None,
    L: Annotated[str | None, _flag("L", "1,3", "Labels shown to each row.", "1")] = None,
    n: Annotated[str | None, _flag("n", "500,all", "Rows with concealed labels.", "all")] = None,
    model: Annotated[str | None, _flag("model", "A,B", "linear or mlp.", "linear,mlp")] = None,
    seeds: Annotated[str | None, _flag("seeds", "N", "How many splits.", "1")] = None,
    delta: Delta = None,
    device: Annotated[str | None, _flag("device", "auto|cpu|cuda", "Where nets train.", "auto")] = None,
    plugin: Plugins = None,
    out: Out = None,
) -> int:
    """Train nets, and set four bounds on their error beside the test error."""
    flags = dict(locals())
    from theory.config import BoundsConfig

    return _run_study(BoundsConfig, "bounds", **flags)


def _run_study(
    kind: Any, section: str, config: str | None, reading: Flags, plugin: list[str] | None, **flags: Any
) -> int:
    """Complete the grid, and write the report."""
    from cllbench.report.publishing import output_folder, publish
    from cllbench.study.settings import load_settings
    from theory.measure.experiment import finished_experiment

    settings = load_settings(kind, section, config, flags | reading | {"plugin": plugin or None})
    if settings.plugin:
        from cllbench.methods.plugins import load_plugins

        load_plugins(settings.plugin)
    folder = output_folder(settings.out, settings.data)
    with finished_experiment(settings, folder) as failed:
        publish([folder], folder)
    return 1 if failed else 0


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Output folders of run, theory or bounds.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. Needed with several folders.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="LIST", help="Only these methods, in this order.")
    ] = None,
    metric: Annotated[
        str, typer.Option(metavar="COLUMN", help="The score to compare by, such as sensitive_f1.")
    ] = "accuracy",
    reference: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Test the others against it. Default: the best.")
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="A method's or data set's name to show. Repeat it for more."),
    ] = None,
    every_run: Annotated[
        bool, typer.Option("--all", help="Every stored cell, not just the last run's.")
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

    publish(list(distinct.values()), out, View.of_flags(method, metric, reference, name or (), every_run))


def status(folder: Annotated[Path, typer.Argument(metavar="DIR", help="An output folder.")]) -> None:
    """Count the done, failed and missing cells of the last run, theory and bounds commands."""
    from collections import Counter

    from cllbench.messages import one_line, show
    from cllbench.study.store import MISSING, load_studies

    for client, study in load_studies([folder]).items():
        done, failed, missing = study.counts()
        skipped = sum(len(plan.skipped) for plan in study.plans)
        show(f"{client}: {done} done, {failed} failed, {missing} missing, {skipped} skipped\n")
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
        name: f"{m.summary} ({f'{m.citation}; ' if m.citation else ''}needs {m.needs})"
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


def check(
    plugin: Plugins = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Default: the plug-ins' methods, or else all.")
    ] = None,
) -> int:
    """Run the conformance suite on methods."""
    from cllbench.errors import InputError
    from cllbench.grid.conformance import CHECKS, faults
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
    status = 0
    for name in names:
        found = list(faults(name))
        status |= bool(found)
        for line in [f"FAILED {name}: {fault}" for fault in found] or [f"ok     {name}"]:
            show(one_line(line) + "\n")
    typer.echo(f"checked: {', '.join(CHECKS)}", err=True)
    return status
