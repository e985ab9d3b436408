"""The class of all functions on the population's rows: one scalar problem for each row and output."""

import numpy as np

from theory.bounds import margin_constants
from theory.classes.base import Outcome, Problem
from theory.names import METHODS
from theory.sampling import Sampler, true_weights

_TIE = 1e-12


class LookupTable(Problem):
    """A row has three kinds of output, kept along axis 0: its own class, cl, and the rest."""

    def solve_population(self) -> np.ndarray:
        y, K = self.population.y, self.population.K
        self.insensitive = y < K
        # How many outputs are of each kind. A sensitive row's own class is cl.
        self.shares = np.stack([np.ones(len(y)), self.insensitive, K - self.insensitive]) / (K + 1)
        self.signs = np.array([[1.0], [-1.0], [-1.0]])
        corners = np.array([0.0, min(1.0, self.B), -min(1.0, self.B), self.B, -self.B])
        self.corners = list(zip(corners, self.phi_of(corners), self.phi_of(-corners), strict=True))
        best = self.minimise(true_weights(self.population))
        self.best_charges = self.phi_of(self.signs * best)
        return np.where(self.population.signs() > 0, best[0][:, None], best[2][:, None])

    def measure(self, sampler: Sampler, index: int) -> Outcome:
        sample = sampler.sample(index)
        errors = [self.error(self.minimise(sample.row_weights(sample.estimator(m)))) for m in METHODS]
        deviations = [self.largest_size(weights) for weights in sample.deviations(sampler.limit)]
        return Outcome(np.array(errors), np.array(deviations))

    def error(self, f: np.ndarray) -> float:
        excess = np.maximum(self.phi_of(self.signs * f) - self.best_charges, 0)
        return float((self.shares * excess).sum(0).mean())

    def largest_error(self) -> float:
        return margin_constants(self.phi, self.B)[0] - self.best_risk

    def largest_size(self, weights: np.ndarray) -> float:
        """sup |Σ weights·ℓ|, where each row has weight on one label only, so each output on one of φ(±f)."""
        mass = weights.sum(0)
        values = [value for _, value, _ in self.corners]
        above, below = mass.clip(min=0).sum(), -mass.clip(max=0).sum()
        return float(
            max(above * max(values) - below * min(values), below * max(values) - above * min(values))
        )

    def minimise(self, weights: np.ndarray) -> np.ndarray:
        """The f that minimises α·φ(f) + β·φ(−f) on |f| ≤ B for α + β ≥ 0. Ties go to small |f|."""
        own, sensitive = weights
        own, sensitive = np.where(self.insensitive, own, own + sensitive), sensitive * self.insensitive
        alpha, beta = np.stack([own, sensitive, 0 * own]), np.stack([sensitive, own, own + sensitive])
        if self.phi in ("square", "logistic"):
            return self._stationary(alpha, beta).clip(-self.B, self.B)
        # The hinge is linear between its corners, and the sigmoid's sum is monotone.
        tie = _TIE * (np.abs(alpha) + np.abs(beta))
        f, least = np.zeros_like(alpha), np.full_like(alpha, np.inf)
        for corner, up, down in self.corners:
            value = alpha * up + beta * down
            better = value < least - tie
            f, least = np.where(better, corner, f), np.where(better, value, least)
        return f

    def _stationary(self, alpha: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """Infinite where the objective is monotone, and 0 for a row that was not drawn."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.phi == "square":
                f = (alpha - beta) / (alpha + beta)
            else:
                f = np.log(alpha.clip(min=0)) - np.log(beta.clip(min=0))
        return np.where(alpha + beta > 0, f, 0.0)
