"""What concealment costs a linear model, from the features and the design alone.

The cost is the true-label risk of the fit of `cl` on some rows, less that of the best fit there, with square
φ. docs/proofs.md proves the three bounds of which the least is taken.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import logsumexp

from cllbench import limits
from cllbench.errors import InputError
from cllbench.mechanism.design import Design, stated_design
from theory.checks import finite_array, require_norm_limit
from theory.config import check_population

_VALUES_AT_ONCE = 1 << 22
# The ridges that are tried, as shares of the largest eigenvalue of the rows' second moments.
_RIDGES = np.geomspace(1e-7, 1e3, 41)
# The Chernoff bound is tabulated at these leverages, and its Gaussian integral is a sum over these points.
_LEVERAGES = np.geomspace(1e-12, 1, 193)
_GAUSSIAN = np.linspace(-30, 30, 401)
# Its exponents, as shares of the one at which that integral can begin to grow without limit.
_EXPONENTS = np.geomspace(0.004, 0.9, 32)


@dataclass(frozen=True)
class ConcealmentCost:
    """What `concealment_cost` returns. Both bounds hold whatever the true labels are.

    Attributes:
        mean: a bound on the expected cost.
        bound: what the cost stays under with probability 1 − delta.
    """

    mean: float
    bound: float


def concealment_cost(
    x: Any, design: Design, *, delta: float = 0.05, B: float | None = None
) -> ConcealmentCost:
    """Bound what concealment will cost a linear model on these rows, before any label is collected.

    The model is fitted by `cl` with square φ. The cost is its risk on the rows' true labels, less that of the
    best linear model there. Only the responses are random.

    Args:
        x: (n, d) features. An intercept is added, and nothing is scaled.
        design: a `cllbench.Design`, which may have unequal chances and respondents who err.
        delta: the chance that the cost exceeds `bound`.
        B: a limit on the norm of each output's weights, with the intercept. It helps at small n.
    """
    limits.require_fraction("delta", delta)
    if design is None:
        raise InputError("design must be a cllbench.Design, got None")
    design, rows = stated_design(None, None, design), finite_array(x, "x")
    if rows.ndim != 2:
        raise InputError(f"x must have shape (n, d), got {rows.shape}")
    if B is not None:
        require_norm_limit(B)
    return Leverages.with_intercept(rows, design.K, B).cost(design, len(rows), delta)


class Leverages:
    """All that the bounds need of the features: the hat matrix's diagonal, with each ridge and with none."""

    def __init__(
        self, x: np.ndarray, copies: np.ndarray, B: float | None = None, spanning: np.ndarray | None = None
    ) -> None:
        """Row i of `x` stands for `copies[i]` rows. `spanning` has the same span, in columns of like size."""
        self.B, self.copies, self.rows = B, copies[copies > 0], float(copies.sum())
        roots = np.sqrt(self.copies / self.rows)[:, None]
        basis, singular, _ = np.linalg.svd((x if spanning is None else spanning)[copies > 0] * roots, False)
        kept = singular > singular[0] * max(x.shape) * np.finfo(float).eps
        basis, singular, self.rank = basis[:, kept], singular[kept], int(kept.sum())
        if spanning is not None and B is not None:
            rotation, singular, _ = np.linalg.svd(basis.T @ (x[copies > 0] * roots), False)
            basis = basis @ rotation
        spectrum = (singular**2).clip(min=np.finfo(float).tiny)
        self.ridges = np.append(0, [] if B is None else _RIDGES * spectrum[0])
        # (rank, ridges): the hat matrix's eigenvalues.
        self.shrinkage = spectrum[:, None] / (spectrum[:, None] + self.ridges)
        # (rows, ridges): the sum of its diagonal over a row's copies.
        self.totals = basis**2 @ self.shrinkage

    @classmethod
    def with_intercept(cls, x: np.ndarray, K: int, B: float | None = None) -> "Leverages":
        check_population(len(x), x.shape[1], K)
        # The span ignores a column's offset and scale, which could otherwise hide it in rounding.
        tiny, ones = np.finfo(float).tiny, np.ones(len(x))
        alike = x - x[0].astype(float)
        alike /= np.abs(alike).max(0).clip(min=tiny)
        return cls(np.column_stack([x, ones]), ones, B, np.column_stack([alike, ones]))

    def cost(self, design: Design, n: float, delta: float) -> ConcealmentCost:
        """Bound the cost on n rows. At another n than their own it is an estimate, for rows like these."""
        variance, spread = _noise_moments(design)
        if variance == 0:
            return ConcealmentCost(0.0, 0.0)
        leverages = (self.totals * (self.rows / n / self.copies)[:, None]).clip(max=1)
        diagonal = (self.totals * leverages).sum(0)
        off_diagonal = ((self.shrinkage**2).sum(0) - diagonal).clip(min=0)
        scale = n * (design.K + 1)
        penalties = scale * self.ridges * (self.B or 0) ** 2
        means = variance * self.shrinkage.sum(0) + penalties
        deviations = np.sqrt(2 * variance**2 * off_diagonal + spread * diagonal) + np.sqrt(
            variance * penalties
        )
        bound = (means + math.sqrt(1 / delta - 1) * deviations).min()
        if not design.careless:
            bound = min(bound, _chernoff(design.largest_weight, leverages[:, 0], self.totals[:, 0], delta))
        return ConcealmentCost(float(means.min() / scale), float(bound / scale))


