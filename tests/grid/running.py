import csv
import subprocess
import sys
import time
from pathlib import Path

from cllbench.methods.registry import METHODS
from cllbench.study.store import Store

MAIN_METHODS = ",".join(name for name, method in METHODS.items() if method.runs_by_default)
SMALL = {
    "K": 3,
    "L": "1,2",
    "n": 100,
    "method": "cl-abs,likelihood",
    "seeds": 2,
    "epochs": 3,
    "width": 16,
    "device": "cpu",
}

# A method whose first step on each seed can be held, so that a test knows that a job is under way.
HELD = """
import os, pathlib, time
import cllbench

@cllbench.register_method("held")
def held(outputs, batch):
    folder = pathlib.Path(__file__).parent
    if (folder / "hold").exists() and batch.epoch == 1:
        (folder / f"{os.getpid()}.pid").touch()
        while (folder / "hold").exists():
            time.sleep(0.02)
    return cllbench.concealed_risk(outputs, batch.answers, L=batch.L)
"""


def words(flags):
    return [word for name, value in flags.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def rows(folder="out"):
    """Without `seconds`, which alone differs between reruns."""
    with (Path(folder) / "results.csv").open(newline="", encoding="utf-8") as file:
        return [{k: v for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)]


def stored_keys(folder="out"):
    """Every stored record's key, with repeats."""
    store = Store(Path(folder), "run")
    return [record["key"] for path in store._shards() for record in store._read(path, line=0)]


def start(*, prelude="", **flags):
    """The command in a process of its own."""
    # A process started in the background inherits an ignored SIGINT.
    prelude += "\nimport signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    program = f"{prelude}\nimport sys, cllbench.cli\nsys.exit(cllbench.cli.main())"
    command = [sys.executable, "-c", program, "run", *words({"out": "out"} | SMALL | flags)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def held_worker(process):
    """The id of the first process to reach the hold in HELD."""
    deadline = time.monotonic() + 120
    while not (found := list(Path().glob("*.pid"))):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return int(found[0].stem)
