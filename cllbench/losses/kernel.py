"""The losses of a stack in training, with their gradients: fused on a CPU, and plain tensor forms elsewhere.

`outputs` and `gradient` are (rates, cells, K+1, rows), and `totals` is (2, rates, cells), for the value
and N. The caller owns them all.
"""

from functools import cache, cached_property, lru_cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cllbench.losses import plain
from cllbench.losses.checks import can_read
from cllbench.losses.plain import MARGINS, PHI_CODES
from cllbench.losses.weights import RiskWeights

NO_ROW_VALUES = np.empty((0, 0, 0), np.float32)


@cache
def compiled() -> Any:
    """Import the module `fused`, which only a process that needs it should wait for."""
    return import_module("cllbench.losses.fused")


def runs_fused(outputs: Tensor) -> bool:
    return outputs.dtype == torch.float32 and can_read(outputs)


class _Kernel:
    def __init__(self, classes: int) -> None:
        self._classes = classes
        # A step passes the same few tensors each time, and making an array of one is not free.
        self._array = lru_cache(maxsize=16)(Tensor.numpy)

    @cached_property
    def _workspace(self) -> tuple[np.ndarray, np.ndarray]:
        return compiled().workspace(self._classes)


class RiskKernel(_Kernel):
    def __init__(
        self, weights: RiskWeights, phi: str, device: torch.device, *, compile: bool = False
    ) -> None:
        super().__init__(weights.by_answer.shape[-1])
        self._arrays, self._phi = weights, phi
        self._tensors = RiskWeights(*(torch.from_numpy(array).to(device) for array in weights))
        self._has_offsets, self._has_groups = weights.by_answer[:, 2].any(), weights.by_group.any()
        self._terms = torch.compile(plain.risk_terms, dynamic=False) if compile else plain.risk_terms

    def __call__(self, outputs: Tensor, answers: Tensor, gradient: Tensor, totals: Tensor) -> None:
        """Fill `gradient` and `totals` with the risk of `answers`, which is (cells, rows)."""
        if not runs_fused(outputs):
            self._by_autograd(outputs, answers[:, None], gradient, totals)
            return
        inputs = self._array(outputs), self._array(answers), *self._arrays
        buffers = self._array(gradient), self._array(totals), NO_ROW_VALUES, *self._workspace
        scale, sign = 1 / answers.shape[1], 0
        compiled().risk(PHI_CODES[self._phi], *inputs, scale, sign, *buffers)

    def _by_autograd(self, outputs: Tensor, answers: Tensor, gradient: Tensor, totals: Tensor) -> None:
        (by_answer, by_group, corrections), K, rows = self._tensors, self._classes - 1, answers.shape[-1]
        weights = by_answer.gather(2, answers.expand(-1, 2, -1)) / rows
        if self._has_groups:
            in_group = torch.cat([answers != K, answers == K], dim=1)
            weights += in_group * (by_group[..., None] / in_group.sum(-1, keepdim=True).clamp_(min=1))
        targets = torch.nn.functional.pad(answers, (0, 0, 0, 1), value=K).expand(len(outputs), -1, -1, -1)
        offsets = by_answer[:, 2, :, None] / rows if self._has_offsets else None
        with torch.enable_grad():
            leaf = outputs.detach().requires_grad_()
            terms = self._terms(leaf, targets, weights, MARGINS[self._phi], offsets)
            total, N = (part.sum((2, 3)) for part in terms)
        value, p_factor, n_factor = torch.where((N < 0)[..., None], corrections, 1.0).unbind(2)
        gradient.copy_(torch.autograd.grad((total, N), leaf, (p_factor, n_factor - p_factor))[0])
        totals.copy_(torch.stack([total + (value - 1) * N, N]))


class LikelihoodKernel(_Kernel):
    def __init__(self, weights: Tensor, *, compile: bool = False) -> None:
        """`weights` is (rates, cells, n, K+1). It may be changed in place between calls."""
        super().__init__(weights.shape[-1])
        self._weights, self._no_sets = weights, np.empty((weights.shape[1], 0, 0), np.uint8)
        self._terms = (
            torch.compile(plain.likelihood_terms, dynamic=False) if compile else plain.likelihood_terms
        )

    def __call__(
        self, outputs: Tensor, indices: Tensor, scales: Tensor, gradient: Tensor, totals: Tensor
    ) -> None:
        """Sum −ln Σ_j w_j·softmax(f)_j over the rows `indices` (cells, rows), times `scales` (cells,)."""
        if not runs_fused(outputs):
            weights = self._weights.gather(2, indices[..., None].expand(len(outputs), -1, -1, self._classes))
            with torch.enable_grad():
                leaf = outputs.detach().requires_grad_()
                sums = self._terms(leaf, weights.log_().mT).sum((2, 3))
            gradient.copy_(torch.autograd.grad(sums, leaf, scales.expand_as(sums))[0])
            torch.mul(sums, scales, out=totals[0])
            return
        inputs = self._array(outputs), self._array(self._weights), self._array(indices), self._no_sets
        buffers = self._array(gradient), self._array(totals), NO_ROW_VALUES, *self._workspace
        compiled().likelihood(*inputs, self._array(scales), *buffers)
