"""`cllbench run` against training the same models one at a time, and against the matrix-product rate."""

import statistics
from functools import partial
from itertools import product

import torch

from bench.baselines import train_one
from bench.timing import medians, run_command, seconds, table
from cllbench.data.datasets.sources import open_source
from cllbench.data.datasets.splits import Split, Task

# With two rates, 48 models a seed.
METHODS, LS, RATES = ("cl", "cl-relu", "cl-abs", "likelihood"), (1, 2, 3, 4, 5, 6), (1e-3, 1e-2)
_ROUNDS, _EPOCHS, _LOOP_EPOCHS, _SEEDS = 3, 100, 5, 3
_IMAGE_EPOCHS, _IMAGE_WIDTH = 10, 256


def flags(data: str, width: int | None, epochs: int, seeds: int, Ls=LS, methods=METHODS) -> list[object]:
    model = ["--model", "mlp", "--width", width] if width else ["--model", "linear"]
    grid = ["--K", 9, "--L", ",".join(map(str, Ls)), "--method", ",".join(methods), "--seeds", seeds]
    # The rule by which the plain loop selects.
    return ["--data", data, *model, *grid, "--epochs", epochs, "--select", "caught"]


def loop_table(device: torch.device, data: str = "letter") -> str:
    """Model-epochs a second. The sides take turns, and each ratio is the median over the rounds."""
    split, rows = full_split(data), []
    Ls = LS if device.type == "cpu" else range(1, 10)
    model_epochs = len(METHODS) * len(Ls) * len(RATES) * _SEEDS * _EPOCHS
    for width in (None, 64):
        rounds = []
        for _ in range(_ROUNDS):
            loop = _loop_rate(split, width, device, list(product(METHODS, Ls, RATES)), loader=False)
            loader = _loop_rate(split, width, device, list(product(METHODS, Ls[:1], RATES[:1])), loader=True)
            run = run_command(*flags(data, width, _EPOCHS, _SEEDS, Ls), "--device", device)
            ours = model_epochs / run.training
            rounds.append((ours, loop, loader, ours / loop, ours / loader, model_epochs / run.whole / loop))
        found = [statistics.median(column) for column in zip(*rounds, strict=True)]
        name = f"`mlp` of width {width}" if width else "`linear`"
        rows.append(
            [f"{data}, K = 9, {name}", *(f"{v:,.0f}" for v in found[:3]), *(f"{v:.1f}" for v in found[3:])]
        )
    speeds = (
        "`cllbench run`",
        "loop",
        "`DataLoader`",
        "÷ loop",
        "÷ `DataLoader`",
        "÷ loop, with start-up and report",
    )
    return table(("model-epochs a second", *speeds), rows)


def product_table(device: torch.device, data: str = "fashion-mnist") -> str:
    """Useful floating-point operations a second, against those of one large product."""
    split, square = full_split(data), torch.randn(2048, 2048, device=device)
    products = {"`torch.mm`": lambda: square @ square}
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        products["oneDNN"] = partial(torch.ops.mkldnn._linear_pointwise, square, square, None, "none", [], "")
    peaks = {name: 2 * 2048**3 / time for name, time in medians(products, device).items()}

    first, last = 2 * split.training.features.shape[1] * _IMAGE_WIDTH, 2 * _IMAGE_WIDTH * 10
    # The first layer needs no gradient for its input. The test rows, which are scored too, are not counted.
    epoch = len(split.training.y) * (2 * first + 3 * last) + len(split.validation.y) * (first + last)
    run = run_command(*flags(data, _IMAGE_WIDTH, _IMAGE_EPOCHS, 1), "--device", device)
    rate = epoch * _IMAGE_EPOCHS * len(METHODS) * len(LS) * len(RATES) / run.training
    shares = [f"{rate / peak:.0%} of {peak / 1e9:.0f}" for peak in peaks.values()]
    heading = ("GFLOP/s", "`cllbench run`", *(f"share of {name}'s" for name in peaks))
    return table(heading, [(f"{data}, `mlp` of width {_IMAGE_WIDTH}", f"{rate / 1e9:.0f}", *shares)])


def method_table(device: torch.device) -> str:
    """The time of `cllbench` over that of `likelihood`, each alone, at L = 1 with the default recipe."""
    rows = []
    for data, seeds in (("digits", 10), ("letter", 3), ("fashion-mnist", 1)):
        grid = "--data", data, "--seeds", seeds, "--device", device
        ours, other = (run_command(*grid, "--method", name).training for name in ("cllbench", "likelihood"))
        rows.append((data, f"{other / seeds:.2f}", f"{ours / seeds:.2f}", f"{ours / other:.1f}"))
    return table(("seconds a cell", "`likelihood`", "`cllbench`", "ratio"), rows)


def full_split(data: str) -> Split:
    source = open_source(data)
    task = Task(9, source.sensitive_named(None))
    return source.split(task, source.all_rows(task), seed=0)


def _loop_rate(split: Split, width: int | None, device: torch.device, models: list, *, loader: bool) -> float:
    def train(epochs: int, chosen: list) -> None:
        for method, L, lr in chosen:
            train_one(split, method, L, lr, width, epochs, device, loader)

    train(1, models[:1])
    return len(models) * _LOOP_EPOCHS / seconds(partial(train, _LOOP_EPOCHS, models), device)


def device_table(device: torch.device) -> str:
    """As `loop_table`, in one round, on data that needs no file. On a GPU the stack holds 1,440 models."""
    split, rows = full_split("gaussian"), []
    Ls, seeds, epochs = (range(1, 10), 20, _EPOCHS) if device.type == "cuda" else (LS, 1, 20)
    model_epochs = len(METHODS) * len(Ls) * len(RATES) * seeds * epochs
    for width in (None, 64):
        loop = _loop_rate(split, width, device, list(product(METHODS, Ls[:3], RATES)), loader=False)
        grid = [*flags("gaussian", width, epochs, seeds, Ls), "--device", device]
        runs = [run_command(*grid, switch) for switch in ("--no-graphs", "--graphs")]
        ratios = [f"{model_epochs / run.training / loop:.1f}" for run in runs]
        rows.append([f"`mlp` of width {width}" if width else "`linear`", f"{loop:,.0f}", *ratios])
    return table(
        ("gaussian, K = 9", "the loop's model-epochs a second", "ours ÷ loop", "with `--graphs`"), rows
    )
