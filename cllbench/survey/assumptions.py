"""Tests of what every estimator here assumes about how a survey was run."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import binom

from cllbench.design import Design
from cllbench.intervals import FALSE_ALARM, binomial_outlier
from cllbench.labels import ConcealedLabels
from cllbench.survey.classes import Classes

_MOST_LABELS_PAIRED = 200
_SILENT_CLASS_ANSWERS = 20


def broken_assumptions(labels: ConcealedLabels, classes: Classes) -> Iterator[str]:
    """One warning for each assumption that the responses contradict."""
    n, K, design = len(labels), labels.K, labels.design
    if labels.shown is not None and (uneven := _uneven(labels.shown, design, classes)):
        expected = "uniform" if design.has_equal_chances else "drawn with the stated chances"
        yield f"shown sets are not {expected}: {uneven}. The certificate and the shares assume that they are"
    counts = np.bincount(labels.answers, minlength=K + 1)[:K]
    answered, most = int(counts.sum()), design.answer_rate(sensitive_share=0)
    if binom.sf(answered - 1, n, most) < FALSE_ALARM:
        yield (
            f"more answers than L/K allows: {answered:,} of {n:,} rows name a label ({answered / n:.1%}), "
            f"but {design} allows {most:.1%} on average. Check the design, and that no 'none' was left out"
        )
    if answered >= _SILENT_CLASS_ANSWERS * K and counts.min() == 0:
        yield (
            f"no row answers {classes.labels[counts.argmin()]!r}, so it cannot be learnt. If it is the "
            "sensitive class, say so: it must not count towards K"
        )


def _uneven(shown: np.ndarray, design: Design, classes: Classes) -> str | None:
    """The label, or else the pair of labels, that was shown far more or less often than chance allows."""
    n, K = shown.shape
    counts, chances = shown.sum(0), design.chances
    if (label := binomial_outlier(counts, n, chances)) is not None:
        expected = n * chances[label]
        return (
            f"{classes.labels[label]!r} was shown {counts[label]:,} times, against {expected:,.0f} expected"
        )
    if design.has_equal_chances and 1 < design.L < K <= _MOST_LABELS_PAIRED:
        first, second = np.triu_indices(K, 1)
        sets = shown.astype(np.float64)
        counts, rate = (sets.T @ sets)[first, second], design.pair_chance()
        if (pair := binomial_outlier(counts, n, rate)) is not None:
            return (
                f"{classes.labels[first[pair]]!r} and {classes.labels[second[pair]]!r} were shown together "
                f"{counts[pair]:,.0f} times, against {n * rate:,.0f} expected"
            )
    return None
