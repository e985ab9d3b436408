"""How respondents were sampled, and the approximate intervals that follow from it."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A number and its interval, or arrays of them."""

    value: Any
    lower: Any
    upper: Any

    def clipped(self) -> "Estimate":
        return Estimate(*(np.clip(part, 0, 1) for part in self))


class Sampling:
    """Weights, strata and clusters. Clusters count as drawn with replacement within their strata.

    A subgroup is the whole sample with a weight of 0 on the other rows, since its size is itself random.
    So are those who responded: after their n entries, the strata and clusters may list those who did not.
    """

    def __init__(self, n: int, weights: Any = None, strata: Any = None, clusters: Any = None) -> None:
        self.is_simple = weights is None and strata is None and clusters is None
        self.weights = np.ones(n) if weights is None else weights / weights.max()
        drawn = next((len(column) for column in (strata, clusters) if column is not None), n)
        row_strata = np.zeros(drawn, np.int64) if strata is None else pd.factorize(strata)[0]
        # Clusters may be numbered afresh in each stratum.
        pairs = np.arange(drawn) if clusters is None else row_strata * drawn + pd.factorize(clusters)[0]
        _, first, row_clusters = np.unique(pairs, return_index=True, return_inverse=True)
        self._clusters, self._strata = row_clusters[:n], row_strata[first]
        self._sizes = np.bincount(self._strata)

    def lone_row(self) -> int | None:
        """Return a row whose stratum has just one cluster, and so no variance to measure."""
        lone = self._sizes[self._strata[self._clusters]] == 1
        return int(lone.argmax()) if lone.any() else None

    def standard_errors(self, influences: np.ndarray) -> np.ndarray:
        """Return the standard errors of the sums of the columns of (n, m) linearised terms."""
        factors = (self._sizes / np.maximum(self._sizes - 1, 1))[self._strata]
        variances = []
        for column in influences.T:
            totals = np.bincount(self._clusters, column, len(self._strata))
            means = np.bincount(self._strata, totals) / self._sizes
            variances.append(factors @ (totals - means[self._strata]) ** 2)
        return np.sqrt(variances)

    def quantile(self, weights: np.ndarray, delta: float) -> float:
        """Return Student's t. Its degrees of freedom are the clusters less the strata that hold weight."""
        used = np.flatnonzero(np.bincount(self._clusters, weights))
        freedom = len(used) - np.count_nonzero(np.bincount(self._strata[used]))
        return float(stdtrit(freedom, 1 - delta / 2)) if freedom > 0 else math.inf

    def means(self, terms: np.ndarray, step: float, delta: float, rows: Any = True) -> Estimate:
        """Estimate the means of (n, m) terms, over a mask's `rows`. One response moves a term by `step`."""
        weights = self.weights * rows
        weights = weights / weights.sum()
        means, quantile = weights @ terms, self.quantile(weights, delta)
        if math.isinf(quantile):
            return Estimate(means, means - math.inf, means + math.inf)
        half = quantile * self.standard_errors(weights[:, None] * (terms - means))
        half = np.maximum(half, least_half_width(step, 1 / (weights @ weights), delta))
        return Estimate(means, means - half, means + half)


def least_half_width(step: float, n: float, delta: float) -> float:
    """A standard error misses a rare response that no row gave, yet its rate may be up to ln(2/delta)/n."""
    return step * math.log(2 / delta) / n
