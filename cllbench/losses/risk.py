"""`concealed_risk`: the paper's unbiased estimator."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.errors import InputError, unknown
from cllbench.losses import kernel, plain
from cllbench.losses.checks import Reduction, checked_inputs
from cllbench.losses.dispatch import Arrays, evaluate, in_threads, reduced, useful_threads
from cllbench.losses.plain import MARGINS, PHI_CODES, margin_named
from cllbench.losses.weights import ABS, RELU, UNBIASED, UNCORRECTED, Correction, RiskWeights
from cllbench.mechanism.design import Design, stated_design

_CORRECTIONS = {None: UNCORRECTED, "relu": RELU, "abs": ABS}
_SAMPLED_ROWS = 1024
_cached_design: Callable[..., Design] = lru_cache(maxsize=64)(stated_design)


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
    """Return the unbiased estimate P + N of the one-vs-rest risk (Li et al. 2024, Theorem 3).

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
    if correction not in _CORRECTIONS:
        raise unknown("correction", correction, ["relu", "abs"])
    if correction and reduction == "none":
        raise InputError('a correction acts on the whole batch\'s N, so reduction cannot be "none"')
    outputs, answers = checked_inputs(outputs, answers, reduction)
    # torch.compile cannot look into a cache.
    can_cache = type(L) is int and design is None and not torch.compiler.is_compiling()
    design = (_cached_design if can_cache else stated_design)(outputs.shape[1] - 1, L, design)
    return evaluate(_Risk(design, phi, _CORRECTIONS[correction], reduction), outputs, answers)


class _Risk(NamedTuple):
    design: Design
    phi: str
    correction: Correction
    reduction: Reduction

    def plain(self, outputs: Tensor, answers: Tensor, shown: None) -> Tensor:
        K, answers = self.design.K, answers.unsqueeze(-2)
        weights, offsets = self.design.answer_weights()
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
        if self.correction == UNCORRECTED:
            return risk
        N = reduced(N, self.reduction)
        return torch.where(N < 0, risk + (self.correction.value - 1) * N, risk)

    def fused(self, arrays: Arrays, scale: float) -> np.ndarray | None:
        # A large batch is told the sign of N, which no thread could see. A wrong guess costs a second pass.
        needs_sign = self.correction != UNCORRECTED and useful_threads(arrays) > 1
        sign = self._likely_sign(arrays) if needs_sign else 0
        totals = in_threads(arrays, partial(self._run, scale, sign))
        if sign and totals is not None and (totals[1, 0, 0] < 0) != (sign < 0):
            totals = in_threads(arrays, partial(self._run, scale, -sign))
        return None if totals is None else totals[0, 0]

    def _likely_sign(self, arrays: Arrays) -> int:
        """Guess the sign of N from a sample of the rows that answered, and one of the rest."""
        answered, totals = arrays.answers[0] != self.design.K, np.zeros((2, 2, 1, 1), np.float32)
        groups = np.flatnonzero(answered), np.flatnonzero(~answered)
        for group_totals, rows in zip(totals, groups, strict=True):
            sample = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
            if len(sample):
                outputs = arrays.outputs.mT[:, :, sample].mT
                part = arrays._replace(outputs=outputs, answers=arrays.answers[:, sample])
                self._run(len(rows) / len(sample), 1, part, group_totals)
        return -1 if totals[0, 1] < -totals[1, 1] else 1

    def _run(self, scale: float, sign: int, arrays: Arrays, totals: np.ndarray) -> bool:
        fused, weights = kernel.compiled(), _weights(self.design, self.correction, len(arrays.answers))
        buffers = arrays.gradient, totals, arrays.row_values, *fused.workspace(self.design.K + 1)
        phi = PHI_CODES[self.phi]
        return fused.risk(phi, arrays.outputs, arrays.answers, *weights, scale, sign, *buffers)


@lru_cache(maxsize=64)
def _weights(design: Design, correction: Correction, cells: int) -> RiskWeights:
    return RiskWeights.of([(design, UNBIASED, correction)] * cells)
