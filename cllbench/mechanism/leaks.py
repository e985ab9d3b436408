"""Tests that a feature or a prediction says nothing of a row's response beyond what its class does.

1. Nothing may predict whether a label was shown.
2. Nothing may single out rows that name a label more often than the design allows.

Each is a mixture of likelihood ratios. Without a leak its mean is at most 1, so by Markov's inequality it
reaches 1/α with a chance of at most α, however few the rows are. Passing does not rule a leak out.
"""

import math

import numpy as np
import pandas as pd

from cllbench.mechanism.intervals import FALSE_ALARM, binomial_outlier
from cllbench.mechanism.labels import ConcealedLabels, recorded_arrays

# The alternatives: how far a group's log odds lie from those that the design gives.
_RISES = 2.0 ** np.arange(-3, 4)
_SHIFTS = np.concatenate([_RISES, -_RISES])
_BINS = (4, 32)
_MOST_COUNTS = 100_000
# `fit` tests its features and then its predictions, and each takes half of the false alarms.
_LEVEL = FALSE_ALARM / 2

_SHOWN = "which labels were shown"
_ANSWERED = "who named a label, more than any class can under this design"


class LeakTests:
    """Each method returns what is given away, or None."""

    def __init__(self, labels: ConcealedLabels) -> None:
        answers, self._shown = recorded_arrays(labels)
        self._K, self._answered = labels.K, answers < labels.K
        # What is wrong with the sheet as a whole is no one column's fault, and has a warning of its own.
        self._ceiling = max(labels.design.answer_ceiling(), float(self._answered.mean()))
        self._chances = labels.design.chances
        if self._shown is not None:
            self._shown_rows, self._shown_labels = np.nonzero(self._shown)
            counts = np.bincount(self._shown_labels, minlength=self._K)
            if binomial_outlier(counts, len(answers), self._chances) is not None:
                self._chances = counts / len(answers)

    def feature(self, values: np.ndarray, among: int) -> str | None:
        """Test (n,) numbers or codes of categories, as one of `among` columns that are tested."""
        groupings = self._groupings(values)
        evidence = {_ANSWERED: [self._answer_evidence(groups) for groups in groupings]}
        if self._shown is not None:
            evidence[_SHOWN] = [self._shown_evidence(groups) for groups in groupings]
        return _verdict(evidence, _LEVEL / among)

    def predictions(self, predicted: np.ndarray, among: int = 1) -> str | None:
        """Test (n,) predicted classes in 0..K, as one of `among` parts of a survey that are tested."""
        classes, groups = np.unique(predicted, return_inverse=True)
        evidence = {_ANSWERED: [self._answer_evidence(groups)]}
        if self._shown is not None:
            rows, harmless = np.flatnonzero(predicted < self._K), classes[classes < self._K]
            hits = np.bincount(groups[rows], self._shown[rows, predicted[rows]], len(harmless))
            # Whether a row's own prediction was shown, with one shift for all classes.
            ratios = _log_ratios(hits, np.bincount(groups[rows]), self._chances[harmless], _SHIFTS).sum(0)
            evidence[_SHOWN] = [float(_log_mean(ratios))]
            if len(classes) * self._K <= _MOST_COUNTS:
                evidence[_SHOWN].append(self._shown_evidence(groups))
        return _verdict(evidence, _LEVEL / among)

    def _groupings(self, values: np.ndarray) -> list[np.ndarray]:
        """Return ways to group the rows, as codes. Missing values are always a group of their own."""
        codes, distinct = pd.factorize(values, sort=True)
        counts = np.bincount(codes[codes >= 0], minlength=1)
        midpoints = (counts.cumsum() - counts / 2) / max(1, counts.sum())
        by_value = [(midpoints * bins).astype(np.int64) for bins in _BINS if len(distinct) > bins]
        if len(distinct) <= max(_BINS[0], min(len(values) / 2, _MOST_COUNTS / self._K)):
            by_value.append(np.arange(len(counts)))
            if len(distinct) > 2:
                # In a copy of the answers the commonest value is "none", and all the rest belong together.
                by_value.append(np.arange(len(counts)) == counts.argmax())
        # A missing value has the code -1, which finds the last entry.
        return [np.append(groups, groups.max() + 1)[codes] for groups in by_value]

    def _answer_evidence(self, groups: np.ndarray) -> float:
        ratios = _log_ratios(np.bincount(groups, self._answered), np.bincount(groups), self._ceiling, _RISES)
        return float(_pooled(ratios))

    def _shown_evidence(self, groups: np.ndarray) -> float:
        sizes = np.bincount(groups)
        cells = groups[self._shown_rows] * self._K + self._shown_labels
        hits = np.bincount(cells, minlength=len(sizes) * self._K).reshape(-1, self._K)
        # A row's labels are not drawn independently, so their evidence is averaged and not multiplied.
        return float(_log_mean(_pooled(_log_ratios(hits, sizes[:, None], self._chances, _SHIFTS))))


def _log_ratios(
    hits: np.ndarray, sizes: np.ndarray, rates: np.ndarray | float, shifts: np.ndarray
) -> np.ndarray:
    """Return the log likelihood ratios of binomial counts, with the shifts in log odds on the last axis."""
    return hits[..., None] * shifts - sizes[..., None] * np.log1p(np.multiply.outer(rates, np.expm1(shifts)))


def _pooled(ratios: np.ndarray) -> np.ndarray:
    """Pool the evidence of the groups on the first axis, of which about one or about half may be shifted."""
    groups = _log_mean(ratios)
    products = [
        np.logaddexp(math.log1p(-share), math.log(share) + groups).sum(0)
        for share in (1 / (len(groups) + 1), 0.5)
    ]
    return np.logaddexp(*products) - math.log(2)


def _log_mean(logs: np.ndarray) -> np.ndarray:
    """Return the logarithm of the mean of exp(logs), over the last axis."""
    largest = logs.max(-1)
    return largest + np.log(np.exp(logs - largest[..., None]).mean(-1))


def _verdict(evidence: dict[str, list], level: float) -> str | None:
    means = {leak: float(_log_mean(np.array(logs))) for leak, logs in evidence.items()}
    strongest = max(means, key=means.__getitem__)
    return strongest if means[strongest] >= math.log(len(means) / level) else None
