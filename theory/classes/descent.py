"""Minimising any loss of the outputs over a class, by spectral projected gradient descent.

The step length is Barzilai and Borwein's, and the line search is not monotone (Birgin, Martínez and Raydan).
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from theory.classes.ascent import Networks, Parameters
from theory.classes.ball import minimise_diagonal
from theory.population import Population

# From the outputs on all the population's rows, (rows, K+1), to one number.
Objective = Callable[[Tensor], Tensor]

# A fit to n rows aims at a gap of this over n, since the error itself is of the order of 1/n.
TOLERANCE = 1e-4
MOST_STEPS = 1000
# A step must beat the highest of so many values. The descent ends after `_PATIENCE` steps with no progress.
_MEMORY, _PATIENCE, _HALVINGS = 10, 30, 40
_ROUNDING = 1e-14


class Space:
    """The weights of a class, in float64 on the CPU."""

    start: Tensor
    # A guess at the curvature along each weight.
    metric: Tensor | float = 1.0
    # Whether the outputs are linear in the weights. If so, `gap` is a convex loss's duality gap.
    is_linear = True
    # Errors under this size are lost in rounding.
    resolution = 1e-12

    def outputs(self, w: Tensor) -> Tensor:
        raise NotImplementedError

    def project(self, w: Tensor) -> Tensor:
        """Return the nearest weights of the class, in the metric."""
        raise NotImplementedError

    def gap(self, w: Tensor, gradient: Tensor) -> float:
        """Return how far the tangent at `w` falls within the class, or NaN if that is not known."""
        return math.nan


class LinearSpace(Space):
    def __init__(self, population: Population, B: float) -> None:
        self.x, self.spectrum, self.B = torch.from_numpy(population.x), population.spectrum, B
        self.metric = torch.from_numpy(self.spectrum)[:, None]
        self.start = self.x.new_zeros(len(self.spectrum), population.K + 1)

    def outputs(self, w: Tensor) -> Tensor:
        return self.x @ w

    def project(self, w: Tensor) -> Tensor:
        return torch.from_numpy(minimise_diagonal(self.spectrum, (self.metric * w).numpy(), self.B)[0])

    def gap(self, w: Tensor, gradient: Tensor) -> float:
        return float((gradient * w).sum() + self.B * gradient.norm(dim=0).sum())


class TableSpace(Space):
    def __init__(self, population: Population, B: float) -> None:
        self.B, self.metric = B, 1 / population.rows
        self.start = torch.zeros(population.rows, population.K + 1, dtype=torch.float64)

    def outputs(self, w: Tensor) -> Tensor:
        return w

    def project(self, w: Tensor) -> Tensor:
        return w.clamp(-self.B, self.B)

    def gap(self, w: Tensor, gradient: Tensor) -> float:
        return float((gradient * w + self.B * gradient.abs()).sum())


class NetworkSpace(Space):
    """One member's layers, laid end to end."""

    is_linear = False
    # A projection such as `renorm_` is only this exact.
    resolution = 1e-7

    def __init__(self, networks: Networks, outputs: int, seed: int) -> None:
        layers = networks.random(1, outputs, np.random.default_rng(seed))
        self.networks, self.shapes = networks, [layer.shape for layer in layers]
        self.start = self.project(torch.cat([layer.flatten() for layer in layers]))

    def layers(self, w: Tensor) -> Parameters:
        parts = w.split([shape.numel() for shape in self.shapes])
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def outputs(self, w: Tensor) -> Tensor:
        return self.networks.forward(self.layers(w))[0].T

    def project(self, w: Tensor) -> Tensor:
        return torch.cat([layer.flatten() for layer in self.networks.project(self.layers(w))])


class Descent(NamedTuple):
    w: Tensor
    value: float
    gap: float
    # False if the loss fell below one of its tangents.
    seems_convex: bool


def descend(space: Space, objective: Objective, start: Tensor, n: float = math.inf) -> Descent:
    """Return the lowest point found. It stops at the tolerance for n rows, or where it makes no progress."""

    @torch.enable_grad()
    def evaluate(w: Tensor) -> tuple[float, Tensor]:
        leaf = w.detach().requires_grad_()
        value = objective(space.outputs(leaf))
        (gradient,) = torch.autograd.grad(value, leaf, materialize_grads=True)
        return value.item() if gradient.isfinite().all() else math.nan, gradient

    w, (value, gradient) = start, evaluate(start)
    if not math.isfinite(value):
        raise FloatingPointError("the loss or its gradient is not finite where the fit starts")
    tolerance = max(TOLERANCE / n, space.resolution / 100)
    recent, length, idle, seems_convex = deque([value], _MEMORY), 1.0, 0, True
    best_w, least_value, least_gap, to_beat = w, value, space.gap(w, gradient), value - tolerance
    for _ in range(MOST_STEPS):
        if least_gap <= tolerance or idle == _PATIENCE:
            break
        rounding = _ROUNDING * (1 + abs(value))
        for _ in range(_HALVINGS):
            step = space.project(w - length * gradient / space.metric) - w
            (new_value, new_gradient), slope = evaluate(w + step), float((gradient * step).sum())
            if math.isfinite(new_value) and new_value <= max(recent) + 1e-4 * min(slope, 0) + rounding:
                break
            length /= 2
        else:
            break
        seems_convex &= new_value >= value + slope - 1e6 * rounding
        bend = float((step * (new_gradient - gradient)).sum())
        length = min(float((space.metric * step * step).sum()) / bend if bend > 0 else 4 * length, 1e8)
        w, value, gradient = w + step, new_value, new_gradient
        recent.append(value)
        gap = space.gap(w, gradient)
        idle = 0 if value < to_beat or gap < least_gap else idle + 1
        to_beat = value - tolerance if value < to_beat else to_beat
        # Rounding hides the last gains in value, which the gap still shows.
        if value < least_value - rounding or (gap < least_gap and value <= least_value + rounding):
            best_w, least_value = w, value
        # A gap that holds at one point holds at any lower one.
        least_gap = min(least_gap, gap)
    return Descent(best_w, least_value, float(np.maximum(least_gap, 0)), seems_convex)


class LeastRisk:
    """The function of least risk in a class, and the fits that are set against it."""

    def __init__(self, space: Space, risk: Objective) -> None:
        self.space, self.risk = space, risk
        first = descend(space, risk, space.start)
        self.best = descend(space, risk, first.w)
        # What a second descent still gains on the population is not the doing of any sample.
        self.resolution = max(space.resolution, 5 * (first.value - self.best.value))

    def fit(self, objective: Objective, n: int) -> Descent:
        """A net starts from the best one, so that its error is not that of a poor local minimum."""
        return descend(self.space, objective, self.space.start if self.space.is_linear else self.best.w, n)

    def error_of(self, outputs: Tensor) -> float:
        with torch.no_grad():
            return max(float(self.risk(outputs)) - self.best.value, 0.0)
