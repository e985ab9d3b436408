"""A labelled data set, as every source delivers it."""

from dataclasses import dataclass

import numpy as np

from cllbench.data.encoding import Encoder


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    # (rows, d) float32, unscaled. NaN marks an empty cell; an image is flattened from (channels, h, w).
    features: np.ndarray
    # (rows,) int64 indices into `classes`.
    labels: np.ndarray
    # In sorted order; numbers sort as numbers.
    classes: tuple[str, ...]
    # (channels, height, width) where the features are pixels.
    image_shape: tuple[int, int, int] | None = None
    # (rows,) bool, where the data has a test split of its own.
    is_test: np.ndarray | None = None
    # How a table's columns became the features.
    encoder: Encoder | None = None
