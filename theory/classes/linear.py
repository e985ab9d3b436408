"""The linear class. With square φ every quantity is a quadratic over a ball.

With logistic φ the problem is convex, and is solved until the duality gap is small.
"""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import islice

import numpy as np
from scipy.special import expit

from theory.bounds.fast_rate import Rate, least_squares_rate
from theory.claims import GROUPS, LOWER_ESTIMATE
from theory.classes.ball import Quadratic, minimise_diagonal, square_loss
from theory.classes.base import Fit, Outcome, Problem, doubt_from
from theory.classes.paired import LinearPairs, logistic_curvature, square_curvature
from theory.names import METHODS
from theory.population import (
    DrawWeights,
    Population,
    Sample,
    Sampler,
    gram,
    positive_eigenpairs,
    true_weights,
)

_MOST_STEPS = 1000
_GAIN_STEPS = 5
_FINEST_GAP = 1e-15


def has_positive_mass(weights: np.ndarray) -> bool:
    """Return whether every row that counts has weights that sum above 0, which makes an objective convex."""
    return bool((weights.sum(0)[weights.any(0)] > 0).all())


class Moments:
    """All that the square loss needs of a sample."""

    def __init__(self, population: Population, signs: np.ndarray, sample: Sample) -> None:
        x, counts = population.x, (sample.answered, sample.none)
        self.grams = [gram(x, part) for part in counts]
        self.as_answered = x.T @ (sample.answered[:, None] * signs)
        self.as_sensitive = [np.outer(part @ x, population.sensitive_signs()) for part in counts]
        self.sample = sample

    def objective(self, weights: DrawWeights) -> Quadratic:
        answered_true, answered, none = weights
        return Quadratic(
            (answered_true + answered) * self.grams[0] + none * self.grams[1],
            answered_true * self.as_answered + answered * self.as_sensitive[0] + none * self.as_sensitive[1],
            (answered_true + answered) * self.sample.sizes[0] + none * self.sample.sizes[1],
        )

    @cached_property
    def group_means(self) -> list[Quadratic]:
        return [self.objective(self.sample.group_mean(group)) for group in GROUPS]


class LinearSquare(Problem):
    resolution = 1e-22
    has_paired_bound = True

    def solve_population(self) -> np.ndarray:
        x, rows = self.population.x, self.population.rows
        self.signs = self.population.signs()
        self.risk = Quadratic(x.T @ x / rows, x.T @ self.signs / rows, 1.0)
        self.best = self.risk.minimiser(self.B)
        self.rate = cache(self._rate)
        self._limits: dict[float, Moments] = {}
        self._pairs = LinearPairs(
            self.population, self.B, self.best.w, self._gradient, square_curvature(rows)
        )
        return x @ self.best.w

    def fit(self, weights: np.ndarray, n: int) -> Fit:
        found = self._objective(weights).minimiser(self.B, least_squares=has_positive_mass(weights))
        return Fit(self.risk.excess(found, self.best, self.B), 0.0, lambda: self.population.x @ found.w)

    def gains(self, weights: np.ndarray, n: int) -> np.ndarray:
        objectives = map(self._objective, weights)
        return np.array(
            [q.excess(self.best, q.minimiser(self.B, least_squares=False), self.B) for q in objectives]
        )

    def paired_supremum(self, first: np.ndarray, second: np.ndarray, n: int) -> float:
        return self._pairs.supremum(first, second, self._objective(first).minimiser(self.B).w)

    def extremes(self, weights: np.ndarray) -> tuple[float, float]:
        return self._objective(weights).extremes(self.B)

    def measure(self, sampler: Sampler, index: int) -> Outcome:
        """Measure the two fits and the three suprema in one pass over the rows."""
        if sampler.rho not in self._limits:
            self._limits = {sampler.rho: Moments(self.population, self.signs, sampler.limit)}
        sample = sampler.sample(index)
        moments = Moments(self.population, self.signs, sample)
        objectives = [moments.objective(sample.estimator(method)) for method in METHODS]
        fits = [objective.minimiser(self.B) for objective in objectives]
        errors = [self.risk.excess(fit, self.best, self.B) for fit in fits]
        pairs = zip(self._limits[sampler.rho].group_means, moments.group_means, strict=True)
        deviations = [np.abs((true - seen).extremes(self.B)).max() for true, seen in pairs]
        signs = sample.signed(sampler.generator("refit", index))
        # Weights of 1 + σ, from whole counts, so that a row left out has a weight of exactly 0.
        half = Sample(sample.answered + signs.answered, sample.none + signs.none, sample.rho)
        refit = self._objective(half.row_weights(sample.estimator("cl"))).minimiser(self.B)
        return Outcome(
            np.array(errors), np.array(deviations), refit=objectives[0].excess(refit, fits[0], self.B)
        )

    def cost(self, sample: Sample) -> float:
        """Return the true-label risk of the fit of `cl` on the sample's rows, less the least there."""
        truth = self._objective(sample.true_labels())
        # Both objectives weigh each row alike, so they differ only in their targets.
        targets = self.population.by_class(sample.unbiased() - sample.true_labels())
        concealed = Quadratic(truth.A, truth.b + 2 * self.population.x.T @ targets, truth.c)
        return truth.excess(concealed.minimiser(self.B), truth.minimiser(self.B), self.B)

    def largest_error(self) -> float:
        return self.risk.extremes(self.B)[1] - self.best_risk

    def _objective(self, weights: np.ndarray) -> Quadratic:
        return square_loss(self.population.x, self.population.by_class(weights))

    def _gradient(self, weights: np.ndarray, w: np.ndarray) -> np.ndarray:
        x = self.population.x
        return x.T @ (2 * weights.sum(0)[:, None] * (1 + x @ w) - 4 * self.population.by_class(weights))

    def _rate(self, rho: float) -> Rate:
        return least_squares_rate(self.population, *self.best, rho)


