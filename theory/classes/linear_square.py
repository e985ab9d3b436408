"""The linear class with square φ, where every quantity is a quadratic over a ball."""

from functools import cache, cached_property

import numpy as np

from theory.ball import Quadratic
from theory.classes.base import Outcome, Problem
from theory.fast_rate import Rate, least_squares_rate
from theory.names import GROUPS, METHODS
from theory.population import Population, gram
from theory.sampling import Charge, Sample, Sampler


class Moments:
    """All that the square loss needs of a sample."""

    def __init__(self, population: Population, signs: np.ndarray, sample: Sample) -> None:
        x, counts = population.x, (sample.answered, sample.none)
        sensitive = np.where(np.arange(population.K + 1) == population.K, 1.0, -1.0)
        self.grams = [gram(x, part) for part in counts]
        self.own = x.T @ (sample.answered[:, None] * signs)
        self.as_sensitive = [np.outer(part @ x, sensitive) for part in counts]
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
        self.best, self.multipliers = self.risk.minimiser(self.B)
        self.rate = cache(self._rate)
        self._limits: dict[float, Moments] = {}
        return x @ self.best

    def measure(self, sampler: Sampler, index: int) -> Outcome:
        if sampler.rho not in self._limits:
            self._limits = {sampler.rho: Moments(self.population, self.signs, sampler.limit)}
        sample = sampler.sample(index)
        moments = Moments(self.population, self.signs, sample)
        errors = [self.error(*moments.objective(sample.estimator(m)).minimiser(self.B)) for m in METHODS]
        pairs = zip(self._limits[sampler.rho].group_means, moments.group_means, strict=True)
        deviations = [np.abs((true - seen).extremes(self.B)).max() for true, seen in pairs]
        return Outcome(np.array(errors), np.array(deviations))

    def error(self, w: np.ndarray, multipliers: np.ndarray) -> float:
        """R(w) − min R as a sum of terms that are never negative, so that nothing cancels."""
        step = w - self.best
        unused = np.where(multipliers > 0, 0.0, np.maximum(self.B**2 - (w * w).sum(0), 0))
        along_sphere = self.multipliers * ((step * step).sum(0) + unused)
        return float(((step * (self.risk.A @ step)).sum(0) + along_sphere).mean())

    def largest_error(self) -> float:
        return self.risk.extremes(self.B)[1] - self.best_risk

    def _rate(self, rho: float) -> Rate:
        return least_squares_rate(self.population, self.best, self.multipliers, rho)
