"""The GPU tests and figures, within 8 minutes: python -m bench.gpu [--wheels FOLDER] [--device cpu]

It needs no network, no data set and no install of this project. `--device cpu` is a rehearsal.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from importlib.metadata import distributions
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_SECONDS = 470
_TESTS = "tests/grid/test_gpu.py tests/media/test_encoders.py"
# Each step's words after `python -m`, and the most that it may take, so that a slow one starves no other.
_STEPS = {
    "tests": (
        f"pytest {_TESTS} -m gpu -o addopts= -q -ra --tb=short -p no:cacheprovider",
        220,
    ),
    "dense models": ("bench.speed dense --device {}", 200),
    "convolutions": ("bench.speed cnn --device {}", 60),
    "the losses": ("bench.speed kernel --device {}", 200),
}


def missing_packages(also_in: str) -> list[str]:
    required = tomllib.loads((_ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    present = {str(found.name).lower() for found in distributions(path=[also_in, *sys.path])}
    return [name for line in [*required, "pytest"] if (name := re.split("[<>=]", line)[0]) not in present]


def run_step(words: list[str], seconds: float, environment: dict[str, str]) -> tuple[str, str]:
    """How it ended, and what it printed."""
    with subprocess.Popen(
        [sys.executable, "-u", "-m", *words],
        cwd=_ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return "ran out of time", process.communicate()[0]
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)
            sys.exit(130)
    return "failed" if process.returncode else "done", output.replace(f"{_ROOT}{os.sep}", "")


def main() -> int:
    deadline, parser = time.monotonic() + _SECONDS, argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels for what this Python lacks")
    parser.add_argument(
        "--out", type=Path, help="default: results/gpu.md, or in results/local for a rehearsal"
    )
    arguments = parser.parse_args()
    out = arguments.out or _ROOT / "results" / ("gpu.md" if arguments.device == "cuda" else "local/gpu.md")
    with tempfile.TemporaryDirectory() as site:
        if arguments.wheels:
            install = [
                sys.executable,
                "-m",
                "pip",
                "install",
                "-q",
                "--no-index",
                "--no-deps",
                "--target",
                site,
            ]
            if subprocess.run([*install, *sorted(arguments.wheels.glob("*.whl"))]).returncode:
                parser.exit(2, f"error: could not install the wheels in {arguments.wheels}\n")
        if missing := missing_packages(site):
            parser.exit(2, f"error: this Python lacks {', '.join(missing)}; bring wheels with --wheels\n")
        path = os.pathsep.join(filter(None, [str(_ROOT), site, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "CLLBENCH_TEST_DEVICE": arguments.device}
        # Without a card the tests would skip, and seem to have passed.
        check = f"cllbench run --dry-run --method cl --epochs 1 --device {arguments.device} --out".split()
        ending, output = run_step([*check, f"{site}/dry"], 90, environment)
        if ending != "done":
            parser.exit(2, output or f"error: the first check {ending}\n")

        sections, endings = [f"# Tests and speed on `{arguments.device}`\n"], set()
        out.parent.mkdir(parents=True, exist_ok=True)
        for title, (words, most) in _STEPS.items():
            start = time.monotonic()
            seconds = max(0, min(most, deadline - start))
            ending, output = run_step(words.format(arguments.device).split(), seconds, environment)
            body = output if ending == "done" and title != "tests" else f"```text\n{output}\n```\n"
            sections.append(f"## {title.capitalize()}: {ending}, {time.monotonic() - start:.0f} s\n\n{body}")
            endings.add(ending)
            print(sections[-1], flush=True)
            out.write_text("\n".join(sections), encoding="utf-8")
    print(f"written to {out}")
    return int(endings != {"done"})


if __name__ == "__main__":
    sys.exit(main())
