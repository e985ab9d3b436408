"""Tests of whether methods differ across data sets (Demšar 2006)."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

LEVEL = 0.05


def ranks_of(merits: np.ndarray) -> np.ndarray:
    """Rank each row with 1 as best and ties shared. Rounding stops the order of a sum from breaking a tie."""
    return pd.DataFrame(-merits.round(12)).rank(axis=1).to_numpy()


def friedman(ranks: np.ndarray) -> tuple[float, float]:
    """Return Friedman's tie-corrected statistic and an approximate p-value. SciPy's needs three methods."""
    methods = ranks.shape[1]
    centred = ranks - (methods + 1) / 2
    if not centred.any():
        return 0.0, 1.0
    statistic = (methods - 1) * np.square(centred.sum(0)).sum() / np.square(centred).sum()
    return float(statistic), float(chdtrc(methods - 1, statistic))


def critical_difference(data_sets: int, methods: int) -> float:
    """Return Nemenyi's critical difference in average rank, which allows for all pairs."""
    # Imported here, since it is slow to load and a report on one data set does without it.
    from scipy.stats import studentized_range

    quantile = studentized_range.ppf(1 - LEVEL, methods, np.inf) / math.sqrt(2)
    return float(quantile * math.sqrt(methods * (methods + 1) / (6 * data_sets)))


def signed_rank_p(differences: np.ndarray) -> float:
    """Wilcoxon's two-sided p-value, by counting every assignment of signs. Zeros are left out."""
    differences = differences.round(12)
    differences = differences[differences != 0]
    # Doubled, as ties give halves.
    ranks = np.rint(2 * pd.Series(np.abs(differences)).rank().to_numpy()).astype(int)
    chances = np.eye(1, ranks.sum() + 1)[0]
    for rank in ranks:
        chances = (chances + np.roll(chances, rank)) / 2
    smaller = min(ranks[differences > 0].sum(), ranks[differences < 0].sum())
    return min(1.0, 2 * float(chances[: smaller + 1].sum()))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Correct the p-values for their number, by Holm's method."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)


def alike_runs(ordered_ranks: np.ndarray, difference: float) -> list[tuple[int, int]]:
    """Return the first and last place of each longest run of methods whose ranks lie within `difference`."""
    ends = np.searchsorted(ordered_ranks, ordered_ranks + difference, "right") - 1
    return [(i, int(end)) for i, end in enumerate(ends) if end > i and (i == 0 or end > ends[i - 1])]
