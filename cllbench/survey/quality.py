"""What a certificate leaves open: whether a model beats a constant guess, and finds the sensitive class."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from cllbench.mechanism.certificate import error_certificate
from cllbench.mechanism.labels import ConcealedLabels, label_vectors
from cllbench.survey.sampling import Estimate, Sampling, least_half_width

_RECALLS = np.linspace(0, 1, 2001)


@dataclass(frozen=True, eq=False)
class Quality:
    beats_constant: bool
    # Of the sensitive class. Recall is None if its estimated share is not above 0, and precision if it is
    # never predicted.
    recall: Estimate | None
    precision: Estimate | None
    # (true class, predicted class): unbiased shares of all rows.
    confusion: np.ndarray


def quality(predicted: np.ndarray, labels: ConcealedLabels, delta: float) -> Quality:
    """Assess (n,) predictions on rows that played no part in training or selection."""
    n, K, step = len(labels), labels.K, labels.design.largest_weight
    guesses = predicted[:, None] == np.arange(K + 1)
    vectors = label_vectors(labels, None if labels.shown is None else guesses)
    # The model must beat each class in turn, so that takes no correction for their number.
    gains = Sampling(n).means(vectors[guesses][:, None] - vectors, step, delta)
    flagged, precision = predicted == K, None
    if flagged.any():
        wrong = error_certificate(predicted[flagged], labels[flagged], delta)
        precision = Estimate(1 - wrong.error, 1 - wrong.upper, 1 - wrong.lower)
    confusion = np.array([np.bincount(predicted, column, K + 1) for column in vectors.T]) / n
    return Quality(
        bool((gains.lower > 0).all()), _recall(vectors[:, K], flagged, step, delta), precision, confusion
    )


def _recall(sensitive: np.ndarray, flagged: np.ndarray, step: float, delta: float) -> Estimate | None:
    """Fieller's interval: each r at which the mean of t·(flagged − r) could be 0."""
    n, found, missed, r = len(sensitive), sensitive * flagged, sensitive * ~flagged, _RECALLS
    if sensitive.mean() <= 0:
        return None
    mean = (1 - r) * found.mean() - r * missed.mean()
    variance = (1 - r) ** 2 * np.mean(found**2) + r**2 * np.mean(missed**2) - mean**2
    half = ndtri(1 - delta / 2) * np.sqrt(variance.clip(min=0) / n)
    half = np.maximum(half, least_half_width(step, n, delta) * np.maximum(r, 1 - r))
    estimate = float(np.clip(found.mean() / sensitive.mean(), 0, 1))
    # An estimate far outside [0, 1] rules out every r, which says that the approximation has failed.
    kept = r[np.abs(mean) <= half] if (np.abs(mean) <= half).any() else r
    return Estimate(estimate, min(estimate, kept.min()), max(estimate, kept.max()))
