"""What `tox -e bench` and `tox -e asv` decide."""

import ast
import json
import math
import re
import sys
import tomllib
from pathlib import Path

import pytest

import cllbench
import theory
from bench import compare, quick
from tests.report.made_up import grid, store_cells

ROOT = Path(__file__).parents[1]
_SUITE = sorted((ROOT / "bench" / "suite").glob("*.py"))
_PUBLIC = {"cllbench": cllbench.__all__, "theory": theory.__all__}


@pytest.mark.parametrize(
    ("given", "run", "theory"),
    [
        ("", "quick", "quick"),
        ("--method cl --seeds=2 --out o", "quick --method cl --seeds=2 --out o", "quick --out o"),
        ("--B 3 --data=a --label -x", "quick --data=a --label -x", "quick --B 3 --data=a --label -x"),
        ("--n 9 --phi=hinge --sensitive each", "quick --n 9 --phi=hinge --sensitive each", "quick"),
        ("--sensitive 3", "quick --sensitive 3", "quick --sensitive 3"),
        ("--method lws --param beta=1", "quick --method lws --param beta=1", "quick"),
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
    monkeypatch.setattr(quick, "findings", lambda line: [])
    assert (quick.main([]), left) == (worst, [])


def test_the_benchmark_ends_with_what_it_found(tmp_path):
    scores = {"cl": 0.7, "mine": 0.8, "supervised": 0.9}
    store_cells(
        tmp_path,
        [cell | {"accuracy": scores[cell["method"]]} for cell in grid(method=list(scores), L=[1, 2])],
    )
    (tmp_path / "verdicts.csv").write_text(
        "claim,class,method,claimed,checks,failed,slack_median\n"
        "theorem5,linear,cl,yes,8,0,2000\ntheorem5,linear,cl-released,yes,8,3,100\n"
    )
    assert quick.findings(["run", "quick", "--out", str(tmp_path)])[:-1] == [
        "mine has the best mean accuracy at 2 of 2 grid points.",
        "On digits, mlp, K = 9, L = 1, n = 500, the leaders are mine 80.0%, cl 70.0%, "
        "supervised (ceiling) 90.0%.",
        "The paper's Theorem 5 failed 0 of 8 checks for cl. Its median slack is 2,000 for linear.",
        "The paper's Theorem 5 failed 3 of 8 checks for cl-released.",
    ]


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
        pytest.param([(0, _BASE | {"a(1)": None})], 2, id="failed"),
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


@pytest.mark.parametrize(
    ("before", "after", "status", "said"),
    [
        (math.nan, 9.0, 0, "New: b"),
        (math.nan, math.nan, 0, "Skipped on both: b"),
        (math.nan, None, 2, "Failed or missing: b"),
        (None, 1.0, 2, "Failed or missing: b"),
    ],
)
def test_the_base_may_skip_a_case_but_not_fail_it(before, after, status, said, monkeypatch, capsys):
    monkeypatch.setattr(compare, "_continuous", lambda *_: (0, _BASE | {"b": before}, _BASE | {"b": after}))
    monkeypatch.setattr(compare, "_defined_at", lambda commit: {"a", "b"})
    assert compare.compare("base", "head", "machine") == status
    assert said in capsys.readouterr().out.splitlines()


@pytest.mark.parametrize(("successor", "status"), [("b", 0), ("absent", 2)])
def test_a_renamed_benchmark_needs_its_successor(successor, status, monkeypatch):
    monkeypatch.setattr(compare, "_continuous", lambda *_: (0, _BASE, _BASE))
    monkeypatch.setattr(compare, "_defined_at", lambda commit: {"old"} if commit == "base" else {"a"})
    monkeypatch.setattr(compare, "_SUCCESSORS", {"old": successor})
    assert compare.compare("base", "head", "machine") == status


def test_asvs_results_are_read_case_by_case():
    results = {
        "time": [[2.0, None], [["1", "2"], ["'cpu'"]], [[3.0, 1.5, 2.0], None]],
        "track": [[7], []],
        "broken": [None, [["1"]]],
        "skipped": [[math.nan], []],
    }
    values = compare.best_values({"result_columns": ["result", "params", "samples"], "results": results})
    expected = {"time(1, 'cpu')": 1.5, "time(2, 'cpu')": None, "track": 7, "broken(1)": None}
    assert math.isnan(values.pop("skipped"))
    assert values == expected


def test_benchmarks_are_named_as_asv_names_them():
    source = "class A(B):\n def setup(self): ...\n def time_x(self): ...\n def track_y(self): ..."
    assert compare.benchmark_names("m", source) == {"m.A.time_x", "m.A.track_y"}


def _names_used(source: str) -> set[str]:
    """The dotted names that a module imports, or reads from `cllbench` and `theory`."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in _PUBLIC:
            names.add(ast.unparse(node))
    return names


def _private_names(source: str) -> set[str]:
    public = {f"{package}.{name}" for package, names in _PUBLIC.items() for name in [*names, "__all__"]}
    return {name for name in _names_used(source) if name.startswith(("cllbench.", "theory."))} - public


@pytest.mark.parametrize("path", _SUITE, ids=lambda path: path.name)
def test_the_suite_uses_no_private_name(path):
    assert _private_names(path.read_text(encoding="utf-8")) == set()


@pytest.mark.parametrize(
    "source",
    ["import theory.nets", "from cllbench import grid", "from cllbench.cli import main", "cllbench.limits.X"],
)
def test_a_private_name_is_noticed(source):
    assert _private_names(f"def setup(): {source}")


def test_the_asv_environment_has_what_the_suite_imports():
    """asv installs the library without its dependencies, and a public name may load any of them on use."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    requirements = project["project"]["dependencies"] + project["build-system"]["requires"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    used = {name for path in _SUITE for name in _names_used(path.read_text(encoding="utf-8"))}
    imported = {name.partition(".")[0] for name in used} - sys.stdlib_module_names - set(_PUBLIC)
    listed = json.loads((ROOT / "asv.conf.json").read_bytes())["matrix"]["req"]
    assert "torch" in imported
    assert set(listed) == declared | imported
