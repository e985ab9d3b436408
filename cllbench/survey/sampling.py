"""How respondents were sampled, and the variances that follow from it."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array


class Sampling:
    """Weights, strata and clusters. Clusters count as drawn with replacement within their strata.

    A subgroup is the whole sample with a weight of 0 on the other rows, since its size is itself random.
    So are those who responded: after their n entries, the strata and clusters may list those who did not.
    """

    def __init__(self, n: int, weights: Any = None, strata: Any = None, clusters: Any = None) -> None:
        self.is_simple = weights is None and strata is None and clusters is None
        self.has_clusters = clusters is not None
        self.weights = np.ones(n) if weights is None else weights / weights.max()
        drawn = next((len(column) for column in (strata, clusters) if column is not None), n)
        row_strata = np.zeros(drawn, np.int64) if strata is None else pd.factorize(strata)[0]
        # Clusters may be numbered afresh in each stratum.
        pairs = np.arange(drawn) if clusters is None else row_strata * drawn + pd.factorize(clusters)[0]
        _, first, row_clusters = np.unique(pairs, return_index=True, return_inverse=True)
        self._clusters, self._strata = row_clusters[:n], row_strata[first]
        self._sizes = np.bincount(self._strata)
        self._by_cluster, self._by_stratum = (
            summing_matrix(self._clusters, len(first)),
            summing_matrix(self._strata),
        )

    def reweighted(self, factors: np.ndarray) -> "Sampling":
        changed = copy.copy(self)
        changed.is_simple, changed.weights = False, self.weights * factors
        return changed

    def counts(self) -> tuple[int, int]:
        """Return the numbers of strata and of clusters."""
        return len(self._sizes), len(self._strata)

    def cluster_rows(self) -> list[np.ndarray]:
        return np.split(self._by_cluster.indices, self._by_cluster.indptr[1:-1])

    def lone_row(self) -> int | None:
        """Return a row whose stratum has just one cluster, and so no variance to measure."""
        lone = self._sizes[self._strata[self._clusters]] == 1
        return int(lone.argmax()) if lone.any() else None

    def deviations(self, influences: np.ndarray) -> np.ndarray:
        """Return the matrix D whose DᵀD is the covariance of the sums of (n, m) linearised terms."""
        totals, sizes = self._by_cluster @ influences, self._sizes[:, None]
        centred = totals - (self._by_stratum @ totals / sizes)[self._strata]
        return centred * np.sqrt(sizes / np.maximum(sizes - 1, 1))[self._strata]

    def freedom(self, rows: Any) -> int:
        """Return the degrees of freedom of a mask's rows: the clusters less the strata that hold weight."""
        used = np.flatnonzero(np.bincount(self._clusters, self.weights * rows))
        return len(used) - len(np.unique(self._strata[used]))

    def clusters_of(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self._clusters, self.weights * rows)))

    def effective_clusters(self, variances: np.ndarray) -> np.ndarray:
        """Count, as Satterthwaite does, the clusters that share each column of the rows' (n, m) variances."""
        totals = self._by_cluster @ variances
        return totals.sum(0) ** 2 / (totals**2).sum(0)


def summing_matrix(groups: np.ndarray, count: int | None = None) -> csr_array:
    """Return the matrix that sums rows by their group."""
    n = len(groups)
    return csr_array((np.ones(n), (groups, np.arange(n))), shape=(count or groups.max() + 1, n))
