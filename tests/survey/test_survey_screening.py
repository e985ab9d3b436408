"""Screening, against scikit-learn on the true labels and against the jackknife."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from survey_samples import NAMES, SENSITIVE, filled_sheet, people

from cllbench import (
    ConcealedLabelClassifier,
    ConcealedLabels,
    Survey,
    conceal,
    load_model,
    plan,
    screen,
    sensitive_auc,
)
from cllbench.training.metrics import average_precision


def population(n, seed=0):
    """Calibrated scores with ties, and classes."""
    random = np.random.default_rng(seed)
    scores = expit(random.normal(-2, 2, n)).round(2)
    return scores, np.where(random.random(n) < scores, 3, random.integers(3, size=n))


def every_set(y):
    """Each row with each of the three sets, so that a mean is an exact expectation."""
    shown, y = np.repeat(~np.eye(3, dtype=bool), len(y), axis=0), np.tile(y, 3)
    return ConcealedLabels(
        np.where(np.pad(shown, ((0, 0), (0, 1)))[np.arange(len(y)), y], y, 3), shown=shown, K=3, L=2
    )


SCORES, Y = population(3000)
LABELS = conceal(Y, K=3, L=2, seed=0)
SHEET = pd.DataFrame(
    {
        "id": np.arange(3000),
        "shown": ["|".join(NAMES[:3][row]) for row in LABELS.shown],
        "answer": np.where(LABELS.answers == 3, "none", NAMES[LABELS.answers]),
        "sex": np.resize(["f", "m"], 3000),
    }
)


def test_in_expectation_every_figure_is_that_of_the_true_labels():
    weights, sensitive = np.random.default_rng(0).uniform(1, 4, 3000), Y == 3
    found = screen(np.tile(SCORES, 3), every_set(Y), weights=np.tile(weights, 3))
    assert found.auc == pytest.approx(roc_auc_score(sensitive, SCORES, sample_weight=weights))

    def mean(values, rows):
        return np.average(values[rows], weights=weights[rows])

    flagged = found.threshold <= SCORES
    assert mean(flagged, sensitive) > 0.8 > mean(found.threshold < SCORES, sensitive)
    expected = [
        mean(flagged, Y >= 0),
        mean(flagged, sensitive),
        mean(sensitive, flagged),
        mean(~flagged, ~sensitive),
    ]
    assert found.points.loc[0, ["flagged", "recall", "precision", "specificity"]].tolist() == pytest.approx(
        expected
    )
    bins = [
        (low <= SCORES) & (high >= SCORES) for low, high in found.calibration[["lowest", "highest"]].values
    ]
    np.testing.assert_allclose(
        found.calibration[["score", "share"]], [[mean(SCORES, b), mean(sensitive, b)] for b in bins]
    )
    assert found.calibration.n.sum() == 9000 and found.assured_threshold < found.threshold


def test_without_concealment_the_curve_is_that_of_an_isotonic_fit():
    scores = np.repeat([0.1, 0.4, 0.7], 100)
    sensitive = np.arange(300) % 100 < 100 * scores
    found = screen(scores, conceal(sensitive.astype(int), K=1, L=1))
    assert found.average_precision == pytest.approx(average_precision_score(sensitive, scores))
    np.testing.assert_allclose(found.curve.iloc[1], [0.4, 2 / 3, 110 / 120, 110 / 200, 90 / 180])
    assert average_precision(SCORES, Y == 3) == pytest.approx(average_precision_score(Y == 3, SCORES))


@pytest.mark.filterwarnings("ignore:.*(too few|beat chance)")
@pytest.mark.parametrize("known", [None, 0.22])
def test_no_curve_goes_the_wrong_way(known):
    for seed in range(5):
        scores = SCORES + np.random.default_rng(seed).normal(0, seed, 3000)
        curve = screen(scores, conceal(Y, K=3, L=1, seed=seed), known_share=known).curve
        steps = curve.diff()[1:] * [-1, 1, 1, -1, 1]
        assert (steps >= 0).all().all() and curve.iloc[:, 1:].stack().between(0, 1 + 1e-12).all()


@pytest.mark.parametrize("known", [None, 0.22])
@pytest.mark.parametrize("cut", [False, True], ids=["scores", "yes or no"])
def test_the_aucs_standard_error_is_the_jackknifes(known, cut):
    scores = (SCORES > 0.3) if cut else SCORES.round(1)
    found = screen(scores, LABELS, known_share=known)
    # Rows with one score and one kind of answer are alike, so one of each is left out.
    _, firsts, counts = np.unique(
        np.c_[scores, LABELS.answers == 3], axis=0, return_index=True, return_counts=True
    )
    aucs = [screen(scores, LABELS, weights=np.arange(3000) != row, known_share=known).auc for row in firsts]
    error = np.sqrt(2999 * np.repeat(aucs, counts).var())
    # Given the share, the linearisation takes the weights before their shift, which is small.
    assert found.auc_upper - found.auc == pytest.approx(1.961 * error, rel=0.05 if known else 0.005)


def test_an_early_dip_in_the_recall_does_not_hold_the_threshold_down():
    # Of harmless rows, one in three says none. By chance, eight of those have the lowest scores.
    answers = np.r_[[3] * 8, [0] * 16, np.tile([0, 0, 3], 270), [3] * 30]
    with pytest.warns(UserWarning, match="too few rows"):
        found = screen(np.arange(864), ConcealedLabels(answers, K=3, L=2))
    # The 30 highest are the sensitive ones, and 24 of them must be flagged.
    assert found.threshold == pytest.approx(864 - 24, abs=1)


def test_the_assured_threshold_reaches_its_recall_and_a_known_share_narrows():
    scores, y = population(100_000)
    random, sensitive, results = np.random.default_rng(0), scores[y == 3], []
    for seed in range(100):
        rows = random.integers(len(y), size=1500)
        found = screen(scores[rows], conceal(y[rows], K=3, L=2, seed=seed))
        results.append([np.mean(sensitive >= at) >= 0.8 for at in (found.assured_threshold, found.threshold)])
    assured, estimated = np.mean(results, axis=0)
    assert assured >= stats.binom.ppf(0.01, 100, 0.95) / 100 and 0.3 < estimated < 0.7
    plain, known = (screen(SCORES, LABELS, known_share=share) for share in (None, np.mean(Y == 3)))
    assert known.auc_upper - known.auc_lower < 0.95 * (plain.auc_upper - plain.auc_lower)
    assert known.share == pytest.approx(np.mean(Y == 3))


@pytest.mark.parametrize(
    ("scores", "labels", "flags", "warning"),
    [
        (SCORES[:40], LABELS[:40], {}, r"too few rows.*40 rows.*about [\d,]+ would"),
        (SCORES[:2], LABELS[:2], {"known_share": 0.2}, "too few rows"),
        (-SCORES, LABELS, {}, "negate it"),
        (np.arange(3000) % 7, LABELS, {}, "not shown to beat chance"),
        (SCORES, LABELS, {"known_share": 0.1}, "contradict the known share of 10.0%"),
        (SCORES + (LABELS.answers == 3), LABELS, {}, "the scores give away"),
    ],
)
def test_what_cannot_be_trusted_is_warned_of(scores, labels, flags, warning):
    with pytest.warns(UserWarning, match=warning):
        screen(scores, labels, **flags)


def test_where_nobody_seems_sensitive_everyone_is_flagged():
    with pytest.warns(UserWarning, match="too few"):
        found = screen(np.linspace(0, 1, 30), ConcealedLabels(np.arange(30) % 3, K=2, L=1))
    assert np.isnan(found.auc) and (found.auc_lower, found.auc_upper) == (0, 1)
    assert found.threshold == found.assured_threshold == 0


@pytest.mark.parametrize(
    ("scores", "flags", "message"),
    [
        (SCORES[:5], {}, "3000 finite numbers"),
        (np.full(3000, np.nan), {}, "3000 finite numbers"),
        (SCORES, {"recall": 80}, "recall must lie"),
        (SCORES, {"known_share": 0}, "known_share must lie"),
    ],
)
def test_bad_arguments(scores, flags, message):
    with pytest.raises(ValueError, match=message):
        screen(scores, LABELS, **flags)


def test_the_command_reads_the_sensitive_column_and_judges_each_group(command):
    SHEET.to_csv("sheet.csv", index=False)
    pd.DataFrame({"id": SHEET.id, "p_asthma": 0.1, "p_ill": SCORES})[::-1].to_csv("p.csv", index=False)
    command.ok(
        "screen sheet.csv p.csv --no-guide --by sex --recall 0.7 --out out.csv --curve c.csv --figure f.svg"
    )
    table, whole = (
        pd.read_csv("out.csv").fillna({"group": ""}).set_index(["group", "rule"]),
        screen(SCORES, LABELS, recall=0.7),
    )
    men = screen(SCORES[1::2], LABELS[1::2], recall=0.7)
    for group, found in (("", whole), ("m", men)):
        expected = [found.auc, found.auc_lower, found.threshold]
        assert table.loc[(group, "estimate"), ["auc", "auc_lower", "threshold"]].tolist() == pytest.approx(
            expected, abs=1e-4
        )
    assert table.threshold["m", "overall estimate"] == whole.threshold and Path("f.svg").exists()
    pd.testing.assert_frame_equal(pd.read_csv("c.csv"), whole.curve, check_dtype=False)


def test_a_yes_or_no_screener_is_screened_and_not_certified(command):
    said = np.where(SCORES > 0.3, "Yes", "no.")
    SHEET.assign(test=np.r_[[""], said[1:]], copy=SHEET.answer == "none").to_csv("sheet.csv", index=False)
    found = command.ok("screen sheet.csv --column test --no-guide --out out.csv")
    yes = pd.read_csv("out.csv").set_index("rule").loc["yes"]
    assert "1 of 3,000 responses have no score" in found.err and "Calibration" not in found.out
    assert yes.auc == pytest.approx((yes.recall + yes.specificity) / 2)
    assert yes.recall_lower < np.mean(SCORES[Y == 3] > 0.3) < yes.recall_upper
    SHEET.assign(test=said, copy=SHEET.answer == "none", odd=np.r_[["maybe"], said[1:]]).to_csv(
        "sheet.csv", index=False
    )
    assert "`cllbench screen`" in command.error("certify sheet.csv --column test")
    assert "the scores give away" in command.error("screen sheet.csv --column copy")
    assert "line 2: 'maybe' is neither" in command.error("screen sheet.csv --column odd")
    assert "name the scores with --column" in command.error("screen sheet.csv")


def test_a_clustered_interval_is_the_jackknifes_and_the_section_joins_the_report(tmp_path):
    clusters = np.arange(3000) % 40
    survey = Survey(SHEET.assign(psu=clusters), SENSITIVE, cluster="psu", guide=False)
    once, aucs = survey.screen(SCORES), [screen(SCORES, LABELS, weights=clusters != c).auc for c in range(40)]
    assert once.auc - once.auc_lower == pytest.approx(
        stats.t.ppf(0.975, 39) * np.sqrt(39 * np.var(aucs)), rel=0.01
    )
    page = survey.report(tmp_path).read_text("utf-8")
    assert f"AUC for {SENSITIVE}: {once.auc:.3f}" in page and (tmp_path / "figures/screening.png").exists()


def test_fit_stores_a_threshold_by_which_predict_flags(command):
    filled_sheet(1500)[0].to_csv("sheet.csv", index=False)
    new, truth = people(2000, seed=1)
    new.to_csv("new.csv", index=False)
    fit, thresholds = (
        f"fit sheet.csv --sensitive {SENSITIVE} --method likelihood --model linear --epochs 10",
        [],
    )
    for flags in ("--recall 0.8", "--recall 0.8 --assured"):
        printed = command.ok(f"{fit} {flags}").out
        assert printed.index(f"AUC for {SENSITIVE}") < printed.index("Misclassification")
        command.ok("predict model.npz new.csv")
        found, model = pd.read_csv("predictions.csv"), load_model("model.npz")
        assert found.flagged.tolist() == (model.predict_proba(new)[:, -1] >= model.threshold).tolist()
        thresholds.append(model.threshold)
    assert thresholds[1] < thresholds[0] and 0.8 < found.flagged[truth == 3].mean() < 1
    assert "give that too" in command.error(f"{fit} --assured")

    # A threshold that `screen` finds on new respondents replaces the stored one.
    filled_sheet(3000, seed=2)[0].to_csv("later.csv", index=False)
    command.ok("predict model.npz later.csv")
    command.ok("screen later.csv predictions.csv --no-guide --recall 0.5 --out screen.csv")
    point = pd.read_csv("screen.csv").iloc[0]
    command.ok(f"predict model.npz later.csv --threshold {point.threshold}")
    answered = pd.read_csv("later.csv").answer.notna()
    assert pd.read_csv("predictions.csv").flagged[answered].mean() == pytest.approx(point.flagged)
    assert "a chance from 0 to 1, got 80" in command.error("predict model.npz later.csv --threshold 80")


@pytest.mark.filterwarnings("ignore:the score is lower")
@pytest.mark.parametrize(
    ("L", "recall", "rates"),
    [(1, 0.8, {}), (2, 0.3, {}), (2, 0.8, {"evasive": 0.1, "careless": 0.1}), (3, 0.8, {}), (3, 0.99, {})],
)
def test_the_planned_answers_give_a_recall_to_the_precision_in_the_worst_case(L, recall, rates):
    (n,) = plan([0.25] * 4, 0.05, L=L, recall=recall, **rates).rows_for_recall
    reaches = []
    for seed in range(5):
        y, places = np.arange(n) % 4, np.arange(n) / n
        # The harmless rows weigh most where they are all passed, or for a low recall all flagged.
        scores = np.where(y == 3, 0.5 + (places < recall), 0 if recall > 0.5 else 1.5)
        labels = conceal(y, K=3, L=L, seed=seed, **rates)
        found = screen(scores, labels, recall=recall / 2).points.iloc[0]
        reaches.append(max(found.recall_upper - found.recall, found.recall - found.recall_lower))
    assert np.mean(reaches) == pytest.approx(0.05, rel=0.08)


def test_the_scorer_aims_at_the_sensitive_class():
    # The first column tells the harmless classes apart, and only the second finds the sensitive one.
    X = np.c_[np.where(Y == 3, np.arange(3000) % 3, Y), SCORES]
    pipeline = make_pipeline(StandardScaler(), ConcealedLabelClassifier(3, 2, method="forward", epochs=10))
    search = GridSearchCV(
        pipeline, {"concealedlabelclassifier__lr": [1e-9, 0.01]}, scoring=sensitive_auc, cv=KFold(2)
    )
    assert search.fit(X, LABELS.answers).best_index_ == 1
    for scoring, first in ((None, 0), (sensitive_auc, 1)):
        found = permutation_importance(
            search.best_estimator_, X, LABELS.answers, scoring=scoring, n_repeats=1, random_state=0
        )
        assert found.importances_mean.argmax() == first
    other = LogisticRegression().fit(X, Y == 3)
    assert sensitive_auc(other, np.tile(X, (3, 1)), every_set(Y)) == pytest.approx(
        roc_auc_score(Y == 3, other.predict_proba(X)[:, 1])
    )
    with pytest.raises(ValueError, match="give ConcealedLabels"):
        sensitive_auc(other, X, LABELS.answers)


@pytest.mark.filterwarnings("ignore")
def test_a_small_survey_never_looks_certain_and_no_bin_is_small():
    for seed in range(30):
        found = screen(SCORES[:80], conceal(Y[:80], K=3, L=1, seed=seed), known_share=0.22)
        assert found.auc_upper - found.auc_lower > 0.2 and found.calibration.n.min() >= 10


@pytest.mark.parametrize("scores", [1 - (1 - SCORES) * 1e-7, SCORES * 1e-20, SCORES * 100, -1 / (1 + SCORES)])
def test_a_printed_threshold_flags_the_share_beside_it(command, scores):
    SHEET.assign(score=scores).to_csv("sheet.csv", index=False)
    lines = command.ok("screen sheet.csv --column score --no-guide").out.splitlines()
    for _, threshold, flagged, *_ in (
        line.split() for line in lines if line.startswith(("estimate", "assured"))
    ):
        assert f"{np.mean(scores >= float(threshold)):.1%}" == flagged


def test_a_known_share_is_everyones_though_only_some_have_a_score():
    survey, share = Survey(SHEET, SENSITIVE, guide=False), np.mean(Y == 3)
    with pytest.warns(UserWarning, match="have no score") as caught:
        found = survey.screen(np.where(SCORES > 0.1, SCORES, np.nan), known_share=share)
    assert found.share == pytest.approx(np.mean(Y[SCORES > 0.1] == 3), abs=0.02) and len(caught) == 1


def test_plan_and_fit_go_by_one_rule_for_a_rare_class(command):
    # 20 answers at π = 0.25 and L/K = 2/3 take 120 training rows, which are 64% of the responses.
    (rows,) = plan([0.25] * 4, L=2).rows_to_learn
    assert rows == 188
    for n, is_warned in ((rows - 2, True), (rows + 2, False)):
        filled_sheet(n)[0].to_csv("sheet.csv", index=False)
        said = command.ok("fit sheet.csv --method likelihood --epochs 1 --known-share 0.25").err
        assert ("too few rows to learn" in said) == is_warned
