"""How long the commands take on a tiny input, against the imports that they cannot avoid."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch

from bench.timing import table

_ROUNDS = 7
_TABLES, _TORCH = "import pandas, scipy.stats", "import torch"
# Each command, and its baseline. `conceal` writes the sheet that `shares` reads.
_COMMANDS = {
    "plan": _TABLES,
    "conceal tiny.csv --L 2": _TABLES,
    "shares concealed.csv --no-guide": _TABLES,
    "run --epochs 1 --seeds 1 --method cl": _TORCH,
    "run --epochs 1 --seeds 1": _TORCH,
}


def startup_table(device: torch.device) -> str:
    cases = {baseline: ["-c", baseline] for baseline in (_TABLES, _TORCH)}
    cases |= {command: ["-m", "cllbench", *command.split()] for command in _COMMANDS}
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "tiny.csv").write_text(
                "x,label\n" + "".join(f"{row % 7},{row % 4}\n" for row in range(200))
            )
            for place, (name, words) in enumerate(cases.items()):
                out = ["--out", str(place)] if name.startswith("run") else []
                start = time.perf_counter()
                subprocess.run([sys.executable, *words, *out], cwd=folder, capture_output=True, check=True)
                times[name].append(time.perf_counter() - start)
    seconds = {name: median(taken) for name, taken in times.items()}
    rows = [
        [f"`{command}`", f"{seconds[command]:.2f}", f"`{base}`", f"{seconds[command] / seconds[base]:.2f}"]
        for command, base in _COMMANDS.items()
    ]
    return table(["Command", "Seconds", "Baseline", "Time ÷ the baseline's"], rows)
