"""AREA (Shu et al. 2020), whose risk does not have the (P, N) form."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cllbench.labels import label_vectors
from cllbench.methods.objective import Batch, Context, Member, Objective


class Area(Objective):
    """(K+1)/K·mean(Σ_{j<K} t_j·[φ(f_j) + φ(−f_cl)]) + mean(φ(f_cl) + Σ_{j<K} φ(−f_j)/K), with the hinge.

    t is the label vector of the answer alone.
    """

    def __init__(self, members: Sequence[Member[None]], context: Context) -> None:
        super().__init__(members, context)
        K = members[0].labels.K
        t = np.array([label_vectors(member.labels)[:, :K].T for member in members]) * (K + 1) / K
        # Each is (cells, K+1, n): the weight of φ(f_j), then of φ(−f_j).
        self.weights = [
            context.on_device(np.concatenate(parts, axis=1), torch.float32)
            for parts in ((t, np.ones_like(t[:, :1])), (np.full_like(t, 1 / K), t.sum(1, keepdims=True)))
        ]

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        indices = batch.indices[:, None].expand(outputs.shape[1:])
        weights = self.scratch.get("weights", indices.shape)
        hinge, charges = (self.scratch.get(name, outputs.shape) for name in ("hinge", "charges"))
        gradient.zero_()
        totals.zero_()
        for sign, table in zip((-1, 1), self.weights, strict=True):
            torch.gather(table, 2, indices, out=weights).div_(outputs.shape[-1])
            torch.mul(outputs, sign, out=hinge).add_(1).relu_()
            totals[0].add_(torch.mul(hinge, weights, out=charges).sum((2, 3)))
            # A hinge's derivative is 1 wherever its value is positive.
            gradient.add_(hinge.sign_().mul_(weights), alpha=sign)
