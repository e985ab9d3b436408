"""Verdicts follow from the evidence: a false bound fails, and an estimate decides nothing that it cannot."""

import numpy as np
import pandas as pd
import pytest
from small_problems import check_of, small_setup

from cllbench.study.results import Study
from theory import report
from theory.bounds.theorem5 import Bounds
from theory.claims import (
    ESTIMATE,
    FAILS,
    HOLDS,
    LOWER_ESTIMATE,
    UNDECIDED,
    VACUOUS,
    chance_of_so_many,
    evidence,
    mean_evidence,
    overall,
    verdict,
)
from theory.measure import identities
from theory.population import Sampler
from theory.report.frames import exponents, slope

MEASURED = np.arange(1, 101)


@pytest.mark.parametrize(
    ("bound", "more", "expected"),
    [
        (100, {}, HOLDS),
        (95, {}, HOLDS),  # exceeded just as often as δ allows
        (89, {}, UNDECIDED),  # 11 or more of 100 has a chance of 0.0115
        (88, {}, FAILS),
        (200, {"ceiling": 150}, VACUOUS),
        (np.inf, {}, VACUOUS),
        (90, {"ceiling": 50}, UNDECIDED),  # vacuous, but not seen to hold
        (50, {"ceiling": 20}, FAILS),
        (200, {"estimated": 50}, UNDECIDED),
        (200, {"estimated": 120, "ceiling": 150}, HOLDS),
        (50, {"kind": LOWER_ESTIMATE}, FAILS),
        (200, {"kind": LOWER_ESTIMATE}, UNDECIDED),
        (50, {"kind": ESTIMATE}, UNDECIDED),
        (200, {"kind": ESTIMATE, "ceiling": 150}, VACUOUS),
    ],
)
def test_verdicts(bound, more, expected):
    assert verdict(evidence(MEASURED, bound, **more) | {"delta": 0.05}) == expected


@pytest.mark.parametrize(
    ("bound", "error", "expected"), [(51, 0, HOLDS), (45, 0, UNDECIDED), (40, 0, FAILS), (40, 5, UNDECIDED)]
)
def test_verdicts_on_a_mean(bound, error, expected):
    # The mean is 50.5, and its standard error 2.9.
    assert verdict(mean_evidence(MEASURED, bound, error) | {"delta": 0.05}) == expected


def test_the_binomial_test():
    chances = [chance_of_so_many({"exceeded": k, "trials": 3, "delta": 0.1}) for k in range(4)]
    assert chances == pytest.approx([1, 0.271, 0.028, 0.001])


def test_one_failure_refutes_and_one_informative_point_is_not_vacuous():
    assert overall([HOLDS, UNDECIDED, FAILS]) == FAILS
    assert overall([HOLDS, UNDECIDED, VACUOUS]) == UNDECIDED
    assert overall([VACUOUS, HOLDS]) == HOLDS
    assert overall([VACUOUS]) == VACUOUS


def measured(n):
    point = {
        "data": "small",
        "data_hash": "0",
        "sensitive": "2",
        "class": "linear",
        "B": 2.0,
        "phi": "square",
    }
    point |= {"K": 2, "L": 1, "n": n, "repeats": 20, "delta": 0.05, "seed": 0, "status": "ok"}
    return point | small_setup.__wrapped__().measure(point)


def table_row(sizes, claim):
    verdicts = report.tables(Study([measured(n) for n in sizes], [], []))["verdicts.csv"]
    return verdicts.set_index(["claim", "method"]).loc[claim, "cl"]


def test_a_false_bound_fails_in_the_table(few_draws, monkeypatch):
    sizes = [20, 10**6, 10**10]
    row = table_row(sizes, "theorem5_repaired")
    assert (row["verdict"], row["informative_from_n"], row["checks"]) == (HOLDS, 10**6, 3)
    assert table_row(sizes[:1], "theorem5_repaired")["verdict"] == VACUOUS

    monkeypatch.setattr(Bounds, "theorem5_repaired", lambda self, complexity, n, gap: 1e4 / n**1.5)
    row = table_row(sizes, "theorem5_repaired")
    assert (row["verdict"], row["failed"], row["slope_bound"]) == (FAILS, 1, pytest.approx(-1.5))
    assert row["slack_least"] < 1 and row["tightest_at"].endswith("n = 10000000000")


def test_lemma2_fails_under_another_mechanism(monkeypatch):
    draw = Sampler.draw
    monkeypatch.setattr(Sampler, "draw", lambda self, *rest: draw(Sampler(self.population, 2, 1, 0), *rest))
    assert verdict(check_of(measured(10**4), "lemma2")) == FAILS


def test_lemma2_counts_once_for_all_classes_but_once_for_each_encoder(few_draws):
    point = measured(100)
    records = [point, point | {"class": "table"}, point | {"encoder": "tfidf", "data_hash": "1"}]
    verdicts = report.tables(Study(records, [], []))["verdicts.csv"]
    assert list(verdicts.loc[verdicts["claim"] == "lemma2", "checks"]) == [2]


def test_bernsteins_half_width():
    assert identities.bernstein(np.array(4.0), 3, 100, 2 / np.e**2) == pytest.approx(0.4 + 0.04)


def test_slopes_use_large_n_where_there_is_enough_of_it():
    n = pd.Series([1e2, 1e4, 1e6, 1e8, 1e10])
    values = pd.Series([1, 1e-1, 1e-6, 1e-8, 0])
    assert slope(n, values) == pytest.approx(-1)
    assert slope(n[:2], values[:2]) == pytest.approx(-0.5)
    assert np.isnan(slope(n[3:], values[3:]))


def test_exponents_of_a_product_of_powers():
    rows = pd.DataFrame([(n, 4, L) for n in (1e6, 1e8) for L in (1, 3)], columns=["n", "K", "L"])
    found = exponents(rows, 7 * rows["n"] ** -0.5 * rows["L"] ** -1.5)
    assert found == pytest.approx({"n": -0.5, "K": np.nan, "L": -1.5}, nan_ok=True)
    tied = rows.assign(K=rows["L"] + 1)
    assert np.isnan(exponents(tied, tied["n"])["K"])
