"""The margin functions φ of the one-vs-rest loss.

That loss is ℓ(f, y) = (Σ_j φ(−f_j) + φ(f_y) − φ(−f_y)) / (K+1): every output is first charged as one of
the rest, then the target's charge is swapped. Only the first part touches the whole output matrix.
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
