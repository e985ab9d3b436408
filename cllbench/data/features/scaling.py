"""Feature scaling, fitted on training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

_SPARSE_SHARE = 0.1
_LEAST_BLOCK_VARIANCE = 4
_TOLERATED_ROUNDING = 1e-4  # of a column's range


@dataclass(frozen=True, eq=False)
class Scaling:
    centre: np.ndarray
    multiplier: np.ndarray

    def apply(self, features: np.ndarray) -> np.ndarray:
        """Return scaled float32 features, with the training mean in each empty cell."""
        scaled = np.subtract(features, self.centre, dtype=self.centre.dtype)
        scaled *= self.multiplier
        scaled[np.isnan(scaled)] = 0
        return scaled.astype(np.float32, copy=False)

    def black_and_white(self, pixels: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
        """Return the scaled features of a black image and a white one, for these unscaled training rows."""
        extremes = np.repeat(pixel_span(pixels), len(self.centre)).reshape(2, -1)
        return self.apply(extremes).reshape(2, *image_shape)


class _Unscaled(Scaling):
    def apply(self, features: np.ndarray) -> np.ndarray:
        return features


@dataclass(frozen=True, eq=False)
class ScalingRule:
    """How a matrix's columns are scaled once they are centred. By default each is standardised."""

    # Whether all are divided by one number, as suits columns of one unit.
    shared: bool = False
    # The columns that are divided by their largest magnitude, so that 0 and 1 stay one apart.
    sparse: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    # The widths of the last columns, which came from texts or pictures. Each block is scaled by one number,
    # and varies about as much as the rest of the table together, which it would otherwise drown.
    blocks: Sequence[int] = ()
    # If given, the columns are so many channels of an image, each with one centre and one multiplier.
    channels: int | None = None
    # Whether the features stay as they were read, with their gaps.
    as_read: bool = False

    @classmethod
    def of(cls, plain: np.ndarray, blocks: Sequence[int] = (), shared: bool | None = None) -> "ScalingRule":
        """Choose the rule from the `plain` columns, which precede the blocks, unless `shared` is given."""
        if shared is None:
            shared = not blocks and _share_a_range(plain)
        return cls(shared=True) if shared else cls(sparse=_sparse_columns(plain), blocks=blocks)

    def fit(self, features: np.ndarray) -> Scaling:
        if self.as_read:
            return _Unscaled(np.zeros(features.shape[1]), np.ones(features.shape[1]))
        if self.channels:
            planes = np.split(features, self.channels, axis=1)
            fitted = [ScalingRule().fit(plane.reshape(-1, 1)) for plane in planes]
            centres = np.concatenate([scaling.centre for scaling in fitted])
            multipliers = np.concatenate([scaling.multiplier for scaling in fitted])
            return Scaling(centres.repeat(planes[0].shape[1]), multipliers.repeat(planes[0].shape[1]))
        present = ~np.isnan(features)
        counts = np.maximum(present.sum(0), 1)
        centre = (features.sum(0, dtype=np.float64, where=present) / counts).astype(features.dtype)
        centred = features - centre
        centred[~present] = 0
        variance = np.einsum("ij,ij->j", centred, centred, dtype=np.float64) / counts
        if self.shared:
            variance[:] = variance.mean()
        # Training says nothing about a column that never varied, so it is switched off.
        varies = variance > (8 * np.finfo(np.float64).eps * centre.astype(np.float64)) ** 2
        unit = np.sqrt(variance)
        unit[self.sparse] = np.fmax.reduce(np.abs(features[:, self.sparse]))
        if self.blocks:
            ends = len(unit) - sum(self.blocks) + np.cumsum([0, *self.blocks])
            others = np.flatnonzero(varies[: ends[0]])
            others_variance = max(np.sum(variance[others] / unit[others] ** 2), _LEAST_BLOCK_VARIANCE)
            total = min(*self.blocks, others_variance if len(others) else np.inf)
            for block in map(slice, ends, ends[1:]):
                unit[block] = np.sqrt(variance[block].sum() / total)
        multiplier = np.divide(1, unit, out=np.zeros_like(unit), where=varies)
        return Scaling(centre, multiplier.astype(features.dtype))


def fit_scaling(features: np.ndarray, blocks: Sequence[int] = (), shared: bool | None = None) -> Scaling:
    """Choose the rule and fit it, both on these rows."""
    return ScalingRule.of(features[:, : features.shape[1] - sum(blocks)], blocks, shared).fit(features)


def pixel_span(pixels: np.ndarray) -> tuple[float, float]:
    """Return the values of black and white: 0 and 1, or the pixels' extremes where they lie beyond."""
    lowest, highest = (extreme.reduce(pixels, axis=None) for extreme in (np.fmin, np.fmax))
    return float(np.fmin(0, lowest)), float(np.fmax(1, highest))


def _share_a_range(features: np.ndarray) -> bool:
    """Tell whether most columns that vary span one and the same range, as pixels or ratings do.

    Such columns have one unit. Scaling each by itself would blow up the few that hardly vary. Columns of
    two values, such as one-hot categories, say nothing about units and do not count towards the majority.
    """
    lowest, highest = np.fmin.reduce(features), np.fmax.reduce(features)
    varies = highest > lowest
    if varies.sum() < 2:
        return False
    low, high = lowest[varies].min(), highest[varies].max()
    graded = ((features > low) & (features < high)).any(0)
    return bool(np.mean(((lowest == low) & (highest == high) & graded)[varies]) > 0.5)


def _sparse_columns(features: np.ndarray) -> np.ndarray:
    """Return the indices of the columns that hold only 0 and 1, or are nearly all 0 in a matrix that is.

    Categories and counts of words are such. Standardising would blow their rare values up.
    """
    zeros, ones, present = (np.sum(found, 0) for found in (features == 0, features == 1, ~np.isnan(features)))
    sparse = zeros + ones == present
    if (present - zeros).sum() < _SPARSE_SHARE * present.sum():
        sparse |= present - zeros < _SPARSE_SHARE * present
    return np.flatnonzero(sparse & (zeros > 0) & (zeros < present))


def narrowed(features: np.ndarray) -> np.ndarray:
    """Return float32, or float64 if float32 would blur a column far from zero, such as Unix times."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = features.astype(np.float32, copy=False)
        if np.can_cast(features.dtype, np.float32):
            return narrow
        low, high = (extreme.reduce(features).astype(np.float64) for extreme in (np.fmin, np.fmax))
        tolerance = _TOLERATED_ROUNDING * (high - low)
        far = (tolerance > 0) & (np.spacing(np.fmax(-low, high).astype(np.float32)) > tolerance)
        blurred = np.abs(narrow[:, far] - features[:, far].astype(np.float64)) > tolerance[far]
    return features.astype(np.float64, copy=False) if blurred.any() and not np.isinf(narrow).any() else narrow