class LinearLogistic(Problem):
    supremum_kind = LOWER_ESTIMATE
    default_repeats = 10
    has_paired_bound = True

    def solve_population(self) -> np.ndarray:
        x = self.population.x
        start = np.zeros((x.shape[1], self.population.K + 1))
        self.best, gap = self.minimise(true_weights(self.population), start, _FINEST_GAP, 20 * _MOST_STEPS)
        self.resolution = 10 * max(gap, _FINEST_GAP)
        curvature = logistic_curvature(x @ self.best, self.B * np.sqrt(self.function_class.squared_norms))
        self._pairs = LinearPairs(self.population, self.B, self.best, self._gradient, curvature)
        return x @ self.best

    def fit(self, weights: np.ndarray, n: int) -> Fit:
        w, gap = self._fitted(weights, n)
        outputs = self.population.x @ w
        error = self.error_of(outputs)
        if not has_positive_mass(weights):
            return Fit(error, np.nan, lambda: outputs, np.inf)
        return Fit(error, gap, lambda: outputs, doubt_from(gap * self._flatness(weights, w), error))

    def paired_supremum(self, first: np.ndarray, second: np.ndarray, n: int) -> float:
        return self._pairs.supremum(first, second, self._fitted(first, n)[0])

    def gains(self, weights: np.ndarray, n: int) -> np.ndarray:
        """Return what a descent gained, since with weights of both signs the objective is not convex."""
        found = []
        for each in weights:
            w, _ = next(islice(self._steps(each, self.best), _GAIN_STEPS, None))
            found.append((each * (self.best_losses - self.losses(self.population.x @ w))).sum())
        return np.maximum(found, 0)

    def minimise(
        self, weights: np.ndarray, start: np.ndarray, target: float, steps: int = _MOST_STEPS
    ) -> tuple[np.ndarray, float]:
        """Return the minimiser and its duality gap."""
        best, least_gap = start, np.inf
        for w, gap in islice(self._steps(weights, start), steps):
            if gap < least_gap:
                best, least_gap = w, gap
            if gap <= target:
                break
        return best, max(least_gap, 0.0)

    def _fitted(self, weights: np.ndarray, n: int) -> tuple[np.ndarray, float]:
        # The error is of the order of 1/n, and moves with the root of the gap.
        return self.minimise(weights, self.best, float(np.clip(1e-6 / n, _FINEST_GAP, 1e-10)))

    def _gradient(self, weights: np.ndarray, w: np.ndarray) -> np.ndarray:
        x = self.population.x
        return x.T @ (weights.sum(0)[:, None] * expit(x @ w) - self.population.by_class(weights))

    def _flatness(self, weights: np.ndarray, w: np.ndarray) -> float:
        """Return how many times less than the risk the objective can curve at w, as on a separable sample."""
        x, scale = self.population.x, np.sqrt(8 / self.population.spectrum)
        multipliers = np.linalg.norm(self._gradient(weights, w), axis=0) / (2 * self.B)
        bends = weights.sum(0)[:, None] * expit(x @ w) * expit(-x @ w) / 2
        least = min(
            np.linalg.eigvalsh(scale[:, None] * gram(x, bend) * scale + np.diag(multiplier * scale**2))[0]
            for bend, multiplier in zip(bends.T, multipliers, strict=True)
        )
        return 1 / np.clip(least, 1e-30, 1)

    def _steps(self, weights: np.ndarray, start: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Yield accelerated steps in the metric of the Hessian's bound Σ̂/4, each with its duality gap.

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
