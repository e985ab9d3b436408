import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from bench.survey_coverage import World, class_shares, coverage, delivery
from cllbench import ConcealedLabels, plan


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

    rows = plan(World(K, L, share, 0).priors, 0.1, L=L).rows_for_share.item()
    assert chance_of_precision(rows) >= 0.95 > chance_of_precision(int(0.85 * rows))


def test_intervals_cover_over_simulated_surveys():
    assert min(coverage(World(4, 2, 0.3, 0.2), 100, 2000, np.random.default_rng(0))) >= 0.94


def test_planned_rows_deliver_over_simulated_surveys():
    assert (
        min(rate for _, rate in delivery(World(4, 3, 0.1, 0.2, True), 400, np.random.default_rng(0))) >= 0.94
    )


def table_after(words, output):
    """The words of each row of the table that follows these words."""
    return [
        line.split() for line in output.partition(words)[2].split("\n\n")[0].split("--\n")[1].splitlines()
    ]


def test_plan_prints_the_privacy_of_each_L(command):
    output = command.ok("plan --K 4 --share 0.2").out
    assert [row[1] for row in table_after("are needed", output)] == ["20.0%", "40.0%", "60.0%", "80.0%"]
    assert [row[2] for row in table_after("chance of being", output)] == ["25.0%", "33.3%", "50.0%", "100.0%"]
    assert "exactly one class" in output and "takes precedence" in output


def test_a_plan_allows_for_the_design_effect_and_for_those_who_do_not_answer(command):
    simple, real = (
        plan([0.5, 0.4, 0.1], 0.01, **flags) for flags in ({}, {"design_effect": 2, "response_rate": 0.25})
    )
    assert real.L.tolist() == [1, 2] and real.rows_for_share.equals(2 * simple.rows_for_share)
    assert real.invitations.equals(8 * simple.invitations) and real.rows_to_certify.equals(
        2 * simple.rows_to_certify
    )
    output = command.ok(
        "plan --shares 0.5,0.4,0.1 --precision 0.01 --design-effect 2 --response-rate 0.25"
    ).out
    assert table_after("are needed", output)[0][2:4] == [
        f"{real.rows_for_share[0]:,}",
        f"{real.invitations[0]:,}",
    ]
    assert "1 percentage point to" in output
    with pytest.raises(ValueError, match="Did you mean 'design_effect'"):
        plan(design_efect=2)


def test_plan_gives_the_worst_case_and_forced_response_at_that_privacy(command):
    output = command.ok("plan --shares 0.1,0.6,0.2,0.1 --L 1").out
    ((_, _, average, worst),) = table_after("chance of being", output)
    ((_, rows, any_forced, any_rows, yes_forced, yes_rows),) = table_after("Other ways", output)
    # A none to the commonest label leaves 0.1 of 0.4: three times the prior odds. So does a yes that a third
    # are forced to give, or a class that is drawn from four with a chance of 2/3, as (1/3 + 1/6)/(1/6) = 3.
    assert (average, worst, any_forced, yes_forced) == ("14.3%", "25.0%", "66.7%", "33.3%")
    variances = np.array([9 * 0.3 * 0.7, 9 * 0.2 * 0.8, 2.25 * 0.4 * 0.6])
    planned = np.array([int(count.replace(",", "")) for count in (rows, any_rows, yes_rows)])
    normal = variances * (1.96 / 0.05) ** 2
    assert ((normal < planned) & (planned < 1.15 * normal)).all()


def last_words(output, after, count):
    return [row[-count:] for row in table_after(after, output)]


@pytest.mark.parametrize("errors", ["", "--evasive 0.1", "--careless 0.1"])
def test_plan_says_what_each_design_guarantees_whoever_else_errs(command, errors):
    assert last_words(command.ok(f"plan --K 4 --L 2,3 {errors}").out, "anyone's odds", 4) == [
        ["2.00", "no", "limit", "50.0%"],
        ["4.00", "no", "limit", "25.0%"],
    ]


def test_plan_counts_a_coin_in_the_guarantee(command):
    output = command.ok("plan --K 4 --L 4 --evasive 0.25 --careless 0.05").out
    assert last_words(output, "anyone's odds", 2) == [["4.00", "4.00"]]


def test_plan_audits_a_trial_table(command):
    # The feature tells the harmless classes apart, and says nothing of the sensitive one.
    generator = np.random.default_rng(0)
    kind = generator.integers(0, 2, 1000)
    label = np.where(generator.random(1000) < 0.2, "ill", np.array(["x", "y"])[kind])
    pd.DataFrame({"kind": kind, "reason": label}).to_csv("trial.csv", index=False)
    output = command.ok("plan trial.csv --label reason --sensitive ill --L 1").out
    alone, shown = last_words(output, "The audit", 3)
    assert alone == ["0.00", "2.00", "0.0%"]
    # Half of the sensitive rows are shown the label that fits them, and are given away.
    assert (float(shown[0]), shown[2]) == (pytest.approx(10, abs=1.5), "50.0%")
    assert "leave out --K" in command.error("plan trial.csv --K 3")
    assert "need a trial table" in command.error("plan --label reason")


def test_evasion_adds_to_the_rate_of_the_respondent_s_own_coin(command):
    answers = ["a"] * 150 + ["b"] * 150 + ["none"] * 700
    pd.DataFrame({"answer": answers, "shown": "a|b"}).to_csv("coin.csv", index=False)
    lines = command.ok("shares coin.csv --sensitive ill --evasive 0.6").out.splitlines()
    rates, shares = (
        next(line.split()[1:5] for line in lines if line.startswith(w)) for w in ("evasive", "all")
    )
    assert rates == ["60%", "60.8%", "62%", "64%"]
    assert shares == [f"{1 - 0.3 / (0.4 * (1 - evasion)):.1%}" for evasion in (0, 0.02, 0.05, 0.1)]
