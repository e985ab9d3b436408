"""Each class's share of the population, or of a subgroup."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from cllbench.errors import InputError
from cllbench.limits import require_fraction
from cllbench.mechanism.intervals import betting_interval, clopper_pearson
from cllbench.mechanism.labels import ConcealedLabels, as_array, label_vectors, recorded_arrays
from cllbench.survey.assumptions import uneven_sets
from cllbench.survey.classes import Classes
from cllbench.survey.sampling import Estimate, Sampling


def shares(
    labels: ConcealedLabels, *, pilot: Any = None, weights: Any = None, delta: float = 0.05
) -> pd.DataFrame:
    """Estimate each class's share, with an interval that misses it with a chance of delta.

    The intervals are exact without a pilot or weights, unless the design's chances were counted on the sheet.
    Otherwise they are approximate.

    Args:
        labels: one row a respondent.
        pilot: (n, K+1) probabilities, each row's made without its own shown set or answer, as by
            cross-fitting. A good one narrows the intervals, and a bad one adds no bias.
        weights: (n,) sampling weights.

    Returns:
        One row for each class 0..K, with `share`, `lower` and `upper`. Each is cut to [0, 1].
    """
    shown, n = recorded_arrays(labels)[1], len(labels)
    require_fraction("delta", delta)
    if n == 0:
        raise InputError("there are no rows to estimate shares from")
    if weights is not None:
        weights = as_array(weights)
        if weights.shape != (n,) or weights.dtype.kind not in "iufb":
            raise InputError(f"weights must be {n} numbers, one a row")
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise InputError("weights must be finite numbers of 0 or more, and not all 0")
        weights = weights.astype(np.float64)
    if uneven := uneven_sets(shown, labels.design, Classes.numbered(labels.K)):
        warnings.warn(f"{uneven}. The shares assume {labels.design}", UserWarning, stacklevel=2)
    estimate = ShareEstimator(labels, pilot, Sampling(n, weights)).of(np.ones(n, bool), delta).clipped()
    return pd.DataFrame(dict(zip(("share", "lower", "upper"), estimate, strict=True))).rename_axis("class")


class ShareEstimator:
    """Takes means of label vectors. Its estimates are unbiased, and so may lie outside [0, 1]."""

    def __init__(self, labels: ConcealedLabels, pilot: Any = None, sampling: Sampling | None = None) -> None:
        self._design, self._answers = labels.design, recorded_arrays(labels)[0]
        self._sampling = sampling or Sampling(len(labels))
        by_counts = pilot is None and self._sampling.is_simple
        self._vectors = None if by_counts else as_array(label_vectors(labels, pilot))
        self.is_exact = by_counts and not self._design.has_counted_chances

    def of(self, rows: np.ndarray, delta: float) -> Estimate:
        """Estimate the K+1 shares of the rows that a mask picks."""
        if self._vectors is None:
            return self._by_counts(self._answers[rows], delta)
        return self._sampling.means(self._vectors, self._design.largest_weight, delta, rows)

    def _by_counts(self, answers: np.ndarray, delta: float) -> Estimate:
        """From answers alone a harmless entry is linear in one count, as is their sum at equal chances."""
        design, n = self._design, len(answers)
        weights, offsets = map(np.array, design.answer_weights())
        counts = np.bincount(answers, minlength=design.K + 1)[: design.K]
        rates = np.array(
            [(count / n, *clopper_pearson(count, n, delta)) for count in (*counts, counts.sum())]
        )
        if design.has_equal_chances:
            named = weights[0] * rates[-1]
        else:
            terms = np.append(weights, 0)[answers]
            named = np.array([terms.mean(), *betting_interval(terms, 0, weights.max(), delta)])
        harmless = weights[:, None] * rates[:-1] - offsets[:, None]
        return Estimate(*np.vstack([harmless, 1 + offsets.sum() - named[[0, 2, 1]]]).T)
