"""Tests of what every estimator here assumes about how a survey was run."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import binom

from cllbench.labels import ConcealedLabels
from cllbench.survey.classes import Classes

# The chance, at most, that each test warns about a survey that was run correctly.
FALSE_ALARM = 0.001
_MOST_LABELS_PAIRED = 200
_SILENT_CLASS_ANSWERS = 20


def broken_assumptions(labels: ConcealedLabels, classes: Classes) -> Iterator[str]:
    """One warning for each assumption that the responses contradict."""
    n, K, L = len(labels), labels.K, labels.L
    if labels.shown is not None and (uneven := _uneven(labels.shown, L, classes)):
        yield f"shown sets are not uniform: {uneven}. The certificate and the shares assume that they are"
    counts = np.bincount(labels.answers, minlength=K + 1)[:K]
    answered = int(counts.sum())
    if binom.sf(answered - 1, n, L / K) < FALSE_ALARM:
        yield (
            f"more answers than L/K allows: {answered:,} of {n:,} rows name a label ({answered / n:.1%}), "
            f"but L/K = {L}/{K} allows {L / K:.1%} on average. Check K and L, and that no 'none' was left out"
        )
    if answered >= _SILENT_CLASS_ANSWERS * K and counts.min() == 0:
        yield (
            f"no row answers {classes.labels[counts.argmin()]!r}, so it cannot be learnt. If it is the "
            "sensitive class, say so: it must not count towards K"
        )


def _uneven(shown: np.ndarray, L: int, classes: Classes) -> str | None:
    """The label, or else the pair of labels, that was shown far more or less often than chance allows."""
    n, K = shown.shape
    counts, rate = shown.sum(0), L / K
    if (label := _outlier(counts, n, rate)) is not None:
        return (
            f"{classes.labels[label]!r} was shown {counts[label]:,} times, against {n * rate:,.0f} expected"
        )
    if 1 < L < K <= _MOST_LABELS_PAIRED:
        first, second = np.triu_indices(K, 1)
        sets = shown.astype(np.float64)
        counts, rate = (sets.T @ sets)[first, second], rate * (L - 1) / (K - 1)
        if (pair := _outlier(counts, n, rate)) is not None:
            return (
                f"{classes.labels[first[pair]]!r} and {classes.labels[second[pair]]!r} were shown together "
                f"{counts[pair]:,.0f} times, against {n * rate:,.0f} expected"
            )
    return None


def _outlier(counts: np.ndarray, n: int, rate: float) -> int | None:
    """Exact binomial tails, with Bonferroni's correction for both tails of both tests."""
    tails = np.minimum(binom.cdf(counts, n, rate), binom.sf(counts - 1, n, rate))
    if 4 * len(counts) * tails.min() >= FALSE_ALARM:
        return None
    return int(np.where(tails == tails.min(), np.abs(counts - n * rate), -1).argmax())
