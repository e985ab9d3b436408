"""Each class's share of the population, from the answers alone."""

from typing import NamedTuple

import numpy as np

from cllbench.certificate import clopper_pearson
from cllbench.labels import ConcealedLabels


class Share(NamedTuple):
    estimate: float
    lower: float
    upper: float


def class_shares(labels: ConcealedLabels, delta: float) -> list[Share]:
    """For classes 0..K. Each exact interval holds its own share with probability at least 1 − delta.

    A row names class i with probability share_i·L/K, and names any class with probability
    (1 − sensitive share)·L/K (Lemma 2 of Li et al. 2024).
    """
    n, rho = len(labels), labels.K / labels.L

    def scaled(count: int) -> Share:
        return Share(*(min(1.0, rho * rate) for rate in (count / n, *clopper_pearson(count, n, delta))))

    counts = np.bincount(labels.answers, minlength=labels.K + 1)[: labels.K].tolist()
    rest = scaled(sum(counts))
    return [*map(scaled, counts), Share(1 - rest.estimate, 1 - rest.upper, 1 - rest.lower)]
