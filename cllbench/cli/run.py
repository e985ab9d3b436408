"""`cllbench run`. Flags arrive as text, and the settings check them as they do a config's values."""

from typing import Annotated, Any

import typer

from cllbench.cli.flags import Flags, Label, Plugins, reading_flags, with_flags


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
    from cllbench.experiments import execute, run_settings

    flags |= reading | {"plugin": plugin or None, "param": param or None}
    failures = execute(run_settings(config, flags), dry_run)
    return 1 if failures else 0
