"""`cllbench bounds`: bounds for trained nets, beside their test error."""

from typing import Annotated

from typer import Argument

from cllbench.cli.flags import Categorical, EncoderName, Encoding, Ignore, ImageSize, Missing, TextColumns
from cllbench.cli.theory import flag, run_study


def bounds(
    config: Annotated[str | None, Argument(help="A TOML file. Flags override it.")] = None,
    data: Annotated[str | None, flag("data", "NAME|PATH", "The data sets.", "digits")] = None,
    label: Annotated[str | None, flag("label", "COLUMN", "A table's column of classes.")] = None,
    ignore: Ignore = None,
    categorical: Categorical = None,
    missing: Missing = None,
    encoding: Encoding = None,
    text: TextColumns = None,
    encoder: EncoderName = None,
    image_size: ImageSize = None,
    sensitive: Annotated[str | None, flag("sensitive", "CLASS", "The sensitive class.", "the last")] = None,
    K: Annotated[str | None, flag("K", "4,9", "Insensitive classes to keep.", "all")] = None,
    L: Annotated[str | None, flag("L", "1,3", "Labels shown to each row.", "1")] = None,
    n: Annotated[str | None, flag("n", "500,all", "Rows with concealed labels.", "all")] = None,
    model: Annotated[str | None, flag("model", "A,B", "linear or mlp.", "linear,mlp")] = None,
    seeds: Annotated[str | None, flag("seeds", "N", "How many splits.", "1")] = None,
    delta: Annotated[str | None, flag("delta", "P", "The chance that a bound may fail.", "0.05")] = None,
    device: Annotated[str | None, flag("device", "auto|cpu|cuda", "Where nets train.", "auto")] = None,
    plugin: Annotated[list[str] | None, flag("plugin", "FILE", "A Python file to load first.")] = None,
    out: Annotated[str | None, flag("out", "DIR", "Where to write.", "results/local/latest")] = None,
) -> int:
    """Train nets, and set four bounds on their error beside the test error."""
    flags = {name: value for name, value in locals().items() if name != "config"} | {"plugin": plugin or None}
    from cllbench.settings import load_settings
    from theory.generalisation.config import BoundsConfig

    return run_study(load_settings(BoundsConfig, "bounds", config, flags))
