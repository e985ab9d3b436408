"""The settings of `cllbench bounds`."""

import math
from typing import Annotated, Self

from pydantic import model_validator

from cllbench import limits
from cllbench.settings import CountOrAll, Listed, Whole, Word, one_of
from theory.config import POINTS, SharedConfig, between
from theory.names import MODELS

# Two halves for the learned prior, and some rows to hold out.
LEAST_ROWS = 10
CLASSES = 1_000


class BoundsConfig(SharedConfig):
    L: Listed[Annotated[Whole, between(1, CLASSES - 1)]] = (1,)
    n: Listed[Annotated[CountOrAll, between(LEAST_ROWS, limits.VALUES)]] = (None,)
    model: Listed[Annotated[Word, one_of("model", MODELS)]] = MODELS
    seeds: Annotated[Whole, between(1, POINTS)] = 1

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        axes = (self.data, self.K, self.L, self.n, self.model)
        limits.require_at_most("cells", self.seeds * math.prod(len(set(axis)) for axis in axes), POINTS)
        return self
