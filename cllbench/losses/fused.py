"""The fused CPU kernel: each loss and its gradient in one pass, for the trainer and the public losses alike.

`outputs` and `gradient` are float32, (rates, cells, K+1, rows), with any strides. The caller owns every
buffer. Importing this module compiles it, or loads what an earlier process compiled.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

from cllbench.files import file_hash
from cllbench.identity import content_key
from cllbench.losses import simd, tiles
from cllbench.losses.plain import PHI_CODES
from cllbench.losses.simd import FLOAT_BYTES, LANES, at_least, broadcast, if_equal, if_less, multiply_add
from cllbench.losses.tiles import Tile, get, put
from cllbench.messages import warn

_SQUARE, _LOGISTIC, _HINGE, _SIGMOID = map(PHI_CODES.get, ("square", "logistic", "hinge", "sigmoid"))
# So many rows are summed in float32 before their sum joins one in float64.
_BLOCK = 256
# A product of so many factors up to 2 is far from overflow.
_MOST_FACTORS = 64
# Below this, the likelihood is found again with the greatest possible class as its reference.
_LEAST_LIKELIHOOD = 1e-15
_STACK = "f4[:, :, :, :]"
# The gradient, totals, row values and workspace.
_BUFFERS = f"{_STACK}, f4[:, :, :], f4[:, :, :], f4[:, ::1], f4[:, :, ::1]"
# Numba's cache knows only this file, though the code of these others is compiled into it.
_INLINED_CODE = content_key([file_hash(Path(str(m.__file__))).hex() for m in (simd, tiles)], PHI_CODES)[:12]


def workspace(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Allocate one thread's four numbers for each row of a block, and its four scratch tiles."""
    return np.zeros((4, _BLOCK), np.float32), np.empty((4, classes, LANES), np.float32)


def _compiled(signature: str) -> Callable[[Callable[..., Any]], Any]:
    def compile(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_INLINED_CODE}"  # The cache's files are named after this.
        try:
            return njit(signature, nogil=True, cache=True, **simd.OPTIONS)(function)
        except (RuntimeError, OSError) as error:
            warn(f"the compiled kernel cannot be kept ({error}); set NUMBA_CACHE_DIR to a writable folder")
            return njit(signature, nogil=True, **simd.OPTIONS)(function)

    return compile


@simd.inlined
def _first_lanes(vector: Any, count: int) -> Any:
    return if_less(simd.lanes(), count, vector, 0)


@simd.inlined
def _margin(phi: int, f: Any) -> Any:
    """Return φ(−f), φ(f) − φ(−f) and their derivatives. The logistic φ(−f) lacks the log of a fifth value."""
    if phi == _SQUARE:
        shifted = f + 1
        return shifted * shifted, shifted + shifted, f * -4, broadcast(-4), f
    if phi == _HINGE:
        rest, as_target = at_least(f + 1, 0), at_least(1 - f, 0)
        on_rest = if_less(0, rest, 1, 0)
        return rest, on_rest, as_target - rest, if_less(0, as_target, -1, 0) - on_rest, f
    small = simd.exp(0 - simd.absolute(f))
    upper = 1 / (small + 1)
    lower = small * upper
    sigmoid = if_less(f, 0, lower, upper)
    if phi == _LOGISTIC:
        return at_least(f, 0), sigmoid, 0 - f, broadcast(-1), small + 1
    derivative = lower * upper
    return sigmoid, derivative, multiply_add(sigmoid, -2, 1), derivative * -2, f


@simd.inlined
def _risk_tile(phi: int, source: Tile, target: Tile, rows: Any, offsets: np.ndarray, scalars: Any) -> Any:
    """Return each row's term of P + N, and of N. ℓ(f, y) is Σ_j φ(−f_j), with the term of y swapped."""
    K, (answers, u, v), (offset_sum, p_factor, n_factor) = len(offsets), rows, scalars
    on_rest = (u - offset_sum) * p_factor + v * n_factor
    rest, swaps, product, label = broadcast(0), broadcast(0), broadcast(1), broadcast(0)
    for first in range(0, K, _MOST_FACTORS):
        if phi == _LOGISTIC and first:
            rest, product = rest + simd.log(product), broadcast(1)
        for j in range(first, min(K, first + _MOST_FACTORS)):
            tiles.look_ahead(source, j)
            tiles.look_ahead(target, j)
            rest_term, derivative, swap, swap_derivative, factor = _margin(phi, get(source, j))
            weight = if_equal(answers, label, u, 0) - offsets[np.uint64(j)]
            put(target, j, multiply_add(on_rest, derivative, weight * p_factor * swap_derivative))
            rest, swaps = rest + rest_term, multiply_add(weight, swap, swaps)
            product, label = product * factor, label + 1
    rest_term, derivative, swap, swap_derivative, factor = _margin(phi, get(source, K))
    put(target, K, multiply_add(on_rest, derivative, v * n_factor * swap_derivative))
    rest += rest_term + simd.log(product * factor) if phi == _LOGISTIC else rest_term
    # Not as P + N, whose parts of opposite sign would make a NaN of an overflow.
    return multiply_add(u - offset_sum + v, rest, multiply_add(v, swap, swaps)), v * (rest + swap)


