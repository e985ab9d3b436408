"""AREA (Shu et al. 2020), whose risk does not have the (P, N) form."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cllbench.methods.objective import Batch, Member, Objective, Rows, Step


class Area(Objective):
    """(K+1)/K·mean(ρ·a·[φ(f_s) + φ(−f_cl)]) + mean(φ(f_cl) + Σ_{j<K} φ(−f_j)/K), with the hinge."""

    def __init__(self, members: Sequence[Member], rows: Rows) -> None:
        super().__init__(members, rows)
        self.K = K = members[0].labels.K
        self.answers = rows.on_device([[member.labels.answers] for member in members])
        self.answered_weight = rows.on_device([[[(K + 1) / m.labels.L]] for m in members], torch.float32)

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        K, answers = self.K, self.answers.index_select(2, batch.indices)
        weight = (answers < K) * self.answered_weight
        answers = answers.expand(len(outputs), -1, -1, -1)
        as_rest = (outputs + 1).relu_()
        as_rest[:, :, :K] /= K
        as_rest[:, :, K:] *= weight
        as_answer = (1 - outputs.gather(2, answers)).relu_()
        as_sensitive = (1 - outputs[:, :, K:]).relu_()
        value = (as_rest.sum(2, keepdim=True) + weight * as_answer + as_sensitive).mean((2, 3))

        # A hinge's slope is 1 wherever its value is positive.
        gradient = as_rest.sign_()
        gradient[:, :, :K] /= K
        gradient[:, :, K:] = gradient[:, :, K:] * weight - as_sensitive.sign_()
        gradient.scatter_add_(2, answers, -weight * as_answer.sign_())
        return Step(value, gradient.div_(outputs.shape[-1]))
