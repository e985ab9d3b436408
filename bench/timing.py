"""What the speed scripts share: timing side by side, running the command, and printing a table."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch


def seconds(function: Callable[[], object], device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda device: None
    wait(device)
    start = time.perf_counter()
    function()
    wait(device)
    return time.perf_counter() - start


def medians(
    cases: Mapping[str, Callable[[], object]], device: torch.device, rounds: int = 7
) -> dict[str, float]:
    """Each case's median time. The cases take turns, so that a slow spell of the machine meets them all."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, function in cases.items():
            first = seconds(function, device)  # refills the caches, and is not counted
            times[name] += [seconds(function, device) for _ in range(max(2, min(200, int(0.05 / first))))]
    return {name: statistics.median(own) for name, own in times.items()}


class Run(NamedTuple):
    training: float  # from the first split to the last stored result
    whole: float  # with the imports, the reading of the data and the report
    peak_bytes: int


def run_command(*flags: object, out: str | None = None, threads: int | None = None) -> Run:
    """`cllbench run` in a new process, by default into a new folder."""
    # Linux's own count: getrusage would include this process's peak, which a child inherits.
    program = (
        "import pathlib, sys; from cllbench.cli import main; status = main();"
        "print(pathlib.Path('/proc/self/status').read_text(), file=sys.stderr); sys.exit(status)"
    )
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", program, "run", *map(str, flags), "--out", out or folder]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        whole = time.perf_counter() - start
    # A stack that was split is not the one to be timed.
    if done.returncode or "note:" in done.stderr:
        raise SystemExit(done.stderr)
    training, peak = (
        re.search(r"trained in (\S+) s", done.stderr),
        re.findall(r"VmHWM:\s*(\d+)", done.stderr) or [0],  # some sandboxes keep no count
    )
    return Run(float(training[1]) if training else 0.0, whole, int(peak[-1]) * 1024)


def table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
