"""Checking the sizes and chances that a design is given."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from cllbench.errors import InputError

# Chances that were held in float32 sum to L only this closely.
_SUM_TOLERANCE = 1e-6
ROUNDING = 1e-12


class MeanSize(float):
    """The L of sets of unequal size. It remembers the sizes, so that `L=labels.L` states them again."""

    counts: tuple[tuple[int, int], ...]


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def checked_size_counts(L: Any, K: int) -> tuple[tuple[int, int], ...]:
    if type(L) is int and 1 <= L <= K:
        return ((L, 1),)
    if isinstance(L, MeanSize):
        counts = dict(L.counts)
    else:
        sizes = L.tolist() if hasattr(L, "tolist") else L
        is_list = isinstance(sizes, Iterable) and not isinstance(sizes, str | Mapping)
        sizes = list(sizes) if is_list else [sizes]
        counts = Counter(sizes) if all(map(is_whole, sizes)) else {}
    if not counts or min(counts) < 1 or max(counts) > K:
        got = repr(next((size for size in counts if not 1 <= size <= K), L))[:60]
        raise InputError(f"L must be a whole number in 1..K = 1..{K}, or a list of such sizes, got {got}")
    divisor = math.gcd(*counts.values())
    return tuple(sorted((int(size), count // divisor) for size, count in counts.items()))


def checked_chances(chances: Any, K: int, counts: tuple[tuple[int, int], ...]) -> tuple[float, ...] | None:
    """Check `chances` and rid them of rounding. Return None if they are all equal, as they are by default."""
    if chances is None:
        return None
    values = np.array(chances.tolist() if hasattr(chances, "tolist") else chances, dtype=object)
    if values.shape != (K,) or not all(isinstance(value, Real) for value in values):
        raise InputError(f"chances must be K = {K} numbers, one for each label")
    values, (L, _) = values.astype(float), counts[0]
    valid = (values > 0) & (values <= 1 + _SUM_TOLERANCE)
    if not valid.all():
        label = int(valid.argmin())
        raise InputError(f"chances must lie in (0, 1], but label {label} has a chance of {values[label]:g}")
    if len(counts) > 1:
        raise InputError("chances need sets of one size, so L cannot be a list of several")
    if abs(values.sum() - L) > _SUM_TOLERANCE * L:
        raise InputError(f"chances must sum to L = {L}, but they sum to {values.sum():.7g}")
    if np.ptp(values) <= ROUNDING or L == K:
        return None
    # A chance of 1 must stay 1, or a set could come out one label short.
    excess = values.sum() - L
    if excess > ROUNDING:
        values = values.clip(max=1)
        values[values < 1] *= 1 - (values.sum() - L) / values[values < 1].sum()
    elif excess < -ROUNDING:
        values = values.clip(max=1)
        values += (1 - values) * (L - values.sum()) / (K - values.sum())
    return tuple(values.clip(max=1).tolist())
