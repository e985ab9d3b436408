"""The linear class with logistic φ: convex, and solved until the duality gap is small."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.special import expit

from theory.ball import minimise_diagonal
from theory.classes.base import Fit, Problem
from theory.names import LOWER_ESTIMATE
from theory.population import gram, positive_eigenpairs
from theory.sampling import true_weights

_MOST_STEPS = 1000
_GAIN_STEPS = 5
_FINEST_GAP = 1e-15


class LinearLogistic(Problem):
    supremum_kind = LOWER_ESTIMATE
    default_repeats = 10

    def solve_population(self) -> np.ndarray:
        x = self.population.x
        start = np.zeros((x.shape[1], self.population.K + 1))
        self.best, gap = self.minimise(true_weights(self.population), start, _FINEST_GAP, 20 * _MOST_STEPS)
        self.resolution = 10 * max(gap, _FINEST_GAP)
        return x @ self.best

    def fit(self, weights: np.ndarray, n: int) -> Fit:
        # The error is of the order of 1/n, and moves with the root of the gap.
        w, gap = self.minimise(weights, self.best, float(np.clip(1e-6 / n, _FINEST_GAP, 1e-10)))
        outputs = self.population.x @ w
        return Fit(self.error_of(outputs), gap, lambda: outputs)

    def gains(self, weights: np.ndarray, n: int) -> np.ndarray:
        """With weights of both signs the objective is not convex, so these are what a descent reached."""
        found = []
        for each in weights:
            w, _ = next(islice(self._steps(each, self.best), _GAIN_STEPS, None))
            found.append((each * (self.best_losses - self.losses(self.population.x @ w))).sum())
        return np.maximum(found, 0)

    def minimise(
        self, weights: np.ndarray, start: np.ndarray, target: float, steps: int = _MOST_STEPS
    ) -> tuple[np.ndarray, float]:
        """The minimiser and its duality gap."""
        best, least_gap = start, np.inf
        for w, gap in islice(self._steps(weights, start), steps):
            if gap < least_gap:
                best, least_gap = w, gap
            if gap <= target:
                break
        return best, max(least_gap, 0.0)

    def _steps(self, weights: np.ndarray, start: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Accelerated steps in the metric of the Hessian's bound Σ̂/4, each with its duality gap.

        As φ(z) − φ(−z) = −z, an output's objective is Σ mass·φ(−f) less a linear term.
        """
        x, mass, used = self.population.x, weights.sum(0), weights.any(0)
        spectrum, basis = positive_eigenpairs(gram(x, np.abs(mass)))
        pull = x.T @ self.population.by_class(weights)
        x, mass = x if used.all() else x[used], mass[used, None]
        run, w = 0, basis.T @ start
        ahead = w
        while True:
            current = basis @ ahead
            gradient = basis.T @ (x.T @ (mass * expit(x @ current)) - pull)
            yield (
                current,
                float(((gradient * ahead).sum(0) + self.B * np.linalg.norm(gradient, axis=0)).mean()),
            )
            new, _ = minimise_diagonal(spectrum, spectrum[:, None] * ahead - 4 * gradient, self.B)
            uphill = (spectrum[:, None] * (ahead - new) * (new - w)).sum() > 0
            run = 0 if uphill else run + 1
            w, ahead = new, self._into_ball(new + max(run - 1, 0) / (run + 2) * (new - w))

    def _into_ball(self, w: np.ndarray) -> np.ndarray:
        return w * (self.B / np.maximum(np.linalg.norm(w, axis=0), self.B))
