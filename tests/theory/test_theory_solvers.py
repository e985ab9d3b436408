"""The exact minimisers and suprema against general-purpose search on the written-out objectives."""

import numpy as np
import pytest
from small_problems import PHI, least_on_balls, loss, objective, small_setup

from theory.classes.ball import Quadratic
from theory.names import METHODS
from theory.population import Sampler, build_population


def deviations(outputs, y, sample, phi):
    """R_g − R̂_g for each group from its definition; `outputs` is (..., rows, 3)."""
    answers = (y < 2) / sample.rho
    groups = [
        (sample.rho, y, answers, sample.answered),
        (sample.rho, 2, 1 - answers, sample.none),
        (sample.rho - 1, 2, np.ones(len(y)), sample.answered + sample.none),
    ]
    return np.array([w * loss(outputs, c, phi) @ (p / p.sum() - q / q.sum()) for w, c, p, q in groups])


@pytest.mark.parametrize(
    ("A", "b"),
    [
        ([[2, 0.5], [0.5, 1]], [0.1, 0.2]),  # inside the ball
        ([[2, 0.5], [0.5, 1]], [5, -3]),
        ([[1, 2], [2, -1]], [0.3, 0.4]),
        ([[-1, 0], [0, 2]], [0, 0.5]),  # the hard case
        ([[-1, 0], [0, 2]], [1e-13, 0.5]),
        ([[-1, 0], [0, -1]], [0, 0]),
        ([[0, 0], [0, 0]], [1, 0]),
    ],
)
def test_extremes_of_a_quadratic_on_a_disc(A, b):
    A, b = np.array(A, dtype=float), np.array(b, dtype=float)
    w = np.linspace(0, 1.5, 301)[:, None] * np.exp(1j * np.linspace(0, 2 * np.pi, 2001))
    w = np.stack([w.real.ravel(), w.imag.ravel()], axis=1)
    values = (w @ A * w).sum(1) - 2 * w @ b + 1
    assert Quadratic(A, b[:, None], 1).extremes(1.5) == pytest.approx((values.min(), values.max()), abs=1e-4)


def test_a_singular_problem_gets_the_minimiser_of_least_norm():
    x = np.random.default_rng(0).normal(size=(2, 5))
    w, _ = Quadratic(x.T @ x, x.T @ np.ones((2, 1)), 0).minimiser(100)
    assert w == pytest.approx(np.linalg.pinv(x) @ np.ones((2, 1)))


@pytest.mark.parametrize(("phi", "B"), [("square", 0.8), ("square", 50), ("logistic", 0.8), ("logistic", 6)])
def test_linear_errors(phi, B):
    setup = small_setup()
    x, y, sampler = setup.population.x, setup.population.y, setup.sampler(1, 60)

    def risk(w):
        return loss(x @ w, y, phi).mean()

    least = risk(least_on_balls(risk, B))
    fits = [least_on_balls(lambda w, m=m: objective(x @ w, y, sampler.sample(0), m, phi), B) for m in METHODS]
    problem = setup.problem("linear", B, phi)
    outcome = problem.measure(sampler, 0)
    assert problem.best_risk == pytest.approx(least, rel=1e-9)
    assert outcome.errors == pytest.approx([risk(w) - least for w in fits], rel=1e-3)
    assert max(outcome.gaps) <= 1e-10


def test_linear_suprema_of_lemma4():
    setup = small_setup(features=1)
    x, y, sampler = setup.population.x, setup.population.y, setup.sampler(1, 60)
    w = np.linspace(0, 2, 41)[:, None] * np.exp(1j * np.linspace(0, 2 * np.pi, 401))
    candidates = np.stack([w.real.ravel(), w.imag.ravel()], axis=1) @ x.T
    # The outputs add up, so each is searched with the others at 0, where the deviation is 0.
    each = np.array(
        [deviations(candidates[..., None] * e, y, sampler.sample(0), "square") for e in np.eye(3)]
    )
    expected = np.maximum(each.max(-1).sum(0), -each.min(-1).sum(0))
    problem = setup.problem("linear", 2, "square")
    assert problem.measure(sampler, 0).deviations == pytest.approx(expected, rel=1e-3)
    searched = problem.deviations(sampler, 0)
    assert (searched <= expected * 1.001).all()
    assert (searched >= expected * 0.5).all()


@pytest.mark.parametrize("phi", PHI)
@pytest.mark.parametrize("B", [0.5, 2])
@pytest.mark.parametrize("n", [9, 80])
def test_table_by_search_over_each_value(phi, B, n):
    setup = small_setup(rows=6)
    y, sampler, problem = setup.population.y, setup.sampler(1, n), setup.problem("table", B, phi)
    sample, outcome = sampler.sample(0), problem.measure(sampler, 0)
    grid = np.array(sorted(np.linspace(-B, B, 81), key=abs))
    units = np.eye(18).reshape(18, 6, 3)
    least = loss(np.where(np.eye(3)[y] > 0, 1, -1) * grid[:, None, None], y, phi).mean(1).min()
    assert problem.best_risk == pytest.approx(least)

    for method, error in zip(METHODS, outcome.errors, strict=True):
        values = objective(units[:, None] * grid[:, None, None], y, sample, method, phi)
        # Ties go to the value nearest 0, which the grid has first.
        fit = grid[(values <= values.min(1, keepdims=True) + 1e-12).argmax(1)].reshape(6, 3)
        assert error == pytest.approx(loss(fit, y, phi).mean() - least, abs=0.01)

    each = deviations(units[:, None] * grid[:, None, None], y, sample, phi)
    assert outcome.deviations == pytest.approx(np.maximum(each.max(-1).sum(1), -each.min(-1).sum(1)))


def test_mlp_stays_in_its_class_and_sees_the_bias_of_group_means():
    setup = small_setup()
    problem = setup.problem("mlp", 4, "square")
    hidden, last = (layer[0] for layer in problem.best)
    assert max(hidden.norm(), last.norm(dim=1).max()) <= 2 * (1 + 1e-6)
    outputs = np.maximum(setup.population.x @ hidden.numpy().T, 0) @ last.numpy().T
    assert problem.best_risk == pytest.approx(loss(outputs, setup.population.y, "square").mean(), rel=1e-5)
    unbiased, biased = problem.measure(setup.sampler(1, 10**12), 0).errors
    assert unbiased <= problem.resolution < biased


@pytest.mark.parametrize("n", [1000, 10**9])  # through `conceal`, and by counts
def test_samples_follow_the_mechanism(n):
    population = small_setup(K=3).population
    samples = [Sampler(population, 2, n, seed=0).sample(index) for index in range(50)]
    assert {sample.sizes[2] for sample in samples} == {n}
    chance = (population.y < 3) * 2 / 3 / 12
    answered = sum(sample.answered for sample in samples)
    assert (np.abs(answered - 50 * n * chance) <= 4 * np.sqrt(50 * n * chance)).all()


@pytest.mark.parametrize("shape", [(9, 3), (4, 30)])
@pytest.mark.parametrize("scale", [1, 1e200])
def test_a_population_keeps_the_geometry_of_its_scaled_rows(shape, scale):
    features = np.random.default_rng(0).normal(size=shape)
    features[:, 0] = 2 * features[:, 1]
    centred = features - features.mean(0)
    x = np.column_stack([centred / np.sqrt(centred.var(0).sum()), np.ones(len(features))])
    x /= np.linalg.norm(x, axis=1).max()
    population = build_population(features * scale, np.arange(len(x)) % 2, 1)
    assert population.x @ population.x.T == pytest.approx(x @ x.T)
    assert population.x.shape[1] == np.linalg.matrix_rank(x)
