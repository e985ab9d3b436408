"""Compare the speed of two commits with asv, or record the history of many.

Exit status: 0 no regression, 1 a regression, 2 a benchmark failed or is missing, or bad input.

Busy machines are noisy. So a case regresses only if both its median and its fastest sample slow, and do so
again when measured afresh. A case that only the first commit skips is reported as new, and passes.
"""

import argparse
import ast
import json
import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

# Halfway, as a ratio, between no change and twice as slow.
FACTOR = 1.4
_CONFIG = Path("asv.conf.json")
_PREFIXES = ("time_", "track_", "peakmem_", "mem_")
# A benchmark that the base's suite defines may be gone only if it has a successor here.
_SUCCESSORS = {
    "training.Seeds.time_epoch": "training.Seeds.track_training_time",
    "training.Stack.time_epoch": "training.Stack.track_training_time",
}

# By case, as in `losses.Conceal.time_conceal(3)`: the least sample, None if it failed, or NaN if it skipped.
Values = dict[str, float | None]


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="tox -e asv --", description=__doc__)
    parser.add_argument("base", nargs="?", default="HEAD^", help="default: HEAD^")
    parser.add_argument("head", nargs="?", default="HEAD", help="default: HEAD")
    parser.add_argument("--history", metavar="RANGE", help="record these commits, and build the site")
    parser.add_argument("--machine", metavar="NAME", help="the name in the history; default: the CPU's")
    options = parser.parse_args(arguments)
    if options.history:
        machine = _describe_machine(options.machine)
        status = _asv("run", options.history, "--machine", machine, "--skip-existing-successful", "-e")
        return 2 if max(status, _asv("publish")) else 0
    try:
        base, head = (_git("rev-parse", "--verify", f"{c}^{{commit}}") for c in (options.base, options.head))
    except subprocess.CalledProcessError:
        parser.error(f"{options.base} and {options.head} must both name commits")
    return compare(base, head, _describe_machine(options.machine))


def compare(base: str, head: str, machine: str) -> int:
    """A regression must show in asv's test of the medians and in the fastest samples, and then once more."""
    expected = {_SUCCESSORS.get(name, name) for name in _defined_at(base) | _defined_at(head)}
    suspects: list[str] = []
    for _ in range(2):
        if suspects:
            print(f"Measuring {len(suspects)} again, to rule out a noisy moment.", flush=True)
        status, before, after = _continuous(base, head, machine, suspects)
        cases = suspects or sorted(before | after)
        # asv alone lets a benchmark pass that the head skips or has deleted.
        absent = [case for case in cases if _is_lost(before.get(case), after.get(case))]
        absent += sorted(expected - {case.partition("(")[0] for case in cases})
        if absent:
            return _verdict(2, f"Failed or missing: {'; '.join(absent)}")
        if status not in (0, 1):
            return _verdict(2, "asv failed.")
        for case in cases:
            if math.isnan(before[case]):
                print(f"{'Skipped on both' if math.isnan(after[case]) else 'New'}: {case}")
        # No comparison with NaN holds, so a new case is never a suspect.
        suspects, expected = [case for case in cases if after[case] > FACTOR * before[case]], set()
        if status == 0 or not suspects:
            return _verdict(0, "No regression.")
    ratios = "".join(f"\n  {after[case] / before[case]:.2f}x {case}" for case in suspects)
    return _verdict(1, f"Regression, measured twice:{ratios}")


def _is_lost(before: float | None, after: float | None) -> bool:
    """Whether a case failed on either commit, or ran on the base and skipped on the head."""
    if before is None or after is None:
        return True
    return math.isnan(after) and not math.isnan(before)


def best_values(stored: dict[str, Any]) -> Values:
    """From one of asv's result files."""
    values: Values = {}
    for name, row in stored["results"].items():
        columns = dict(zip(stored["result_columns"], row, strict=False))
        for index, parameters in enumerate(product(*columns.get("params") or [])):
            result, samples = (
                columns[key][index] if columns.get(key) else None for key in ("result", "samples")
            )
            case = f"{name}({', '.join(parameters)})" if parameters else name
            values[case] = None if result is None else min(samples or [result])
    return values


def benchmark_names(module: str, source: str) -> set[str]:
    """As asv names them, without importing the module."""
    return {
        f"{module}.{suite.name}.{method.name}"
        for suite in ast.parse(source).body
        if isinstance(suite, ast.ClassDef)
        for method in suite.body
        if isinstance(method, ast.FunctionDef) and method.name.startswith(_PREFIXES)
    }


def _defined_at(commit: str) -> set[str]:
    folder = json.loads(_CONFIG.read_bytes())["benchmark_dir"]
    paths = [
        path for path in _git("ls-tree", "--name-only", commit, f"{folder}/").split() if path.endswith(".py")
    ]
    return {name for p in paths for name in benchmark_names(Path(p).stem, _git("show", f"{commit}:{p}"))}


def _continuous(base: str, head: str, machine: str, only: Sequence[str]) -> tuple[int, Values, Values]:
    """Into a folder of its own, so that it neither reads old results nor touches the committed history."""
    config = json.loads(_CONFIG.read_bytes())
    config |= {key: str(Path(config[key]).resolve()) for key in ("repo", "benchmark_dir", "env_dir")}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, _CONFIG.name)).write_text(json.dumps(config | {"results_dir": folder}))
        flags = [
            f"--config={path}",
            f"--machine={machine}",
            f"--factor={FACTOR}",
            "--interleave-rounds",
            "-e",
        ]
        status = _asv("continuous", base, head, *flags, *(f"--bench=^{re.escape(case)}$" for case in only))
        return status, *(_values(Path(folder, machine), commit) for commit in (base, head))


def _values(folder: Path, commit: str) -> Values:
    path = next(folder.glob(f"{commit[:8]}-*.json"), None)
    return best_values(json.loads(path.read_bytes())) if path else {}


def _describe_machine(name: str | None) -> str:
    """As `asv machine --yes`, which would put the host's name into the history."""
    from asv.machine import Machine, MachineCollection

    facts = Machine.get_defaults()
    name = name or "-".join(re.findall(r"[\w.]+", re.sub(r"\(\w+\)", "", facts["cpu"] or facts["arch"])))
    MachineCollection.save(name, facts | {"machine": name, "os": facts["os"].split()[0]})
    return name


def _verdict(status: int, words: str) -> int:
    print(words, flush=True)
    return status


def _asv(*words: str) -> int:
    return subprocess.run([sys.executable, "-m", "asv", *words]).returncode


def _git(*words: str) -> str:
    return subprocess.check_output(["git", *words], encoding="utf-8", stderr=subprocess.DEVNULL).strip()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
