"""Testing a survey's responses against its design."""

import numpy as np
from scipy.stats import binom

from cllbench.mechanism.design import Design
from cllbench.mechanism.intervals import FALSE_ALARM, binomial_outlier
from cllbench.mechanism.labels import ConcealedLabels
from cllbench.survey.classes import Classes

_MOST_LABELS_PAIRED = 200
_SILENT_CLASS_ANSWERS = 20


def tested_assumptions(labels: ConcealedLabels, classes: Classes) -> dict[str, str | None]:
    """Return each assumption that these responses can test, with a warning if they contradict it."""
    n, K, design, shown = len(labels), labels.K, labels.design, labels.shown
    found: dict[str, str | None] = {}
    if shown is not None and not design.has_counted_chances:
        uneven = uneven_sets(shown, design, classes)
        found["The labels were shown as often as the design says"] = (
            f"{uneven}. The certificate and the shares assume the stated chances"
            if uneven
            else _uneven_pair(shown, design, classes)
        )
    counts = np.bincount(labels.answers, minlength=K + 1)[:K]
    answered, most = int(counts.sum()), design.answer_rate(sensitive_share=0)
    found["No more people name a label than the design allows"] = (
        f"more answers than L/K allows: {answered:,} of {n:,} rows name a label ({answered / n:.1%}), but "
        f"showing {design.L:.3g} of {K} labels allows {most:.1%} on average. Check that no 'none' was left "
        "out, and the design: careless answers add to them"
        if binom.sf(answered - 1, n, most) < FALSE_ALARM
        else None
    )
    if answered >= _SILENT_CLASS_ANSWERS * K:
        found["Someone names each label"] = (
            f"no row answers {classes.labels[counts.argmin()]!r}, so it cannot be learnt. If it is the "
            "sensitive class, say so: it must not count towards K"
            if counts.min() == 0
            else None
        )
    return found


def uneven_sets(shown: np.ndarray | None, design: Design, classes: Classes) -> str | None:
    """Names a label that was shown far more or less often than the design allows."""
    if shown is None or (label := binomial_outlier(shown.sum(0), len(shown), design.chances)) is None:
        return None
    return (
        f"shown sets are not {'uniform' if design.has_equal_chances else 'drawn with the stated chances'}: "
        f"{classes.labels[label]!r} was shown {shown[:, label].sum():,} times, against "
        f"{len(shown) * design.chances[label]:,.0f} expected"
    )


def _uneven_pair(shown: np.ndarray, design: Design, classes: Classes) -> str | None:
    n, K = shown.shape
    if design.has_equal_chances and 1 < design.L < K <= _MOST_LABELS_PAIRED:
        first, second = np.triu_indices(K, 1)
        sets = shown.astype(np.float64)
        counts, rate = (sets.T @ sets)[first, second], design.pair_chance()
        if (pair := binomial_outlier(counts, n, rate)) is not None:
            return (
                f"shown sets are not uniform: {classes.labels[first[pair]]!r} and "
                f"{classes.labels[second[pair]]!r} were shown together {counts[pair]:,.0f} times, against "
                f"{n * rate:,.0f} expected. That biases nothing, but check how they were drawn"
            )
    return None
