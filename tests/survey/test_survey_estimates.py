"""Shares, odds ratios and a model's quality, against plain references and exact expectations."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import fsolve
from scipy.special import expit
from survey_samples import NAMES, SENSITIVE, filled_sheet, people, read

import cllbench
from cllbench import ConcealedLabels, Design, conceal, label_vectors
from cllbench.mechanism.waves import Waves
from cllbench.survey.certifying import assess
from cllbench.survey.estimates import Sample
from cllbench.training.guide import cross_fitted

SHEET, Y = filled_sheet(600)
LABELS = conceal(Y, K=3, L=2, seed=0)
RANDOM = np.random.default_rng(5)
SAMPLED = SHEET.assign(
    w=RANDOM.uniform(1, 4, 600).round(2),
    s=RANDOM.choice([77, 98, 99], 600),
    c=RANDOM.integers(4, size=600),
    age=RANDOM.integers(20, 70, 600),
)
SAMPLING = f"sheet.csv --sensitive {SENSITIVE} --weight w --stratum s --cluster c --no-pilot --out out.csv"


def every_set(y):
    """Each row with each of the three sets, so that a mean is an exact expectation."""
    shown, y = np.repeat(~np.eye(3, dtype=bool), len(y), axis=0), np.tile(y, 3)
    answers = np.where(np.pad(shown, ((0, 0), (0, 1)))[np.arange(len(y)), y], y, 3)
    return ConcealedLabels(answers, K=3, L=2, shown=shown)


def clustered_covariance(scores):
    """Of the sum of the rows' scores, by the textbook's formula. There are 12 clusters in 3 strata."""
    totals = pd.DataFrame(scores).groupby([SAMPLED.s, SAMPLED.c]).sum()
    return sum(len(stratum) * np.atleast_2d(np.cov(stratum.T)) for _, stratum in totals.groupby(level=0))


def test_shares_are_unbiased_with_any_pilot_and_weights():
    pilot, weights = np.tile(RANDOM.dirichlet(np.ones(4), 600), (3, 1)), np.tile(SAMPLED.w, 3)
    found = cllbench.shares(every_set(Y), pilot=pilot, weights=weights)
    assert list(found) == ["share", "lower", "upper"]
    np.testing.assert_allclose(found.share, np.bincount(Y, SAMPLED.w) / SAMPLED.w.sum())


@pytest.mark.parametrize("design", [{"L": [1, 3]}, {"L": 1, "chances": [0.15, 0.25, 0.6]}], ids=str)
def test_shares_hold_under_any_design(design):
    labels = conceal(np.arange(40_000) % 4, K=3, evasive=0.1, careless=0.2, seed=0, **design)
    found = cllbench.shares(labels, delta=0.001)
    assert found.share.sum() == pytest.approx(1)
    assert ((found.lower < 0.25) & (found.upper > 0.25)).all()
    errors = stats.sem(label_vectors(ConcealedLabels(labels.answers, design=labels.design)))
    # No narrower than a normal interval. A bet is split among ten stakes, the nearest within 7% of the best.
    least, most = 0.99 * stats.norm.isf(0.0005), 1.07 * np.sqrt(2 * np.log(10 / 0.0005))
    assert ((found.upper - found.lower) / 2 / errors).between(least, most).all()


def test_an_approximate_interval_allows_for_a_response_that_nobody_gave():
    labels = ConcealedLabels([0] * 50 + [2] * 50, K=2, L=1)
    exact, approximate = (cllbench.shares(labels, weights=w).upper[1] for w in (None, np.ones(100)))
    assert exact <= approximate < 1.05 * exact


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": np.ones(3)}, "600 numbers"),
        ({"weights": np.full(600, np.nan)}, "finite"),
        ({"weights": np.zeros(600)}, "not all 0"),
        ({"pilot": np.ones((600, 3))}, "shape"),
        ({"delta": 5}, "between 0 and 1"),
    ],
)
def test_bad_arguments_of_shares(arguments, message):
    with pytest.raises(ValueError, match=message):
        cllbench.shares(LABELS, **arguments)


def test_a_pilot_never_sees_its_rows_response_and_narrows_the_interval():
    features = SHEET[["sleep", "pain"]].to_numpy(np.float32)
    changed = LABELS[np.r_[np.flatnonzero(LABELS.answers != LABELS.answers[0])[0], 1:600]]
    pilot, other = (cross_fitted(features, labels, 0) for labels in (LABELS, changed))
    assert np.array_equal(pilot[0], other[0]) and not np.array_equal(pilot, other)
    plain, narrowed = (cllbench.shares(LABELS, pilot=own).iloc[-1] for own in (None, pilot))
    assert narrowed.lower < np.mean(Y == 3) < narrowed.upper
    assert narrowed.upper - narrowed.lower < 0.65 * (plain.upper - plain.lower)


def test_clustered_shares_of_a_subgroup_match_the_textbook(command):
    SAMPLED.to_csv("sheet.csv", index=False)
    assert "approximate" in command.ok(f"shares {SAMPLING} --by region --missing 77,99").out
    found = pd.read_csv("out.csv").set_index(["group", "class"]).loc["south", SENSITIVE]
    t, w = label_vectors(LABELS)[:, 3], SAMPLED.w * (SAMPLED.region == "south")
    share = np.average(t, weights=w)
    half = stats.t.ppf(0.975, 12 - 3) * np.sqrt(clustered_covariance(w * (t - share) / w.sum()).item())
    assert [found.share, found.lower, found.upper] == pytest.approx([share, share - half, share + half])


def test_a_subgroup_or_cluster_may_be_named_like_an_id_and_a_slip_is_pointed_out(command):
    sites = SHEET.region.mask(SHEET.id == 5, "North.")
    SHEET.drop(columns="id").assign(site_id=sites, psu_id=SAMPLED.c).to_csv("sheet.csv", index=False)
    found = command.ok("shares sheet.csv --by site_id --cluster psu_id --no-pilot")
    assert "site_id=south" in found.out and "spelt almost alike" in found.err and "repeats" not in found.err


def test_clustered_odds_ratios_match_a_plain_solver(command):
    SAMPLED.to_csv("sheet.csv", index=False)
    command.ok(f"regress {SAMPLING} --on age,region --evasive 0.05 --careless 0.1 --no-correction")
    t = label_vectors(
        ConcealedLabels(LABELS.answers, shown=LABELS.shown, design=Design(3, 2, evasive=0.05, careless=0.1))
    )[:, 3]
    z, w = np.c_[np.ones(600), SAMPLED.age, SAMPLED.region == "south"], SAMPLED.w.to_numpy()
    b = fsolve(lambda b: z.T @ (w * (t - expit(z @ b))), np.zeros(3), xtol=1e-11)
    p = expit(z @ b)
    bread = np.linalg.inv(z.T @ np.diag(w * p * (1 - p)) @ z)
    half = stats.t.ppf(0.975, 9 - 2) * np.sqrt(
        np.diag(bread @ clustered_covariance(z * (w * (t - p))[:, None]) @ bread)
    )
    found = pd.read_csv("out.csv")
    assert found.term.tolist() == ["age", "region=south"]
    np.testing.assert_allclose(
        found[["odds_ratio", "lower", "upper"]], np.exp([b, b - half, b + half]).T[1:], 1e-6
    )


def test_a_term_that_the_data_cannot_pin_down_spares_the_others(command):
    # Nobody at site b is sensitive, and its estimated share is below 0. Twice the age says nothing new.
    at_b = (np.arange(600) < 12) & (LABELS.answers < 3)
    sheet = SAMPLED.assign(site=np.where(at_b, "b", "a"), twice=2 * SAMPLED.age)
    sheet.to_csv("sheet.csv", index=False)
    printed = command.ok("regress sheet.csv --on region,site,age,twice --no-pilot --out all.csv").out
    sheet[~at_b].to_csv("sheet.csv", index=False)
    command.ok("regress sheet.csv --on region,age --no-pilot --out rest.csv")
    found = pd.read_csv("all.csv")
    pd.testing.assert_series_equal(found.iloc[0, :4], pd.read_csv("rest.csv").iloc[0, :4])
    assert (
        found.odds_ratio[1:].isna().all() and (found.lower[1:] == 0).all() and np.isinf(found.upper[1:]).all()
    )
    assert printed.count("not pinned down") == 3 and "'site=b': those rows are left out" in printed


def test_odds_that_grow_without_end_are_not_pinned_down(command):
    SHEET.to_csv("sheet.csv", index=False)
    assert (
        command.ok("regress sheet.csv --on sleep,pain --no-pilot --evasive 0.25").out.count("not pinned down")
        == 2
    )


def test_each_listed_rate_is_written_and_the_vectors_line_up_with_the_sheet(command):
    SHEET.assign(answer=SHEET.answer.mask(SHEET.id == 3, "")).to_csv("sheet.csv", index=False)
    flags = "--features sleep,pain --by region --evasive 0,0.1 --out out.csv --vectors t.csv"
    assert "with a guide model" in command.ok(f"shares sheet.csv --sensitive {SENSITIVE} {flags}").out
    found, vectors = pd.read_csv("out.csv"), pd.read_csv("t.csv")
    assert list(found)[:5] == ["group", "class", "share", "lower", "upper"] and len(found) == 2 * 3 * 4
    whole = found[found.group.isna()].set_index(["evasive", "class"]).share
    assert vectors.id.equals(SHEET.id) and vectors.region.equals(SHEET.region)
    assert vectors[f"t_{SENSITIVE}"].isna().tolist() == (SHEET.id == 3).tolist()
    assert vectors[f"t_{SENSITIVE}"].mean() == pytest.approx(whole[0, SENSITIVE])
    assert whole[0.1, SENSITIVE] == pytest.approx((whole[0, SENSITIVE] - 0.1) / 0.9, abs=0.005)


def test_a_sheet_without_features_gives_exact_shares_and_names_stay_text(command):
    sheet = SHEET.filter(regex="shown|answer").assign(team=np.where(Y % 2, "=$\\x$", ""))
    sheet.to_csv("sheet.csv", index=False)
    assert (
        "are exact" in command.ok("shares sheet.csv --by team --ignore team --out out.csv --figure f.svg").out
    )
    found = read("out.csv")
    assert found.group.unique().tolist() == ["", "'=$\\x$", "(missing)"]
    exact = stats.binomtest(int(np.sum(LABELS.answers == 3)), 600).proportion_ci()
    assert [float(found.lower[3]), float(found.upper[3])] == pytest.approx(1.5 * np.array(exact) - 0.5)
    assert "team==" in Path("f.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "line", "message"),
    [
        ({"w": -1}, "shares --weight w", "line 2: the weight '-1' is not"),
        ({"w": "heavy"}, "shares --weight w", "line 2: the weight 'heavy' is not"),
        ({"w": 0}, "shares --weight w", "every weight"),
        ({"s": ""}, "shares --stratum s", "line 2: --stratum 's' is empty"),
        ({"c": 1}, "shares --stratum s --cluster c", "has one cluster"),
        ({}, "shares --by answer", "--by cannot take 'answer'"),
        ({}, "shares --evasive 5", "--evasive: each must be a rate"),
        ({}, "shares --figure f.jpg", "name a .png"),
        ({}, "shares --out a.csv --vectors ./a.csv", "both name"),
        ({}, "shares --vectors sheet.csv", "would overwrite the input"),
        ({}, "shares --by sleep --figure f.png", "rows in --figure"),
        ({"age": 30}, "regress --on age", "has one value"),
        ({"age": ""}, "regress --on age", "no response has a value"),
        ({}, "regress --on sleep --categorical sleep", "too many terms"),
    ],
)
def test_bad_columns_and_flags(command, change, line, message):
    SAMPLED.assign(**change).to_csv("sheet.csv", index=False)
    assert message in command.error(f"{line} sheet.csv")


def test_recall_precision_and_confusion_are_those_of_the_true_labels():
    predicted = np.where(np.arange(600) % 3, Y, RANDOM.integers(4, size=600))
    found = assess(Sample.of(Waves.of(every_set(Y))), np.tile(predicted, 3), np.ones(1800, bool), 0.05)
    np.testing.assert_allclose(found.confusion, pd.crosstab(Y, predicted, normalize=True), atol=1e-12)
    for estimate, truth in (
        (found.recall, predicted[Y == 3] == 3),
        (found.precision, Y[predicted == 3] == 3),
    ):
        assert estimate.value == pytest.approx(truth.mean())
        assert estimate.value - 0.1 < estimate.lower < estimate.value < estimate.upper < estimate.value + 0.1


def test_certify_says_whether_a_model_beats_the_best_constant_guess(command):
    commonest = NAMES[label_vectors(LABELS).mean(0).argmax()]
    SHEET.assign(right=NAMES[Y], same=commonest).to_csv("sheet.csv", index=False)
    right, same = (
        command.ok(f"certify sheet.csv --sensitive {SENSITIVE} --column {c} --confusion {c}.csv").out
        for c in ("right", "same")
    )
    error = 1 - label_vectors(LABELS).mean(0).max()
    assert f"{commonest}, errs on an estimated {error:.1%}. The model beats it." in right
    assert f"Recall of {SENSITIVE}: 100.0%" in right and f"Precision of {SENSITIVE}: 100.0%" in right
    assert "is not shown to beat it" in same
    matrix = pd.read_csv("right.csv", index_col="class")
    assert matrix.loc[SENSITIVE, f"predicted_{SENSITIVE}"] == pytest.approx(np.mean(Y == 3), abs=1e-6)


def test_posteriors_follow_bayes_rule():
    priors, design = np.array([0.5, 0.2, 0.2, 0.1]), Design(3, 2, evasive=0.1, careless=0.3)
    shown = np.array([np.isin(range(3), pair) for pair in combinations(range(3), 2)])
    answers = np.array([3, 0, 3])
    # After none, a shown class has 0.7·0.1 + 0.1 and another 0.7 + 0.1. After a label, 0.7·0.9 + 0.1 and 0.1.
    weights = np.array([[0.17, 0.17, 0.8, 0.8], [0.73, 0.1, 0.1, 0.1], [0.8, 0.17, 0.17, 0.8]])
    expected = weights[:, 3] * 0.1 / (weights @ priors)
    np.testing.assert_allclose(design.sensitive_posteriors(priors[None], answers, shown), expected)


def test_fit_counts_the_respondents_that_it_singles_out(command):
    SHEET.to_csv("sheet.csv", index=False)
    printed = command.ok("fit sheet.csv --method likelihood --model linear --epochs 10 --lr 0.1").out
    model = cllbench.load_model("model.npz")
    p = pd.DataFrame(model.predict_proba(people(600)[0]), columns=model.classes)
    left = sum(p[name] * ((SHEET.shown_1 != name) & (SHEET.shown_2 != name)) for name in p)
    posterior = (SHEET.answer == "none") * p.sensitive / left
    assert (posterior > 0.9).sum() > 50
    assert f"single out {(posterior > 0.9).sum()} respondents" in printed
