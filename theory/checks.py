"""Checks on the arguments of the public functions."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from cllbench.errors import InputError
from cllbench.mechanism.labels import as_array
from theory.config import LEAST_B, MOST_B

_LARGEST_VALUE = 1e100  # so that no square overflows


def require_whole(**arguments: tuple[Any, int]) -> None:
    """Refuse an argument that is not whole, or is too small. Each comes paired with its least value."""
    for name, (value, least) in arguments.items():
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number of {least} or more, got {value!r}")


def require_norm_limit(B: object) -> None:
    if not isinstance(B, Real) or not LEAST_B <= float(B) <= MOST_B:
        raise InputError(f"B must be a number from {LEAST_B:g} to {MOST_B:g}, got {B!r}")


def finite_array(values: Any, name: str) -> np.ndarray:
    array = as_array(values)
    if array.ndim == 0 or array.size == 0 or array.dtype.kind not in "iufb" or not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers, in at least one row")
    if max(float(array.max()), -float(array.min())) > _LARGEST_VALUE:
        raise InputError(f"{name} holds a value past the limit of {_LARGEST_VALUE:g}")
    return array
