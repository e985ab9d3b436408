"""Columns and predictions that give a response away, and surveys in which nothing does."""

from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from survey_samples import NAMES, SENSITIVE, filled_sheet, people

from cllbench import ConcealedLabelClassifier, ConcealedLabels, Design, certify, conceal, load_model
from cllbench.mechanism.leaks import LeakTests
from cllbench.training.fitting import held_out

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(10, size=600)
LABELS = conceal(Y, K=9, L=3, seed=0)
ANSWERED = LABELS.answers < 9
FIT = f"fit sheet.csv --sensitive {SENSITIVE} --epochs 2 --width 8 --method likelihood"

LEAKS = {
    "a copy of the answer": (LABELS.answers, ""),
    "a noisy copy": (LABELS.answers + RANDOM.normal(size=600), ""),
    "whether a label was named": (ANSWERED, "named"),
    "a follow-up that only some were asked": (np.where(ANSWERED, RANDOM.random(600), np.nan), "named"),
    "84 versions of the form": (RANDOM.permutation(512)[LABELS.shown @ 2 ** np.arange(9)], "shown"),
    "the first label on display": (LABELS.shown.argmax(1), "shown"),
    "a copy on a tenth of the rows": (np.where(np.arange(600) % 10, np.nan, LABELS.answers), ""),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_found_among_a_hundred_columns(name):
    values, kind = LEAKS[name]
    assert kind in LeakTests(LABELS).feature(values.astype(float), 100)


@pytest.mark.parametrize(
    "design", [{"L": 3}, {"L": [1, 5], "careless": 0.2}, {"L": 1, "chances": np.arange(1, 10) / 45}], ids=str
)
def test_the_true_class_is_no_leak(design):
    y = np.arange(20_000) % 10
    tests = LeakTests(conceal(y, K=9, seed=0, **design))
    assert (tests.feature(y, 1), tests.feature(y + RANDOM.random(len(y)), 1), tests.predictions(y)) == (
        None,
    ) * 3


def test_without_a_leak_the_evidence_has_a_mean_of_one():
    """Which is what bounds the false alarms. Five harmless rows are shown each set in turn."""
    y, groups = np.array([0, 1, 2, 0, 1]), np.array([0, 0, 1, 1, 1])
    sets, evidence = [np.isin(range(3), pair) for pair in combinations(range(3), 2)], []
    for shown in map(np.array, product(sets, repeat=5)):
        tests = LeakTests(ConcealedLabels(np.where(shown[range(5), y], y, 3), K=3, L=2, shown=shown))
        evidence.append([tests._shown_evidence(groups), tests._answer_evidence(groups)])
    of_shown, of_answers = np.exp(evidence).mean(0)
    assert of_shown == pytest.approx(1) and of_answers <= 1


@pytest.mark.parametrize(
    ("predicted", "labels"),
    [
        (LABELS.shown.argmin(1), LABELS),
        (LABELS.answers, LABELS),
        (np.where(ANSWERED, LABELS.answers, 9), ConcealedLabels(LABELS.answers, design=Design(9, 3))),
    ],
    ids=["never a shown label", "the answer", "the answer, without shown sets"],
)
def test_certify_warns_of_predictions_that_saw_the_response(predicted, labels):
    with pytest.warns(UserWarning, match="no certificate holds"):
        certify(predicted, labels)


def test_the_command_refuses_them(command):
    sheet, _ = filled_sheet(L=1)
    sheet.assign(prediction=np.where(sheet.shown_1 == NAMES[0], NAMES[1], NAMES[0])).to_csv(
        "sheet.csv", index=False
    )
    assert "give away which labels were shown" in command.error("certify sheet.csv --confusion c.csv")
    assert not Path("c.csv").exists()


def test_fit_names_each_leak_and_trains_as_if_it_were_absent(command):
    sheet, _ = filled_sheet()
    sheet.to_csv("sheet.csv", index=False)
    clean = command.ok(FIT).out
    leaks = {
        "code": sheet.answer.factorize()[0],
        "form": sheet.shown_1.str[0],
        "named": sheet.answer != "none",
    }
    sheet.assign(**leaks).to_csv("sheet.csv", index=False)
    fitted = command.ok(FIT)
    assert fitted.out == clean and all(f"column {name!r} gives away" in fitted.err for name in leaks)
    assert len(load_model("model.npz").predict(people(5)[0])) == 5
    assert "every feature gives" in command.error(f"{FIT} --features code")
    assert "'code' gives away" in command.error("shares sheet.csv --by code")
    assert "'form' gives away" in command.error("regress sheet.csv --on sleep,form")


def test_fit_refuses_a_leak_that_only_the_certificates_rows_show(command):
    sheet, y = filled_sheet(600)
    _, unseen = held_out(600, 0.5, 0, "certificate")
    y[unseen] = sheet.answer[unseen].map({name: code for code, name in enumerate(NAMES)}).fillna(3)
    sheet.assign(hint=NAMES[y]).to_csv("sheet.csv", index=False)
    assert "no certificate holds" in command.error(
        f"{FIT} --features hint --holdout 0.5 --epochs 30 --lr 0.1"
    )
    assert not Path("model.npz").exists()


def test_the_classifier_names_a_leak_and_ignores_it():
    frame, y = people(300)
    X, labels = frame[["sleep", "pain"]].to_numpy(), conceal(y, K=3, L=2, seed=0)
    classifier = ConcealedLabelClassifier(3, 2, epochs=2, width=8, method="likelihood")
    expected = classifier.fit(X, labels).predict_proba(X)
    with pytest.warns(UserWarning, match="column 0 gives away"):
        classifier.fit(np.c_[labels.answers, X], labels)
    np.testing.assert_allclose(classifier.predict_proba(np.c_[y, X]), expected, atol=1e-6)
