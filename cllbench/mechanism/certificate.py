"""The misclassification rate of any model, from concealed labels alone."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cllbench.errors import InputError
from cllbench.limits import require_fraction
from cllbench.mechanism.intervals import bernstein_half_width, betting_interval, clopper_pearson
from cllbench.mechanism.labels import ConcealedLabels, class_codes, error_terms, recorded_arrays
from cllbench.mechanism.leaks import LeakTests
from cllbench.messages import warn_caller


@dataclass(frozen=True)
class Certificate:
    """An estimate of the misclassification rate and an interval for it, each cut to [0, 1]."""

    error: float
    lower: float
    upper: float


def certify(predictions: Any, labels: ConcealedLabels, *, delta: float = 0.05) -> Certificate:
    """Certify (n,) predicted classes in 0..K, on rows that played no part in training or selection.

    The interval holds the true rate with probability at least 1 − delta, if the labels' design is right.
    With shown sets, equal chances and truthful answers it is the exact Clopper–Pearson interval of the caught
    rate. With shown sets otherwise it is a betting interval, and without them an empirical Bernstein one.

    Predictions must depend on a row's shown set and answer only through its true class. It warns of those
    that are found not to, and the interval then means nothing.
    """
    n = len(recorded_arrays(labels)[0])
    require_fraction("delta", delta)
    predicted = class_codes(predictions, labels.K, "predictions")
    if len(predicted) != n:
        raise InputError(f"there are {len(predicted)} predictions for {n} labels")
    if n == 0:
        raise InputError("there are no rows to certify on")
    if warning := leak_in_predictions(predicted, labels):
        warn_caller(warning)
    return error_certificate(predicted, labels, delta)


def leak_in_predictions(predicted: np.ndarray, labels: ConcealedLabels, among: int = 1) -> str | None:
    """Say why no certificate holds for these predictions, if a test finds a reason."""
    if leak := LeakTests(labels).predictions(predicted, among):
        return (
            f"no certificate holds, as the predictions give away {leak}. Look for a feature that depends on "
            "the shown labels or the answer, for rows that were trained on, or for a misstated design"
        )
    return None


def error_certificate(predicted: np.ndarray, labels: ConcealedLabels, delta: float = 0.05) -> Certificate:
    """Certify without the checks, for predictions that have passed them or cannot fail them."""
    n, design, terms = len(labels), labels.design, error_terms(predicted, labels)
    error, (low, high) = float(terms.mean()), design.error_range(with_shown=labels.shown is not None)
    if labels.shown is None:
        half = bernstein_half_width(float(terms.var(ddof=1)), n, high - low, delta) if n > 1 else math.inf
        lower, upper = error - half, error + half
    elif design.has_equal_chances and design.is_truthful:
        # Each term is 0, or `high` if the row is caught.
        lower, upper = (high * end for end in clopper_pearson(int(np.count_nonzero(terms)), n, delta))
    else:
        lower, upper = betting_interval(terms, low, high, delta)
    return Certificate(*(min(1.0, max(0.0, value)) for value in (error, lower, upper)))