@simd.inlined
def _risk_rows(
    phi: int, source: np.ndarray, target: np.ndarray, offsets: np.ndarray, scalars: Any, workspace: Any
) -> tuple[float, float]:
    """Sum P + N and N over a block. The block holds each row's answer, u and v, and gets its value."""
    (block, scratch), total, N = workspace, broadcast(0), broadcast(0)
    answers, u, v, values = tiles.spaced(tiles.address_of(block), _BLOCK * FLOAT_BYTES)[:4]
    for row in range(0, source.shape[1], LANES):
        at, left = row * FLOAT_BYTES, source.shape[1] - row
        rows = simd.load(answers + at), simd.load(u + at), simd.load(v + at)
        places = tiles.read(source, row, scratch[0]), tiles.place(target, row, scratch[1])
        terms, N_terms = _risk_tile(phi, *places, rows, offsets, scalars)
        tiles.write(target, row, scratch[1])
        simd.store(values + at, terms)
        total, N = total + _first_lanes(terms, left), N + _first_lanes(N_terms, left)
    return simd.lane_sum(total), simd.lane_sum(N)


@simd.called
def _risk_block(phi: int, *arguments: Any) -> tuple[float, float]:
    # With φ a constant, each copy of the loop is free of branches.
    if phi == _SQUARE:
        return _risk_rows(_SQUARE, *arguments)
    if phi == _LOGISTIC:
        return _risk_rows(_LOGISTIC, *arguments)
    return _risk_rows(_HINGE, *arguments) if phi == _HINGE else _risk_rows(_SIGMOID, *arguments)


@simd.called
def _look_up(answers: np.ndarray, weights: np.ndarray, block: np.ndarray) -> bool:
    """Fill `block` with each row's answer, u and v, and return whether every answer lies in 0..K."""
    K, highest = np.uint64(weights.shape[1] - 1), np.uint64(0)
    for i in range(np.uint64(len(answers))):
        highest, answer = max(highest, np.uint64(answers[i])), min(np.uint64(answers[i]), K)
        block[0, i], block[1, i], block[2, i] = weights[0, answer], weights[1, answer], weights[2, answer]
    return bool(highest <= K)


@_compiled(f"b1(i8, {_STACK}, i8[:, :], f4[:, :, :], f4[:, :], f4[:, :], f4, i8, {_BUFFERS})")
def risk(
    phi: int,
    outputs: np.ndarray,
    answers: np.ndarray,
    by_answer: np.ndarray,
    by_group: np.ndarray,
    corrections: np.ndarray,
    scale: float,
    sign: int,
    gradient: np.ndarray,
    totals: np.ndarray,
    row_values: np.ndarray,
    block: np.ndarray,
    scratch: np.ndarray,
) -> bool:
    """Fill `gradient`, `totals` (2, rates, cells) with the value and N, and `row_values` unless it is empty.

    `phi` is one of PHI_CODES, and `answers` is (cells, rows). The next three are `RiskWeights`, with
    `scale` in place of 1/rows. For a part of a batch, `sign` is that of the whole batch's N; else it is 0.
    Returns whether every answer lies in 0..K.
    """
    rates, cells, classes, rows = outputs.shape
    # For each answer: itself, u, v, and the offset of its class.
    weights = scratch[3].reshape(LANES, classes)
    K, is_valid = classes - 1, True
    for cell in range(cells):
        cell_answers, answered, offset_sum = answers[cell], 0, np.float32(0)
        for i in range(rows if by_group[cell, 0] else 0):
            answered += cell_answers[i] != K
        for j in range(classes):
            weights[0, j], is_none = j, int(j == K)
            for part in range(3):
                weights[1 + part, j] = by_answer[cell, part, j] * scale
            weights[1 + is_none, j] += by_group[cell, is_none] / max(
                rows - answered if is_none else answered, 1
            )
            offset_sum += weights[3, j]
        for rate in range(rates):
            # The gradient is found as if N were not negative, and again if it was.
            negative, one = sign < 0, np.float32(1)
            for attempt in range(2):
                p_factor, n_factor = (corrections[cell, 1], corrections[cell, 2]) if negative else (one, one)
                scalars = offset_sum, p_factor, n_factor
                total = N = 0.0
                for start in range(0, rows, _BLOCK):
                    stop = min(rows, start + _BLOCK)
                    if rows > _BLOCK or rate == attempt == 0:
                        is_valid &= _look_up(cell_answers[start:stop], weights, block)
                    matrices = outputs[rate, cell, :, start:stop], gradient[rate, cell, :, start:stop]
                    sums = _risk_block(phi, *matrices, weights[3, :K], scalars, (block, scratch))
                    total, N = total + sums[0], N + sums[1]
                    for row in range(start, stop if row_values.size else 0):
                        row_values[rate, cell, row] = block[3, row - start]
                negative = negative if sign else N < 0
                if sign or not negative or corrections[cell, 1] == corrections[cell, 2] == 1:
                    break
            if negative and corrections[cell, 0] != 1 and np.isfinite(total):
                total += (corrections[cell, 0] - 1) * N
            totals[0, rate, cell], totals[1, rate, cell] = total, N
    return is_valid


