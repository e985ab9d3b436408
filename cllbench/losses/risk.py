"""`concealed_risk`: the paper's unbiased estimator."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.design import Design, stated_design
from cllbench.errors import InputError, unknown
from cllbench.losses import plain
from cllbench.losses.checks import Reduction, checked_inputs
from cllbench.losses.dispatch import Arrays, evaluate, in_threads, reduced
from cllbench.losses.margins import MARGINS, margin_named
from cllbench.losses.weights import ABS, RELU, UNBIASED, UNCORRECTED, RiskWeights

# What multiplies N where it is negative.
_NEGATIVE_FACTORS = {None: UNCORRECTED.value, "relu": RELU.value, "abs": ABS.value}


def concealed_risk(
    outputs: Tensor,
    answers: Tensor,
    *,
    L: float | Iterable[int] | None = None,
    phi: str = "square",
    correction: str | None = None,
    design: Design | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """The unbiased estimate P + N of the one-vs-rest risk (Li et al. 2024, Theorem 3).

    With t the label vector of an answer and ℓ(f, y) the mean over outputs of φ(±f_j),
    P = mean(Σ_{j<K} t_j·ℓ(f, j)) and N = mean(t_K·ℓ(f, K)). In the paper's design t is K/L at the answer.

    Args:
        outputs: (n, K+1) scores; the last column is the sensitive class.
        answers: (n,) integers in 0..K, with K for "none". Values are checked only on the CPU in eager mode.
        L: how many labels each row was shown.
        phi: "square", "logistic", "hinge" or "sigmoid".
        correction: None for P + N, "relu" for P + max(0, N), or "abs" for P + |N|.
        design: in place of L, for unequal chances or respondents who err.
        reduction: "mean", "sum", or without a correction "none".

    Returns:
        A differentiable scalar or, with "none", each row's value; float32 if the outputs are narrower.
    """
    margin_named(phi)
    if correction not in _NEGATIVE_FACTORS:
        raise unknown("correction", correction, ["relu", "abs"])
    if correction and reduction == "none":
        raise InputError('a correction acts on the whole batch\'s N, so reduction cannot be "none"')
    outputs, answers = checked_inputs(outputs, answers, reduction)
    design = stated_design(outputs.shape[1] - 1, L, design)
    return evaluate(_Risk(design, phi, _NEGATIVE_FACTORS[correction], reduction), outputs, answers)


class _Risk(NamedTuple):
    design: Design
    phi: str
    negative_factor: float
    reduction: Reduction

    def plain(self, outputs: Tensor, answers: Tensor, shown: None) -> Tensor:
        K, (weights, offsets), answers = self.design.K, self.design.answer_weights(), answers.unsqueeze(-2)
        # Where it can, this makes no tensor from numbers: on a GPU that would wait for the device.
        if self.design.has_equal_chances:
            u = (answers != K).to(outputs.dtype) * (weights[0] / (K + 1))
        else:
            u = outputs.new_tensor((*weights, 0.0))[answers] / (K + 1)
        terms, N = plain.risk_terms(
            outputs.mT,
            torch.nn.functional.pad(answers, (0, 0, 0, 1), value=K),
            torch.cat([u, (1 + sum(offsets)) / (K + 1) - u], dim=-2),
            MARGINS[self.phi],
            outputs.new_tensor((*offsets, 0.0))[:, None] / (K + 1) if self.design.careless else None,
        )
        risk = reduced(terms, self.reduction)
        if self.negative_factor == 1:
            return risk
        N = reduced(N, self.reduction)
        return torch.where(N < 0, risk + (self.negative_factor - 1) * N, risk)

    def fused(self, arrays: Arrays, scale: float) -> np.ndarray | None:
        weights = _weights(self.design, len(arrays.answers))
        totals = in_threads(arrays, partial(self._run, weights, scale))
        if totals is None:
            return None
        (risk,), (N,) = totals
        # The rows may have been shared among threads, so only now is the sign of N known.
        if self.negative_factor != 1 and (negative := N < 0).any():
            by_answer = weights.by_answer.copy()
            by_answer[negative, 1] *= self.negative_factor
            corrected = in_threads(arrays, partial(self._run, weights._replace(by_answer=by_answer), scale))
            assert corrected is not None
            return np.where(np.isfinite(risk), corrected[0, 0], risk)
        return risk

    def _run(self, weights: RiskWeights, scale: float, arrays: Arrays, totals: np.ndarray) -> bool:
        from cllbench.losses import fused

        return fused.risk(
            *(list(MARGINS).index(self.phi), arrays.outputs, arrays.answers, *weights, scale),
            *(arrays.gradient, totals, arrays.row_values, *fused.workspace(self.design.K + 1)),
        )


@lru_cache(maxsize=64)
def _weights(design: Design, cells: int) -> RiskWeights:
    return RiskWeights.of([(design, UNBIASED, UNCORRECTED)] * cells)
