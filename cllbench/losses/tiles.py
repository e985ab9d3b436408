"""Tiles: eight rows of a (classes, rows) matrix, with each class as one vector.

With rows innermost in memory a tile is used where it lies. With classes innermost it is transposed through a
scratch tile, a (classes, 8) array. Anything else is copied value by value.
"""

from typing import Any

import numpy as np

from cllbench.losses.simd import (
    FLOAT_BYTES,
    LANES,
    VECTOR_BYTES,
    called,
    inlined,
    load,
    load_bytes,
    prefetch,
    store,
    transposed,
)

# Its address, the step from one class to the next, and the address of the memory that will be wanted next.
Tile = tuple[int, int, int]


@inlined
def address_of(array: np.ndarray) -> Any:
    return np.intp(array.ctypes.data)


@inlined
def get(tile: Tile, j: int) -> Any:
    return load(tile[0] + j * tile[1])


@inlined
def put(tile: Tile, j: int, vector: Any) -> None:
    store(tile[0] + j * tile[1], vector)


@inlined
def look_ahead(tile: Tile, j: int) -> None:
    """Fetch class j of the next tile's memory, while this tile's arithmetic runs."""
    prefetch(tile[2] + j * VECTOR_BYTES)


@inlined
def as_tile(scratch: np.ndarray) -> Tile:
    return address_of(scratch), VECTOR_BYTES, address_of(scratch)


@inlined
def spaced(start: int, step: int) -> Any:
    half = start + 4 * step
    return (
        start,
        start + step,
        start + 2 * step,
        start + 3 * step,
        half,
        half + step,
        half + 2 * step,
        half + 3 * step,
    )


@inlined
def _transpose(sources: Any, source_offset: int, loader: Any, targets: Any, target_offset: int) -> None:
    """Transpose an 8 × 8 block, from eight addresses to eight others."""
    columns = transposed((
        loader(sources[0] + source_offset), loader(sources[1] + source_offset),
        loader(sources[2] + source_offset), loader(sources[3] + source_offset),
        loader(sources[4] + source_offset), loader(sources[5] + source_offset),
        loader(sources[6] + source_offset), loader(sources[7] + source_offset),
    ))  # fmt: skip
    for lane in range(LANES):
        store(targets[lane] + target_offset, columns[lane])


@inlined
def _transpose_rows(rows: Any, classes: int, loader: Any, size: int, scratch: np.ndarray) -> None:
    """Transpose eight rows of eight or more adjacent values. The last block overlaps the one before."""
    for block in range(0, classes, LANES):
        first = min(block, classes - LANES)
        _transpose(
            rows, first * size, loader, spaced(address_of(scratch), VECTOR_BYTES), first * VECTOR_BYTES
        )


@called
def _copy(source: np.ndarray, source_row: int, target: np.ndarray, target_row: int) -> None:
    """Copy up to eight rows. Where the source ends first, its last row repeats."""
    for lane in range(min(LANES, target.shape[1] - target_row)):
        origin, place = np.uint64(min(source_row + lane, source.shape[1] - 1)), np.uint64(target_row + lane)
        for j in range(np.uint64(len(source))):
            target[j, place] = source[j, origin]


@inlined
def _lies_in_place(matrix: np.ndarray, row: int) -> bool:
    return row + LANES <= matrix.shape[1] and matrix.strides[1] == FLOAT_BYTES


@inlined
def _transposes(matrix: np.ndarray, row: int) -> bool:
    return row + LANES <= matrix.shape[1] and matrix.strides[0] == matrix.itemsize and len(matrix) >= LANES


@inlined
def place(matrix: np.ndarray, row: int, scratch: np.ndarray) -> Tile:
    """Return where the tile at `row` is worked on."""
    address = address_of(matrix) + row * matrix.strides[1]
    if _lies_in_place(matrix, row):
        return address, matrix.strides[0], address
    return address_of(scratch), VECTOR_BYTES, address + LANES * matrix.strides[1]


@inlined
def read(matrix: np.ndarray, row: int, scratch: np.ndarray) -> Tile:
    if not _lies_in_place(matrix, row):
        if _transposes(matrix, row):
            rows = spaced(address_of(matrix) + row * matrix.strides[1], matrix.strides[1])
            _transpose_rows(rows, len(matrix), load, FLOAT_BYTES, scratch)
        else:
            _copy(matrix, row, scratch, 0)
    return place(matrix, row, scratch)


@inlined
def write(matrix: np.ndarray, row: int, scratch: np.ndarray) -> None:
    """Put the tile at `place` back into the matrix, once it is filled."""
    if not _lies_in_place(matrix, row):
        if _transposes(matrix, row):
            rows = spaced(address_of(matrix) + row * matrix.strides[1], matrix.strides[1])
            for block in range(0, len(matrix), LANES):
                first, tile = min(block, len(matrix) - LANES), spaced(address_of(scratch), VECTOR_BYTES)
                _transpose(tile, first * VECTOR_BYTES, load, rows, first * FLOAT_BYTES)
        else:
            _copy(scratch, 0, matrix, row)


@inlined
def read_bytes(matrix: np.ndarray, row: int, scratch: np.ndarray) -> None:
    """Read from a matrix of bytes into the scratch tile."""
    if _transposes(matrix, row):
        rows = spaced(address_of(matrix) + row * matrix.strides[1], matrix.strides[1])
        _transpose_rows(rows, len(matrix), load_bytes, 1, scratch)
    else:
        _copy(matrix, row, scratch, 0)


@inlined
def gather(table: np.ndarray, indices: np.ndarray, row: int, scratch: np.ndarray) -> None:
    """Copy the rows of an (n, classes) table that `indices` names from `row` on into the scratch tile."""
    if row + LANES <= len(indices) and table.strides[1] == FLOAT_BYTES and table.shape[1] >= LANES:
        start, step, ids = address_of(table), table.strides[0], indices[row:]
        rows = (
            start + step * ids[0], start + step * ids[1], start + step * ids[2], start + step * ids[3],
            start + step * ids[4], start + step * ids[5], start + step * ids[6], start + step * ids[7],
        )  # fmt: skip
        _transpose_rows(rows, table.shape[1], load, FLOAT_BYTES, scratch)
    else:
        for lane in range(LANES):
            index = np.uint64(indices[min(row + lane, len(indices) - 1)])
            for j in range(np.uint64(table.shape[1])):
                scratch[j, lane] = table[index, j]
