"""The class of all functions on the population's rows: one scalar problem for each row and output."""

import numpy as np

from theory.bounds.theorem5 import margin_constants
from theory.classes.base import Fit, Problem
from theory.classes.paired import table_suprema
from theory.population import Sampler

_TIE = 1e-12


class LookupTable(Problem):
    """Solved in each output's margin z: its value times +1 at the row's class, and −1 elsewhere.

    In an objective, each output adds α·φ(z) + β·φ(−z). Without a pilot a row has only two kinds of output,
    which are solved once each: the two on which its class and cl disagree, and the rest.
    """

    def solve_population(self) -> np.ndarray:
        y, K = self.population.y, self.population.K
        self.signs, self.insensitive = self.population.signs(), y < K
        # How many of a row's outputs are of each kind.
        self.shares = np.stack([2 * self.insensitive, K + 1 - 2 * self.insensitive]) / (K + 1)
        corners = np.array([0.0, min(1.0, self.B), -min(1.0, self.B), self.B, -self.B])
        self.corners = list(zip(corners, self.phi_of(corners), self.phi_of(-corners), strict=True))
        self.has_paired_bound = self.phi == "square"
        best = self.minimise(np.ones(1), np.zeros(1))
        self.best_up, self.best_down = self.phi_of(best), self.phi_of(-best)
        return best * self.signs

    def fit(self, weights: np.ndarray, n: int) -> Fit:
        shares, alpha, beta = self._coefficients(weights)
        z = self.minimise(alpha, beta)

        def outputs() -> np.ndarray:
            if len(weights) > 2:
                return self.signs * z.T
            disagree = self.signs != self.population.sensitive_signs()
            return self.signs * np.where(disagree, z[0, :, None], z[1, :, None])

        return Fit(float((shares * np.maximum(self.phi_of(z) - self.best_up, 0)).sum(0).mean()), 0.0, outputs)

    def gains(self, weights: np.ndarray, n: int) -> np.ndarray:
        return np.maximum([-self._least(each, self.best_up, self.best_down) for each in weights], 0)

    def paired_supremum(self, first: np.ndarray, second: np.ndarray, n: int) -> float:
        first, second = (np.array(self._coefficients(weights)[1:]) for weights in (first, second))
        return float((self.shares * table_suprema(first, second, self.B)).sum())

    def extremes(self, weights: np.ndarray) -> tuple[float, float]:
        return self._least(weights), -self._least(-weights)

    def deviations(self, sampler: Sampler, index: int) -> np.ndarray:
        """Find the suprema. In a group a row weighs one label, so each output takes an extreme of φ."""
        mass = sampler.sample(index).deviations(sampler.limit).sum(1)
        values = [value for _, value, _ in self.corners]
        above, below = mass.clip(min=0).sum(1), -mass.clip(max=0).sum(1)
        return np.maximum(
            above * max(values) - below * min(values), below * max(values) - above * min(values)
        )

    def largest_error(self) -> float:
        return margin_constants(self.phi, self.B)[0] - self.best_risk

    def minimise(self, alpha: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """Return the z that minimises α·φ(z) + β·φ(−z) on |z| ≤ B. Ties go to small |z|."""
        if self.phi not in ("square", "logistic"):
            return self._best_corner(alpha, beta)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.phi == "square":
                stationary = (alpha - beta) / (alpha + beta)
            else:
                stationary = np.log(alpha.clip(min=0)) - np.log(beta.clip(min=0))
        convex = alpha + beta > 0
        z = np.where(convex, stationary, 0.0).clip(-self.B, self.B)
        concave = ~convex & (alpha != beta) | (alpha + beta < 0)
        if concave.any():
            z[concave] = self._best_corner(alpha[concave], beta[concave])
        return z

    def _best_corner(self, alpha: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """Try each corner: the hinge is linear between its corners, and the sigmoid's sum is monotone."""
        tie = _TIE * (np.abs(alpha) + np.abs(beta))
        z, least = np.zeros_like(alpha), np.full_like(alpha, np.inf)
        for corner, up, down in self.corners:
            value = alpha * up + beta * down
            better = value < least - tie
            z, least = np.where(better, corner, z), np.where(better, value, least)
        return z

    def _least(
        self, weights: np.ndarray, up: np.ndarray | float = 0.0, down: np.ndarray | float = 0.0
    ) -> float:
        """Return the objective's least value, with φ(z) counted from `up` and φ(−z) from `down`."""
        shares, alpha, beta = self._coefficients(weights)
        z = self.minimise(alpha, beta)
        return float((shares * (alpha * (self.phi_of(z) - up) + beta * (self.phi_of(-z) - down))).sum())

    def _coefficients(self, weights: np.ndarray) -> tuple[np.ndarray | float, np.ndarray, np.ndarray]:
        """Return each kind's share of the outputs, and α and β as (kinds, rows). A pilot makes all differ."""
        mass = weights.sum(0)
        if len(weights) == 2:
            beta = np.stack([weights[1] * self.insensitive, np.zeros_like(mass)])
            return self.shares, mass - beta, beta
        by_class = self.population.by_class(weights).T
        beta = np.where(self.signs.T > 0, mass - by_class, by_class)
        return 1 / len(beta), mass - beta, beta
