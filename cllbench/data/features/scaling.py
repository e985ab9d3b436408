"""Feature scaling, fitted on training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SPARSE_SHARE = 0.1
_LEAST_BLOCK_VARIANCE = 4
_TOLERATED_ROUNDING = 1e-4  # of a column's range


@dataclass(frozen=True, eq=False)
class Scaling:
    centre: np.ndarray
    multiplier: np.ndarray

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        *,
        pixels: bool = False,
        sparse: np.ndarray | None = None,
        blocks: Sequence[int] = (),
    ) -> "Scaling":
        """Centre each column, then scale a table by column and pixels by one number.

        The `sparse` columns are divided by their largest magnitude, so 0 and 1 stay one apart. `blocks` are
        the widths of the last columns, which came from texts or pictures. Each is scaled by one number, and
        varies about as much as the rest of the table together, which it would otherwise drown.
        """
        present = ~np.isnan(features)
        counts = np.maximum(present.sum(0), 1)
        centre = (features.sum(0, dtype=np.float64, where=present) / counts).astype(features.dtype)
        centred = features - centre
        centred[~present] = 0
        variance = np.einsum("ij,ij->j", centred, centred, dtype=np.float64) / counts
        if pixels:
            variance[:] = variance.mean()
        # Training says nothing about a column that never varied, so it is switched off.
        varies = variance > (8 * np.finfo(np.float64).eps * centre.astype(np.float64)) ** 2
        unit = np.sqrt(variance)
        if not pixels and sparse is not None:
            unit[sparse] = np.fmax.reduce(np.abs(features[:, sparse]))
        if not pixels and blocks:
            ends = len(unit) - sum(blocks) + np.cumsum([0, *blocks])
            others = np.flatnonzero(varies[: ends[0]])
            theirs = max(np.sum(variance[others] / unit[others] ** 2), _LEAST_BLOCK_VARIANCE)
            total = min(*blocks, theirs if len(others) else np.inf)
            for block in map(slice, ends, ends[1:]):
                unit[block] = np.sqrt(variance[block].sum() / total)
        multiplier = np.divide(1, unit, out=np.zeros_like(unit), where=varies)
        return cls(centre, multiplier.astype(features.dtype))

    @classmethod
    def judged(cls, features: np.ndarray, *, pixels: bool, blocks: Sequence[int] = ()) -> "Scaling":
        """`fit`, with these same rows telling which columns are sparse."""
        plain = features[:, : 0 if pixels else features.shape[1] - sum(blocks)]
        return cls.fit(features, pixels=pixels, sparse=sparse_columns(plain), blocks=blocks)

    def apply(self, features: np.ndarray) -> np.ndarray:
        """Scaled float32 features, with the training mean in each empty cell."""
        scaled = np.subtract(features, self.centre, dtype=self.centre.dtype)
        scaled *= self.multiplier
        scaled[np.isnan(scaled)] = 0
        return scaled.astype(np.float32, copy=False)


def sparse_columns(features: np.ndarray) -> np.ndarray:
    """The indices of the columns that hold only 0 and 1, or are nearly all 0 in a matrix that is.

    Categories and counts of words are such. Standardising would blow their rare values up.
    """
    zeros, ones, present = (np.sum(found, 0) for found in (features == 0, features == 1, ~np.isnan(features)))
    sparse = zeros + ones == present
    if (present - zeros).sum() < _SPARSE_SHARE * present.sum():
        sparse |= present - zeros < _SPARSE_SHARE * present
    return np.flatnonzero(sparse & (zeros > 0) & (zeros < present))


def narrowed(features: np.ndarray) -> np.ndarray:
    """As float32, unless that would blur a column far from zero, such as Unix times. Then as float64."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = features.astype(np.float32, copy=False)
        if np.can_cast(features.dtype, np.float32):
            return narrow
        low, high = (extreme.reduce(features).astype(np.float64) for extreme in (np.fmin, np.fmax))
        tolerance = _TOLERATED_ROUNDING * (high - low)
        far = (tolerance > 0) & (np.spacing(np.fmax(-low, high).astype(np.float32)) > tolerance)
        blurred = np.abs(narrow[:, far] - features[:, far].astype(np.float64)) > tolerance[far]
    return features.astype(np.float64, copy=False) if blurred.any() and not np.isinf(narrow).any() else narrow
