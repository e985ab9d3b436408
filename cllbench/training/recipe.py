"""How a model is trained, and the settings for it that `run` and the survey share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from cllbench import limits
from cllbench.errors import InputError
from cllbench.fields import Listed, Number, Settings, Whole, Word, one_of, option, validated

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
    # Whether an encoder trains too, and at what share of the model's learning rate.
    fine_tune: bool = False
    encoder_lr_factor: float = 0.02
    # The rest change results by rounding at most.
    oracle: bool = True  # whether a benchmark scores its test rows after every epoch
    compile: bool = False
    graphs: bool = False
    # Whether a user's loss runs on all its trials at once.
    vmap: bool = False
    chunk_rows: int | None = None
    memory: int | None = None


def _count(most: int) -> AfterValidator:
    def check(value: int) -> int:
        if not 1 <= value <= most:
            raise ValueError(f"must be a whole number from 1 to the limit of {most:,}, got {value!r}")
        return value

    return AfterValidator(check)


def _rates(rates: tuple[float, ...]) -> tuple[float, ...]:
    if len(rates) > limits.RATES:
        raise ValueError(f"must be from 1 number to the limit of {limits.RATES}, got {len(rates):,}")
    if min(rates) <= 0:
        raise ValueError(f"must be positive numbers, got {min(rates):g}")
    return rates


def _weight_decay(value: float) -> float:
    if value < 0:
        raise ValueError(f"must be 0 or more, got {value!r}")
    return value


Rates = Annotated[Listed[Number], AfterValidator(_rates)]
Width = Annotated[Whole, _count(limits.WIDTH)]
WeightDecay = Annotated[Number, AfterValidator(_weight_decay)]


class TrainingSettings(Settings):
    """The flags that mean the same in `run` and `fit`. `run` searches lists of the types above."""

    epochs: Annotated[Whole, _count(limits.EPOCHS)] = option(
        Recipe.epochs, "COUNT", "Passes over the training rows."
    )
    batch_size: Annotated[Whole, _count(limits.VALUES)] = option(Recipe.batch_size, "COUNT", "Rows a step.")
    fine_tune: bool = option(False, "", "Train the --encoder too.")


class FitOptions(TrainingSettings):
    """The settings of `cllbench fit` and of the classifier."""

    method: Word = option("auto", "NAME", "auto, or a name from `cllbench list`.")
    model: Listed[Word] = option(
        ("mlp",), "A,B", "mlp, linear, trees or a plug-in's; several to choose among."
    )
    width: Width = option(DEFAULT_WIDTH, "COUNT", "Hidden units of the mlp.")
    lr: Rates = option(
        Recipe.rates, "A,B", "The learning rates to choose among.", "0.001,0.01; 0.1 for trees"
    )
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
        # The usual rates are a net's, so they count as not given.
        if isinstance(given.get("lr"), tuple) and given["lr"] == Recipe.rates:
            del given["lr"]
        try:
            return validated(FitOptions, given)
        except InputError as error:
            flag, _, cause = str(error).partition(": ")
            name = flag.removeprefix("--").replace("-", "_")
            raise InputError(f"{name} {cause}" if cause.startswith("must") else f"{name}: {cause}") from None
