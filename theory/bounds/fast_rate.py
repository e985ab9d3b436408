"""The 1/n rate of `cl` for the linear class with square φ: a first-order prediction, and a bound."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from theory.population import Population


@dataclass(frozen=True)
class Rate:
    """Constants of the population. z is one draw's centred gradient at the best weights, whitened by Σ."""

    outputs: int
    rank: int
    leverage: float  # h = max xᵀΣ⁻¹x
    total_variance: float  # v = E‖z‖²
    top_variance: float  # σ² = λ_max(Cov z)
    largest_norm: float  # b = max ‖z‖
    # n times the predicted mean error, with concealed labels and with true ones.
    scaled_error: float
    scaled_error_supervised: float

    def least_n(self, delta: float) -> float:
        """Return the number of rows that n must exceed for the bound to apply."""
        return 8 * self.leverage * math.log(2 * self.rank / delta)

    def bound(self, n: float, delta: float) -> float | None:
        """Return what the error stays under with probability 1 − δ, or None where n is too small."""
        if n <= self.least_n(delta):
            return None
        epsilon, tau = math.sqrt(self.least_n(delta) / n) / 2, math.log(2 / delta)
        mean_norm = math.sqrt(n * self.total_variance)
        spread = math.sqrt(2 * tau * (n * self.top_variance + 2 * self.largest_norm * mean_norm))
        gradient_norm = (mean_norm + spread + tau * self.largest_norm / 3) / n
        return gradient_norm**2 / ((1 - 2 * epsilon) * self.outputs)


def least_squares_rate(population: Population, best: np.ndarray, multipliers: np.ndarray, rho: float) -> Rate:
    x, spectrum, K = population.x, population.spectrum, population.K
    fitted, signs, sensitive = x @ best, population.signs(), population.sensitive_signs()
    # A draw of a row ends in one of two residuals: after "none", or after an answer.
    answered = (population.y < K) / rho
    chances = np.stack([1 - answered, answered])
    residuals = np.stack([fitted - sensitive, fitted - sensitive - rho * (signs - sensitive)])

    leverages = np.einsum("ij,j,ij->i", x, 1 / spectrum, x)
    mean_gradient = -multipliers * best
    crossed = (residuals * (x @ (mean_gradient / spectrum[:, None]))).sum(-1)
    whitened_mean = mean_gradient / np.sqrt(spectrum)[:, None]
    norms = (leverages * (residuals**2).sum(-1) - 2 * crossed + (whitened_mean**2).sum()).clip(min=0)
    total_variance = float((chances * norms).sum(0).mean())

    # σ² ≤ v, and Lanczos cannot start on a covariance that is 0.
    top_variance = total_variance
    if total_variance > 1e-12:
        top_variance = _top_variance(population, chances, residuals, whitened_mean)

    influence = _influence(population, best, multipliers)
    return Rate(
        outputs=K + 1,
        rank=len(spectrum),
        leverage=float(leverages.max()),
        total_variance=total_variance,
        top_variance=top_variance,
        largest_norm=math.sqrt(norms[chances > 0].max()),
        scaled_error=float((influence * (chances[..., None] * residuals**2).sum(0)).mean()),
        scaled_error_supervised=float((influence * (fitted - signs) ** 2).mean()),
    )


def _influence(population: Population, best: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    """Return xᵀG_j x, (rows, K+1). As G_j·E g_j = 0, tr(G_j V_j) is its mean against the squared residual."""
    x = population.x
    inverses = 1 / (population.spectrum[:, None] + multipliers)
    step = max(1, (1 << 22) // x.shape[1])
    influence = np.concatenate([x[start : start + step] ** 2 @ inverses for start in range(0, len(x), step)])
    held = multipliers > 0
    u = (inverses * best)[:, held]
    influence[:, held] -= (x @ u) ** 2 / (best[:, held] * u).sum(0)
    return influence.clip(min=0)


def _top_variance(
    population: Population, chances: np.ndarray, residuals: np.ndarray, mean: np.ndarray
) -> float:
    """Find the largest eigenvalue of Cov z by Lanczos, since that matrix has (rank × outputs)² entries."""
    x, root = population.x, np.sqrt(population.spectrum)[:, None]

    def times(flat: np.ndarray) -> np.ndarray:
        direction = flat.reshape(mean.shape)
        along = chances * (residuals * (x @ (direction / root))).sum(-1)
        second_moment = x.T @ (along[..., None] * residuals).sum(0) / root / len(x)
        return (second_moment - mean * (mean * direction).sum()).ravel()

    covariance = LinearOperator((mean.size, mean.size), matvec=times, dtype=float)
    start = np.random.default_rng(0).standard_normal(mean.size)
    return float(eigsh(covariance, k=1, which="LA", v0=start, tol=1e-9, return_eigenvectors=False)[0])
