"""Rademacher complexity of one output of each class: the supremum for given signs, and its proved bound.

A row drawn several times carries the sum of its copies' signs, and the sum of their squared weights.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from theory.bounds.theorem5 import depth_factor
from theory.classes.ascent import HIDDEN, Nets, Networks, Schedule
from theory.classes.descent import LinearSpace, NetworkSpace, Space, TableSpace
from theory.population import Population, Sample, Sampler, squared_norms

STEPS = 40
DRAWS, _NET_DRAWS = 100, 16
_SIGNS_AT_ONCE = 1 << 22


class FunctionClass:
    """The real functions that one output of the class `name` ranges over."""

    def __init__(self, name: str, x: np.ndarray, B: float, device: torch.device, steps: int = STEPS) -> None:
        self.name, self.x, self.B, self.device, self.steps = name, x, B, device, steps
        self.draws = DRAWS if name in ("linear", "table") else min(DRAWS, _NET_DRAWS)
        self.squared_norms = squared_norms(x)
        # No output is larger, since ‖x‖ ≤ 1.
        self.output_limit = B

    @cached_property
    def nets(self) -> Networks:
        x = torch.as_tensor(self.x, dtype=torch.float32, device=self.device)
        return Nets(x, HIDDEN if self.name == "mlp" else (), self.B)

    def space(self, population: Population, seed: int) -> Space:
        """Return the weights on which any loss can be minimised."""
        if self.name == "mlp":
            return NetworkSpace(Nets(torch.from_numpy(self.x), HIDDEN, self.B), population.K + 1, seed)
        return (LinearSpace if self.name == "linear" else TableSpace)(population, self.B)

    def suprema(self, signs: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Return sup_f Σ_i signs_i·f(x_i) for each row of `signs`. For a net it is what ascent reached."""
        if self.name == "linear":
            return self.B * np.linalg.norm(signs @ self.x, axis=1)
        if self.name == "table":
            return self.B * np.abs(signs).sum(1)
        return self.nets.correlate(signs, Schedule(self.steps), generator)

    def estimates(self, signs: np.ndarray, copies: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Return `suprema` less a term of mean 0 that moves with them, and so removes most of their noise.

        The linear supremum s has E s² = U², with U its upper bound. So s − (s² − U²)/2U has the mean of s,
        and it never exceeds U.
        """
        suprema = self.suprema(signs, generator)
        if self.name == "table":
            return suprema
        seen, expected = squared_norms(signs @ self.x), copies @ self.squared_norms
        return suprema - self.B * (seen - expected) / (2 * np.sqrt(np.where(expected > 0, expected, 1)))

    def row_terms(self, copies: np.ndarray) -> np.ndarray:
        """Return what each row adds to the sum that `upper_from` takes."""
        return np.sqrt(copies) if self.name == "table" else copies * self.squared_norms

    def upper_from(self, total: np.ndarray) -> np.ndarray:
        """Return the proved bound on the mean of `suprema` over signs."""
        if self.name == "table":
            return self.B * total
        return depth_factor(len(HIDDEN) + 1 if self.name == "mlp" else 1) * self.B * np.sqrt(total)


@dataclass(frozen=True)
class Complexity:
    """The complexity under the mean reading, for each of `FORMS`. It is NaN for a group that stayed empty."""

    estimate: np.ndarray
    standard_error: np.ndarray
    upper: np.ndarray


def measure_complexity(function_class: FunctionClass, sampler: Sampler) -> Complexity:
    """Average over samples, each with signs of its own, so that the draws are independent."""
    population, estimates, uppers = sampler.population, [], []
    step = max(1, _SIGNS_AT_ONCE // (5 * population.rows))
    for start in range(0, function_class.draws, step):
        indices = range(start, min(start + step, function_class.draws))
        samples = [sampler.sample(index) for index in indices]
        drawn = [_signs(population, sampler.sample(i), sampler.generator("signs", i)) for i in indices]
        signs, copies = np.concatenate(drawn, axis=1)
        suprema = function_class.estimates(signs, copies, sampler.generator("ascent", start)).reshape(-1, 5)
        for sample, (*groups, sensitive, other) in zip(samples, suprema, strict=True):
            weighted = (sensitive + population.K * other) / (population.K + 1)
            estimates.append(_per_row(np.array([*groups, weighted]), sample))
            uppers.append(upper_bounds(function_class, population, sample))
    values = np.ma.masked_invalid(estimates)
    counts = np.ma.masked_less(values.count(0), 2)
    standard_error = values.std(0) / np.ma.sqrt(counts - 1)
    upper = np.ma.masked_where(np.isnan(uppers), uppers).mean(0)
    return Complexity(*(np.ma.filled(part, np.nan) for part in (values.mean(0), standard_error, upper)))


def upper_bounds(function_class: FunctionClass, population: Population, sample: Sample) -> np.ndarray:
    """Return the proved bound on one sample's empirical complexity, for each of `FORMS`."""
    copies = (sample.answered, sample.none, sample.answered + sample.none)
    answered, none, every = (function_class.row_terms(part.astype(float)) for part in copies)
    added = function_class.row_terms(sample.none + (2 * sample.rho - 1) ** 2 * sample.answered) - every
    # Output j < K weighs the answered rows of class j. The sensitive output weighs every answered row.
    by_output = np.bincount(population.y, added, minlength=population.K + 1)
    by_output[-1] = added.sum()
    groups = function_class.upper_from(np.array([answered.sum(), none.sum(), every.sum()]))
    return _per_row(np.append(groups, function_class.upper_from(every.sum() + by_output).mean()), sample)


def _signs(population: Population, sample: Sample, generator: np.random.Generator) -> np.ndarray:
    """Draw summed signs, and return them with their variances as (2, 5, rows).

    The five are the three groups, then all rows weighted for output cl and for another chosen at random.
    """
    signs, heavy = sample.signed(generator), 2 * sample.rho - 1
    other = population.y == generator.integers(population.K)

    def forms(answered: np.ndarray, none: np.ndarray, weight: float) -> list[np.ndarray]:
        weighted = (none + answered * np.where(rows, weight, 1) for rows in (True, other))
        return [answered, none, answered + none, *weighted]

    variances = forms(sample.answered, sample.none, heavy**2)
    return np.array([forms(signs.answered, signs.none, heavy), variances], dtype=float)


def _per_row(totals: np.ndarray, sample: Sample) -> np.ndarray:
    sizes = sample.sizes[[0, 1, 2, 2]]
    return totals / np.where(sizes > 0, sizes, np.nan)
