"""The misclassification rate of any model, from concealed labels alone."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from cllbench.errors import InputError
from cllbench.labels import ConcealedLabels, as_array, class_codes


@dataclass(frozen=True)
class Certificate:
    """An estimate of the misclassification rate and an interval for it, each cut to [0, 1]."""

    error: float
    lower: float
    upper: float


def certify(predictions: Any, labels: ConcealedLabels, *, delta: float = 0.05) -> Certificate:
    """Certify (n,) predicted classes in 0..K, on rows that played no part in training or selection.

    The interval holds the true rate with probability at least 1 − delta. With shown sets it is K/L times
    the Clopper–Pearson interval of the caught rate; without, it is the empirical Bernstein interval
    (Maurer and Pontil 2009).
    """
    if not isinstance(labels, ConcealedLabels):
        raise InputError(f"labels must be ConcealedLabels, got {type(labels).__name__}")
    if not 0 < delta < 1:
        raise InputError(f"delta must lie strictly between 0 and 1, got {delta}")
    predicted, n = class_codes(predictions, labels.K, "predictions"), len(labels)
    if len(predicted) != n:
        raise InputError(f"there are {len(predicted)} predictions for {n} labels")
    if n == 0:
        raise InputError("there are no rows to certify on")
    rho = labels.K / labels.L
    terms = scaled_error_terms(predicted, labels) / labels.L
    error = float(terms.mean())
    if labels.shown is not None:
        lower, upper = (rho * end for end in clopper_pearson(int(np.count_nonzero(terms)), n, delta))
    else:
        half = bernstein_half_width(float(terms.var(ddof=1)), n, rho, delta) if n > 1 else math.inf
        lower, upper = error - half, error + half
    return Certificate(*(min(1.0, max(0.0, value)) for value in (error, lower, upper)))


def scaled_error_terms(predicted: np.ndarray, labels: ConcealedLabels) -> np.ndarray:
    """Each row's unbiased estimate of 1{prediction is wrong}, times L so that sums tie exactly."""
    K, L, answers = labels.K, labels.L, as_array(labels.answers)
    answered, says_sensitive = answers < K, predicted == K
    if labels.shown is None:
        return L - K * (answered & (predicted == answers)) - says_sensitive * (L - K * answered)
    was_shown = as_array(labels.shown)[np.arange(len(answers)), np.minimum(predicted, K - 1)]
    return K * np.where(says_sensitive, answered, was_shown & (answers != predicted))


def clopper_pearson(successes: int, n: int, delta: float) -> tuple[float, float]:
    """The exact two-sided interval for a binomial rate."""
    lower = betaincinv(successes, n - successes + 1, delta / 2) if successes > 0 else 0.0
    upper = betaincinv(successes + 1, n - successes, 1 - delta / 2) if successes < n else 1.0
    return float(lower), float(upper)


def bernstein_half_width(variance: float, n: int, rho: float, delta: float) -> float:
    """For the mean of n terms that lie in [1 − ρ, ρ] and have this sample variance."""
    log_term = math.log(4 / delta)
    return math.sqrt(2 * variance * log_term / n) + 7 * (2 * rho - 1) * log_term / (3 * (n - 1))
