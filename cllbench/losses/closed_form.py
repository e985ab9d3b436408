"""Giving autograd a loss whose gradient is known in closed form."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

# From the upstream gradient to that of the outputs. It spends its buffers, so it can be called only once.
Gradient = Callable[[Tensor], Tensor]


def scaled_by(gradient: Tensor) -> Gradient:
    """For a finished gradient on a CPU. After a plain `backward()` it needs no further pass."""
    return lambda upstream: gradient if upstream.item() == 1 else gradient.mul_(upstream)


class ClosedFormLoss(Protocol):
    @property
    def answers(self) -> Tensor: ...

    def closed_form(self, outputs: Tensor) -> tuple[Tensor, Gradient]: ...

    def differentiable(self, outputs: Tensor) -> Tensor: ...


class ClosedForm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Tensor, loss: ClosedFormLoss) -> Tensor:
        value, ctx.gradient = loss.closed_form(outputs)
        ctx.loss = loss
        # Autograd then reports if either is overwritten before the backward pass.
        ctx.save_for_backward(outputs, loss.answers)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        gradient, ctx.gradient = ctx.gradient, None
        outputs, _ = ctx.saved_tensors
        # A higher derivative needs a graph, and a batched backward pass needs several gradients at once.
        if torch.is_grad_enabled() or torch._C._functorch.is_legacy_batchedtensor(upstream):
            return torch.func.grad(ctx.loss.differentiable)(outputs) * upstream, None
        return (gradient or ctx.loss.closed_form(outputs)[1])(upstream), None
