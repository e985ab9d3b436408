"""The paired bound, against its definition, exact enumeration and its limit at large n."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from small_problems import CPU, PHI, check_of, small_setup

from theory.bounds.suprema import measure_paired
from theory.claims import FAILS, HOLDS, verdict
from theory.classes import paired
from theory.measure.experiment import PopulationCache
from theory.population import Sample

GOLDEN = (1 + 5**0.5) / 2
PROBLEMS = [("linear", "square"), ("linear", "logistic"), ("table", "square")]


def least_on_a_disc(function, B):
    """Search a grid, and polish its best point."""
    disc = (np.linspace(0, B, 31)[:, None] * np.exp(1j * np.linspace(0, 2 * np.pi, 181))).ravel()
    grid, inside = np.stack([disc.real, disc.imag], axis=1), {"type": "ineq", "fun": lambda w: B**2 - w @ w}
    return minimize(function, grid[function(grid).argmin()], constraints=inside, options={"ftol": 1e-14}).fun


def searched_supremum(population, B, first, second, best, j):
    """One output's part of Z for square φ, from the rows' losses."""

    def excess(weights, w):
        on_j, f, star = population.by_class(weights)[:, j], w @ population.x.T, population.x @ best
        up, down = (PHI["square"](sign * f) - PHI["square"](sign * star) for sign in (1, -1))
        return up @ on_j + down @ (weights.sum(0) - on_j)

    # The multiplier is how fast the least value falls as B² grows.
    inner, outer = (least_on_a_disc(lambda w: excess(first, w), B * factor) for factor in (0.9999, 1.0001))
    multiplier = (inner - outer) / (0.0004 * B**2)

    def negative(w):
        d = ((w - best) @ population.x.T) ** 2 @ first.sum(0)
        ball = multiplier * (((w - best) ** 2).sum(-1) + B**2 - best @ best)
        return GOLDEN * (excess(first, w) + d + ball) - excess(second, w)

    return -least_on_a_disc(negative, B)


@pytest.mark.parametrize(("B", "n"), [(0.5, 8), (0.5, 60), (2, 8), (2, 60)])
def test_the_supremum_against_a_search(B, n):
    setup = small_setup(rows=6, features=1)
    first, second = (setup.sampler(1, n).sample(index).unbiased() for index in range(2))
    problem = setup.problem("linear", B, "square")
    parts = [searched_supremum(setup.population, B, first, second, problem.best.w[:, j], j) for j in range(3)]
    assert problem.paired_supremum(first, second, n) == pytest.approx(np.mean(parts), rel=1e-4)


def test_the_logistic_curvatures_hold_and_are_reached():
    best, largest = np.array([[0.0, 0.7, -2.0, 3.0]]), np.array([3.0])
    most, least = paired.logistic_curvature(best, largest)
    z = np.linspace(-3, 3, 600)[:, None] * 0.99999
    step = z - best
    above = (np.logaddexp(0, z) - np.logaddexp(0, best) - expit(best) * step) / step**2
    assert above.max(0) == pytest.approx(most[0], rel=1e-3) and (above <= most + 1e-7).all()
    chords = (expit(z) - expit(best)) / step
    assert chords.min(0) == pytest.approx(least[0], rel=1e-3) and (chords >= least - 1e-9).all()


@pytest.mark.parametrize(("name", "phi"), PROBLEMS)
@pytest.mark.parametrize("B", [0.5, 3])
def test_the_bound_over_every_pair_of_samples(name, phi, B):
    """With two draws from three rows, the error and Z each have a law that can be written out."""
    setup = small_setup(rows=3, features=1)
    problem, limit = setup.problem(name, B, phi), setup.sampler(1, 2).limit
    chances, samples = np.concatenate([limit.answered, limit.none]), []
    for i, k in itertools.combinations_with_replacement(np.flatnonzero(chances), 2):
        counts = np.bincount([i, k], minlength=6).reshape(2, 3)
        samples.append((Sample(*counts, 2).unbiased(), chances[i] * chances[k] * (1 + (i != k))))
    error, p = np.array([(problem.fit(weights, 2).error, chance) for weights, chance in samples]).T
    Z = np.array(
        [[problem.paired_supremum(first, second, 2) for second, _ in samples] for first, _ in samples]
    )
    assert p.sum() == pytest.approx(1) and (error <= Z @ p + 1e-7).all()
    # Hinges span the convex increasing functions.
    assert all(p @ (error - t).clip(min=0) <= p @ (Z - t).clip(min=0) @ p + 1e-7 for t in [0, *error])


@pytest.mark.parametrize("B", [0.3, 100], ids=["binding", "free"])
def test_at_large_n_the_mean_is_the_golden_ratio_times_the_error(B):
    setup = small_setup(rows=60, features=8)
    problem, sampler = setup.problem("linear", B, "square"), setup.sampler(1, 10**9)
    mean = measure_paired(problem, sampler, 200, 0.05).values.mean()
    assert mean == pytest.approx(GOLDEN * problem.rate(2.0).scaled_error / 10**9, rel=0.08)


@pytest.mark.parametrize(("least", "expected"), [(2.0, HOLDS), (8.0, FAILS)])
def test_a_wrong_curvature_fails_both_forms(monkeypatch, least, expected):
    def planted(rows):
        return paired.Curvature(np.ones((rows, 1)), np.full((rows, 1), least))

    monkeypatch.setattr("theory.classes.linear.square_curvature", planted)
    point = {"class": "linear", "B": 100.0, "phi": "square", "L": 1, "n": 10**6, "repeats": 40, "delta": 0.05}
    record = PopulationCache(small_setup(rows=60, features=8).population, 0, CPU).measure(point)
    assert [verdict(check_of(record, claim)) for claim in ("paired_mean", "paired_tail")] == [expected] * 2
