"""The weights that a one-vs-rest estimator puts on each row of a batch.

P = Σ_i [u_i·ℓ(f_i, s_i) − Σ_{j<K} offsets_j·ℓ(f_i, j)/n] and N = Σ_i v_i·ℓ(f_i, cl). With a_i = 1 on an
answered row, every estimator has

    u_i = group[s_i]·a_i / D        v_i = group[s_i]·(1 − a_i) / D' − every[s_i] / n

where D and D' are both n, or else the sizes of the two groups.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cllbench.design import Design


class Coefficients(NamedTuple):
    group: np.ndarray  # (K+1,), by answer
    every: np.ndarray  # (K+1,), by answer
    offsets: np.ndarray  # (K,)


class Weighting(NamedTuple):
    coefficients: Callable[[Design], Coefficients]
    by_group_size: bool
    # Whether a term is subtracted in N. If not, N cannot go negative, and is not worth a curve.
    subtracts: bool


def _unbiased(design: Design) -> Coefficients:
    weights, offsets = map(np.array, design.answer_weights())
    group = np.append(weights, weights[0])
    return Coefficients(group, group - 1 - offsets.sum(), offsets)


def _by_group(design: Design, answered: float, none: float, every: float) -> Coefficients:
    K = design.K
    return Coefficients(np.append(np.full(K, answered), none), np.full(K + 1, every), np.zeros(K))


# The label vectors of answers alone. In the paper's design this is Theorem 3 of Li et al. (2024).
UNBIASED = Weighting(_unbiased, by_group_size=False, subtracts=True)
# Equation 18 of the supplement. It is biased, and has no general form.
GROUP_MEANS = Weighting(lambda d: _by_group(d, d.rho, d.rho, d.rho - 1), by_group_size=True, subtracts=True)
EVERY_ROW = Weighting(lambda d: _by_group(d, 1, 1, 0), by_group_size=False, subtracts=False)
ANSWERED_ROWS = Weighting(lambda d: _by_group(d, 1, 0, 0), by_group_size=True, subtracts=False)
