"""A labelled table taken as the whole distribution, so that every risk is an exact mean."""

from dataclasses import dataclass

import numpy as np

# An eigenvalue under this share of the largest counts as 0.
NEGLIGIBLE = 1e-12
_VALUES_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Population:
    # (rows, rank) float64 with ‖x‖ ≤ 1, in the eigenbasis of Σ = E xxᵀ. No class here sees a rotation.
    x: np.ndarray
    # The eigenvalues of Σ, ascending and positive.
    spectrum: np.ndarray
    # (rows,) classes in 0..K.
    y: np.ndarray
    K: int

    @property
    def rows(self) -> int:
        return len(self.y)

    def signs(self) -> np.ndarray:
        """(rows, K+1): +1 at a row's true class and −1 elsewhere."""
        return np.where(self.y[:, None] == np.arange(self.K + 1), 1.0, -1.0)

    def sensitive_signs(self) -> np.ndarray:
        """(K+1,): the signs of a row of the sensitive class."""
        return np.where(np.arange(self.K + 1) == self.K, 1.0, -1.0)

    def by_class(self, weights: np.ndarray) -> np.ndarray:
        """(rows, K+1): the weight on each ℓ(f, j), from row weights."""
        spread = np.zeros((self.rows, self.K + 1))
        spread[:, : len(weights) - 2], spread[:, -1] = weights[2:].T, weights[1]
        spread[np.arange(self.rows), self.y] += weights[0]
        return spread


def build_population(features: np.ndarray, y: np.ndarray, K: int) -> Population:
    """Centre, scale to unit total variance, append a 1, and divide by the largest row norm."""
    x = np.ones((len(features), features.shape[1] + 1))
    body = x[:, :-1]
    body[:] = features
    empty = np.isnan(features)
    body[empty] = 0
    body /= max(body.max(), -body.min()) or 1.0  # so that no square overflows
    body -= body.sum(0) / np.maximum(len(x) - empty.sum(0), 1)
    body[empty] = 0
    body /= np.sqrt(squared_norms(body).mean()) or 1.0
    x /= np.sqrt(squared_norms(x).max())
    return Population(*_in_eigenbasis(x), np.asarray(y, dtype=np.int64), K)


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
    """The eigenvalues of a positive semidefinite matrix that count, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > NEGLIGIBLE * values[-1]
    return values[kept], vectors[:, kept]


def _in_eigenbasis(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, width = x.shape
    if width <= rows:
        spectrum, basis = positive_eigenpairs(x.T @ x / rows)
        return x @ basis, spectrum
    spectrum, basis = positive_eigenpairs(x @ x.T / rows)
    return basis * np.sqrt(rows * spectrum), spectrum
