"""The (P, N) kernel that every one-vs-rest method and `concealed_risk` run on.

`outputs` is (..., K+1, rows). `targets` and `weights` are (..., 2, rows): along axis -2, the class that P
charges and the one that N charges, and the weight of each, already divided by K+1.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from cllbench.losses.margins import Margin


class Correction(NamedTuple):
    """What becomes of P + N where N < 0: its value is P + `value`·N, and its gradient has these factors."""

    value: float
    p_factor: float
    n_factor: float


UNCORRECTED = Correction(1, 1, 1)
RELU = Correction(0, 1, 0)
ABS = Correction(-1, 1, -1)


class Derivatives(NamedTuple):
    """What the forward pass leaves for `risk_gradient`, which overwrites `rest`."""

    rest: Tensor  # times `rest_scale`, it is the derivative
    rest_scale: float
    swap: Tensor | float


def risk_parts(
    outputs: Tensor, targets: Tensor, weights: Tensor, margin: Margin
) -> tuple[Tensor, Derivatives]:
    """P and N as (..., 2, 1), outside autograd."""
    rest, rest_derivative, rest_scale = margin.rest(outputs)
    swap, swap_derivative = margin.swap(outputs.gather(-2, targets))
    parts = swap.add_(rest).mul_(weights).sum(-1, keepdim=True)
    return parts, Derivatives(rest_derivative, rest_scale, swap_derivative)


def risk_gradient(derivatives: Derivatives, targets: Tensor, weights: Tensor) -> Tensor:
    """The gradient of P + N in the outputs. For other factors, scale `weights` by them."""
    gradient, scale, swap = derivatives
    gradient.mul_(weights.sum(-2, keepdim=True).mul_(scale))
    return gradient.scatter_add_(-2, targets, weights * swap)


def differentiable_parts(outputs: Tensor, targets: Tensor, weights: Tensor, margin: Margin) -> Tensor:
    """P and N as (..., 2, 1), for autograd to differentiate as often as it likes."""
    charged = outputs.gather(-2, targets)
    losses = margin.phi(-outputs).sum(-2, keepdim=True) + margin.phi(charged) - margin.phi(-charged)
    return torch.sum(losses * weights, -1, keepdim=True)


def class_charges(outputs: Tensor, weights: Tensor, margin: Margin) -> tuple[Tensor, Tensor]:
    """Σ_rows Σ_j weights_j·ℓ(f, j) as (..., 1, 1), and its gradient. `weights` is (..., K+1, 1), over K+1."""
    rest, rest_derivative, rest_scale = margin.rest(outputs)
    swap, swap_derivative = margin.swap(outputs)
    total = weights.sum(-2, keepdim=True)
    value = (rest * total + (swap * weights).sum(-2, keepdim=True)).sum(-1, keepdim=True)
    return value, rest_derivative.mul_(total * rest_scale).add_(weights * swap_derivative)
