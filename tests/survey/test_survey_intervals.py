import numpy as np
import pytest
from scipy.stats import binom

from bench.survey_coverage import World, class_shares, coverage, delivery
from cllbench import ConcealedLabels, Design
from cllbench.survey.planning import plan


def sensitive_share_for_each_count(n, K, L):
    """(3, n+1): the estimate and its interval, for each number of answered rows."""
    answers = (np.where(np.arange(n) < count, 0, K) for count in range(n + 1))
    return np.array([class_shares(ConcealedLabels(a, K=K, L=L))[-1] for a in answers]).T


def test_the_shares_interval_covers_exactly_at_every_share():
    _, lower, upper = sensitive_share_for_each_count(200, K=4, L=2)
    shares = np.linspace(0, 1, 101)[:, None]
    chance = binom.pmf(np.arange(201), 200, (1 - shares) / 2)
    covered = (chance * ((lower <= shares) & (shares <= upper))).sum(1)
    assert 0.95 <= covered.min() < 0.96


def test_shares_worked_by_hand():
    labels = ConcealedLabels([0] * 10 + [1] * 25 + [2] * 65, K=2, L=1)
    assert [share.value for share in class_shares(labels)] == pytest.approx([0.2, 0.5, 0.3])


@pytest.mark.parametrize(("K", "L", "share"), [(4, 2, 0.3), (4, 4, 0.1), (3, 2, 0.25)])
def test_planned_rows_for_the_share_are_enough_and_not_wasteful(K, L, share):
    def chance_of_precision(n):
        estimate, lower, upper = sensitive_share_for_each_count(n, K, L)
        precise = np.maximum(upper - estimate, estimate - lower) <= 0.1
        return binom.pmf(np.arange(n + 1), n, (1 - share) * L / K)[precise].sum()

    rows = plan(
        Design(K, L), World(K, L, share, 0).priors, precision=0.1, error=0.2, delta=0.05
    ).rows_for_share
    assert chance_of_precision(rows) >= 0.95 > chance_of_precision(int(0.85 * rows))


def test_intervals_cover_over_simulated_surveys():
    assert min(coverage(World(4, 2, 0.3, 0.2), 100, 2000, np.random.default_rng(0))) >= 0.94


def test_planned_rows_deliver_over_simulated_surveys():
    assert (
        min(rate for _, rate in delivery(World(4, 3, 0.1, 0.2, True), 400, np.random.default_rng(0))) >= 0.94
    )


def test_plan_prints_the_privacy_of_each_L(command):
    lines = [line.split() for line in command.ok("plan --K 4 --share 0.2").out.splitlines()]
    assert [line[:3] for line in lines if line and line[0].isdigit()] == [
        ["1", "25.0%", "20.0%"],
        ["2", "33.3%", "40.0%"],
        ["3", "50.0%", "60.0%"],
        ["4", "100.0%", "80.0%"],
    ]


def test_plan_gives_the_worst_case_and_forced_response_at_that_privacy(command):
    (line,) = (
        line for line in command.ok("plan --shares 0.1,0.6,0.2,0.1 --L 1").out.splitlines() if "L = 1" in line
    )
    average, worst, rows, any_rows, any_forced, yes_rows, yes_forced = line.split()[3:]
    # A none to the commonest label leaves 0.1 of 0.4: three times the prior odds. So does a yes that a third
    # are forced to give, or a class that is drawn from four with a chance of 2/3, as (1/3 + 1/6)/(1/6) = 3.
    assert (average, worst, any_forced, yes_forced) == ("14.3%", "25.0%", "(67%)", "(33%)")
    variances = np.array([9 * 0.3 * 0.7, 9 * 0.2 * 0.8, 2.25 * 0.4 * 0.6])
    planned = np.array([int(count.replace(",", "")) for count in (rows, any_rows, yes_rows)])
    normal = variances * (1.96 / 0.05) ** 2
    assert ((normal < planned) & (planned < 1.15 * normal)).all()
