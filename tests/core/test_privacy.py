"""What a response reveals, against Bayes' rule on every outcome."""

from dataclasses import asdict
from itertools import product

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import sem

from cllbench import Design, conceal, leakage
from cllbench.data.datasets.gaussian import SEPARATION, Gaussian
from cllbench.data.datasets.splits import Task
from cllbench.mechanism.privacy import careless_rate_at
from tests.core.designs import K, every_design, outcomes


@every_design
def test_what_a_response_reveals(stated):
    labels, of_set, given_set = outcomes(stated)
    design, shares = labels.design, np.array([0.1, 0.15, 0.25, 0.3, 0.2])
    joint = given_set * shares
    assert design.worst_posterior(shares) == pytest.approx(np.max(joint[:, K] / joint.sum(1)))
    none = of_set[labels.answers == K] @ given_set[labels.answers == K]
    assert design.sensitive_given_none(0.2) == pytest.approx(none[K] / none.sum())


def test_the_careless_rate_of_equal_privacy():
    shares, known = np.array([0.1, 0.15, 0.25, 0.3, 0.2]), Design(K, K, careless=0.5)
    posterior = Design(K, 2).worst_posterior(shares)
    rate = known.careless_rate_for(posterior, known.worst_posterior(shares))
    assert Design(K, K, careless=rate).worst_posterior(shares) == pytest.approx(posterior)


@every_design
def test_forced_responses_reveal_as_much_as_the_design(stated):
    design, shares = Design(K, **stated), np.array([0.1, 0.15, 0.25, 0.3, 0.2])
    any_class, yes_or_no = design.forced_responses(shares)
    found = any_class.worst_posterior(shares), yes_or_no.worst_posterior(np.array([0.8, 0.2]))
    assert found == pytest.approx((design.worst_posterior(shares),) * 2)


def responses(stated, recorded):
    """The chance of each response that an observer can tell apart, by class."""
    labels, of_set, given_set = outcomes(stated)
    joint = of_set[:, None] * given_set
    return joint if recorded else np.array([joint[labels.answers == s].sum(0) for s in range(K + 1)])


def plain_leakage(eta, chances):
    right, exposed, rises = 0.0, 0.0, []
    for row, chance in product(eta, chances[chances.any(1)]):
        sensitive, harmless = row[K] * chance[K], row[:K] @ chance[:K]
        right += max(sensitive, harmless)
        exposed += sensitive * (sensitive > 9 * harmless)
        if sensitive:
            rises.append((sensitive / harmless * row[:K].sum() / row[K] if harmless else np.inf, sensitive))
    factors, weights = np.array(sorted(rises)).T
    prior = eta[:, K]
    return {
        "advantage": (right - np.maximum(prior, 1 - prior).sum()) / len(eta),
        "odds": factors[weights.cumsum() >= 0.95 * weights.sum()][0],
        "exposed": exposed / prior.sum(),
        "exposed_before": prior[prior > 0.9].sum() / prior.sum(),
    }


ETA = np.random.default_rng(0).dirichlet([0.3, 0.5, 0.2, 0.4, 1], 300)
either = pytest.mark.parametrize("recorded", [True, False], ids=["shown sets", "answers alone"])


@either
@every_design
def test_the_leak_equals_enumeration(stated, recorded):
    found = asdict(leakage(Design(K, **stated), ETA, recorded=recorded))
    expected = plain_leakage(ETA, responses(stated, recorded))
    assert 0 < expected["exposed_before"] < expected["exposed"]
    # Sets with unequal chances are drawn: five million here, which leaves errors of a few in a thousand.
    is_drawn = recorded and "chances" in stated
    assert found == pytest.approx(expected, rel=0.02 if is_drawn else 1e-9)


@pytest.mark.parametrize("chance", [0, 0.001])
def test_drawn_sets_do_not_drown_a_small_advantage(chance):
    # Each row has one possible harmless class, so only a `none` to that label changes the guess.
    eta = np.eye(77)[np.arange(3000) % 76] * (1 - chance)
    eta[:, 76], eta[0] = chance, np.eye(77)[76]
    assert leakage(Design(76, 2), eta).advantage == pytest.approx(chance * 2 / 76, rel=0.05)


def test_sets_whose_law_is_unknown_are_refused():
    design = Design.of_sheet(np.tri(3, dtype=bool).repeat(200, axis=0))
    with pytest.raises(ValueError, match="how likely each shown set is"):
        leakage(design, [[0.3, 0.3, 0.3, 0.1]])


