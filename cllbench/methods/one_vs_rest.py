"""The methods that are two weights a row and a function of (P, N)."""

from collections.abc import Iterable, Sequence
from functools import partial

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
        # (n, cells): rows first, so that a batch is gathered in whole lines of memory.
        self.answers = rows.on_device(np.stack([member.labels.answers for member in members], axis=1))

        def pairs(values: Iterable[tuple[float, float]]) -> Tensor:
            """(cells, 2, 1): a number for P and one for N."""
            return rows.on_device(list(values), torch.float32)[..., None]

        coefficients = [member.loss.options[0](self.K / member.labels.L) for member in members]
        self.group_weights = pairs((c.answered, c.none) for c in coefficients) / (self.K + 1)
        self.common_weights = pairs((0, -c.every) for c in coefficients) / (self.K + 1)
        self.divides_by_n = pairs((not c.by_group_size,) * 2 for c in coefficients)
        self.is_answered_group = rows.on_device([[True], [False]])
        # What multiplies P and N where N < 0, in the value and in the gradient.
        corrections = [member.loss.options[1] for member in members]
        self.negative_values = pairs((1, c.value) for c in corrections)
        self.negative_slopes = pairs((c.p_slope, c.n_slope) for c in corrections)
        # Without a subtracted term N cannot go negative, so it is not worth a curve.
        self.logs_N = rows.on_device([m.loss.options[0](2.0).every > 0 for m in members], torch.float32)

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        n, answers = len(batch.indices), self.answers.index_select(0, batch.indices).T
        targets = answers.new_full((len(answers), 2, n), self.K)
        targets[:, 0] = answers
        in_group = (targets[:, :1] == self.K).ne(self.is_answered_group).float()
        divisors = torch.maximum(in_group.sum(-1, keepdim=True), self.divides_by_n * n).clamp_(min=1)
        weights = in_group.mul_(self.group_weights / divisors).add_(self.common_weights / n)
        targets = targets.expand(len(outputs), -1, -1, -1)

        parts, derivatives = kernel.risk_parts(outputs, targets, weights, self.margin)
        negative = parts[:, :, 1:] < 0
        slopes = torch.where(negative, self.negative_slopes, 1.0)
        value = (parts * torch.where(negative, self.negative_values, 1.0)).sum((2, 3))
        gradient = kernel.risk_gradient(derivatives, targets, weights * slopes)
        return Step(value, gradient, parts[:, :, 1, 0] * self.logs_N)


_OBJECTIVES = {name: partial(OneVsRest, margin=margin) for name, margin in MARGINS.items()}


def one_vs_rest(weighting: Weighting, correction: kernel.Correction = kernel.UNCORRECTED) -> dict[str, Loss]:
    """The loss for each φ, square first."""
    return {phi: Loss(objective, (weighting, correction)) for phi, objective in _OBJECTIVES.items()}
