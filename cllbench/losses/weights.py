"""The two weights that a one-vs-rest estimator puts on each row of a batch.

P = Σ_i u_i·ℓ(f_i, s_i) and N = Σ_i v_i·ℓ(f_i, cl). Each function maps `answered`, (..., rows) of 0 and 1,
and ρ = K/L to (u, v).
"""

from collections.abc import Callable

import torch
from torch import Tensor

Weighting = Callable[[Tensor, Tensor | float], tuple[Tensor, Tensor]]


def unbiased(answered: Tensor, rho: Tensor | float) -> tuple[Tensor, Tensor]:
    """Theorem 3 of Li et al. (2024)."""
    n = answered.shape[-1]
    positive = answered * (rho / n)
    return positive, 1 / n - positive


def group_means(answered: Tensor, rho: Tensor | float) -> tuple[Tensor, Tensor]:
    """Equation 18 of the supplement, which divides each group by its own size. It is biased."""
    return rho * _group_mean(answered), rho * _group_mean(1 - answered) - (rho - 1) / answered.shape[-1]


def every_row(answered: Tensor, rho: Tensor | float) -> tuple[Tensor, Tensor]:
    return torch.full_like(answered, 1 / answered.shape[-1]), torch.zeros_like(answered)


def answered_rows(answered: Tensor, rho: Tensor | float) -> tuple[Tensor, Tensor]:
    return _group_mean(answered), torch.zeros_like(answered)


def _group_mean(member: Tensor) -> Tensor:
    return member / member.sum(-1, keepdim=True).clamp(min=1)
