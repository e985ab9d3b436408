"""A one-vs-rest estimator as weights on the rows of a batch, and a rule for where N < 0.

P = Σ_i [u_i·ℓ(f_i, s_i) − Σ_{j<K} offsets_j·ℓ(f_i, j)]        N = Σ_i v_i·ℓ(f_i, cl)
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cllbench.mechanism.design import Design


class Correction(NamedTuple):
    """What becomes of P + N where N < 0: its value is P + `value`·N, and these multiply the two gradients."""

    value: float
    p_factor: float
    n_factor: float


UNCORRECTED = Correction(1, 1, 1)
RELU = Correction(0, 1, 0)
ABS = Correction(-1, 1, -1)


class Weighting(NamedTuple):
    # (3, K+1), over the batch's size: u and v for each answer, and each class's offset.
    by_answer: Callable[[Design], np.ndarray]
    # Over the size of its group: what an answered row adds to u, and what another row adds to v.
    by_group: Callable[[Design], tuple[float, float]] = lambda design: (0, 0)
    # Whether a term is subtracted in N. If not, N cannot go negative, and is not worth a curve.
    subtracts: bool = True


def _label_vectors(design: Design) -> np.ndarray:
    u, offsets = (np.append(part, 0) for part in design.answer_weights())
    return np.stack([u, 1 + offsets.sum() - u, offsets])


def _only_v(design: Design, v: float) -> np.ndarray:
    return np.outer([0, v, 0], np.ones(design.K + 1))


# The label vectors of answers alone. In the paper's design this is Theorem 3 of Li et al. (2024).
UNBIASED = Weighting(_label_vectors)
# Equation 18 of the supplement. It is biased, and has no general form.
GROUP_MEANS = Weighting(lambda design: _only_v(design, 1 - design.rho), lambda design: (design.rho,) * 2)
# Takes each answer for the true class, as it is at L = K.
EVERY_ROW = Weighting(lambda design: _label_vectors(Design(design.K, design.K)), subtracts=False)
ANSWERED_ROWS = Weighting(lambda design: _only_v(design, 0), lambda design: (1, 0), subtracts=False)


class RiskWeights(NamedTuple):
    """Some cells' estimators as float32 arrays or tensors, with the 1/(K+1) of ℓ taken in."""

    by_answer: Any  # (cells, 3, K+1)
    by_group: Any  # (cells, 2)
    corrections: Any  # (cells, 3)

    @classmethod
    def of(cls, cells: Sequence[tuple[Design, Weighting, Correction]]) -> "RiskWeights":
        by_answer = [weighting.by_answer(design) / (design.K + 1) for design, weighting, _ in cells]
        by_group = [np.divide(weighting.by_group(design), design.K + 1) for design, weighting, _ in cells]
        return cls(*(np.array(part, np.float32) for part in (by_answer, by_group, [c for *_, c in cells])))
