"""`cl-relu`, `cl-guided` and `supervised` against their definitions, and the floor that none can pass."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from small_problems import PHI, charged, least_on_balls, loss, small_setup

import cllbench
from theory.classes.ascent import Schedule
from theory.measure import estimators
from theory.measure.estimators import fit_corrected, fit_other
from theory.population import Sample
from theory.report.prices import rows_with_true_labels


def outcomes(K, L):
    """Every shown set with every answer to it, and the (outcomes, K+1) chance of each given the class."""
    sets = list(itertools.combinations(range(K), L))
    pairs = [(shown, answer) for shown in sets for answer in (*shown, K)]
    chances = [[answer == (y if y in shown else K) for y in range(K + 1)] for shown, answer in pairs]
    masks = np.array([np.isin(range(K), shown) for shown, _ in pairs])
    labels = cllbench.ConcealedLabels([answer for _, answer in pairs], K=K, L=L, shown=masks)
    return labels, np.array(chances) / len(sets)


@pytest.mark.parametrize("L", [1, 2, 3])
def test_no_label_vector_is_under_the_floor_and_the_true_pilot_reaches_it_at_one_label(L):
    (labels, given), p = outcomes(4, L), np.array([0.1, 0.15, 0.2, 0.25, 0.3])
    chances = given @ p
    floor = np.linalg.inv(given.T / chances @ given) - np.outer(p, p)
    excess = []
    for pilot in (p, np.eye(5)[4], *np.random.default_rng(0).dirichlet(np.ones(5), 5)):
        t = cllbench.label_vectors(labels, np.tile(pilot, (len(labels), 1)))
        assert given.T @ t == pytest.approx(np.eye(5))
        excess.append(np.linalg.eigvalsh(t.T * chances @ t - np.outer(p, p) - floor))
    assert np.min(excess) > -1e-12
    assert (excess[0].max() < 1e-12) == (L == 1)
    assert excess[0].sum() < excess[1].sum()  # the second is the paper's vector


@pytest.mark.parametrize("L", [1, 3])
def test_from_answers_alone_the_papers_vector_is_the_only_unbiased_one(L):
    labels, given = outcomes(4, L)
    by_answer = np.eye(5)[labels.answers].T @ given
    paper = cllbench.label_vectors(cllbench.ConcealedLabels(np.arange(5), K=4, L=L))
    assert np.linalg.inv(by_answer.T) == pytest.approx(paper)


def test_weights_on_counts_are_the_mean_of_the_public_label_vectors():
    population, generator = small_setup(K=3).population, np.random.default_rng(0)
    rows, pilot = generator.integers(12, size=90), generator.dirichlet(np.ones(4), 12)
    labels, copies = cllbench.conceal(population.y[rows], K=3, L=2, seed=0), np.eye(12)[rows].T
    sample = Sample(copies @ (labels.answers < 3), copies @ (labels.answers == 3), 1.5)
    weights = estimators.vector_weights(sample, (copies @ labels.shown).T, pilot.T[:3])
    assert population.by_class(weights) == pytest.approx(
        copies @ cllbench.label_vectors(labels, pilot[rows]) / 90
    )


@pytest.mark.parametrize(("y", "answered"), [(1, 1), (1, 0), (4, 0)])
def test_shown_counts_are_uniform_among_the_sets_that_fit_the_answer(y, answered):
    population = small_setup(rows=3000, K=4).population
    sample = Sample(*((population.y == y) * count for count in (answered, 1 - answered)), 2)
    shown = estimators.shown_counts(population, sample, 2, np.random.default_rng(0))
    sets, counts = np.unique(shown.T[population.y == y], axis=0, return_counts=True)
    fitting = {pair for pair in itertools.combinations(range(4), 2) if (y in pair) == answered}
    assert {tuple(np.flatnonzero(each)) for each in sets} == fitting and sets.max() == 1
    assert np.abs(counts - 600 / len(fitting)).max() < 4 * np.sqrt(600 / len(fitting))


def test_the_pilots_rows_count_in_n(monkeypatch):
    sampler, sizes = small_setup().sampler(1, 10**5), []
    draw = sampler.draw
    monkeypatch.setattr(sampler, "draw", lambda n, generator: sizes.append(n) or draw(n, generator))
    assert estimators.guided_weights(sampler, 0).sum() == pytest.approx(1)
    assert sizes == [10**4, 9 * 10**4]


@pytest.mark.parametrize("phi", ["square", "logistic"])
def test_linear_fits_of_label_vectors_and_of_true_labels(phi):
    setup = small_setup()
    x, y, sampler, problem = (
        setup.population.x,
        setup.population.y,
        setup.sampler(1, 60),
        setup.problem("linear", 3, phi),
    )
    copies = sampler.sample(0).answered + sampler.sample(0).none
    for method, weights in (
        ("cl-guided", estimators.guided_weights(sampler, 0)),
        ("supervised", [copies / 60, 0 * y]),
    ):
        w = least_on_balls(lambda w, weights=weights: charged(x @ w, y, weights, phi), 3)
        expected = loss(x @ w, y, phi).mean() - problem.best_risk
        assert fit_other(problem, sampler, 0, method).error == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("phi", PHI)
def test_the_tables_fit_of_label_vectors(phi):
    setup = small_setup(rows=6)
    y, problem, weights = (
        setup.population.y,
        setup.problem("table", 2, phi),
        estimators.guided_weights(setup.sampler(1, 40), 0),
    )
    grid = np.array(sorted(np.linspace(-2, 2, 401), key=abs))
    values = charged(np.eye(18).reshape(18, 1, 6, 3) * grid[:, None, None], y, weights, phi)
    expected = grid[(values <= values.min(1, keepdims=True) + 1e-12).argmax(1)].reshape(6, 3)
    fit = problem.fit(weights, 40)
    assert fit.outputs() == pytest.approx(expected, abs=0.01)
    assert fit.error == pytest.approx(loss(fit.outputs(), y, phi).mean() - problem.best_risk)


def test_a_net_charges_label_vectors_as_they_are_defined():
    setup = small_setup()
    problem, weights = setup.problem("mlp", 4, "square"), estimators.guided_weights(setup.sampler(1, 40), 0)
    (value,), layers = problem.descend(problem.best, weights[None], Schedule(steps=2, first=0.1))
    assert value == pytest.approx(
        charged(problem.outputs(layers)[0], setup.population.y, weights, "square"), rel=1e-4
    )


@pytest.mark.parametrize(("name", "phi"), [("linear", "square"), ("linear", "logistic"), ("table", "square")])
def test_the_corrected_risk_against_a_search(name, phi):
    setup = small_setup(rows=6)
    y, problem = setup.population.y, setup.problem(name, 6, phi)
    x = setup.population.x if name == "linear" else np.eye(6)
    # More answers than chance gives, so that the minimiser of P + N has N < 0.
    weights = Sample(np.array([3, 2, 0, 2, 3, 0]), np.array([2, 1, 2, 1, 2, 3]), 2).unbiased()

    def parts(outputs):
        return np.array([loss(outputs, y, phi) @ weights[0], loss(outputs, 2, phi) @ weights[1]])

    def room(flat):
        """The last entry stands above P and P + N, and the others are weights within their limits."""
        w = flat[:-1].reshape(-1, 3)
        sizes = np.square(w).sum(0) if name == "linear" else np.square(w).ravel()
        return np.append(flat[-1] - parts(x @ w).cumsum(), 36 - sizes)

    start, inside = np.append(np.zeros(3 * x.shape[1]), 2), {"type": "ineq", "fun": room}
    least = minimize(
        lambda flat: flat[-1], start, constraints=inside, options={"ftol": 1e-12, "maxiter": 500}
    ).fun
    fit = fit_corrected(problem, weights, 21)
    assert parts(problem.fit(weights, 21).outputs())[1] < 0
    assert parts(fit.outputs()).cumsum().max() == pytest.approx(least, abs=1e-5) and fit.gap < 1e-5
    assert fit.error == pytest.approx(loss(fit.outputs(), y, phi).mean() - problem.best_risk)


def test_a_price_is_read_between_the_measured_sizes_and_never_beyond():
    supervised = pd.DataFrame({"n": [10, 1000], "error_mean": [0.1, 0.001], "resolution": 0})
    found = rows_with_true_labels(pd.Series([0.5, 0.02, 1e-4, np.nan]), supervised)
    assert found == pytest.approx([np.nan, 50, np.nan, np.nan], nan_ok=True)
