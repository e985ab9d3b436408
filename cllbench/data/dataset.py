"""A labelled data set, as every source delivers it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cllbench.data.raw import Raw

if TYPE_CHECKING:
    from cllbench.data.encoding import Encoder


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    # (rows, d), unscaled, and float32 unless that is too coarse. NaN marks an empty cell; an image is
    # flattened from (channels, h, w).
    features: np.ndarray
    # (rows,) int64 indices into `classes`.
    labels: np.ndarray
    # In sorted order; numbers sort as numbers.
    classes: tuple[str, ...]
    # (channels, height, width) where the features are pixels.
    image_shape: tuple[int, int, int] | None = None
    # (rows,) bool, where the data has a test split of its own.
    is_test: np.ndarray | None = None
    # How a table's columns, or the pictures, became the features.
    encoder: "Encoder | None" = None
    # The rows before they were encoded or resized, if they were.
    raw: Raw | None = None
    # Of texts for TF-IDF. Their features depend on the training rows, so each split adds its own.
    term_counts: Any = None
    # What became of each column, for the summary.
    notes: tuple[str, ...] = ()
