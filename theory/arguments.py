"""Checks on the arguments of the public functions."""

from numbers import Integral
from typing import Any

import numpy as np

from cllbench.devices import as_array
from cllbench.errors import InputError


def require_whole(**arguments: tuple[Any, int]) -> None:
    """Each argument comes with its least value."""
    for name, (value, least) in arguments.items():
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number of {least} or more, got {value!r}")


def finite_array(values: Any, name: str) -> np.ndarray:
    array = as_array(values)
    if array.ndim == 0 or array.size == 0 or array.dtype.kind not in "iufb" or not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers, in at least one row")
    return array
