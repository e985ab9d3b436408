"""`cllbench theory`: the paper's claims against the measured estimation error."""

from typing import Annotated, Any

from typer import Argument, Option

from cllbench.cli.flags import Categorical, EncoderName, Encoding, Ignore, ImageSize, Missing, TextColumns


def flag(name: str, metavar: str, meaning: str, default: str = "") -> Any:
    """Flags arrive as text, and are checked together with a config's keys."""
    return Option(f"--{name}", metavar=metavar, help=meaning + (f" [default: {default}]" if default else ""))


def theory(
    config: Annotated[str | None, Argument(help="A TOML file or a preset's name. Flags override it.")] = None,
    data: Annotated[str | None, flag("data", "NAME|PATH", "The populations.", "digits")] = None,
    label: Annotated[str | None, flag("label", "COLUMN", "A table's column of classes.")] = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    missing: Missing = None,
    encoding: Encoding = None,
    text: TextColumns = None,
    encoder: EncoderName = None,
    image_size: ImageSize = None,
    sensitive: Annotated[str | None, flag("sensitive", "CLASS", "The sensitive class.", "the last")] = None,
    classes: Annotated[str | None, flag("class", "A,B", "linear, table or mlp.", "linear")] = None,
    B: Annotated[str | None, flag("B", "1,5", "The class's norm limit.", "5")] = None,
    phi: Annotated[str | None, flag("phi", "A,B", "square, logistic, hinge or sigmoid.", "square")] = None,
    K: Annotated[str | None, flag("K", "4,9", "Insensitive classes to keep.", "all")] = None,
    L: Annotated[str | None, flag("L", "1,3", "Labels shown to each row.", "1,3")] = None,
    n: Annotated[str | None, flag("n", "1e4,1e6", "Sample sizes.", "nine from 1e2 to 1e14")] = None,
    method: Annotated[
        str | None, flag("method", "A,B", "Also cl-relu, cl-guided or supervised.", "cl,cl-released")
    ] = None,
    repeats: Annotated[
        str | None, flag("repeats", "N", "Samples a point.", "100; logistic 10; mlp 5")
    ] = None,
    delta: Annotated[str | None, flag("delta", "P", "The chance that a bound may fail.", "0.05")] = None,
    seed: Annotated[str | None, flag("seed", "N", "Seeds the samples and the signs.", "0")] = None,
    device: Annotated[str | None, flag("device", "auto|cpu|cuda", "Where ascent runs.", "auto")] = None,
    plugin: Annotated[list[str] | None, flag("plugin", "FILE", "A Python file to load first.")] = None,
    out: Annotated[str | None, flag("out", "DIR", "Where to write.", "results/local/latest")] = None,
) -> int:
    """Measure the estimation error, and test the paper's bounds against it."""
    flags = {name: value for name, value in locals().items() if name != "config"} | {"plugin": plugin or None}
    flags["class"] = flags.pop("classes")
    from cllbench.settings import load_settings
    from theory.config import TheoryConfig

    return run_study(load_settings(TheoryConfig, "theory", config, flags))


def run_study(settings: Any) -> int:
    """For `theory` and `bounds` alike: complete the grid, and write the report."""
    from cllbench.publishing import output_folder, publish
    from theory.experiment import finished_experiment

    if settings.plugin:
        from cllbench.plugins import load_plugins

        load_plugins(settings.plugin)
    folder = output_folder(settings.out, settings.data)
    with finished_experiment(settings, folder) as failed:
        publish([folder], folder)
    return 1 if failed else 0
