"""The settings of `cllbench theory` and `cllbench bounds`, and the limits on them."""

import math
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from cllbench import limits
from cllbench.data.tables.options import Reading
from cllbench.fields import DEFAULT_OUT, CountOrAll, Listed, Number, OutputFolder, Whole, Word, one_of
from theory.claims import CLASSES, METHODS, MODELS, OTHER_METHODS, PHIS

POINTS = 10_000
REPEATS = 100_000
ROWS_DRAWN = 10**15  # counts stay exact in float64
LEAST_B, MOST_B = 1e-6, 1e6
LEAST_DELTA = 1e-12
POPULATION_VALUES = 500_000_000  # rows x features
POPULATION_OUTPUTS = 50_000_000  # rows x classes
POPULATION_RANK = 10_000  # the smaller of rows and features
# Two halves for the learned prior, and some rows to hold out.
LEAST_ROWS = 10
NET_CLASSES = 1_000


def between(least: float, most: float) -> AfterValidator:
    def check(value: Any) -> Any:
        if value is not None and not least <= value <= most:
            raise ValueError(f"{value:g} is outside the limits of {least:g} to {most:g}")
        return value

    return AfterValidator(check)


class SharedConfig(Reading):
    """What `theory` and `bounds` both take."""

    data: Listed[str] = ("digits",)
    label: str | None = None
    sensitive: str | None = None
    K: Listed[CountOrAll] = (None,)
    delta: Annotated[Number, between(LEAST_DELTA, 0.5)] = 0.05
    device: Word = "auto"
    plugin: Listed[str] | None = None
    out: OutputFolder = DEFAULT_OUT


class TheoryConfig(SharedConfig):
    classes: Listed[Annotated[Word, one_of("class", CLASSES)]] = Field(("linear",), alias="class")
    B: Listed[Annotated[Number, between(LEAST_B, MOST_B)]] = (5.0,)
    phi: Listed[Annotated[Word, one_of("phi", PHIS)]] = ("square",)
    L: Listed[Annotated[Whole, between(1, limits.CLASSES - 1)]] = (1, 3)
    n: Listed[Annotated[CountOrAll, between(1, ROWS_DRAWN)]] = tuple(
        10**e for e in (2, 3, 4, 5, 6, 8, 10, 12, 14)
    )
    method: Listed[Annotated[Word, one_of("method", (*METHODS, *OTHER_METHODS))]] = METHODS
    # None leaves it to each class, since their repeats differ in cost a hundredfold.
    repeats: Annotated[Whole, between(1, REPEATS)] | None = None
    seed: Annotated[Whole, between(0, 10**18)] = 0

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        axes = (self.data, self.classes, self.B, self.phi, self.K, self.L, self.n)
        limits.require_at_most("grid points", math.prod(len(set(axis)) for axis in axes), POINTS)
        return self


def check_population(rows: int, features: int, K: int) -> None:
    limits.require_at_most("rows x features in the population", rows * features, POPULATION_VALUES)
    limits.require_at_most("rows x classes in the population", rows * (K + 1), POPULATION_OUTPUTS)
    limits.require_at_most("dimensions in the population", min(rows, features), POPULATION_RANK)


class BoundsConfig(SharedConfig):
    L: Listed[Annotated[Whole, between(1, NET_CLASSES - 1)]] = (1,)
    n: Listed[Annotated[CountOrAll, between(LEAST_ROWS, limits.VALUES)]] = (None,)
    model: Listed[Annotated[Word, one_of("model", MODELS)]] = MODELS
    seeds: Annotated[Whole, between(1, POINTS)] = 1

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        axes = (self.data, self.K, self.L, self.n, self.model)
        limits.require_at_most("cells", self.seeds * math.prod(len(set(axis)) for axis in axes), POINTS)
        return self
