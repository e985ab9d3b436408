"""AREA (Shu et al. 2020), whose risk does not have the (P, N) form."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cllbench.labels import label_vectors
from cllbench.methods.objective import Batch, Member, Objective, Rows, Step


class Area(Objective):
    """(K+1)/K·mean(Σ_{j<K} t_j·[φ(f_j) + φ(−f_cl)]) + mean(φ(f_cl) + Σ_{j<K} φ(−f_j)/K), with the hinge.

    t is the label vector of the answer alone.
    """

    def __init__(self, members: Sequence[Member[None]], rows: Rows) -> None:
        super().__init__(members, rows)
        self.K = K = members[0].labels.K
        vectors = np.stack([label_vectors(member.labels)[:, :K] for member in members], axis=1)
        self.weights = rows.on_device(vectors * (K + 1) / K, torch.float32)

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        K, weights = self.K, self.weights.index_select(0, batch.indices).movedim(0, -1).contiguous()
        total = weights.sum(1, keepdim=True)
        as_rest, as_own = (outputs + 1).relu_(), (1 - outputs).relu_()
        # A hinge's derivative is 1 wherever its value is positive.
        on_rest, on_own = as_rest.sign(), as_own.sign()
        for rest, own in ((as_rest, as_own), (on_rest, on_own)):
            rest[:, :, :K] /= K
            rest[:, :, K:] *= total
            own[:, :, :K] *= weights
        value = as_rest.add_(as_own).sum(2, keepdim=True).mean((2, 3))
        return Step(value, on_rest.sub_(on_own).div_(outputs.shape[-1]))
