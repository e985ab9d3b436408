"""Samples as two counts for each row of the population, and the estimators as weights on those counts.

An objective is held as row weights (2, rows): the weight of each row's ℓ(f, y), and of its ℓ(f, cl). Label
vectors with a pilot add K more lines, for ℓ(f, 0) to ℓ(f, K−1).
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from cllbench.design import Design
from cllbench.identity import derived_seed
from theory.names import GROUPS
from theory.population import Population

# Up to this many rows × labels, a sample goes row by row through the mechanism that training uses.
_SHOWN_ONE_BY_ONE = 100_000
_COUNTS_KEPT = 5_000_000


class Charge(NamedTuple):
    """What one draw adds to an objective: an answered one to ℓ(f, s) and to ℓ(f, cl), another to ℓ(f, cl)."""

    answered_own: float
    answered_cl: float
    none_cl: float


@dataclass(frozen=True, eq=False)
class Sample:
    """How often each row was drawn and answered, and how often it was drawn and said "none"."""

    answered: np.ndarray
    none: np.ndarray
    rho: float

    @cached_property
    def sizes(self) -> np.ndarray:
        """n_s, n_none and n_c."""
        answered, none = self.answered.sum(), self.none.sum()
        return np.array([answered, none, answered + none], dtype=float)

    def estimator(self, method: str) -> Charge:
        """P + N for `cl`, and the group means P' + N' for `cl-released`."""
        if method == "cl":
            n = self.sizes[-1]
            return Charge(self.rho / n, (1 - self.rho) / n, 1 / n)
        answered, none, every = (np.array(self.group_mean(group)) for group in GROUPS)
        return Charge(*(answered + none - every))

    def group_mean(self, group: str) -> Charge:
        """One term of P' + N', without its sign. An empty group adds nothing."""
        index = GROUPS.index(group)
        each = group_weights(self.rho)[index] / self.sizes[index] if self.sizes[index] else 0.0
        return (Charge(each, 0, 0), Charge(0, 0, each), Charge(0, each, each))[index]

    def row_weights(self, charge: Charge) -> np.ndarray:
        on_cl = charge.answered_cl * self.answered + charge.none_cl * self.none
        return np.stack([charge.answered_own * self.answered, on_cl])

    def unbiased(self) -> np.ndarray:
        """The row weights of P + N."""
        return self.row_weights(self.estimator("cl"))

    def signed(self, generator: np.random.Generator) -> "Sample":
        """In place of each count, the sum of as many random signs."""
        answered, none = (
            2.0 * generator.binomial(count, 0.5) - count for count in (self.answered, self.none)
        )
        return Sample(answered, none, self.rho)

    def deviations(self, limit: "Sample") -> np.ndarray:
        """(3, 2, rows): the row weights of R_g − R̂_g for each group."""
        return np.stack(
            [limit.row_weights(limit.group_mean(g)) - self.row_weights(self.group_mean(g)) for g in GROUPS]
        )


def group_weights(rho: float) -> np.ndarray:
    return np.array([rho, rho, rho - 1])


def expected_sample(population: Population, rho: float) -> Sample:
    """The expected counts of one draw, on which each estimator takes its limit."""
    answered = (population.y < population.K) / rho
    return Sample(answered / population.rows, (1 - answered) / population.rows, rho)


def true_weights(population: Population) -> np.ndarray:
    """The row weights of the risk R itself."""
    return np.stack([np.full(population.rows, 1 / population.rows), np.zeros(population.rows)])


class Sampler:
    """The samples of one (K, L, n). Every class, B and φ sees the same ones."""

    def __init__(self, population: Population, L: int, n: int, seed: int) -> None:
        self.population, self.design, self.n = population, Design(population.K, L), n
        self.rho = self.design.rho
        self.limit = expected_sample(population, self.rho)
        self._seed = derived_seed(seed, population.K, L, n)
        self.sample = lru_cache(maxsize=_COUNTS_KEPT // population.rows)(self._sample)

    def generator(self, purpose: str, index: int) -> np.random.Generator:
        return np.random.default_rng(derived_seed(self._seed, purpose, index))

    def _sample(self, index: int) -> Sample:
        return self.draw(self.n, self.generator("sample", index))

    def draw(self, n: int, generator: np.random.Generator) -> Sample:
        y, K, rows = self.population.y, self.population.K, self.population.rows
        if n * K <= _SHOWN_ONE_BY_ONE:
            drawn = generator.integers(rows, size=n)
            seed = int(generator.integers(1 << 60))
            answers = self.design.draw_answers(y[drawn], self.design.draw_shown(n, seed), seed)
            copies, answered = (np.bincount(part, minlength=rows) for part in (drawn, drawn[answers < K]))
        else:
            copies = generator.multinomial(n, np.full(rows, 1 / rows))
            answered = generator.binomial(copies * (y < K), self.design.shown_share)
        return Sample(answered, copies - answered, self.rho)
