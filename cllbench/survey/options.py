"""The flags of `Survey` and `plan`, which are also those of the survey's commands."""

from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cllbench import limits
from cllbench.data.tables.options import Items, NameOrPath, Reading, listed
from cllbench.fields import Count, Listed, Number, Rate, Settings, Whole, Word, option

USUAL_RECALL = 0.8
_MOST_RATES = 25
_EVASIVE = "The share who say none although their label is shown"
_CARELESS = "The share who answer at random"


class Rates(NamedTuple):
    """The shares of people who do not answer truly, in each way."""

    evasive: float = 0.0
    careless: float = 0.0
    skipped: float = 0.0


def _pairs(value: Any) -> dict[str, Any]:
    """Read a mapping, or texts such as `a=b,c=d`. Only the last `=` of a pair divides it."""
    if isinstance(value, Mapping):
        return {str(name): item for name, item in value.items()}
    pairs: dict[str, Any] = {}
    for text in value if isinstance(value, list | tuple) else [value]:
        for item in listed(str(text)):
            name, _, new = map(str.strip, item.rpartition("="))
            if not (name and new):
                raise ValueError(
                    f"{item!r} needs a name on each side of a =. Quote a pair that holds a comma"
                )
            if pairs.setdefault(name, new) != new:
                raise ValueError(f"{name!r} is given as both {pairs[name]!r} and {new!r}")
    return pairs


def _sizes_by_wave(value: Any) -> dict[str, Any]:
    """One size for all waves has the empty name."""
    if isinstance(value, Mapping) or "=" in str(value):
        return _pairs(value)
    if isinstance(value, list | tuple) or "," in str(value):
        raise ValueError("give one number, or name each wave's, as in 2023=1,2024=2")
    return {"": value}


def _fraction(value: float) -> float:
    limits.require_fraction("it", value)
    return value


Fraction = Annotated[Number, AfterValidator(_fraction)]


class SurveyOptions(Reading):
    """What the user says about a sheet. Whatever is None is found from the sheet itself."""

    classes: Items | None = option(None, "A,B,C", "The labels that can be shown.")
    K: Count | None = option(None, "COUNT", "Instead of --classes: labels numbered 0..K-1.")
    sensitive: str | None = option(None, "CLASS", "The sensitive class's name.")
    L: Annotated[dict[str, Whole], BeforeValidator(_sizes_by_wave)] | None = option(
        None, "COUNT", "How many labels were shown; WAVE=COUNT,... for each wave.", "counted"
    )
    answer: str = option("answer", "COLUMN", "The column of answers.")
    shown: str | None = option(
        None, "COLUMN", "The shown labels: COLUMN, or COLUMN_1, COLUMN_2, ...", "shown"
    )
    none: str = option("none", "TEXT", "The answer that means none.")
    relabel: Annotated[dict[str, str], BeforeValidator(_pairs)] | None = option(
        None, "OLD=NEW...", "Merge spellings or languages of a label. NEW may be none."
    )
    decoy: str | None = option(None, "LABEL", "A label that nobody holds, which measures careless answers.")
    id: str | None = option(None, "COLUMN", "An id column that is not found by itself.")
    wave: str | None = option(None, "COLUMN", "Waves of the survey, each with its own design.")
    weight: str | None = option(None, "COLUMN", "Sampling weights.")
    stratum: str | None = option(None, "COLUMN", "Sampling strata.")
    cluster: str | None = option(None, "COLUMN", "Primary sampling units, within strata.")
    evasive: Listed[Rate] = option((0.0,), "A,B", f"{_EVASIVE}; for estimates, then others to try.")
    careless: Listed[Rate] = option((0.0,), "A,B", f"{_CARELESS}; for estimates, then others to try.")
    skipped: Listed[Rate] = option(
        (0.0,),
        "A,B",
        "The share of those who would say none who gave no answer; for estimates, then others to try.",
    )
    delta: Fraction = option(0.05, "CHANCE", "The chance that an interval misses.")
    features: Items = option((), "A,B", "The columns to learn from.", "all that can be")
    guide: bool = option(True, "", "Narrow the intervals with a guide model of the features.", "guide")
    model: Word = option("mlp", "NAME", "The guide model: mlp, linear or trees.")
    seed: Annotated[Whole, Field(ge=0)] = option(0, "SEED", "Sets the splits and the first weights.")

    @model_validator(mode="after")
    def _agree(self) -> Self:
        count = len(self.evasive) * len(self.careless) * len(self.skipped)
        limits.require_at_most("combinations of --evasive, --careless and --skipped", count, _MOST_RATES)
        if self.decoy is not None and any(self.careless):
            raise ValueError("--decoy measures the share of careless answers, so leave out --careless")
        if self.L and "" not in self.L and self.wave is None:
            raise ValueError("--L names waves, so name their column with --wave")
        return self

    @property
    def rates(self) -> list[Rates]:
        """Every combination of the rates given. The first is assumed."""
        return list(dict.fromkeys(map(Rates._make, product(self.evasive, self.careless, self.skipped))))


class JudgingOptions(Settings):
    """What `fit` does with the rows that it holds out."""

    holdout: Fraction = option(0.2, "SHARE", "The share of responses that judge the model.")
    recall: Fraction | None = option(
        None, "SHARE", "Store the threshold that finds this share of the sensitive class."
    )
    assured: bool = option(False, "", "Store the assured threshold for --recall, not the estimated one.")
    known_share: Fraction | None = option(
        None, "SHARE", "The sensitive share, if it is known from elsewhere."
    )

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.assured and self.recall is None:
            raise ValueError("--assured chooses the threshold for --recall, so give that too")
        return self


class PlanOptions(Reading):
    trial: NameOrPath | None = option(None, "TABLE", "A labelled table like the survey's.")
    label: str | None = option(None, "COLUMN", "The trial table's true classes.")
    sensitive: str | None = option(None, "CLASS", "Its sensitive class.", "last")
    K: Whole | None = option(None, "COUNT", "The number of classes besides the sensitive one.", "9")
    share: Fraction | None = option(None, "SHARE", "The expected share of the sensitive class.", "0.1")
    shares: Listed[Fraction] | None = option(
        None, "A,B,C", "Each class's expected share, the sensitive one last."
    )
    precision: Fraction = option(0.05, "SHARE", "How far an interval may reach from its estimate.")
    error: Annotated[Number, Field(ge=0, le=1)] = option(
        0.2, "SHARE", "The highest misclassification rate to plan for."
    )
    recall: Fraction = option(USUAL_RECALL, "SHARE", "The recall that a screening threshold is to have.")
    cost: Annotated[Number, Field(ge=1e-9, le=1)] | None = option(
        None, "RISK", "What concealment may add to the square risk of a linear model of the table's features."
    )
    L: Listed[Whole] | None = option(None, "1,2", "How many labels are shown.", "1..K; 30 of them if more")
    design_effect: Annotated[Number, Field(gt=0, le=1000)] = option(
        1.0, "FACTOR", "How much weights and clusters raise the variance."
    )
    response_rate: Annotated[Number, Field(ge=1e-6, le=1)] = option(
        1.0, "SHARE", "The share of those invited who will answer."
    )
    evasive: Rate = option(0.0, "SHARE", f"{_EVASIVE}.")
    careless: Rate = option(0.0, "SHARE", f"{_CARELESS}.")
    delta: Fraction = option(0.05, "CHANCE", "The chance that an interval misses.")
