"""Estimates with their intervals and p-values, by Taylor linearisation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

_RATIOS = np.linspace(0, 1, 2001)


class Estimate(NamedTuple):
    """A number and its interval, or arrays of them."""

    value: Any
    lower: Any
    upper: Any

    def clipped(self) -> "Estimate":
        return Estimate(*(np.clip(part, 0, 1) for part in self))


class Terms(NamedTuple):
    """Each row's terms of some unbiased means and, with a decoy, their derivatives in the careless rate."""

    values: np.ndarray
    slopes: np.ndarray | None = None

    def map(self, linear: Callable[[np.ndarray], np.ndarray]) -> "Terms":
        return Terms(linear(self.values), None if self.slopes is None else linear(self.slopes))


@dataclass(frozen=True, eq=False)
class Linearised:
    """Some (m,) estimates, as Taylor linearisation sees them."""

    value: np.ndarray
    deviations: np.ndarray  # a matrix D whose DᵀD is their covariance
    freedom: Any  # one number of degrees of freedom, or one for each
    jump: Any = 0.0  # how far one response can move them

    @property
    def standard_error(self) -> np.ndarray:
        return np.linalg.norm(self.deviations, axis=0)

    def least_half_width(self, delta: float) -> float:
        """A standard error misses a response that no row gave, yet ln(2/delta) of them may be usual."""
        return self.jump * math.log(2 / delta)

    def interval(self, delta: float, combine: Callable[[Any, float], Any] = np.maximum) -> Estimate:
        """Return Student's interval. `combine` joins its half-width with the least one."""
        quantile = stdtrit(np.maximum(self.freedom, 1), 1 - delta / 2)
        half = np.where(self.freedom > 0, quantile * self.standard_error, math.inf)
        half = combine(half, self.least_half_width(delta))
        return Estimate(self.value, self.value - half, self.value + half)

    def p_value(self) -> np.ndarray:
        """Test that each is 0. The p-value is below delta just where the interval leaves 0 out."""
        size = np.abs(self.value)
        with np.errstate(divide="ignore", invalid="ignore"):
            by_error = 2 * stdtr(
                np.where(self.freedom > 0, self.freedom, math.nan), -size / self.standard_error
            )
            by_jump = np.minimum(2 * np.exp(-size / self.jump), 1)
        return np.where(size == 0, 1.0, np.maximum(by_error, by_jump))

    def __getitem__(self, places: Any) -> "Linearised":
        return replace(self, value=self.value[places], deviations=self.deviations[:, places])

    def fraction_of_sum(self, delta: float) -> Estimate | None:
        """Estimate a/(a + b) for two means, with Fieller's interval. It is None unless a + b is above 0."""
        (first, second), r = self.value, _RATIOS
        if first + second <= 0:
            return None
        # The interval holds each r at which (1 − r)·a − r·b could be 0.
        mixes = np.array([1 - r, -r])
        # The triangular factor has the same covariance as the deviations, in two rows.
        deviations = np.linalg.qr(self.deviations, mode="r") @ mixes
        mixed = Linearised(self.value @ mixes, deviations, self.freedom, self.jump * np.maximum(r, 1 - r))
        _, lower, upper = mixed.interval(delta)
        estimate, possible = float(np.clip(first / (first + second), 0, 1)), (lower <= 0) & (upper >= 0)
        # An estimate far outside [0, 1] rules out every r, which says that the approximation has failed.
        kept = r[possible] if possible.any() else r
        return Estimate(estimate, min(estimate, kept.min()), max(estimate, kept.max()))
