"""What stacking buys: operator calls for each model, and the cost of a grid of seeds."""

import statistics
import time
from pathlib import Path
from unittest.mock import patch

import torch

from bench.baselines import train_one
from bench.grid import LS, METHODS, full_split
from bench.suite.training import OperatorCalls
from bench.timing import table
from cllbench.grid.config import RunConfig
from cllbench.grid.jobs import make_jobs
from cllbench.grid.runner import plan_grid
from cllbench.grid.sizing import Capacity
from cllbench.grid.worker import Worker
from cllbench.study.store import Record

_PLUGIN = str(Path(__file__).with_name("own_loss.py"))
_STACKED = ("cl", "likelihood", "cllbench", "on-kernel", "plain")
_TITLES = {"on-kernel": "a user's loss on `concealed_risk`", "plain": "a user's loss in plain PyTorch"}
_CPU, _MEMORY, _ROUNDS = torch.device("cpu"), 8_000_000_000, 5


def calls_table(device: torch.device) -> str:
    """Every call from the first split to the last score, for 20 seeds × 3 L × 2 rates on digits."""
    with OperatorCalls() as calls:
        train_one(full_split("digits"), "cl", 1, 1e-3, 128, 100, _CPU)
    rows = [("the plain loop, `cl`", f"{calls.count / 500:.0f}", "")]
    for method in _STACKED:
        on_cpu = _calls(method, Capacity(_MEMORY, is_gpu=False))
        with patch("cllbench.losses.kernel.runs_fused", lambda outputs: False):
            as_on_gpu = _calls(method, Capacity(_MEMORY, is_gpu=True))
        rows.append((_title(method), f"{on_cpu:.2f}", f"{as_on_gpu:.2f}"))
    return table(("operator calls a model-step", "a CPU's stacks", "a GPU's stacks and tensor forms"), rows)


def _calls(method: str, capacity: Capacity) -> float:
    with OperatorCalls() as calls:
        cells, _ = _train(capacity, method=method, L="1,2,3", seeds=20)
    steps = [len(cell["rates"]) * cell["epochs"] * -(-cell["n"] // cell["batch_size"]) for cell in cells]
    return calls.count / sum(steps)


def seeds_table(device: torch.device) -> str:
    """CPU time on digits. The cases take turns, and each ratio is the median over the rounds."""
    ratios: dict[str, list[str]] = {method: [] for method in _STACKED}
    for model in ("mlp", "linear"):
        rounds = []
        for _ in range(_ROUNDS):
            full = cell_seconds(model=model, method=METHODS, L=LS, seeds=1)
            rounds.append([cell_seconds(model=model, method=method, seeds=16) / full for method in _STACKED])
        for method, found in zip(_STACKED, zip(*rounds, strict=True), strict=True):
            ratios[method].append(f"{statistics.median(found):.1f}")
    heading = ("CPU time a cell: 16 seeds ÷ 24 cells of one seed", "`mlp`", "`linear`")
    return table(heading, [(_title(method), *found) for method, found in ratios.items()])


def cell_seconds(**settings: object) -> float:
    cells, seconds = _train(Capacity(_MEMORY, is_gpu=False), **settings)
    return seconds / len(cells)


def _train(capacity: Capacity, **settings: object) -> tuple[list[Record], float]:
    """The grid's cells, and the CPU time from its first split to its last score."""
    grid = plan_grid(RunConfig(plugin=_PLUGIN, device="cpu", **settings))
    worker, jobs = Worker(grid.sources, _CPU), make_jobs(grid.planner.cells, grid.sources, capacity)
    start = time.process_time()
    for records, notes in map(worker.run, jobs):
        assert not notes and all(record["status"] == "ok" for record in records), notes
    return grid.planner.cells, time.process_time() - start


def _title(method: str) -> str:
    return _TITLES.get(method, f"`{method}`")
