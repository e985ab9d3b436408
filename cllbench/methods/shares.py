"""Class shares that are steady enough to train towards, however few the answers are."""

import numpy as np
from scipy.special import softmax

from cllbench.mechanism.labels import ConcealedLabels, recorded_arrays

# How far true shares may lie from equal ones: standard deviations over the mean share, all as likely.
_SPREADS = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6])[:, None]
# Of the mean share. A normal posterior can reach below zero.
_LEAST = 0.1


def shrunk_shares(labels: ConcealedLabels) -> np.ndarray:
    """Shrink the K+1 unbiased shares towards equal ones, as far as their noise explains the difference.

    The unbiased sensitive share is what the others leave, so it has all their noise and is often negative.
    This is the posterior mean for normal noise, and true shares that are normal given that they sum to 1.
    """
    K, n, equal = labels.K, len(labels), 1 / (labels.K + 1)
    weights, offsets = map(np.array, labels.design.answer_weights())
    counts = np.bincount(recorded_arrays(labels)[0], minlength=K + 1)[:K]
    excess, noise = weights * counts / n - offsets - equal, (weights / n) ** 2 * (counts + 1)

    # One row for each spread: first each insensitive class by itself, then the sum.
    prior = (_SPREADS * equal) ** 2
    means, variances = (prior * values / (prior + noise) for values in (excess, noise))
    means, variances = np.pad(means, ((0, 0), (0, 1))), np.hstack([variances, prior])
    surplus, surplus_variance = means.sum(1, keepdims=True), variances.sum(1, keepdims=True)
    evidence = (
        _log_normal(excess, prior + noise)
        + _log_normal(surplus, surplus_variance)
        - _log_normal(np.zeros(1), (K + 1) * prior)
    )
    shares = equal + softmax(evidence) @ (means - surplus * variances / surplus_variance)
    shares = shares.clip(min=_LEAST * equal)
    return np.asarray(shares / shares.sum())


def _log_normal(values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return each row's log density under centred normal laws, up to a constant."""
    return np.asarray(-(values**2 / variances + np.log(variances)).sum(1) / 2)
