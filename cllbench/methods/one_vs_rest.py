"""The methods that are weights on the rows and a rule for N < 0."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from cllbench.losses.kernel import RiskKernel
from cllbench.losses.margins import MARGINS
from cllbench.losses.weights import UNCORRECTED, Correction, RiskWeights, Weighting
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
        self.logged = None if all(has_N) else context.on_device([[[1] * len(has_N)], [has_N]], torch.float32)

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        answers = self.scratch.get("answers", batch.indices.shape, torch.int64)
        self.kernel(outputs, torch.gather(self.answers, 1, batch.indices, out=answers), gradient, totals)
        if self.logged is not None:
            totals.mul_(self.logged)


_OBJECTIVES = {phi: partial(OneVsRest, phi=phi) for phi in MARGINS}


def one_vs_rest(weighting: Weighting, correction: Correction = UNCORRECTED) -> dict[str, Loss]:
    """The loss for each φ, square first."""
    return {
        phi: Loss(objective, RiskOptions(weighting, correction)) for phi, objective in _OBJECTIVES.items()
    }