@lru_cache(maxsize=64)
def _noise_moments(design: Design) -> tuple[float, float]:
    """Return the greatest mean of ‖ε‖² in any class, and its greatest variance. ε is a target's error."""
    classes, moments = design.K + 1, np.zeros((2, design.K + 1))
    for answers in np.array_split(np.arange(classes), math.ceil(classes**2 / _VALUES_AT_ONCE)):
        vectors, chances = design.label_vectors(answers, None), design.transition(answers)
        squares = 4 * ((vectors**2).sum(1, keepdims=True) - 2 * vectors + 1)
        moments += [(chances * squares).sum(0), (chances * squares**2).sum(0)]
    return float(moments[0].max()), float((moments[1] - moments[0] ** 2).max().clip(min=0))


def _chernoff(rho: float, leverages: np.ndarray, totals: np.ndarray, delta: float) -> float:
    """Bound ‖Hε‖² where a harmless row names its label with a chance of 1/ρ or more, and never another."""
    exponents, table = _log_moments(rho)
    # Each leverage takes the greater of the table's two values around it, and a margin for a peak between.
    above = np.searchsorted(_LEVERAGES, leverages)
    mass = np.bincount(above, totals, minlength=len(_LEVERAGES))
    greater = 1.002 * np.maximum(table, table[:, np.maximum(np.arange(len(_LEVERAGES)) - 1, 0)])
    return float(8 * ((greater @ mass - math.log(delta)) / exponents).min())


@lru_cache(maxsize=64)
def _log_moments(rho: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the exponents θ, and ln E ψ(√(2θh)·g)^(1/h) for each θ and leverage h.

    ψ is the moment generating function of ρ·a − 1, and g is standard normal.
    """
    # Kearns and Saul's bound: ln ψ(t) ≤ proxy·t²/2.
    proxy = rho**2 / 4 if math.isclose(rho, 2) else rho * (rho - 2) / (2 * math.log(rho - 1))
    exponents, density = _EXPONENTS / (2 * proxy), -(_GAUSSIAN**2) / 2
    table = []
    for theta in exponents:
        t = np.sqrt(2 * theta * _LEVERAGES)[:, None] * _GAUSSIAN
        log_psi = np.log1p(np.expm1(rho * t) / rho) - t
        table.append(logsumexp(log_psi / _LEVERAGES[:, None] + density, axis=1) - logsumexp(density))
    return exponents, np.array(table)
