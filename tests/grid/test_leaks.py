"""`run` with --recorded, --epsilon, --audit and --respondent-label."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

from cllbench import ConcealedLabels, Design, certify, leakage
from cllbench.cli import main
from cllbench.data.datasets.gaussian import SEPARATION, Gaussian
from cllbench.data.datasets.splits import Part, Task
from cllbench.grid import audit
from cllbench.study.columns import LEAKS, SCORES
from cllbench.training.observer import observe
from tests.grid.running import rows, stored_keys

WITHOUT_SETS = "cl-relu,forward,likelihood,proden,cllbench,supervised"


def scores(table, **where):
    return [[row[name] for name in SCORES] for row in table if where.items() <= row.items()]


@pytest.fixture
def quick_observer(monkeypatch):
    monkeypatch.setattr("cllbench.training.observer._ROWS_SEEN", 0)


def test_without_recording_other_shown_sets_change_nothing(run, monkeypatch):
    flags = {"method": WITHOUT_SETS, "recorded": "yes,no", "L": 1, "seeds": 1}
    assert run(**flags) == 0
    real = Part.concealed

    def with_other_sets(part, design):
        labels = real(part, design)
        shown = np.where((labels.answers == design.K)[:, None], np.roll(labels.shown, 1, 1), labels.shown)
        return ConcealedLabels(labels.answers, shown=shown, design=design)

    monkeypatch.setattr(Part, "concealed", with_other_sets)
    assert run(out="other", **flags) == 0
    same = [scores([row]) == scores([other]) for row, other in zip(rows(), rows("other"), strict=True)]
    assert same == [row["recorded"] == "no" for row in rows()] == [False] * 6 + [True] * 6


def test_recorded_cells_keep_their_keys_and_the_others_score_as_alone(run):
    flags = {"method": "likelihood,cllbench", "batch_size": 37}
    run(**flags)
    before, keys = rows(), stored_keys()
    run(recorded="No,yes", **flags)
    assert [row for row in rows() if row["recorded"] == "yes"] == before
    assert len(stored_keys()) == len(set(stored_keys())) == 2 * len(keys)
    run(out="alone", recorded="no", L=2, seeds=1, first_seed=1, **flags)
    assert rows("alone") == [r for r in rows() if (r["recorded"], r["L"], r["seed"]) == ("no", "2", "1")]


def test_from_answers_alone_likelihood_is_forward_and_no_set_is_saved(run):
    run(method="likelihood,forward", recorded="no", L=1, seeds=1, save="predictions")
    assert scores(rows(), method="likelihood") == scores(rows(), method="forward")
    row = rows()[0]
    with np.load(Path("out", row["predictions"])) as saved:
        assert "shown" not in saved
        certificate = certify(saved["predicted"], ConcealedLabels(saved["answers"], design=Design(3, 1)))
    assert (row["needs"], float(row["error_estimate"])) == ("answers", pytest.approx(certificate.error))


def test_a_method_that_needs_the_sets_is_skipped_by_name(run, capsys):
    assert run(method="cl,scl-nl", recorded="yes,no", L=1, seeds=1) == 0
    assert [(row["recorded"], row["method"]) for row in rows()] == [
        ("yes", "cl"),
        ("yes", "scl-nl"),
        ("no", "cl"),
    ]
    assert "which these methods need: scl-nl" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"recorded": "no", "method": "scl-nl"}, "these methods need: scl-nl"),
        ({"recorded": "no", "select": "caught"}, "--select caught needs the shown sets"),
        ({"recorded": "maybe"}, "yes or no"),
        ({"epsilon": "0"}, "must lie from"),
        ({"epsilon": "nan"}, "must lie from"),
        ({"epsilon": "matched"}, "needs --audit"),
        ({"respondent_label": "said"}, "needs a table"),
    ],
    ids=str,
)
def test_an_impossible_setting_gets_one_line(run, flags, cause, capsys):
    assert run(**flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_epsilon_gives_randomised_response_at_its_rate(run, capsys):
    assert (
        main(
            [
                "run",
                "--K",
                "3",
                "--epsilon",
                "2,1",
                "--method",
                "cl",
                "--seeds",
                "1",
                "--epochs",
                "1",
                "--out",
                "out",
            ]
        )
        == 0
    )
    assert [(row["L"], row["epsilon"]) for row in rows()] == [("3", "2"), ("3", "1")]
    rates = np.array([float(row["careless"]) for row in rows()])
    assert 1 + 4 * (1 - rates) / rates == pytest.approx(np.exp([2, 1]))
    assert "ε = 2" in capsys.readouterr().out
    run(epsilon=1, method="cl", seeds=1)
    assert [(row["L"], row["epsilon"]) for row in rows()] == [("1", ""), ("2", ""), ("3", "1")]


def test_the_audit_trains_one_observer_a_seed_and_changes_no_score(run, quick_observer, monkeypatch, capsys):
    run(recorded="yes,no")
    before, keys, seeds = rows(), stored_keys(), []
    assert {row[name] for row in before for name in LEAKS} == {""}
    monkeypatch.setattr(audit, "observe", lambda *given: seeds.append(given[2]) or observe(*given))
    assert run("--audit", recorded="yes,no", epsilon="none") == 0
    assert (seeds, stored_keys(), scores(rows())) == ([0, 1], keys, scores(before))
    odds = pd.read_csv("out/results.csv").groupby(["recorded", "L"])["leak_odds"]
    assert odds.max()["no"].tolist() == pytest.approx([1.5, 3])
    assert (odds.min()["yes"] > odds.max()["no"]).all()
    assert "Advantage" in capsys.readouterr().out


def test_the_audit_adds_the_randomised_responses_that_leak_as_much(run, quick_observer):
    assert run("--audit", data="gaussian", L=2, recorded="no", method="cl", seeds=1) == 0
    concealed, *randomised = pd.read_csv("out/results.csv").to_dict("records")
    same_advantage, same_odds = randomised
    # ε has two digits, and is matched on other rows than these.
    assert same_advantage["leak_advantage"] == pytest.approx(concealed["leak_advantage"], rel=0.15)
    assert same_odds["epsilon"] == round(np.log(3), 1)


def test_with_many_classes_the_odds_are_matched_by_their_logarithm(run, quick_observer):
    assert run("--audit", data="gaussian", K=25, L=1, recorded="no", method="cl", seeds=1) == 0
    assert rows()[-1]["epsilon"] == f"{np.log(25 / 24):.2g}"


def test_the_observer_finds_about_the_leak_of_gaussian_s_true_probabilities():
    source, task = Gaussian(), Task(3, "sensitive")
    observed = observe(source, task, 0, torch.device("cpu")).test
    eta = softmax(SEPARATION * source._draw(task, 100_000, seed=0)[0][:, :4].astype(float), 1)
    found, true = (asdict(leakage(Design(3, 2), p, recorded=False)) for p in (observed, eta))
    assert found == pytest.approx(true, rel=0.2)


def people(n=400):
    """Their class is plain from `x`. Those of class b all take themselves for a."""
    label = np.array(list("abcz"))[np.arange(n) % 4]
    x = np.arange(n) % 4 + np.random.default_rng(0).normal(0, 0.05, n)
    return pd.DataFrame({"x": x, "label": label, "said": np.where(label == "b", "A", label)})


def test_rows_answer_by_the_respondent_s_label_and_are_scored_on_the_true_one(run, capsys):
    people().to_csv("people.csv", index=False)
    flags = {"data": "people.csv", "L": 3, "method": "likelihood", "epochs": 150, "lr": 0.03, "seeds": 1}
    assert run(respondent_label="Said", save="predictions", **flags) == 0
    assert "1 feature;" in capsys.readouterr().err
    assert run(ignore="said", save="predictions", out="true", **flags) == 0
    erring, true = (np.load(Path(out, rows(out)[0]["predictions"])) for out in ("out", "true"))
    for name in ("rows", "y", "answers"):
        assert np.array_equal(erring[name], true[name])
    assert np.array_equal(true["predicted"], true["y"])
    assert np.array_equal(erring["predicted"], np.where(true["y"] == 1, 0, true["y"]))
    assert not set(stored_keys()) & set(stored_keys("true"))
    run(respondent_label="said", **flags | {"method": "supervised"})
    assert rows()[0]["accuracy"] == "1"


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("said", "q", "unknown class 'q'"),
        ("said", "", "empty"),
        ("label", "a", "true labels"),
        ("sayd", "a", "said"),
    ],
)
def test_a_bad_respondent_label_is_named(run, column, value, cause, capsys):
    table = people()
    table.loc[7, "said"] = value
    table.to_csv("people.csv", index=False)
    assert run(data="people.csv", respondent_label=column) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
