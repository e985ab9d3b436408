"""The figures on digits that independent programs agree on, the rates, and the two counterexamples."""

import numpy as np
import pytest
from small_problems import OFFSET_POINTS, check_of, digits_point, digits_setup

from theory.claims import FAILS, HOLDS, PROOF_STEPS, TERMS, VACUOUS, verdict
from theory.measure.estimators import fit_other

LARGE = [10**6, 10**8, 10**12]


@pytest.mark.parametrize(
    ("L", "n", "error", "predicted", "printed", "repaired", "released"),
    [
        (1, 10**4, 1.63e-2, 2.396e-2, 100, 11.85, 0.0162),
        (1, 10**6, 2.35e-4, 2.396e-4, 10.0, 1.19, 0.0113),
        (3, 10**6, 6.3e-5, 6.394e-5, 2.92, 0.602, 0.0218),
        (3, 10**12, 6.4e-11, 6.394e-11, 0.0029, 0.0006, 0.0218),
    ],
)
def test_reference_figures(L, n, error, predicted, printed, repaired, released):
    record = digits_point(L, n)
    assert (record["best_risk"], record["rank"]) == (pytest.approx(0.126324, abs=1e-6), 62)
    # A repeat varies by 15%, so the mean of 100 by 1.5%.
    assert record["methods"]["cl"]["error_mean"] == pytest.approx(error, rel=0.06, abs=0)
    assert record["methods"]["cl-released"]["error_mean"] == pytest.approx(released, rel=0.03)
    assert record["methods"]["cl"]["predicted"] == pytest.approx(predicted, rel=3e-4, abs=0)
    assert check_of(record, "theorem5", method="cl")["bound"] == pytest.approx(printed, rel=0.01)
    assert check_of(record, "theorem5_repaired", method="cl")["bound"] == pytest.approx(repaired, rel=0.01)


@pytest.mark.parametrize("L", [1, 3])
def test_the_error_falls_as_one_over_n_and_the_bound_as_its_root(L):
    checks = [check_of(digits_point(L, n), "theorem5", method="cl") for n in LARGE]
    error, bound = np.polyfit(np.log(LARGE), np.log([[c["mean"], c["bound"]] for c in checks]), 1)[0]
    assert error == pytest.approx(-1, abs=0.05)
    assert bound == pytest.approx(-0.5, abs=0.02)


@pytest.mark.parametrize("L", [1, 3])
@pytest.mark.parametrize("n", [10**5, *LARGE])
def test_the_prediction_and_the_fast_rate_bound_are_close(L, n):
    record = digits_point(L, n)
    cl = record["methods"]["cl"]
    assert cl["predicted"] / cl["error_mean"] == pytest.approx(1, abs=0.15)
    if n in LARGE:
        assert 1 < check_of(record, "fast_rate", method="cl")["bound"] / cl["error_q95"] < 6
    else:
        assert cl["note"].endswith("fast_rate needs n over 112,363")


def test_the_fast_rate_bounds_value():
    assert check_of(digits_point(1, 10**8), "fast_rate", method="cl")["bound"] == pytest.approx(
        7.44e-6, rel=1e-3
    )


def test_group_means_break_theorems_3_and_5_and_the_unbiased_risk_does_not():
    record = digits_point(3, 10**12)
    assert verdict(check_of(record, "lemma2")) == HOLDS
    for claim in ("theorem3", "theorem5", "theorem5_sum"):
        assert verdict(check_of(record, claim, method="cl")) == HOLDS
        assert verdict(check_of(record, claim, method="cl-released")) == FAILS


def test_a_table_breaks_lemma4_under_the_mean_reading_alone():
    record = digits_point(1, 10**5, "table", 1.0)
    checks = [
        check_of(record, claim, group="answered") for claim in ("lemma4", "lemma4_sum", "lemma4_repaired")
    ]
    assert checks[0]["mean"] == pytest.approx(5.8, rel=0.02)
    assert [check["bound_estimated"] for check in checks] == pytest.approx([3.5, 26, 24], rel=0.02)
    assert [verdict(check) for check in checks] == [FAILS, HOLDS, HOLDS]


@pytest.mark.parametrize("point", [*OFFSET_POINTS, (1, 10**5, "table", 1.0)])
def test_the_offset_bound_follows_the_error(point):
    record = digits_point(*point)
    tail, mean = (check_of(record, claim) for claim in ("offset_tail", "offset_mean"))
    assert 1 < tail["bound"] / tail["q95"] < 20
    assert tail["exceeded"] == mean["exceeded"] == 0
    # At 100 rows it is above the error of predicting 0.
    assert verdict(tail) == verdict(mean) == (VACUOUS if point[1] == 100 else HOLDS)


def test_the_mean_form_tends_to_its_limit():
    # To first order E Z is ((2 + c)² + c²)/c times the mean error.
    record = digits_point(3, 10**12)
    ratio = check_of(record, "offset_mean")["bound"] / record["methods"]["cl"]["predicted"]
    assert ratio == pytest.approx(4 + 4 * np.sqrt(2), rel=0.06)


def test_a_bound_above_the_error_of_predicting_0_is_vacuous():
    record = digits_point(1, 10**6)
    check = check_of(record, "theorem5", method="cl")
    assert record["trivial_error"] == pytest.approx(1 - 0.126324)
    assert check["bound"] < record["largest_error"] and verdict(check) == VACUOUS


@pytest.mark.parametrize("point", [(1, 10**4), (3, 10**6), (3, 10**12)])
def test_the_estimate_from_one_sample_is_near_the_mean_error(point):
    cl = digits_point(*point)["methods"]["cl"]
    assert cl["refit_estimate"] / cl["error_mean"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("L", [1, 3])
def test_a_pilot_cuts_the_error_sixfold(L):
    problem, sampler = digits_setup().problem("linear", 5.0, "square"), digits_setup().sampler(L, 10**5)
    guided = np.mean([fit_other(problem, sampler, index, "cl-guided").error for index in range(4)])
    assert digits_point(L, 10**5)["methods"]["cl"]["error_mean"] > 6 * guided


def test_each_line_of_the_proof_lies_above_the_last_but_where_weights_are_dropped():
    record = digits_point(1, 10**6)
    cl = record["methods"]["cl"]
    levels = [cl["error_mean"], *map(cl["proof_steps"].get, PROOF_STEPS)]
    assert (np.diff(levels) > 0).tolist() == [step != "unweighted" for step in PROOF_STEPS]
    assert levels[-1] == pytest.approx(check_of(record, "theorem5", method="cl")["bound"])
    assert levels[-2] == pytest.approx(sum(record[term] for term in TERMS[:3]))


@pytest.mark.parametrize(("n", "paired", "cost"), [(10**3, 3.6, 7.5), (10**4, 2.7, 4), (10**6, 2.2, 2.6)])
def test_the_slack_of_the_paired_bound_and_of_the_cost(n, paired, cost):
    for claim, most in (("paired_tail", paired), ("cost_bound", cost)):
        check = check_of(digits_point(1, n), claim)
        assert 1 < check["bound"] / check["q95"] <= most
