"""The linear class with logistic φ: convex, and solved until the duality gap is small."""

import numpy as np
from scipy.special import expit

from theory.ball import minimise_diagonal
from theory.classes.base import Outcome, Problem
from theory.names import LOWER_ESTIMATE, METHODS
from theory.population import gram, positive_eigenpairs
from theory.sampling import Sampler, true_weights

_MOST_STEPS = 1000
_FINEST_GAP = 1e-15


def tolerance(n: int) -> float:
    """The duality gap to reach. The error is of the order of 1/n, and moves with the root of the gap."""
    return float(np.clip(1e-6 / n, _FINEST_GAP, 1e-10))


class LinearLogistic(Problem):
    deviation_kind = LOWER_ESTIMATE
    default_repeats = 10

    def solve_population(self) -> np.ndarray:
        x = self.population.x
        self.signs = self.population.signs()
        start = np.zeros((x.shape[1], self.population.K + 1))
        self.best, gap = self.minimise(true_weights(self.population), start, _FINEST_GAP, 20 * _MOST_STEPS)
        self.resolution = 10 * max(gap, _FINEST_GAP)
        return x @ self.best

    def measure(self, sampler: Sampler, index: int) -> Outcome:
        sample, errors, gaps = sampler.sample(index), [], []
        for method in METHODS:
            w, gap = self.minimise(
                sample.row_weights(sample.estimator(method)), self.best, tolerance(sampler.n)
            )
            errors.append(max((self.losses(self.population.x @ w)[0] - self.best_losses[0]).mean(), 0.0))
            gaps.append(gap)
        deviations = self.search_deviations(sample, sampler.limit, sampler.generator("deviations", index))
        return Outcome(np.array(errors), deviations, tuple(gaps))

    def minimise(
        self, weights: np.ndarray, start: np.ndarray, target: float, steps: int = _MOST_STEPS
    ) -> tuple[np.ndarray, float]:
        """The minimiser and its duality gap, by accelerated steps in the metric of the Hessian's bound Σ̂/4.

        As φ(z) − φ(−z) = −z, an output's objective is Σ mass·φ(−f) less a linear term, and mass ≥ 0.
        """
        mass = weights.sum(0)
        spectrum, basis = positive_eigenpairs(gram(self.population.x, mass))
        positive = weights[0][:, None] * (self.signs > 0)
        positive[:, -1] += weights[1]
        pull = self.population.x.T @ positive
        x = self.population.x if (mass > 0).all() else self.population.x[mass > 0]
        mass = mass[mass > 0, None]

        w = ahead = basis.T @ start
        run, best, least_gap = 0, w, np.inf
        for _ in range(steps):
            gradient = basis.T @ (x.T @ (mass * expit(x @ (basis @ ahead))) - pull)
            gap = ((gradient * ahead).sum(0) + self.B * np.linalg.norm(gradient, axis=0)).mean()
            if gap < least_gap:
                best, least_gap = ahead, gap
            if gap <= target:
                break
            new, _ = minimise_diagonal(spectrum, spectrum[:, None] * ahead - 4 * gradient, self.B)
            uphill = (spectrum[:, None] * (ahead - new) * (new - w)).sum() > 0
            run = 0 if uphill else run + 1
            w, ahead = new, self._into_ball(new + max(run - 1, 0) / (run + 2) * (new - w))
        return basis @ best, max(float(least_gap), 0.0)

    def _into_ball(self, w: np.ndarray) -> np.ndarray:
        return w * (self.B / np.maximum(np.linalg.norm(w, axis=0), self.B))
