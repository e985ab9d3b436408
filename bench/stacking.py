"""What stacking buys: operator calls for each model, and the cost of a grid of seeds."""

import statistics
from pathlib import Path
from unittest.mock import patch

import torch

from bench.baselines import train_one
from bench.grid import LS, METHODS, full_split
from bench.suite.training import OperatorCalls
from bench.timing import run_command, table
from cllbench.grid.config import RunConfig
from cllbench.grid.jobs import make_jobs
from cllbench.grid.runner import plan_grid
from cllbench.grid.sizing import Capacity
from cllbench.grid.worker import Worker

_PLUGIN = str(Path(__file__).with_name("own_loss.py"))
_STACKED = ("cl", "likelihood", "cllbench", "own")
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
    grid = plan_grid(RunConfig(method=method, L="1,2,3", seeds=20, plugin=_PLUGIN, device="cpu"))
    cells, worker = grid.planner.cells, Worker(grid.sources, _CPU)
    with OperatorCalls() as calls:
        for job in make_jobs(cells, grid.sources, capacity):
            records, notes = worker.run(job)
            assert not notes and all(record["status"] == "ok" for record in records), notes
    steps = [len(cell["rates"]) * cell["epochs"] * -(-cell["n"] // cell["batch_size"]) for cell in cells]
    return calls.count / sum(steps)


def seeds_table(device: torch.device) -> str:
    """On one thread, so that the time is the CPU's."""
    full = ("--method", ",".join(METHODS), "--L", ",".join(map(str, LS)), "--seeds", 2)
    ratios: dict[str, list[str]] = {method: [] for method in _STACKED}
    for model in ("mlp", "linear"):
        rounds = []
        for _ in range(_ROUNDS):
            usual = _cell_seconds(model, 2 * len(METHODS) * len(LS), *full)
            rounds.append([_cell_seconds(model, 16, "--method", m, "--seeds", 16) / usual for m in _STACKED])
        for method, found in zip(_STACKED, zip(*rounds, strict=True), strict=True):
            ratios[method].append(f"{statistics.median(found):.1f}")
    heading = ("time a cell, 16 seeds ÷ 24 cells a seed", "`mlp`", "`linear`")
    return table(heading, [(_title(method), *found) for method, found in ratios.items()])


def _cell_seconds(model: str, cells: int, *flags: object) -> float:
    run = run_command(*flags, "--model", model, "--plugin", _PLUGIN, "--device", "cpu", threads=1)
    return run.training / cells


def _title(method: str) -> str:
    return "a user's loss" if method == "own" else f"`{method}`"
