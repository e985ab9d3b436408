"""The settings of `cllbench fit` and of the classifier."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from cllbench.errors import InputError
from cllbench.fields import Number, Word, one_of, option, validated
from cllbench.training.recipe import DEFAULT_WIDTH, Rates, Recipe, TrainingSettings, WeightDecay, Width


class FitOptions(TrainingSettings):
    method: Word = option("auto", "NAME", "auto, or a name from `cllbench list`.")
    model: Word = option("mlp", "NAME", "mlp, linear, or a plug-in's model.")
    width: Width = option(DEFAULT_WIDTH, "COUNT", "Hidden units of the mlp.")
    lr: Rates = option(Recipe.rates, "A,B", "The learning rates to choose among.")
    weight_decay: WeightDecay = option(Recipe.weight_decay, "NUMBER", "AdamW's weight decay.")
    scaling: Annotated[Word, one_of("scaling", ("auto", "columns", "shared"))] = option(
        "auto", "RULE", "auto, columns, or shared (one factor for all)."
    )
    device: Word = option("auto", "NAME", "auto, cpu or cuda.")
    # Only the classifier has these.
    phi: str | None = None
    validation_fraction: Annotated[Number, Field(gt=0, lt=1)] = 0.2

    @staticmethod
    def of(values: Mapping[str, Any]) -> "FitOptions":
        """Check the values that are not None. An error names the argument, as Python's callers write it."""
        given = {name: values[name] for name in FitOptions.model_fields if values.get(name) is not None}
        try:
            return validated(FitOptions, given)
        except InputError as error:
            flag, _, cause = str(error).partition(": ")
            name = flag.removeprefix("--").replace("-", "_")
            raise InputError(f"{name} {cause}" if cause.startswith("must") else f"{name}: {cause}") from None
