"""Each loss in plain tensor operations: for other devices and types, for tracing, and for higher derivatives.

The one-vs-rest loss is ℓ(f, y) = (Σ_j φ(−f_j) + φ(f_y) − φ(−f_y)) / (K+1). Every output first counts as one
of the rest, and then the target's term is swapped. Only the first part touches the whole output matrix.

`outputs` is (..., K+1, rows), and each result is (..., 1, rows).
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cllbench.errors import unknown


class Margin(NamedTuple):
    phi: Callable[[Tensor], Tensor]
    # φ(z) − φ(−z), in a form that does not overflow.
    swap: Callable[[Tensor], Tensor]


MARGINS = {
    "square": Margin(lambda z: (1 - z).square(), lambda z: z * -4),
    "logistic": Margin(lambda z: -torch.nn.functional.logsigmoid(z), torch.neg),
    "hinge": Margin(lambda z: (1 - z).relu(), lambda z: (1 - z).relu() - (1 + z).relu()),
    "sigmoid": Margin(lambda z: torch.sigmoid(-z), lambda z: torch.tanh(z * -0.5)),
}


# How the fused kernel is told which.
PHI_CODES = {name: code for code, name in enumerate(MARGINS)}


def margin_named(name: str) -> Margin:
    if name not in MARGINS:
        raise unknown("phi", name, MARGINS)
    return MARGINS[name]


def risk_terms(
    outputs: Tensor, targets: Tensor, weights: Tensor, margin: Margin, offsets: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return each row's term of P + N, and of N.

    `targets` and `weights` are (..., 2, rows): the target class in P and the one in N, then u
    and v. `offsets` is (..., K+1, 1). The weights and offsets are already divided by K+1.
    """
    rest = margin.phi(-outputs).sum(-2, keepdim=True)
    swaps = margin.swap(outputs.gather(-2, targets)) * weights
    swapped, total = swaps.sum(-2, keepdim=True), weights.sum(-2, keepdim=True)
    if offsets is not None:
        swapped = swapped - (margin.swap(outputs) * offsets).sum(-2, keepdim=True)
        total = total - offsets.sum(-2, keepdim=True)
    # Not as P + N, whose parts of opposite sign would make a NaN of an overflow.
    return swapped + total * rest, swaps[..., 1:, :] + weights[..., 1:, :] * rest


def likelihood_terms(outputs: Tensor, log_weights: Tensor) -> Tensor:
    """Return each row's −ln Σ_j w_j·softmax(f)_j."""
    return -(outputs.log_softmax(-2) + log_weights).logsumexp(-2, keepdim=True)
