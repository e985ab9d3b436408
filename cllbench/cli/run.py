"""`cllbench run`. Flags arrive as text, and the settings check them as they do a config's values."""

from typing import Annotated, Any

import typer


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


Text = str | None
Switch = bool | None
Plugins = Annotated[
    list[str] | None, _option("FILE", "A Python file that registers methods, models or data.")
]


def run(
    config: Annotated[Text, typer.Argument(help="A TOML file or a preset; flags override it.")] = None,
    data: Annotated[Text, _option("LIST", "Names or paths. Default: digits.")] = None,
    label: Annotated[Text, _option("COLUMN", "A table's column of classes.")] = None,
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
    method: Annotated[Text, _option("LIST", "See `cllbench list`. Default: all.")] = None,
    phi: Annotated[Text, _option("LIST", "square, logistic, hinge, sigmoid or cross-entropy.")] = None,
    model: Annotated[Text, _option("LIST", "linear, mlp, cnn or resnet. Default: mlp.")] = None,
    seeds: Annotated[Text, _option("COUNT", "How many seeds. Default: 5.")] = None,
    first_seed: Annotated[Text, _option("SEED", "Default: 0.")] = None,
    epochs: Annotated[Text, _option("COUNT", "Default: 100.")] = None,
    lr: Annotated[
        Text, _option("LIST", "Rates to search. Default: 1e-3,1e-2; 3e-4,2e-3 from 28 x 28.")
    ] = None,
    width: Annotated[Text, _option("COUNT", "Hidden units of mlp and cnn. Default: 128.")] = None,
    depth: Annotated[Text, _option("COUNT", "Layers of resnet, 6k+2. Default: 20.")] = None,
    batch_size: Annotated[Text, _option("COUNT", "Default: 256.")] = None,
    weight_decay: Annotated[Text, _option("NUMBER", "Default: 0.01.")] = None,
    select: Annotated[Text, _option("RULE", "caught (default), or answers to ignore shown sets.")] = None,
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
    out: Annotated[Text, _option("DIR", "Default: results/local/latest.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the cells and a time estimate.")] = False,
) -> int:
    """Train a grid of methods over (K, L, n), and write the report."""
    flags = {name: value for name, value in locals().items() if name not in ("config", "dry_run")}
    from cllbench.grid.config import RunConfig
    from cllbench.settings import load_settings

    settings = load_settings(RunConfig, "run", config, flags | {"plugin": plugin or None})

    from cllbench.grid.receipt import Receipt, Said
    from cllbench.messages import recording, say
    from cllbench.publishing import announce, output_folder, publish

    folder = output_folder(settings.out, settings.data)
    receipt = Receipt(settings, folder)
    if not dry_run and (said := receipt.earlier()):
        for line in said.messages:
            say(line)
        announce(said.summary, folder)
        return 0

    from cllbench.grid.runner import plan_grid, run_grid
    from cllbench.study.store import Store

    with recording() as messages:
        grid = plan_grid(settings)
    if dry_run:
        from cllbench.grid import estimate

        estimate.dry_run(grid, Store(folder, "run"))
        return 0
    with Store(folder, "run").writing() as store:
        failures = run_grid(grid, store)
        messages.append(grid.nothing_to_do)
        del grid  # the report needs the memory of its data and cells
        summary = publish([folder], folder)
        if not failures:
            receipt.keep(Said(messages, summary))
    return 1 if failures else 0
