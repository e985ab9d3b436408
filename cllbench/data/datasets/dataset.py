"""A labelled data set, as every source delivers it.

Its raw rows are as they were before any encoder. Their order and hash decide the splits.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from cllbench.data.features.encoding import Encoder
from cllbench.data.features.pictures import pixels

_HASHED_ROWS = 4096
_BYTES_AT_ONCE = 1 << 26


class RawMatrix:
    """Matrices side by side, each of any type."""

    def __init__(self, *matrices: np.ndarray, image_shape: tuple[int, int, int] | None = None) -> None:
        self.image_shape = image_shape
        parts = [np.ascontiguousarray(matrix).view(np.uint8) for matrix in matrices if matrix.size]
        self._bytes = parts[0] if len(parts) == 1 else np.hstack(parts)

    def order(self) -> np.ndarray:
        return np.argsort(self._bytes.view(f"V{self._bytes.shape[1]}")[:, 0], kind="stable")

    def distinct_rows(self) -> int:
        return len({hash(row.tobytes()) for row in self._bytes})

    def chunks(self, rows: np.ndarray) -> Iterator[bytes]:
        for start in range(0, len(rows), _HASHED_ROWS):
            yield self._bytes[rows[start : start + _HASHED_ROWS]].tobytes()


class RawPixels:
    """As the `RawMatrix` of the pixels of files of one shape, without holding that matrix."""

    def __init__(self, paths: Sequence[Path], shape: tuple[int, int, int]) -> None:
        self._paths, self.image_shape, self._size = paths, shape, 4 * int(np.prod(shape))

    def order(self) -> np.ndarray:
        return np.array(list(self._sorted(range(len(self._paths)), 0)))

    def chunks(self, rows: np.ndarray) -> Iterator[bytes]:
        return map(self._bytes, rows)

    def _bytes(self, row: int) -> bytes:
        return pixels(self._paths[row], self.image_shape[0]).tobytes()

    def _sorted(self, rows: Sequence[int], start: int) -> Iterator[int]:
        """Sort rows that agree before byte `start`. Only those that tie on the next bytes are read again."""
        if len(rows) == 1 or start >= self._size:
            yield from rows
            return
        end = start + max(1, _BYTES_AT_ONCE // len(rows))
        keys = {row: self._bytes(row)[start:end] for row in rows}
        ties = [list(tied) for _, tied in groupby(sorted(rows, key=keys.__getitem__), keys.__getitem__)]
        keys.clear()
        for tied in ties:
            yield from self._sorted(tied, end)


def hash_matrix(hashes: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashes), np.uint8).reshape(len(hashes), -1)


Raw = RawMatrix | RawPixels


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
    encoder: Encoder | None = None
    # The rows before they were encoded or resized, if they were.
    raw: Raw | None = None
    # Of texts for TF-IDF. Their features depend on the training rows, so each split adds its own.
    term_counts: Any = None
    # What became of each column, for the summary.
    notes: tuple[str, ...] = ()
    # (rows,) indices into `classes`: what each respondent takes for their class, where that is given.
    respondent_labels: np.ndarray | None = None
    # The class of each code, where a file names its codes.
    class_codes: Mapping[str, str] = field(default_factory=dict)
    # Each row's text or picture, under "texts" or "pictures", for an encoder that is fine-tuned.
    items: Mapping[str, Sequence[Any]] = field(default_factory=dict)
