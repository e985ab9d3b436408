"""Rows as they were before any encoder. Their order and hash decide the splits, whatever encodes them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from cllbench.data.pictures import pixels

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
        """Of rows that agree before byte `start`. Only those that tie on the next bytes are read again."""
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
