"""The methods on the one-vs-rest loss. All but AREA are weights on the rows and a rule for N < 0."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.losses.kernel import RiskKernel
from cllbench.losses.plain import MARGINS
from cllbench.losses.weights import UNCORRECTED, Correction, RiskWeights, Weighting
from cllbench.mechanism.labels import ConcealedLabels, label_vectors
from cllbench.methods.objective import Batch, Context, Loss, Member, Objective


class RiskOptions(NamedTuple):
    weighting: Weighting
    correction: Correction


class OneVsRest(Objective):
    def __init__(self, members: Sequence[Member[RiskOptions]], context: Context, *, phi: str) -> None:
        super().__init__(members, context)
        self.answers = context.on_device([member.labels.answers for member in members])
        weights = RiskWeights.of([(member.labels.design, *member.loss.options) for member in members])
        self.kernel = RiskKernel(weights, phi, self.answers.device, compile=context.recipe.compile)
        has_N = [member.loss.options.weighting.subtracts for member in members]
        # It zeroes N in the totals of the cells whose risk has no such term.
        self.mask = None if all(has_N) else context.on_device([[[1] * len(has_N)], [has_N]], torch.float32)

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        answers = self.scratch.get("answers", batch.indices.shape, torch.int64)
        self.kernel(outputs, torch.gather(self.answers, 1, batch.indices, out=answers), gradient, totals)
        if self.mask is not None:
            totals.mul_(self.mask)


_OBJECTIVES = {phi: partial(OneVsRest, phi=phi) for phi in MARGINS}


def one_vs_rest(weighting: Weighting, correction: Correction = UNCORRECTED) -> dict[str, Loss]:
    """Return the loss for each φ, square first."""
    return {
        phi: Loss(objective, RiskOptions(weighting, correction)) for phi, objective in _OBJECTIVES.items()
    }


def area_weights(labels: ConcealedLabels) -> np.ndarray:
    """Return the weight of each φ(f_j) in AREA, and then of each φ(−f_j), as (2, K+1, n)."""
    K = labels.K
    t = label_vectors(labels)[:, :K].T * (K + 1) / K
    return np.array([np.vstack([t, np.ones_like(t[0])]), np.vstack([np.full_like(t, 1 / K), t.sum(0)])])


class Area(Objective):
    """(K+1)/K·mean(Σ_{j<K} t_j·[φ(f_j) + φ(−f_cl)]) + mean(φ(f_cl) + Σ_{j<K} φ(−f_j)/K), with the hinge.

    t is the label vector of the answer alone.
    """

    def __init__(self, members: Sequence[Member[None]], context: Context) -> None:
        super().__init__(members, context)
        weights = np.stack([area_weights(member.labels) for member in members], axis=1)
        self.weights = context.on_device(weights, torch.float32)

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        indices = batch.indices[:, None].expand(outputs.shape[1:])
        weights = self.scratch.get("weights", indices.shape)
        hinge, terms = (self.scratch.get(name, outputs.shape) for name in ("hinge", "terms"))
        gradient.zero_()
        totals.zero_()
        for sign, table in zip((-1, 1), self.weights, strict=True):
            torch.gather(table, 2, indices, out=weights).div_(outputs.shape[-1])
            torch.mul(outputs, sign, out=hinge).add_(1).relu_()
            totals[0].add_(torch.mul(hinge, weights, out=terms).sum((2, 3)))
            # A hinge's derivative is 1 wherever its value is positive.
            gradient.add_(hinge.sign_().mul_(weights), alpha=sign)
