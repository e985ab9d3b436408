"""The right-hand sides of Lemma 4 and Theorem 5, as printed and as repaired.

`sizes` and `complexity` hold the groups (answered, none, all) along their last axis. A bound on an empty
group is infinite.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


def depth_factor(layers: int) -> float:
    """Return what depth adds to the linear bound on the complexity (Golowich, Rakhlin and Shamir, 2018)."""
    return 1.0 if layers == 1 else math.sqrt(2 * layers * math.log(2)) + 1


def margin_constants(phi: str, M: float) -> tuple[float, float]:
    """Return C_φ and L_φ on |z| ≤ M. They are in closed form, so that a report need not load torch."""
    rising = 1 / (1 + math.exp(-M))
    return {
        "square": ((1 + M) * (1 + M), 2 * (1 + M)),
        "logistic": (M - math.log(rising), rising),
        "hinge": (1 + M, 1.0),
        "sigmoid": (rising, 0.25),
    }[phi]


@dataclass(frozen=True)
class Bounds:
    K: int
    rho: float
    largest: float  # C_φ
    lipschitz: float  # L_φ
    delta: float

    def lemma4_parts(self, complexity: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's complexity term and deviation term, as printed."""
        printed_weights = self.rho - np.array([0, 1, 0])
        deviation = 2 * printed_weights * self.largest * self._deviation(sizes, 2)
        return _unless_empty(2 * self.lipschitz * complexity, sizes), _unless_empty(deviation, sizes)

    def lemma4(self, complexity: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.add(*self.lemma4_parts(complexity, sizes))

    def lemma4_repaired(self, complexity: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        weights = self.rho - np.array([0, 0, 1])
        deviation = 3 * self.largest * self._deviation(sizes, 3)
        # A term of weight 0 is 0, even where the complexity has no bound.
        unweighted = np.where(weights > 0, 2 * self.lipschitz * complexity + deviation, 0)
        return _unless_empty(weights * unweighted, sizes)

    def theorem5_terms(self, complexity: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the six printed terms: three of complexity, then three of deviation."""
        return 2 * np.concatenate(self.lemma4_parts(complexity, sizes), axis=-1)

    def theorem5(self, complexity: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return self.theorem5_terms(complexity, sizes).sum(-1)

    def uniform_deviation(self, weighted_complexity: Any, n: Any) -> np.ndarray:
        """Bound sup_f R − (P + N), outside two of the repaired theorem's three events."""
        return 2 * self.lipschitz * weighted_complexity + 3 * self._width * self._deviation(n, 3)

    def theorem5_repaired(self, weighted_complexity: Any, n: Any, optimisation_gap: Any = 0.0) -> np.ndarray:
        at_the_best = self._width * self._deviation(n, 3)
        return self.uniform_deviation(weighted_complexity, n) + at_the_best + optimisation_gap

    @property
    def _width(self) -> float:
        """The width of the interval that holds one row's term of P + N."""
        return self.largest * (1 + 4 * self.rho / (self.K + 1))

    def _deviation(self, sizes: Any, events: int) -> np.ndarray:
        return np.sqrt(math.log(events / self.delta) / (2 * np.maximum(sizes, 1)))


def _unless_empty(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, values, np.inf)
