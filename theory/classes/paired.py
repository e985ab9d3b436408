"""The paired bound's supremum Z, for the linear class and for the table. docs/proofs.md defines it.

With Δ = f − f*, each output's part of Z is the greatest value of a quadratic in Δ.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from theory.classes.ball import minimise_diagonal
from theory.population import Population, gram, true_weights

# The gradient of an objective in the weights, from its row weights and those weights.
Gradient = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Curvature(NamedTuple):
    """Bounds on how a row's loss ψ bends around f*. Each is (rows, K+1), or (rows, 1) for all."""

    # ψ(f) − ψ(f*) − ψ'(f*)·Δ is at most this times Δ².
    most: np.ndarray
    # (ψ'(f) − ψ'(f*))·Δ is at least this times Δ².
    least: np.ndarray


def square_curvature(rows: int) -> Curvature:
    return Curvature(np.ones((rows, 1)), np.full((rows, 1), 2.0))


def logistic_curvature(best_outputs: np.ndarray, largest_outputs: np.ndarray) -> Curvature:
    """The upper bound is Jaakkola and Jordan's. The lower is the sigmoid's chord to the largest output."""
    near, far = np.abs(best_outputs).clip(min=1e-8), largest_outputs[:, None]
    chord = (expit(-near) - expit(-far)) / (far - near).clip(min=1e-6)
    return Curvature(np.tanh(near / 2) / (4 * near), np.maximum(chord, expit(far) * expit(-far)))


def first_sample_weight(ratio: float) -> float:
    """Return the λ that is best at large n, where the upper curvature is `ratio` times the lower."""
    return ratio + math.hypot(1, ratio)


# The golden ratio.
SQUARE_WEIGHT = first_sample_weight(1 / 2)


class LinearPairs:
    """What all pairs of samples share, for the linear class on one population."""

    def __init__(
        self, population: Population, B: float, best: np.ndarray, gradient: Gradient, curvature: Curvature
    ) -> None:
        self.x, self.B, self.best, self.gradient, self.curvature = population.x, B, best, gradient, curvature
        # The column of the curvature that each output reads.
        self.columns = np.arange(population.K + 1) % curvature.most.shape[1]
        multipliers = self._multipliers(true_weights(population), best)
        # λ suits a direction of the mean curvature. It depends on no sample, as the proof requires.
        spread = np.einsum("ij,ij->i", self.x, self.x) / self.x.size
        ratios = (spread @ curvature.most + multipliers) / (spread @ curvature.least + 2 * multipliers)
        self.weights = [first_sample_weight(ratio) for ratio in ratios]

    def supremum(self, first: np.ndarray, second: np.ndarray, fitted: np.ndarray) -> float:
        """Return Z for two samples' row weights. `fitted` minimises the first's objective."""
        multipliers = self._multipliers(first, fitted)
        slopes = self.gradient(second, self.best) - self.weights * self.gradient(first, self.best)
        values = []
        for column, (most, least) in enumerate(zip(*(part.T for part in self.curvature), strict=True)):
            outputs = np.flatnonzero(self.columns == column)
            weight = self.weights[column]
            bend = weight * gram(self.x, first.sum(0) * least) - gram(self.x, second.sum(0) * most)
            spectrum, basis = np.linalg.eigh(bend)
            for j in outputs:
                best, ridge = self.best[:, j], weight * multipliers[j]
                pull = basis.T @ (slopes[:, j] / 2 + bend @ best + ridge * best)
                step = basis @ minimise_diagonal(spectrum + ridge, pull[:, None], self.B)[0][:, 0] - best
                unused = self.B**2 - best @ best
                values.append(slopes[:, j] @ step - step @ bend @ step - ridge * (step @ step + unused))
        return float(np.mean(values))

    def _multipliers(self, weights: np.ndarray, minimiser: np.ndarray) -> np.ndarray:
        """Return the μ of each output's norm limit. At a minimiser the gradient is −2μ·w."""
        return (-(self.gradient(weights, minimiser) * minimiser).sum(0) / (2 * self.B**2)).clip(min=0)


def table_suprema(first: np.ndarray, second: np.ndarray, B: float) -> np.ndarray:
    """Return each scalar problem's part of Z, where a sample gives it (α, β) in α·(1 − z)² + β·(1 + z)²."""
    best, weight = min(1.0, B), SQUARE_WEIGHT
    mass, pull, other_mass, other_pull = (a + sign * b for a, b in (first, second) for sign in (1, -1))
    ridge = weight * (np.abs(pull) / B - mass).clip(min=0)
    slope = 2 * (other_mass * best - other_pull - weight * (mass * best - pull))
    bend = 2 * weight * mass + ridge - other_mass
    peak = (best + slope / (2 * np.where(bend > 0, bend, np.inf))).clip(-B, B)
    # A row that the first sample lacks gets 0.
    steps = (np.where(mass > 0, z, 0) - best for z in (peak, -B, B))
    return np.max([slope * step - bend * step**2 for step in steps], axis=0) - ridge * (B**2 - best**2)