@simd.inlined
def _candidates(tile: Tile, K: int, answers: Any) -> bool:
    """Turn shown labels into 1 for each class that a row could be. Return whether each answer was shown."""
    none = found = if_equal(answers, K, 1, 0)
    label = broadcast(0)
    for j in range(K):
        was_shown = get(tile, j)
        put(tile, j, if_equal(answers, label, 1, if_less(0, was_shown, 0, none)))
        found, label = found + if_equal(answers, label, was_shown, 0), label + 1
    put(tile, K, none)
    return not simd.any_less(found, 1)


@simd.inlined
def _likelihood_tile(source: Tile, target: Tile, weights: Tile, classes: int, scale: Any) -> Any:
    """Return each row's −ln Σ_j w_j·softmax(f)_j. The weights may be overwritten."""
    highest, total, kept = get(source, 0), broadcast(0), broadcast(0)
    for j in range(1, classes):
        highest = at_least(highest, get(source, j))
    for j in range(classes):
        tiles.look_ahead(source, j)
        tiles.look_ahead(target, j)
        power = simd.exp(get(source, j) - highest)
        put(target, j, power)
        total, kept = total + power, kept + power * get(weights, j)
    if simd.any_less(kept, _LEAST_LIKELIHOOD):
        reference, kept = broadcast(-np.inf), broadcast(0)
        for j in range(classes):
            reference = if_less(0, get(weights, j), at_least(reference, get(source, j)), reference)
        for j in range(classes):
            put(weights, j, simd.exp(0 - simd.absolute(get(source, j) - reference)) * get(weights, j))
            kept += get(weights, j)
        for j in range(classes):
            put(target, j, (get(target, j) / total - get(weights, j) / kept) * scale)
    else:
        reference, prior, posterior = highest, scale / total, scale / kept
        for j in range(classes):
            put(target, j, get(target, j) * (prior - posterior * get(weights, j)))
    return simd.log(total / kept) + (highest - reference)


@_compiled(f"b1({_STACK}, {_STACK}, i8[:, :], u1[:, :, :], f4[:], {_BUFFERS})")
def likelihood(
    outputs: np.ndarray,
    weights: np.ndarray,
    picks: np.ndarray,
    shown: np.ndarray,
    scales: np.ndarray,
    gradient: np.ndarray,
    totals: np.ndarray,
    row_values: np.ndarray,
    block: np.ndarray,
    scratch: np.ndarray,
) -> bool:
    """Fill `gradient`, `totals[0]` and, unless it is empty, `row_values`, all times a cell's scale.

    Given `weights` (rates, cells, n, K+1), `picks` (cells, rows) says which of them each row has. Given
    `shown` (cells, K, rows) in their place, `picks` holds the answers. Returns whether each answer was shown.
    """
    rates, cells, classes, rows = outputs.shape
    answers, values = tiles.spaced(tiles.address_of(block), _BLOCK * FLOAT_BYTES)[:2]
    is_valid, weight_tile = True, tiles.as_tile(scratch[2])
    for cell in range(cells):
        cell_picks, sets, scale = picks[cell], shown[cell], scales[cell]
        for rate in range(rates):
            source, target, table, total = outputs[rate, cell], gradient[rate, cell], weights[rate, cell], 0.0
            for start in range(0, rows, _BLOCK):
                stop, block_total = min(rows, start + _BLOCK), broadcast(0)
                for i in range(np.uint64(_BLOCK if shown.size else 0)):
                    block[0, i] = cell_picks[min(np.uint64(start) + i, np.uint64(rows - 1))]
                for row in range(start, stop, LANES):
                    at = (row - start) * FLOAT_BYTES
                    if shown.size:
                        tiles.read_bytes(sets, row, scratch[2])
                        is_valid &= _candidates(weight_tile, classes - 1, simd.load(answers + at))
                    else:
                        tiles.gather(table, cell_picks, row, scratch[2])
                    places = tiles.read(source, row, scratch[0]), tiles.place(target, row, scratch[1])
                    losses = _likelihood_tile(*places, weight_tile, classes, scale)
                    tiles.write(target, row, scratch[1])
                    simd.store(values + at, losses)
                    block_total += _first_lanes(losses, stop - row)
                total += simd.lane_sum(block_total)
                for row in range(start, stop if row_values.size else 0):
                    row_values[rate, cell, row] = block[1, row - start] * scale
            totals[0, rate, cell] = total * scale
    return is_valid
