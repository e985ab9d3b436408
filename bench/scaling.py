"""How time and memory grow with a study."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from bench.grid import flags
from bench.timing import run_command, seconds, table
from cllbench.grid.config import RunConfig
from cllbench.grid.runner import plan_grid
from cllbench.study.settings import load_settings
from cllbench.study.store import Store

_CPU = ("--device", "cpu")
_LARGE = {
    "K": "5,6,7,8,9",
    "L": "1,2,3,4,5",
    "n": "100,200,300,400",
    "method": "cl,cl-abs,naive,forward,likelihood",
    "seeds": 200,
}


def scaling_table(device: torch.device) -> str:
    return table(("measure", "result"), [*_growth(), *_memory(), *_large_grid(), _help()])


def _growth() -> list[tuple[str, str]]:
    def training(n: int, seeds: int) -> float:
        return run_command(*flags("gaussian", 64, 20, seeds), "--n", n, *_CPU).training

    usual = training(5_000, 1)
    return [
        ("time at 10 × the training rows (5,000 to 50,000)", f"{training(50_000, 1) / usual:.1f} ×"),
        ("time at 10 × the cells (24 to 240)", f"{training(5_000, 10) / usual:.1f} ×"),
    ]


def _memory() -> list[tuple[str, str]]:
    grid = [*flags("gaussian", 16, 1, 1, Ls=range(1, 10)), "--n", 400_000, *_CPU]
    # One thread keeps the work in the process whose peak is read.
    free, held = run_command(*grid, threads=1), run_command(*grid, "--max-memory", "900MB", threads=1)
    found = f"{free.peak_bytes / 1e6:.0f} MB, then {held.peak_bytes / 1e6:.0f} MB"
    return [("peak memory in one process without, then with `--max-memory 900MB`", found)]


def cores_table(device: torch.device) -> str:
    """The bare command, and a rerun of 120 cells. Each figure is the median of three rounds."""
    rounds, grid = [], flags("digits", 16, 1, 5)
    for _ in range(3):
        one, every = run_command(*_CPU, threads=1), run_command(*_CPU, threads=os.cpu_count())
        with tempfile.TemporaryDirectory() as folder:
            run_command(*grid, out=folder)
            idle = run_command(*grid, out=folder)
            Path(folder, "report.html").unlink()
            redrawn = run_command(*grid, out=folder)
        rounds.append((one.training / every.training, one.whole / every.whole, idle.whole, redrawn.whole))
    training, whole, idle, redrawn = map(statistics.median, zip(*rounds, strict=True))
    rows = [
        (
            f"bare `cllbench run`, {os.cpu_count()} cores against one",
            f"{training:.2f} × ({whole:.2f} × in all)",
        ),
        ("a rerun of 120 cells", f"{idle:.1f} s, or {redrawn:.1f} s if the report must be drawn again"),
    ]
    return table(("measure", "result"), rows)


def _large_grid() -> list[tuple[str, str]]:
    words = [word for name, value in _LARGE.items() for word in (f"--{name}", value)]
    with tempfile.TemporaryDirectory() as folder:
        planning = run_command(*words, "--dry-run", out=folder)
        # Stand-ins for 100,000 trainings: one real record, stored under every key.
        run_command("--method", "cl", "--seeds", 1, out=folder)
        cells = plan_grid(load_settings(RunConfig, "run", None, _LARGE)).planner.cells
        with Store(Path(folder), "run").writing() as store:
            (record,) = store.records().values()
            record["curves"] = store.curves([record["key"]])[record["key"]]
            for start in range(0, len(cells), 25):
                store.add(
                    [
                        record | cell | {"accuracy": hash(cell["key"]) % 997 / 997}
                        for cell in cells[start : start + 25]
                    ]
                )
        idle = run_command(*words, out=folder)
    return [
        (f"{what} {len(cells):,} cells", f"{run.whole:.1f} s, {run.peak_bytes / 1e6:.0f} MB")
        for what, run in (("`--dry-run` on", planning), ("nothing to do, and the report, on", idle))
    ]


def _help() -> tuple[str, str]:
    def ask() -> None:
        subprocess.run([sys.executable, "-m", "cllbench", "--help"], check=True, capture_output=True)

    return (
        "`cllbench --help`",
        f"{statistics.median(seconds(ask, torch.device('cpu')) for _ in range(9)):.2f} s",
    )
