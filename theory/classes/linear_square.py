"""The linear class with square φ, where every quantity is a quadratic over a ball."""

from functools import cache, cached_property

import numpy as np

from theory.ball import Quadratic, square_loss
from theory.classes.base import Fit, Outcome, Problem
from theory.fast_rate import Rate, least_squares_rate
from theory.names import GROUPS, METHODS
from theory.population import Population, gram
from theory.sampling import Charge, Sample, Sampler


class Moments:
    """All that the square loss needs of a sample."""

    def __init__(self, population: Population, signs: np.ndarray, sample: Sample) -> None:
        x, counts = population.x, (sample.answered, sample.none)
        self.grams = [gram(x, part) for part in counts]
        self.own = x.T @ (sample.answered[:, None] * signs)
        self.as_sensitive = [np.outer(part @ x, population.sensitive_signs()) for part in counts]
        self.sample = sample

    def objective(self, charge: Charge) -> Quadratic:
        own, answered, none = charge
        return Quadratic(
            (own + answered) * self.grams[0] + none * self.grams[1],
            own * self.own + answered * self.as_sensitive[0] + none * self.as_sensitive[1],
            (own + answered) * self.sample.sizes[0] + none * self.sample.sizes[1],
        )

    @cached_property
    def group_means(self) -> list[Quadratic]:
        return [self.objective(self.sample.group_mean(group)) for group in GROUPS]


class LinearSquare(Problem):
    resolution = 1e-22

    def solve_population(self) -> np.ndarray:
        x, rows = self.population.x, self.population.rows
        self.signs = self.population.signs()
        self.risk = Quadratic(x.T @ x / rows, x.T @ self.signs / rows, 1.0)
        self.best = self.risk.minimiser(self.B)
        self.rate = cache(self._rate)
        self._limits: dict[float, Moments] = {}
        return x @ self.best.w

    def fit(self, weights: np.ndarray, n: int) -> Fit:
        found = self._objective(weights).minimiser(self.B)
        return Fit(self.risk.excess(found, self.best, self.B), 0.0, lambda: self.population.x @ found.w)

    def gains(self, weights: np.ndarray, n: int) -> np.ndarray:
        objectives = map(self._objective, weights)
        return np.array(
            [q.excess(self.best, q.minimiser(self.B, least_squares=False), self.B) for q in objectives]
        )

    def extremes(self, weights: np.ndarray) -> tuple[float, float]:
        return self._objective(weights).extremes(self.B)

    def measure(self, sampler: Sampler, index: int) -> Outcome:
        """The two fits and the three suprema share one pass over the rows."""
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

    def largest_error(self) -> float:
        return self.risk.extremes(self.B)[1] - self.best_risk

    def _objective(self, weights: np.ndarray) -> Quadratic:
        return square_loss(self.population.x, self.population.by_class(weights))

    def _rate(self, rho: float) -> Rate:
        return least_squares_rate(self.population, *self.best, rho)