def test_drawn_sets_agree_with_enumerated_ones(monkeypatch):
    exact = asdict(leakage(Design(K, [2, 3]), ETA))
    monkeypatch.setattr("cllbench.mechanism.leakage._MOST_DRAWS_PER_ROW", 2000)
    monkeypatch.setattr("cllbench.mechanism.leakage._MOST_ENUMERATED", 0)
    drawn = asdict(leakage(Design(K, [2, 3]), ETA))
    assert drawn != exact
    assert drawn == pytest.approx(exact, rel=0.02)


@either
def test_the_leak_is_what_an_observer_gains_in_a_simulated_survey_of_gaussian(recorded):
    x, y = Gaussian()._draw(Task(K, "sensitive"), 100_000, seed=0)
    eta, labels = softmax(SEPARATION * x[:, : K + 1].astype(float), 1), conceal(y, K=K, L=2, seed=0)
    possible = np.column_stack([~labels.shown if recorded else np.full((len(y), K), 0.5), np.ones(len(y))])
    after = np.where(labels.answers == K, eta[:, K] / (eta * possible).sum(1), 0)
    is_sensitive, found = y == K, leakage(labels.design, eta, recorded=recorded)
    rises = eta[is_sensitive, :K].sum(1) / (eta * possible)[is_sensitive, :K].sum(1)
    for value, sample in (
        (found.advantage, 1.0 * ((after > 0.5) == is_sensitive) - ((eta[:, K] > 0.5) == is_sensitive)),
        (found.exposed, after[is_sensitive] > 0.9),
        (found.exposed_before, eta[is_sensitive, K] > 0.9),
    ):
        assert value == pytest.approx(sample.mean(), abs=4 * sem(sample))
        assert value > 8 * sem(sample)
    slack = 4 * np.sqrt(0.05 * 0.95 / len(rises))
    assert np.mean(rises < found.odds - 1e-9) - slack < 0.95 < np.mean(rises <= found.odds + 1e-9) + slack


@either
@every_design
def test_the_limit_on_the_odds_is_the_largest_likelihood_ratio(stated, recorded):
    chances, design = responses(stated, recorded), Design(K, **stated)
    chances = chances[chances[:, K] > 0]
    with np.errstate(divide="ignore"):
        assert design.odds_limit(recorded=recorded) == pytest.approx(np.max(chances[:, K:] / chances[:, :K]))
    shares = np.array([0.1, 0.15, 0.25, 0.3, 0.2])
    worst = np.max(chances[:, K] * shares[K] / (chances @ shares))
    assert design.worst_posterior(shares, recorded=recorded) == pytest.approx(worst)


def test_the_respondent_s_own_coin_leaks_as_answers_alone_do():
    coin = asdict(leakage(Design(K, K, evasive=0.25), ETA))
    assert coin == pytest.approx(asdict(leakage(Design(K, 3), ETA, recorded=False)))
    assert coin["odds"] == pytest.approx(4)


@pytest.mark.parametrize("epsilon", [0.01, 1, 7.5])
def test_randomised_response_has_the_epsilon_that_it_was_made_from(epsilon):
    stated = {"L": K, "careless": careless_rate_at(epsilon, K)}
    chances = responses(stated, recorded=True)
    assert np.log(chances.max(1) / chances.min(1)).max() == pytest.approx(epsilon)
    assert Design(K, **stated).epsilon() == epsilon
    assert Design(K, 2, careless=0.1).epsilon() is None


def test_rows_that_are_nearly_or_wholly_certain_keep_their_odds():
    nearly = leakage(Design(2, 1), [[1e-30, 3e-30, 1]])
    assert (nearly.odds, nearly.exposed_before) == (pytest.approx(4), 1)
    assert leakage(Design(2, 1), [[0, 0, 1]]).odds == 1
    assert leakage(Design(2, 1), [[0.5, 0, 0.5]]).odds == np.inf


@pytest.mark.parametrize(
    ("probabilities", "cause"),
    [
        ([[0.5, 0.5]], "shape"),
        ([[2, -1, 0]], "from 0 to 1"),
        ([[np.nan, 0.5, 0.5]], "from 0 to 1"),
        ([["a", "b", "c"]], "from 0 to 1"),
        ([[0.2, 0.3, 0.5], [0.2, 0.2, 0.2]], "row 1 sums to 0.6"),
        ([[0.5, 0.5, 0]], "no row a chance"),
    ],
)
def test_bad_probabilities_are_refused(probabilities, cause):
    with pytest.raises(ValueError, match=cause):
        leakage(Design(2, 1), probabilities)
