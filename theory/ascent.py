"""Projected ascent on many models at once. It finds feasible points, so its values never overshoot."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# Each tensor has one entry for each member along axis 0.
Parameters = list[Tensor]
# Maps outputs (members, outputs, rows) to each member's value, and its gradient in the outputs.
ValueAndGradient = Callable[[Tensor], tuple[Tensor, Tensor]]

FLOATS_AT_ONCE = 1 << 24


class Schedule(NamedTuple):
    """Step lengths fall geometrically from `first` to `last`, as shares of the parameter's own norm."""

    steps: int
    first: float = 2.0
    last: float = 0.05
    momentum: float = 0.0


@torch.enable_grad()
def ascend(
    start: Parameters,
    forward: Callable[[Parameters], Tensor],
    project: Callable[[Parameters], Parameters],
    objective: ValueAndGradient,
    schedule: Schedule,
) -> tuple[Tensor, Parameters]:
    """Each member's greatest value, and the parameters that reached it."""
    current = project(start)
    velocities = [torch.zeros_like(part) for part in current]
    best, best_value = current, torch.tensor(-torch.inf, device=current[0].device)
    for length in [*np.geomspace(schedule.first, schedule.last, schedule.steps).tolist(), None]:
        leaves = [part.detach().requires_grad_() for part in current]
        outputs = forward(leaves)
        value, gradient = objective(outputs.detach())
        better = value > best_value
        best_value = torch.where(better, value, best_value)
        best = [torch.where(_spread(better, new), new, old) for new, old in zip(current, best, strict=True)]
        if length is None:
            break
        gradients = torch.autograd.grad(outputs, leaves, gradient, materialize_grads=True)
        velocities = [schedule.momentum * v + g for v, g in zip(velocities, gradients, strict=True)]
        current = project(
            [p + v * (length * _size(p) / _size(v)) for p, v in zip(current, velocities, strict=True)]
        )
    return best_value, best


def correlation_with(signs: Tensor) -> ValueAndGradient:
    """Σ signs·outputs, whose supremum defines the Rademacher complexity."""
    return lambda outputs: ((outputs * signs).sum((1, 2)), signs)


def _size(part: Tensor) -> Tensor:
    norms = part.reshape(len(part), -1).norm(dim=1)
    return _spread(torch.where(norms > 0, norms, 1.0), part)


def _spread(per_member: Tensor, part: Tensor) -> Tensor:
    return per_member.reshape(-1, *[1] * (part.dim() - 1))
