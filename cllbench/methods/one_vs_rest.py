"""The methods that are two weights a row and a function of (P, N)."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from cllbench.losses import kernel
from cllbench.losses.margins import MARGINS, Margin
from cllbench.losses.weights import Weighting
from cllbench.methods.objective import Batch, Loss, Member, Objective, Rows, Step


class OneVsRest(Objective):
    def __init__(self, members: Sequence[Member], rows: Rows, *, margin: Margin) -> None:
        super().__init__(members, rows)
        self.margin, self.K = margin, members[0].labels.K
        self.answers = rows.on_device([member.labels.answers for member in members])
        self.weightings: list[tuple[Weighting, slice, Tensor]] = []
        start = 0
        for weighting, run in groupby(members, key=lambda member: member.loss.options[0]):
            rho = rows.on_device([[self.K / member.labels.L] for member in run], torch.float32)
            self.weightings.append((weighting, slice(start, start + len(rho)), rho))
            start += len(rho)
        # Each (cells, 2, 1): what multiplies P and N where N < 0.
        corrections = np.array([member.loss.options[1] for member in members], dtype=np.float32)[..., None]
        self.negative_slopes = rows.on_device(corrections[:, 1:])
        self.negative_values = rows.on_device(
            np.stack([np.ones_like(corrections[:, 0]), corrections[:, 0]], 1)
        )

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        answers = self.answers.index_select(1, batch.indices)
        answered = (self.K - answers).clamp_(max=1).float()
        pairs = [torch.stack(weighting(answered[run], rho), 1) for weighting, run, rho in self.weightings]
        weights = torch.cat(pairs).div_(self.K + 1)
        targets = torch.stack([answers, torch.full_like(answers, self.K)], 1).expand(len(outputs), -1, -1, -1)

        parts, derivatives = kernel.risk_parts(outputs, targets, weights, self.margin)
        negative = parts[:, :, 1:] < 0
        slopes = torch.where(negative, self.negative_slopes, 1.0)
        value = (parts * torch.where(negative, self.negative_values, 1.0)).sum((2, 3))
        gradient = kernel.risk_gradient(derivatives, targets, weights * slopes, self.margin)
        return Step(value, gradient, parts[:, :, 1, 0])


_OBJECTIVES = {name: partial(OneVsRest, margin=margin) for name, margin in MARGINS.items()}


def one_vs_rest(weighting: Weighting, correction: kernel.Correction = kernel.UNCORRECTED) -> dict[str, Loss]:
    """The loss for each φ, square first."""
    return {phi: Loss(objective, (weighting, correction)) for phi, objective in _OBJECTIVES.items()}
