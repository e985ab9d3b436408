"""The settings of `cllbench theory` and `cllbench bounds`, and the limits on them."""

import math
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from cllbench import limits
from cllbench.data.tables.options import Reading
from cllbench.fields import CountOrAll, Listed, Number, Paths, StudySettings, Whole, Word, one_of, option
from cllbench.methods.params import ParamValues
from theory.names import METHODS, MODELS, PHIS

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


class SharedConfig(StudySettings, Reading):
    """What `theory` and `bounds` both take."""

    sensitive: str | None = option(None, "CLASS", "The sensitive class.", "the last")
    delta: Annotated[Number, between(LEAST_DELTA, 0.5)] = option(0.05, "P", "The chance that a bound fails.")


class TheoryConfig(SharedConfig):
    classes: Listed[Word] = option(
        ("linear",), "LIST", "linear, table, mlp or a plug-in's class.", alias="class"
    )
    B: Listed[Annotated[Number, between(LEAST_B, MOST_B)]] = option((5.0,), "LIST", "The class's norm limit.")
    phi: Listed[Annotated[Word, one_of("phi", PHIS)]] = option(
        ("square",), "LIST", "square, logistic, hinge or sigmoid."
    )
    L: Listed[Annotated[Whole, between(1, limits.CLASSES - 1)]] = option((1, 3), "LIST", "Labels shown.")
    n: Listed[Annotated[CountOrAll, between(1, ROWS_DRAWN)]] = option(
        tuple(10**e for e in (2, 3, 4, 5, 6, 8, 10, 12, 14)), "LIST", "Sample sizes.", "nine from 1e2 to 1e14"
    )
    method: Listed[Word] = option(
        METHODS, "LIST", "Any method whose loss keeps no state, such as likelihood, or a plug-in's."
    )
    param: ParamValues | None = option(None, "NAME=VALUE...", "The value of a method's parameter.")
    # None leaves it to each class, since their repeats differ in cost a hundredfold.
    repeats: Annotated[Whole, between(1, REPEATS)] | None = option(
        None, "COUNT", "Samples a point.", "100; 20 for another risk or class; logistic 10; mlp 5"
    )
    seed: Annotated[Whole, between(0, 10**18)] = option(0, "SEED", "Seeds the samples and the signs.")
    plugin: Paths | None = option(
        None, "FILE...", "A Python file that registers bounds, methods, classes or data."
    )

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
    L: Listed[Annotated[Whole, between(1, NET_CLASSES - 1)]] = option((1,), "LIST", "Labels shown.")
    n: Listed[Annotated[CountOrAll, between(LEAST_ROWS, limits.VALUES)]] = option(
        (None,), "LIST", "Rows with concealed labels.", "all"
    )
    model: Listed[Annotated[Word, one_of("model", MODELS)]] = option(MODELS, "LIST", "linear or mlp.")
    seeds: Annotated[Whole, between(1, POINTS)] = option(1, "COUNT", "How many splits.")

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        axes = (self.data, self.K, self.L, self.n, self.model)
        limits.require_at_most("cells", self.seeds * math.prod(len(set(axis)) for axis in axes), POINTS)
        return self
