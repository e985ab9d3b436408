"""`cllbench theory` and `cllbench bounds`: the two studies of the package `theory`."""

from typing import Annotated, Any

from typer import Argument, Option

from cllbench.cli.flags import Flags, Label, Plugins, reading_flags, with_flags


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
    from theory.generalisation.config import BoundsConfig

    return _run_study(BoundsConfig, "bounds", **flags)


def _run_study(
    kind: Any, section: str, config: str | None, reading: Flags, plugin: list[str] | None, **flags: Any
) -> int:
    """Complete the grid, and write the report."""
    from cllbench.publishing import output_folder, publish
    from cllbench.settings import load_settings
    from theory.experiment import finished_experiment

    settings = load_settings(kind, section, config, flags | reading | {"plugin": plugin or None})
    if settings.plugin:
        from cllbench.plugins import load_plugins

        load_plugins(settings.plugin)
    folder = output_folder(settings.out, settings.data)
    with finished_experiment(settings, folder) as failed:
        publish([folder], folder)
    return 1 if failed else 0
