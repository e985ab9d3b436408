"""What every learning problem measures on a sample."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from cllbench.losses.plain import margin_named, risk_terms
from theory.claims import EXACT
from theory.classes.ascent import Schedule
from theory.classes.complexity import FunctionClass
from theory.names import CLASSES, METHODS
from theory.population import Population, Sampler

_DEVIATION_SEARCH = Schedule(steps=15, first=2.0, last=0.2)


class Outcome(NamedTuple):
    # R(f̂) − min R for each of `METHODS`.
    errors: np.ndarray
    # sup |R_g − R̂_g| for each of `GROUPS`.
    deviations: np.ndarray
    # How far each f̂ may be from minimising its objective.
    gaps: tuple[float, ...] = (0.0, 0.0)
    # The estimate of cl's error from this sample alone, with one draw of signs.
    refit: float = np.nan
    doubts: tuple[float, ...] = (0.0, 0.0)


class Fit(NamedTuple):
    """The function that minimises an objective."""

    error: float
    # How far it may be from doing so.
    gap: float
    # Gives its (rows, K+1) outputs, which few callers need.
    outputs: Callable[[], np.ndarray]
    # About how far the exact minimiser's error may be from this one.
    doubt: float = 0.0


def doubt_from(gap: Any, error: Any) -> Any:
    """Return how far a gap can move the error, if the risk curves no more than the objective does."""
    return 2 * np.sqrt(gap * error) + gap


class Problem:
    error_kind = supremum_kind = EXACT
    default_repeats = 100
    has_paired_bound = False
    # Errors under this size say more about the optimiser than about the sample.
    resolution = 0.0
    # (rows, K+1): the outputs of the function of least risk.
    best_outputs: np.ndarray

    def __init__(self, population: Population, function_class: FunctionClass, phi: str, seed: int) -> None:
        self.population, self.function_class, self.B = population, function_class, function_class.B
        self.phi, self.margin, self.seed = phi, margin_named(phi), seed
        self.best_outputs = self.solve_population()
        self.best_losses = self.losses(self.best_outputs)
        self.best_risk = float(self.best_losses[0].mean())

    def solve_population(self) -> np.ndarray:
        raise NotImplementedError

    def fit(self, weights: np.ndarray, n: int) -> Fit:
        """Minimise the objective with these row weights of n draws."""
        raise NotImplementedError

    def gains(self, weights: np.ndarray, n: int) -> np.ndarray:
        """Return the objective at the best function less its least, for each set of signed row weights."""
        raise NotImplementedError

    def paired_supremum(self, first: np.ndarray, second: np.ndarray, n: int) -> float:
        """Return the paired bound's Z, for the row weights of P + N on two samples."""
        raise NotImplementedError

    def extremes(self, weights: np.ndarray) -> tuple[float, float]:
        """Return an objective's least and greatest value. Only a class whose suprema are exact can."""
        raise NotImplementedError

    def measure(self, sampler: Sampler, index: int) -> Outcome:
        sample = sampler.sample(index)
        fits = [self.fit(sample.row_weights(sample.estimator(method)), sampler.n) for method in METHODS]
        errors, gaps, _, doubts = zip(*fits, strict=True)
        return Outcome(np.array(errors), self.deviations(sampler, index), gaps, doubts=doubts)

    def error_of(self, outputs: np.ndarray) -> float:
        return max(float((self.losses(outputs)[0] - self.best_losses[0]).mean()), 0.0)

    def trivial_error(self) -> float:
        """Return the error of the function 0, which needs no data. A bound above it says nothing."""
        return self.error_of(np.zeros_like(self.best_outputs))

    def largest_error(self) -> float:
        """Return an error that no function of the class exceeds. This uses |f(x)| ≤ B·‖x‖."""
        if self.function_class.name not in CLASSES:
            return np.inf
        worst = float(self.phi_of(-self.B * np.sqrt(self.function_class.squared_norms)).mean())
        return worst - (self.best_risk if self.error_kind == EXACT else 0.0)

    def phi_of(self, z: np.ndarray) -> np.ndarray:
        return self.margin.phi(torch.from_numpy(np.ascontiguousarray(z))).numpy()

    def losses(self, outputs: np.ndarray) -> np.ndarray:
        """Return each row's ℓ(f, y) and ℓ(f, cl) as (2, rows), computed as in training."""
        y, K = self.population.y, self.population.K
        targets = torch.from_numpy(np.stack([y, np.full_like(y, K)])).expand(2, -1, -1)
        # First all weight is on a row's own class, then on cl.
        weights = torch.eye(2, dtype=torch.float64)[..., None] / (K + 1)
        # φ runs on both copies. One would round the last rows of a sigmoid differently, and change results.
        terms, _ = risk_terms(torch.from_numpy(outputs).T.expand(2, -1, -1), targets, weights, self.margin)
        return terms[:, 0].numpy()

    def deviations(self, sampler: Sampler, index: int) -> np.ndarray:
        """Estimate the three suprema from below, by ascent on R_g − R̂_g and on its negative."""
        weights, nets = sampler.sample(index).deviations(sampler.limit), self.function_class.nets
        both = np.concatenate([weights, -weights])
        start = nets.random(len(both), self.population.K + 1, sampler.generator("deviations", index))
        found, _ = nets.raise_risk(start, both, self.population, self.margin, _DEVIATION_SEARCH)
        return np.abs(found).reshape(2, -1).max(0)
