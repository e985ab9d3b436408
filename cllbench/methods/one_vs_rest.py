"""The methods that are two weights a row and a function of (P, N)."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.losses import kernel
from cllbench.losses.margins import MARGINS, Margin
from cllbench.losses.weights import Weighting
from cllbench.methods.objective import Batch, Loss, Member, Objective, Rows, Step


class RiskOptions(NamedTuple):
    weighting: Weighting
    correction: kernel.Correction


class OneVsRest(Objective):
    def __init__(self, members: Sequence[Member[RiskOptions]], rows: Rows, *, margin: Margin) -> None:
        super().__init__(members, rows)
        self.margin, self.K = margin, members[0].labels.K
        # (n, cells): rows first, so that a batch is gathered in whole lines of memory.
        self.answers = rows.on_device(np.stack([member.labels.answers for member in members], axis=1))

        def pairs(values: Iterable[tuple[float, float]]) -> Tensor:
            """(cells, 2, 1): a number for P and one for N."""
            return rows.on_device(list(values), torch.float32)[..., None]

        weightings = [member.loss.options.weighting for member in members]
        coefficients = [w.coefficients(m.labels.design) for w, m in zip(weightings, members, strict=True)]
        self.group_weights = rows.on_device([[c.group] for c in coefficients], torch.float32) / (self.K + 1)
        common = [[0 * c.every, -c.every] for c in coefficients]
        self.common_weights = rows.on_device(common, torch.float32) / (self.K + 1)
        offsets = np.array([np.append(-c.offsets, 0) for c in coefficients])[..., None] / (self.K + 1)
        self.class_weights = rows.on_device(offsets, torch.float32) if offsets.any() else None
        self.divides_by_n = pairs((not w.by_group_size,) * 2 for w in weightings)
        self.is_answered_group = rows.on_device([[True], [False]])
        # What multiplies P and N where N < 0, in the value and in the gradient.
        corrections = [member.loss.options.correction for member in members]
        self.negative_values = pairs((1, c.value) for c in corrections)
        self.negative_factors = pairs((c.p_factor, c.n_factor) for c in corrections)
        self.logs_N = rows.on_device([w.subtracts for w in weightings], torch.float32)

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        n, answers = len(batch.indices), self.answers.index_select(0, batch.indices).T[:, None]
        targets = answers.new_full((len(answers), 2, n), self.K)
        targets[:, :1] = answers
        in_group = (targets[:, :1] == self.K).ne(self.is_answered_group).float()
        divisors = torch.maximum(in_group.sum(-1, keepdim=True), self.divides_by_n * n).clamp_(min=1)
        weights = in_group.mul_(self.group_weights.gather(2, answers) / divisors)
        weights += self.common_weights.gather(2, answers.expand(-1, 2, -1)) / n
        targets = targets.expand(len(outputs), -1, -1, -1)

        parts, derivatives = kernel.risk_parts(outputs, targets, weights, self.margin)
        negative = parts[:, :, 1:] < 0
        factors = torch.where(negative, self.negative_factors, 1.0)
        gradient = kernel.risk_gradient(derivatives, targets, weights * factors)
        if self.class_weights is not None:
            charges, their_gradient = kernel.class_charges(outputs, self.class_weights / n, self.margin)
            parts[:, :, :1] += charges
            gradient += their_gradient.mul_(factors[:, :, :1])
        value = (parts * torch.where(negative, self.negative_values, 1.0)).sum((2, 3))
        return Step(value, gradient, parts[:, :, 1, 0] * self.logs_N)


_OBJECTIVES = {name: partial(OneVsRest, margin=margin) for name, margin in MARGINS.items()}


def one_vs_rest(weighting: Weighting, correction: kernel.Correction = kernel.UNCORRECTED) -> dict[str, Loss]:
    """The loss for each φ, square first."""
    return {
        phi: Loss(objective, RiskOptions(weighting, correction)) for phi, objective in _OBJECTIVES.items()
    }
