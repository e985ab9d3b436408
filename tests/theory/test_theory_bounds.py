"""Each term of each bound against a value worked by hand, and the constants against their definitions."""

import math

import numpy as np
import pytest
from small_problems import PHI, small_setup

from theory.bounds.fast_rate import Rate
from theory.bounds.theorem5 import Bounds, depth_factor, margin_constants
from theory.bounds.trained import printed_bound

# With these δ, the deviation of m rows is 1/√m: here 1/3, 1/4 and 1/5.
DELTA, DELTA3 = 2 / math.e**2, 3 / math.e**2
SIZES, COMPLEXITY = np.array([9, 16, 25]), np.array([0.3, 0.2, 0.1])


def bounds(delta):
    return Bounds(K=5, rho=3, largest=4, lipschitz=5, delta=delta)


def test_lemma4_as_printed():
    complexity, deviation = bounds(DELTA).lemma4_parts(COMPLEXITY, SIZES)
    assert complexity == pytest.approx([3, 2, 1])
    assert deviation == pytest.approx([8, 4, 4.8])  # 2·4·(3/3, 2/4, 3/5)
    assert bounds(DELTA).lemma4(COMPLEXITY, SIZES) == pytest.approx([11, 6, 5.8])


def test_theorem5_as_printed():
    assert bounds(DELTA).theorem5_terms(COMPLEXITY, SIZES) == pytest.approx([6, 4, 2, 16, 8, 9.6])
    assert bounds(DELTA).theorem5(COMPLEXITY, SIZES) == pytest.approx(45.6)


def test_lemma4_repaired():
    # (3, 3, 2) × (12/3, 12/4, 12/5), and then (3, 3, 2) × (3, 2, 1) more.
    assert bounds(DELTA3).lemma4_repaired(np.zeros(3), SIZES) == pytest.approx([12, 9, 4.8])
    assert bounds(DELTA3).lemma4_repaired(COMPLEXITY, SIZES) == pytest.approx([21, 15, 6.8])


def test_theorem5_repaired():
    assert bounds(DELTA3).theorem5_repaired(0, 25) == pytest.approx(9.6)  # 4·4·(1 + 12/6)/5
    assert bounds(DELTA3).theorem5_repaired(0.5, 25) == pytest.approx(9.6 + 5)
    assert bounds(DELTA3).theorem5_repaired(0.5, 25, 0.25) == pytest.approx(9.6 + 5 + 0.25)


def test_an_empty_group_makes_its_bounds_infinite():
    sizes = np.array([0, 25, 25])
    assert np.isinf(bounds(DELTA).lemma4(COMPLEXITY, sizes)).tolist() == [True, False, False]
    assert np.isinf(bounds(DELTA).lemma4_repaired(COMPLEXITY, sizes)).tolist() == [True, False, False]
    assert bounds(DELTA).theorem5(COMPLEXITY, sizes) == math.inf


def test_fast_rate_bound():
    constants = {"leverage": 1, "total_variance": 4, "top_variance": 1, "largest_norm": 6}
    rate = Rate(outputs=3, rank=1, scaled_error=0, scaled_error_supervised=0, **constants)
    # τ = 2 and ε = 1/4. The three terms are √256, √(4·(64 + 192)) and 12/3.
    assert rate.bound(64, DELTA) == pytest.approx((16 + 32 + 4) ** 2 / (64**2 * 0.5 * 3))
    assert rate.least_n(DELTA) == pytest.approx(16)
    assert rate.bound(15, DELTA) is None


def test_depth_factor():
    assert [depth_factor(1), depth_factor(2)] == pytest.approx([1, 2.66511], rel=1e-5)


def test_theorem5_at_a_trained_nets_norms():
    record = {"K": 3, "L": 1, "n": 25, "n_answered": 9, "risk_phi": "hinge"}
    record |= {"input_norm_max": 2, "input_norm_rms": 1.5}
    # Both have a product of 5, since the hidden norm counts as √(0.75² + 1). So C = 11 and L_φ = 1.
    complexity, deviation = 4 * 5 * 1.5 * (1 / 3 + 1 / 4 + 1 / 5), 44 * (3 / 3 + 2 / 4 + 3 / 5)
    assert printed_bound(record | {"layer_norms": [5]}, DELTA) == pytest.approx(complexity + deviation)
    deep = printed_bound(record | {"layer_norms": [0.75, 4]}, DELTA)
    assert deep == pytest.approx(2.66511 * complexity + deviation, rel=1e-5)


@pytest.mark.parametrize("phi", PHI)
@pytest.mark.parametrize("M", [0.5, 3])
def test_margin_constants(phi, M):
    z = np.linspace(-M, M, 200_001)
    values = PHI[phi](z)
    steepest = np.abs(np.diff(values) / np.diff(z)).max()
    assert margin_constants(phi, M) == pytest.approx((values.max(), steepest), rel=1e-4)


@pytest.mark.parametrize("B", [0.8, 50])
@pytest.mark.parametrize("rho", [1, 2])
def test_rate_constants_by_enumeration(B, rho):
    problem = small_setup().problem("linear", B, "square")
    x, y, w = problem.population.x, problem.population.y, problem.best.w
    assert (problem.best.multipliers > 0).any() == (B < 1)
    code = 2 * np.eye(3) - 1
    outcomes = [(i, a, (y[i] < 2) / rho if a else 1 - (y[i] < 2) / rho) for i in range(12) for a in (0, 1)]
    outcomes = [outcome for outcome in outcomes if outcome[2] > 0]
    chances = np.array([chance / 12 for *_, chance in outcomes])
    targets = [code[2] + rho * a * (code[y[i]] - code[2]) for i, a, _ in outcomes]
    g = np.array([np.outer(x[i], x[i] @ w - t) for (i, *_), t in zip(outcomes, targets, strict=True)])
    g -= np.tensordot(chances, g, 1)
    covariance = x.T @ x / 12
    z = (np.linalg.inv(np.linalg.cholesky(covariance)) @ g).reshape(len(g), -1)
    predicted = 0
    for j, multiplier in enumerate(problem.best.multipliers):
        G = np.linalg.inv(covariance + multiplier * np.eye(3))
        if multiplier > 0:
            u = G @ w[:, j]
            G -= np.outer(u, u) / (w[:, j] @ u)
        predicted += np.trace(G @ (g[..., j].T * chances) @ g[..., j]) / 3

    rate = problem.rate(rho)
    assert rate.scaled_error == pytest.approx(predicted)
    assert rate.total_variance == pytest.approx(chances @ (z**2).sum(1))
    assert rate.top_variance == pytest.approx(np.linalg.eigvalsh((z.T * chances) @ z)[-1])
    assert rate.largest_norm == pytest.approx(np.linalg.norm(z, axis=1).max())
    assert rate.leverage == pytest.approx((x @ np.linalg.inv(covariance) * x).sum(1).max())
    assert rate.scaled_error_supervised == pytest.approx(problem.rate(1).scaled_error)
