"""Logistic regression of the sensitive class, with each row's label vector in place of its label."""

import numpy as np
from scipy.special import expit

from cllbench.survey.sampling import Estimate, Sampling

_STEPS, _HALVINGS = 50, 30
_TOLERANCE = 1e-8


def log_odds_ratios(
    covariates: np.ndarray, targets: np.ndarray, sampling: Sampling, delta: float, rows: np.ndarray
) -> Estimate:
    """Solve Σ w·z·(t − σ(zᵀb)) = 0 for b, with sandwich intervals. z is 1 and the (n, d) covariates.

    It uses the `rows` that a mask picks, and leaves the intercept out of the result. A coefficient that the
    data do not determine is NaN, from −∞ to ∞.
    """
    weights = sampling.weights * rows
    d, used, quantile = covariates.shape[1], weights > 0, sampling.quantile(weights, delta)
    result = Estimate(np.full(d, np.nan), np.full(d, -np.inf), np.full(d, np.inf))
    if np.isinf(quantile):
        return result
    weights, varies = weights[used] / weights.sum(), np.ptp(covariates[used], axis=0) > 0
    centred = (covariates[used] - weights @ covariates[used]) * varies
    scales = np.where(varies, np.sqrt(weights @ centred**2), 1)
    z = np.column_stack([np.ones(len(weights)), centred / scales])
    # Fitting in the span of the columns leaves collinear terms undetermined, and the rest intact.
    values, vectors = np.linalg.eigh((z.T * weights) @ z)
    basis = vectors[:, values > 1e-10]
    z = z @ basis
    root = _root(z, targets[used], weights)
    if root is None:
        return result
    chances, influences = expit(z @ root), np.zeros((len(used), d))
    sensitivity = np.linalg.solve(_information(z, chances, weights), basis[1:].T)
    influences[used] = (z * (weights * (targets[used] - chances))[:, None]) @ sensitivity
    slopes, half = basis[1:] @ root, quantile * sampling.standard_errors(influences)
    determined = (basis[1:] ** 2).sum(1) > 1 - _TOLERANCE
    for part, found in zip(result, (slopes, slopes - half, slopes + half), strict=True):
        part[determined] = (found / scales)[determined]
    return result


def _root(z: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Maximise a concave objective by Newton's method. Targets lie outside [0, 1], so it may fail."""

    def objective(b: np.ndarray) -> float:
        logits = z @ b
        return float(weights @ (targets * logits - np.logaddexp(0, logits)))

    b = np.zeros(z.shape[1])
    for _ in range(_STEPS):
        chances = expit(z @ b)
        information = _information(z, chances, weights)
        if np.linalg.eigvalsh(information)[0] < 1e-12:
            return None
        step = np.linalg.solve(information, z.T @ (weights * (targets - chances)))
        if np.abs(step).max() < _TOLERANCE:
            return b + step
        least = objective(b) - 1e-12
        b = b + next((step / 2**k for k in range(_HALVINGS) if objective(b + step / 2**k) >= least), 0)
    return None


def _information(z: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (z.T * (weights * chances * (1 - chances))) @ z
