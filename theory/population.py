"""A labelled table taken as the whole distribution, so that every risk is an exact mean; and samples of it.

A sample is two counts for each row of the population. An objective is held as row weights (2, rows): the
weight of each row's ℓ(f, y), and of its ℓ(f, cl). Label vectors with a pilot add K more lines, for ℓ(f, 0) to
ℓ(f, K−1).
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from cllbench.identity import derived_seed
from cllbench.mechanism.design import Design
from theory.claims import GROUPS

# An eigenvalue under this share of the largest counts as 0.
NEGLIGIBLE = 1e-12
_VALUES_AT_ONCE = 1 << 22
# Up to this many rows × labels, a sample goes row by row through the mechanism that training uses.
_SHOWN_ONE_BY_ONE = 100_000
_COUNTS_KEPT = 5_000_000


@dataclass(frozen=True, eq=False)
class Population:
    # (rows, rank) float64 with ‖x‖ ≤ 1, in the eigenbasis of Σ = E xxᵀ. No built-in class sees a rotation.
    x: np.ndarray
    # (features, rank): that basis.
    basis: np.ndarray
    # The eigenvalues of Σ, ascending and positive.
    spectrum: np.ndarray
    # (rows,) classes in 0..K.
    y: np.ndarray
    K: int

    @property
    def rows(self) -> int:
        return len(self.y)

    def features(self) -> np.ndarray:
        """Return the scaled features in their own order, with the constant last."""
        return self.x @ self.basis.T

    def signs(self) -> np.ndarray:
        """Return (rows, K+1) signs: +1 at a row's true class and −1 elsewhere."""
        return np.where(self.y[:, None] == np.arange(self.K + 1), 1.0, -1.0)

    def sensitive_signs(self) -> np.ndarray:
        """Return the K+1 signs of a row of the sensitive class."""
        return np.where(np.arange(self.K + 1) == self.K, 1.0, -1.0)

    def by_class(self, weights: np.ndarray) -> np.ndarray:
        """Turn row weights into the (rows, K+1) weight on each ℓ(f, j)."""
        spread = np.zeros((self.rows, self.K + 1))
        spread[:, : len(weights) - 2], spread[:, -1] = weights[2:].T, weights[1]
        spread[np.arange(self.rows), self.y] += weights[0]
        return spread


def build_population(features: np.ndarray, y: np.ndarray, K: int) -> Population:
    """Centre, scale to unit total variance, append a 1, and divide by the largest row norm."""
    x = np.ones((len(features), features.shape[1] + 1))
    body = x[:, :-1]
    body[:] = features
    centre(body)
    body /= np.sqrt(squared_norms(body).mean()) or 1.0
    x /= np.sqrt(squared_norms(x).max())
    return Population(*_in_eigenbasis(x), np.asarray(y, dtype=np.int64), K)


def centre(x: np.ndarray) -> None:
    """Divide `x` in place by its largest value, and centre each column. A missing value becomes 0."""
    empty = np.isnan(x)
    x[empty] = 0
    x /= max(x.max(), -x.min()) or 1.0  # so that no square overflows
    x -= x.sum(0) / np.maximum(len(x) - empty.sum(0), 1)
    x[empty] = 0


def squared_norms(x: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", x, x)


def gram(x: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Σ_i mass_i·x_i x_iᵀ over the rows of positive mass, with no temporary of the size of `x`."""
    total = np.zeros((x.shape[1], x.shape[1]))
    rows, step = np.flatnonzero(mass > 0), max(1, _VALUES_AT_ONCE // x.shape[1])
    for start in range(0, len(rows), step):
        chosen = rows[start : start + step]
        block = x[chosen]
        block *= np.sqrt(mass[chosen])[:, None]
        total += block.T @ block
    return total


def positive_eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of a positive semidefinite matrix that count, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > NEGLIGIBLE * values[-1]
    return values[kept], vectors[:, kept]


def _in_eigenbasis(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, width = x.shape
    if width <= rows:
        spectrum, basis = positive_eigenpairs(x.T @ x / rows)
        return x @ basis, basis, spectrum
    spectrum, basis = positive_eigenpairs(x @ x.T / rows)
    lengths = np.sqrt(rows * spectrum)
    return basis * lengths, x.T @ basis / lengths, spectrum


class DrawWeights(NamedTuple):
    """What one draw adds to an objective: an answered one to ℓ(f, s) and to ℓ(f, cl), another to ℓ(f, cl)."""

    answered_true: float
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

    def estimator(self, method: str) -> DrawWeights:
        """P + N for `cl`, and the group means P' + N' for `cl-released`."""
        if method == "cl":
            n = self.sizes[-1]
            return DrawWeights(self.rho / n, (1 - self.rho) / n, 1 / n)
        answered, none, every = (np.array(self.group_mean(group)) for group in GROUPS)
        return DrawWeights(*(answered + none - every))

    def group_mean(self, group: str) -> DrawWeights:
        """Return one term of P' + N', without its sign. An empty group adds nothing."""
        index = GROUPS.index(group)
        each = group_weights(self.rho)[index] / self.sizes[index] if self.sizes[index] else 0.0
        return (DrawWeights(each, 0, 0), DrawWeights(0, 0, each), DrawWeights(0, each, each))[index]

    def row_weights(self, weights: DrawWeights) -> np.ndarray:
        on_cl = weights.answered_cl * self.answered + weights.none_cl * self.none
        return np.stack([weights.answered_true * self.answered, on_cl])

    def unbiased(self) -> np.ndarray:
        """Return the row weights of P + N."""
        return self.row_weights(self.estimator("cl"))

    def true_labels(self) -> np.ndarray:
        """Return the row weights of the risk on the drawn rows' true labels."""
        return np.stack([(self.answered + self.none) / self.sizes[-1], np.zeros(len(self.none))])

    def signed(self, generator: np.random.Generator) -> "Sample":
        """Replace each count by the sum of as many random signs."""
        answered, none = (
            2.0 * generator.binomial(count, 0.5) - count for count in (self.answered, self.none)
        )
        return Sample(answered, none, self.rho)

    def deviations(self, limit: "Sample") -> np.ndarray:
        """Return the (3, 2, rows) row weights of R_g − R̂_g for each group."""
        return np.stack(
            [limit.row_weights(limit.group_mean(g)) - self.row_weights(self.group_mean(g)) for g in GROUPS]
        )


def group_weights(rho: float) -> np.ndarray:
    return np.array([rho, rho, rho - 1])


def expected_sample(population: Population, rho: float) -> Sample:
    """Return the expected counts of one draw, on which each estimator takes its limit."""
    answered = (population.y < population.K) / rho
    return Sample(answered / population.rows, (1 - answered) / population.rows, rho)


def true_weights(population: Population) -> np.ndarray:
    """Return the row weights of the risk R itself."""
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
