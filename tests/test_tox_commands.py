"""What `tox -e bench` and `tox -e asv` decide."""

import ast
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from bench import compare, quick

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("given", "run", "theory"),
    [
        ("", "quick", "quick"),
        ("--method cl --seeds=2 --out o", "quick --method cl --seeds=2 --out o", "quick --out o"),
        ("--B 3 --data=a --label -x", "quick --data=a --label -x", "quick --B 3 --data=a --label -x"),
        ("--n 9 --phi=hinge --sensitive each", "quick --n 9 --phi=hinge --sensitive each", "quick"),
        ("--sensitive 3", "quick --sensitive 3", "quick --sensitive 3"),
        ("--method nnpu,cl", "quick --method nnpu,cl", "quick"),
        ("--compile my.toml", "my.toml --compile", "my.toml"),
    ],
)  # fmt: skip
def test_each_flag_goes_to_the_commands_that_have_it(given, run, theory):
    assert quick.command_lines(given.split()) == [["run", *run.split()], ["theory", *theory.split()]]


def test_a_dry_run_starts_no_theory():
    assert quick.command_lines(["--dry-run"]) == [["run", "quick", "--dry-run"]]


def test_an_unknown_flag_is_refused(capsys):
    assert quick.main(["--seedz", "3"]) == 2
    assert "--seedz" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("statuses", "worst"), [([0, 0], 0), ([1, 0], 1), ([0, 2], 2), ([2], 2), ([130], 130)]
)
def test_only_a_failed_cell_lets_the_next_step_run(statuses, worst, monkeypatch):
    left = list(statuses)
    monkeypatch.setattr(quick, "cllbench", lambda line: left.pop(0))
    assert (quick.main([]), left) == (worst, [])


_BASE = {"a(1)": 1.0, "a(2)": 1.0, "b": 1.0}
_SLOWER = (1, _BASE | {"a(2)": 2.0})


@pytest.mark.parametrize(
    ("runs", "status"),
    [
        pytest.param([(0, _BASE)], 0, id="unchanged"),
        pytest.param([(1, _BASE)], 0, id="only the median moved"),
        pytest.param([_SLOWER, (1, {"a(2)": 2.0})], 1, id="slower twice"),
        pytest.param([_SLOWER, (0, {"a(2)": 1.0})], 0, id="slower once"),
        pytest.param([_SLOWER, (1, {})], 2, id="not measured again"),
        pytest.param([(2, _BASE)], 2, id="failed in one round"),
        pytest.param([(0, _BASE | {"a(1)": math.nan})], 2, id="skipped"),
        pytest.param([(0, {"a(1)": 1.0, "a(2)": 1.0})], 2, id="deleted"),
        pytest.param([(1, {})], 2, id="asv crashed"),
    ],
)
def test_the_comparisons_exit_status(runs, status, monkeypatch):
    asked = []

    def continuous(base, head, machine, only):
        asked.append(only)
        asv_status, after = runs[len(asked) - 1]
        return asv_status, {case: _BASE[case] for case in after}, after

    monkeypatch.setattr(compare, "_continuous", continuous)
    monkeypatch.setattr(compare, "_defined_at", lambda commit: {"a", "b"} if commit == "base" else {"a"})
    assert compare.compare("base", "head", "machine") == status
    assert asked == [[], ["a(2)"]][: len(runs)]


def test_asvs_results_are_read_case_by_case():
    results = {
        "time": [[2.0, None], [["1", "2"], ["'cpu'"]], [[3.0, 1.5, 2.0], None]],
        "track": [[7], []],
        "broken": [None, [["1"]]],
    }
    values = compare.best_values({"result_columns": ["result", "params", "samples"], "results": results})
    expected = {"time(1, 'cpu')": 1.5, "time(2, 'cpu')": math.nan, "track": 7, "broken(1)": math.nan}
    assert values == pytest.approx(expected, nan_ok=True)


def test_benchmarks_are_named_as_asv_names_them():
    source = "class A(B):\n def setup(self): ...\n def time_x(self): ...\n def track_y(self): ..."
    assert compare.benchmark_names("m", source) == {"m.A.time_x", "m.A.track_y"}


def test_the_asv_environment_has_what_the_suite_imports():
    """asv installs the library without its dependencies."""
    modules = ", ".join(f"bench.suite.{path.stem}" for path in (ROOT / "bench" / "suite").glob("[a-z]*.py"))
    script = f"""
import sys, {modules}
ours = [vars(m) for name, m in sys.modules.items() if name.split(".")[0] in ("cllbench", "theory", "bench")]
print([names["__file__"] for names in ours if names.get("__file__")])
"""
    files = ast.literal_eval(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True))
    imported = set()
    for node in (node for file in files for node in ast.parse(Path(file).read_bytes()).body):
        if isinstance(node, ast.Import):
            imported |= {alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.split(".")[0])
    listed = json.loads((ROOT / "asv.conf.json").read_bytes())["matrix"]["req"]
    assert "torch" in imported
    assert imported - sys.stdlib_module_names - {"cllbench", "theory"} <= set(listed)
