"""The design's axes of `cllbench run`."""

from itertools import product
from pathlib import Path

import pytest

from cllbench.cli import main
from cllbench.methods.registry import METHODS
from tests.grid.running import rows, stored_keys

SCORES = ("lr", "epoch", "accuracy", "validation_error", "test_risk", "error_lower", "error_upper")
EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin.py"


def scores(table, **where):
    return [[row[name] for name in SCORES] for row in table if where.items() <= row.items()]


def test_cells_without_errors_are_the_paper_s_and_company_changes_nothing(run):
    run()
    plain = rows()
    assert run(careless="0,0.2", evasive="0,-0.0", told="no,YES", skew="1,2") == 0
    table = rows()
    assert len(table) == len(stored_keys()) == 6 * len(plain)
    assert [row for row in table if (row["careless"], row["skew"]) == ("0", "1")] == plain
    assert run(careless=0.2, told="no", out="alone") == 0
    assert scores(rows("alone")) == scores(table, told="no", skew="1") != scores(plain)
    assert scores(table, told="no") != scores(table, told="yes", careless="0.2")


def test_supervised_sees_true_labels_under_every_design(run):
    run(method="supervised", L=2, seeds=1, careless="0,0.5", spread="0,1", told="yes,no")
    assert len({(row["accuracy"], row["test_risk"], row["needs"]) for row in rows()}) == 1
    assert len({(row["error_estimate"], row["error_upper"]) for row in rows()}) > 3


@pytest.mark.parametrize(
    ("sets", "select"),
    [*product([{"spread": 1}, {"skew": 3}], ["caught", "answers"]), ({"spread": 1}, "likelihood")],
    ids=str,
)
def test_every_method_runs_on_every_design(run, sets, select):
    errors = {"evasive": "0,0.1", "careless": "0,0.1", "told": "yes,no"}
    # The further baselines take far longer, so they run in one case.
    names = [name for name, method in METHODS.items() if method.runs_by_default or select == "likelihood"]
    flags = {"method": ",".join([*names, "smoothed"]), "L": 2, "seeds": 1, "epochs": 2, "select": select}
    assert run(plugin=EXAMPLE, **flags, **sets, **errors) == 0
    assert [row["status"] for row in rows()] == ["ok"] * 7 * (len(names) + 1)


def test_being_told_restores_the_sensitive_class_and_the_certificate(run):
    flags = {"data": "gaussian", "n": 4000, "model": "linear", "epochs": 20, "lr": 0.03, "L": 1}
    run(method="likelihood,cl", careless=0.3, told="yes,no", seeds=1, **flags)
    for row in rows():
        covered = float(row["error_lower"]) <= 1 - float(row["accuracy"]) <= float(row["error_upper"])
        assert [covered, float(row["sensitive_recall"]) > 0.8] == [row["told"] == "yes"] * 2, row


def test_a_plug_in_is_given_the_design_that_it_was_told(run):
    Path("spy.py").write_text("""
import cllbench

@cllbench.register_method("spy")
def spy(outputs, batch):
    raise ValueError(f"{batch.design} {batch.L!r}")
""")
    run(plugin="spy.py", method="spy", L=2, spread=1, careless=0.1, told="yes,no", seeds=1)
    assert [row["status"].removeprefix("failed: ValueError: ") for row in rows()] == [
        "Design(K=3, L=[1, 2, 3], careless=0.1) 2.0",
        "Design(K=3, L=[1, 2, 3]) 2.0",
    ]


def test_designs_that_cannot_exist_are_skipped_and_listed(run, capsys):
    assert run(L="1,2,3", spread="0,1", skew="1,2", method="cl", seeds=1) == 0
    assert [row["L"] + row["spread"] + row["skew"] for row in rows()] == [
        "101",
        "201",
        "301",
        "102",
        "202",
        "211",
    ]
    errors = capsys.readouterr().err
    assert all(cause in errors for cause in ("spread of 1 is outside 1..K", "chance above 1", "no spread"))


def test_the_worst_posterior_follows_the_class_shares(run):
    run(data="gaussian", prior=0.4, L="1,3", careless="0,0.5", method="cl", seeds=1, epochs=1)
    found = [float(row["worst_posterior"]) for row in rows()]
    assert found == pytest.approx([0.4 / 0.8, 1, 0.3 / (0.6 + 0.05), 0.25 / (0.25 + 0.075)])


def test_a_dry_run_names_the_designs(run, capsys):
    assert main(["run", "--careless", "0.1", "--method", "cl", "--seeds", "1", "--dry-run"]) == 0
    assert capsys.readouterr().out.splitlines()[1].endswith(",0,0.1,yes,0,1,to do")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"careless": 1}, "--careless: each must be a rate in [0, 1)"),
        ({"evasive": "0,5"}, "--evasive"),
        ({"evasive": "5%"}, "--evasive"),
        ({"evasive": -0.1}, "--evasive"),
        ({"told": "maybe"}, "--told: must be yes or no"),
        ({"spread": -1}, "--spread"),
        ({"spread": "1e17"}, "outside 1..K"),
        ({"skew": 0}, "--skew"),
        ({"skew": "1e308", "L": 1}, "--skew"),
        ({"skew": 9, "L": 2}, "chance above 1"),
    ],
    ids=str,
)
def test_bad_input_exits_2_with_one_line(run, flags, cause, capsys):
    assert run(**flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
