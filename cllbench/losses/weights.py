"""The two weights that a one-vs-rest estimator puts on each row of a batch.

P = Σ_i u_i·ℓ(f_i, s_i) and N = Σ_i v_i·ℓ(f_i, cl). With a_i = 1 on an answered row, every estimator has

    u_i = answered·a_i / D        v_i = none·(1 − a_i) / D' − every / n

where D and D' are both n, or else the sizes of the two groups. Each function here maps ρ = K/L to those.
"""

from collections.abc import Callable
from typing import NamedTuple


class Coefficients(NamedTuple):
    answered: float
    none: float
    every: float
    by_group_size: bool


Weighting = Callable[[float], Coefficients]


def unbiased(rho: float) -> Coefficients:
    """Theorem 3 of Li et al. (2024)."""
    return Coefficients(rho, rho, rho - 1, by_group_size=False)


def group_means(rho: float) -> Coefficients:
    """Equation 18 of the supplement. It is biased."""
    return Coefficients(rho, rho, rho - 1, by_group_size=True)


def every_row(rho: float) -> Coefficients:
    return Coefficients(1, 1, 0, by_group_size=False)


def answered_rows(rho: float) -> Coefficients:
    return Coefficients(1, 0, 0, by_group_size=True)
