"""Projected ascent on many models at once, and the stacks of models that it runs on.

Ascent finds feasible points, so its values never overshoot.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.losses.plain import Margin, risk_terms
from theory.population import Population

# Each tensor has one entry for each member along axis 0.
Parameters = list[Tensor]
# Maps outputs (members, outputs, rows) to each member's value, and its gradient in the outputs.
ValueAndGradient = Callable[[Tensor], tuple[Tensor, Tensor]]

FLOATS_AT_ONCE = 1 << 24
_FLOATS_IN_CACHE = 1 << 19
# The hidden layers of the class `mlp`.
HIDDEN = (16,)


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
    """Return each member's greatest value, and the parameters that reached it."""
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
    """Return the objective Σ signs·outputs, whose supremum defines the Rademacher complexity."""
    return lambda outputs: ((outputs * signs).sum((1, 2)), signs)


def _size(part: Tensor) -> Tensor:
    norms = part.reshape(len(part), -1).norm(dim=1)
    return _spread(torch.where(norms > 0, norms, 1.0), part)


def _spread(per_member: Tensor, part: Tensor) -> Tensor:
    return per_member.reshape(-1, *[1] * (part.dim() - 1))


class Networks:
    """A class that ascent can search. Its members are held as stacked weights."""

    # About how many values a member computes for each row, to size a stack.
    width: int
    # The rows, on the weights' device; and the weights' type.
    x: Tensor
    dtype: torch.dtype

    def random(self, members: int, outputs: int, generator: np.random.Generator) -> Parameters:
        raise NotImplementedError

    def forward(self, members: Parameters) -> Tensor:
        """Return the members' outputs, (members, outputs, rows)."""
        raise NotImplementedError

    def project(self, members: Parameters) -> Parameters:
        raise NotImplementedError

    def correlate(self, signs: np.ndarray, schedule: Schedule, generator: np.random.Generator) -> np.ndarray:
        """Return the greatest Σ signs·f that ascent finds for one output, for each row of `signs`."""
        raise NotImplementedError

    def raise_risk(
        self,
        start: Parameters,
        weights: np.ndarray,
        population: Population,
        margin: Margin,
        schedule: Schedule,
    ) -> tuple[np.ndarray, Parameters]:
        """Ascend each member's objective, given as row weights."""
        y, outputs = population.y, population.K + 1
        scale = np.abs(weights).sum((1, 2)).clip(min=np.finfo(float).tiny)
        scaled = self._tensor(weights / scale[:, None, None] / outputs)
        labels = np.broadcast_arrays(y, outputs - 1, *range(weights.shape[1] - 2))
        targets = torch.as_tensor(np.stack(labels), device=self.x.device)
        values, layers = [], []
        for part in self._parts(len(weights), outputs):
            objective = _weighted_risk(targets.expand_as(scaled[part]), scaled[part], margin)
            value, reached = ascend([p[part] for p in start], self.forward, self.project, objective, schedule)
            values.append(value)
            layers.append(reached)
        joined = [torch.cat(parts) for parts in zip(*layers, strict=True)]
        return torch.cat(values).double().cpu().numpy() * scale, joined

    def _parts(self, members: int, outputs: int) -> list[slice]:
        floats = FLOATS_AT_ONCE if self.x.is_cuda else _FLOATS_IN_CACHE
        step = max(1, floats // (len(self.x) * max(self.width, outputs)))
        return [slice(start, start + step) for start in range(0, members, step)]

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=self.dtype, device=self.x.device)


class Nets(Networks):
    """ReLU nets. One root of B limits each hidden layer's Frobenius norm, and each row of the last."""

    def __init__(self, x: Tensor, hidden: tuple[int, ...], B: float) -> None:
        self.x, self.dtype, self.width = x, x.dtype, max(hidden, default=1)
        self.hidden, self.limit = hidden, B ** (1 / (len(hidden) + 1))

    def random(self, members: int, outputs: int, generator: np.random.Generator) -> Parameters:
        widths = [self.x.shape[1], *self.hidden, outputs]
        shapes = [(members, after, before) for before, after in pairwise(widths)]
        return [self._tensor(self.limit * generator.standard_normal(shape)) for shape in shapes]

    def forward(self, members: Parameters) -> Tensor:
        values = (members[0].flatten(0, 1) @ self.x.T).unflatten(0, members[0].shape[:2])
        for layer in members[1:]:
            values = layer @ values.relu()
        return values

    def project(self, members: Parameters) -> Parameters:
        axes = [(1, 2)] * len(self.hidden) + [(2,)]
        return [
            layer * (self.limit / layer.norm(dim=axis, keepdim=True).clamp(min=self.limit))
            for layer, axis in zip(members, axes, strict=True)
        ]

    def correlate(self, signs: np.ndarray, schedule: Schedule, generator: np.random.Generator) -> np.ndarray:
        scale = np.abs(signs).max(1, keepdims=True).clip(min=np.finfo(float).tiny)
        scaled, start = self._tensor(signs / scale)[:, None], self.random(len(signs), 1, generator)
        found = []
        for part in self._parts(len(signs), 1):
            objective = correlation_with(scaled[part])
            found.append(ascend([p[part] for p in start], self.forward, self.project, objective, schedule)[0])
        return torch.cat(found).double().cpu().numpy() * scale[:, 0]


def _weighted_risk(targets: Tensor, weights: Tensor, margin: Margin) -> ValueAndGradient:
    def objective(outputs: Tensor) -> tuple[Tensor, Tensor]:
        risks = risk_terms(outputs.requires_grad_(), targets, weights, margin)[0].sum((1, 2))
        return risks.detach(), torch.autograd.grad(risks.sum(), outputs)[0]

    return objective
