"""Exact minima of quadratics over a ball: the trust-region subproblem."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from theory.population import gram, positive_eigenpairs

_MOST_STEPS = 200
_TOLERANCE = 1e-15


def minimise_diagonal(spectrum: np.ndarray, b: np.ndarray, B: float) -> tuple[np.ndarray, np.ndarray]:
    """Minimise wᵀ·diag(spectrum)·w − 2bᵀw on ‖w‖ ≤ B for each column of b. Return w and its multiplier.

    The spectrum may have either sign. Newton's method on 1/‖w‖ = 1/B climbs to the multiplier from below.
    """
    lowest = int(spectrum.argmin())
    least_multiplier = max(0.0, -spectrum[lowest])
    gaps = (spectrum + least_multiplier)[:, None]
    extra = np.maximum((np.abs(b) / B - gaps).max(0), 0)
    for _ in range(_MOST_STEPS):
        # A divisor is 0 only where b is.
        divisor = np.where(b == 0, 1.0, gaps + extra)
        w = b / divisor
        squares = w * w
        length = squares.sum(0)
        excess = np.sqrt(length) / B - 1
        outside = excess > _TOLERANCE
        if not outside.any():
            break
        extra[outside] += (excess * length)[outside] / (squares / divisor).sum(0)[outside]
    if least_multiplier > 0:
        # The hard case: b has no part along the lowest direction, which takes up the remaining length.
        hard = extra == 0
        w[lowest, hard] = np.sqrt(np.maximum(B * B - length[hard], 0))
    return w, extra + least_multiplier


class Minimum(NamedTuple):
    w: np.ndarray
    # One for each column: positive where the norm limit binds.
    multipliers: np.ndarray


@dataclass(frozen=True)
class Quadratic:
    """The mean over columns j of w_jᵀ·A·w_j − 2·b_jᵀw_j + c."""

    A: np.ndarray
    b: np.ndarray
    c: float

    def __sub__(self, other: "Quadratic") -> "Quadratic":
        return Quadratic(self.A - other.A, self.b - other.b, self.c - other.c)

    def value(self, w: np.ndarray) -> float:
        return float((w * (self.A @ w - 2 * self.b)).sum(0).mean() + self.c)

    def minimiser(self, B: float, *, least_squares: bool = True) -> Minimum:
        """Minimise on ‖w_j‖ ≤ B, for any symmetric A.

        With `least_squares`, A ⪰ 0 has b in its range, and the minimiser of least norm is returned.
        """
        spectrum, basis = (positive_eigenpairs if least_squares else np.linalg.eigh)(self.A)
        if not len(spectrum):
            return Minimum(np.zeros_like(self.b), np.zeros(self.b.shape[1]))
        w, multipliers = minimise_diagonal(spectrum, basis.T @ self.b, B)
        return Minimum(basis @ w, multipliers)

    def excess(self, other: Minimum, least: Minimum, B: float) -> float:
        """Return the value at another quadratic's minimum less that at its own, without cancellation."""
        step = other.w - least.w
        unused = np.where(other.multipliers > 0, 0.0, np.maximum(B**2 - (other.w * other.w).sum(0), 0))
        along_sphere = least.multipliers * ((step * step).sum(0) + unused)
        return max(float(((step * (self.A @ step)).sum(0) + along_sphere).mean()), 0.0)

    def extremes(self, B: float) -> tuple[float, float]:
        """Return the least and the greatest value, for any symmetric A."""
        spectrum, basis = np.linalg.eigh(self.A)
        b = basis.T @ self.b
        least, greatest = (basis @ minimise_diagonal(sign * spectrum, sign * b, B)[0] for sign in (1, -1))
        return self.value(least), self.value(greatest)


def square_loss(x: np.ndarray, by_class: np.ndarray) -> Quadratic:
    """Return Σ_ij by_class[i, j]·ℓ(wᵀx_i, j) with square φ, for weights of either sign."""
    mass = by_class.sum(1)
    return Quadratic(gram(x, mass) - gram(x, -mass), x.T @ (2 * by_class - mass[:, None]), float(mass.sum()))
