"""The bounds on a net's misclassification rate. docs/proofs.md proves them."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import rel_entr

from cllbench.mechanism.design import Design
from cllbench.mechanism.intervals import clopper_pearson
from theory.bounds.theorem5 import Bounds, depth_factor, margin_constants

# The share of δ that pays for measuring a noisy net's caught rate by sampling.
_SAMPLING_SHARE = 0.1
_BISECTIONS = 50


def kl_upper(rate: float, budget: float) -> float:
    """Return the largest p with kl(rate ‖ p) ≤ budget, rounded up."""
    low, high = rate, 1.0
    for _ in range(_BISECTIONS):
        p = (low + high) / 2
        low, high = (p, high) if rel_entr(rate, p) + rel_entr(1 - rate, 1 - p) <= budget else (low, p)
    return high


def pac_bayes_budget(kl: float, n: int, delta: float) -> float:
    """Return what kl(caught rate ‖ its mean) stays under (Maurer 2004)."""
    # Maurer's constant 2√n is proved from 8 rows on, and n + 1 holds for any number.
    constant = 2 * math.sqrt(n) if n >= 8 else n + 1
    return (kl + math.log(constant / ((1 - _SAMPLING_SHARE) * delta))) / n


def pac_bayes_bound(design: Design, rate: float, draws: int, kl: float, n: int, delta: float) -> float:
    """Bound the error of a noisy net that was caught at `rate` in `draws` nets for each of n rows."""
    on_rows = kl_upper(rate, -math.log(_SAMPLING_SHARE * delta) / (n * draws))
    return design.rho * kl_upper(on_rows, pac_bayes_budget(kl, n, delta))


def held_out_bound(design: Design, caught: int, n: int, delta: float) -> float:
    """Return the upper end of the certificate, with all of δ spent on that side."""
    return design.rho * clopper_pearson(caught, n, 2 * delta)[1]


def paper_bound(
    design: Design,
    risk: float,
    norms: Sequence[float],
    weighted_norms: np.ndarray,
    largest_norm: float,
    n: int,
    delta: float,
) -> float:
    """Bound the error of a net whose P + N with square φ is `risk`, and whose layers have these norms.

    `weighted_norms` is √(Σ_i c_ij²·‖x_i‖²) for each output j, and no input is longer than `largest_norm`.
    """
    powers = [math.ceil(math.log2(max(norm, 1))) for norm in norms]
    # The shares 1/((k+1)(k+2)) sum to 1, so the bound holds for all powers of 2 at once.
    delta /= math.prod((power + 1) * (power + 2) for power in powers)
    product = 2.0 ** sum(powers)
    complexity = depth_factor(len(norms)) * product * float(weighted_norms.mean()) / n
    constants = margin_constants("square", product * largest_norm)
    deviation = Bounds(design.K, design.rho, *constants, delta).uniform_deviation(complexity, n)
    return (design.K + 1) / 2 * (risk + float(deviation))
