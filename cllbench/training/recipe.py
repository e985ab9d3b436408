"""How a model is trained, and the checks of it that `run` and the survey share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from cllbench import limits
from cllbench.errors import InputError

DEFAULT_WIDTH = 128
SCHEDULES = ("cosine", "step", "constant")
SELECTION_RULES = ("caught", "answers", "likelihood")

# How the name begins of a curve that a method logged itself.
LOGGED = "log."


class OptimizerDefaults(NamedTuple):
    rates: tuple[float, ...]
    rates_for_images: tuple[float, ...]
    weight_decay: float


OPTIMIZERS = {
    "adamw": OptimizerDefaults((1e-3, 1e-2), (3e-4, 2e-3), 0.01),
    "sgd": OptimizerDefaults((0.01, 0.1), (0.003, 0.03), 1e-4),
    "adadelta": OptimizerDefaults((0.2, 1.0), (0.2, 1.0), 0.0),
}


@dataclass(frozen=True)
class Recipe:
    epochs: int = 100
    rates: tuple[float, ...] = OPTIMIZERS["adamw"].rates
    batch_size: int = 256
    weight_decay: float = OPTIMIZERS["adamw"].weight_decay
    precision: str = "fp32"
    augment: bool = False
    optimizer: str = "adamw"
    schedule: str = "cosine"
    # `caught` and `answers` differ only in the validation labels that the trainer is given.
    select: str = "likelihood"
    # The rest change results by rounding at most.
    compile: bool = False
    graphs: bool = False
    # Whether a user's loss runs on all its trials at once.
    vmap: bool = False
    chunk_rows: int | None = None


def _count(most: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if not isinstance(value, Integral) or not 1 <= int(value) <= most:
            raise InputError(f"must be a whole number from 1 to the limit of {most:,}, got {value!r}")
        return int(value)

    return check


def _rates(value: Any) -> tuple[float, ...]:
    rates = tuple(np.ravel(value).tolist())
    if not 1 <= len(rates) <= limits.RATES:
        raise InputError(f"must be from 1 number to the limit of {limits.RATES}, got {len(rates):,}")
    if not all(isinstance(rate, Real) and 0 < float(rate) < math.inf for rate in rates):
        raise InputError(f"must be positive numbers, got {value!r}")
    return tuple(map(float, rates))


def _weight_decay(value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"must be 0 or more, got {value!r}")
    return float(value)


# By the setting's name. Each returns the value to use, or raises an error for the caller to put a name to.
CHECKS: dict[str, Callable[[Any], Any]] = {
    "epochs": _count(limits.EPOCHS),
    "lr": _rates,
    "width": _count(limits.WIDTH),
    "batch_size": _count(limits.VALUES),
    "weight_decay": _weight_decay,
}
