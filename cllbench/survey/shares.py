"""Each class's share of the population, from the answers alone."""

from typing import NamedTuple

import numpy as np

from cllbench.intervals import clopper_pearson
from cllbench.labels import ConcealedLabels


class Share(NamedTuple):
    estimate: float
    lower: float
    upper: float


def class_shares(labels: ConcealedLabels, delta: float) -> list[Share]:
    """For classes 0..K. Each exact interval holds its own share with probability at least 1 − delta.

    An estimate is the mean of the answers' label vectors, which is linear in one count of rows. For the
    sensitive class that needs equal chances.
    """
    n, (weights, offsets) = len(labels), labels.design.answer_weights()
    assert labels.design.has_equal_chances

    def share(count: int, weight: float, offset: float) -> Share:
        rates = (count / n, *clopper_pearson(count, n, delta))
        return Share(*(min(1.0, max(0.0, weight * rate - offset)) for rate in rates))

    counts = np.bincount(labels.answers, minlength=labels.K + 1)[: labels.K].tolist()
    rest = share(sum(counts), weights[0], sum(offsets))
    return [*map(share, counts, weights, offsets), Share(1 - rest.estimate, 1 - rest.upper, 1 - rest.lower)]
