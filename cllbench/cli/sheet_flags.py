"""The flags that several of the survey's commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cllbench import limits
from cllbench.cli.flags import Categorical, EncoderName, Encoding, Ignore, ImageSize, Missing, TextColumns
from cllbench.errors import InputError

_MOST_RATES = 25

SheetPath = Annotated[Path, Argument(metavar="SHEET", help="A table with one row a respondent.")]
Names = Annotated[str | None, Option(metavar="A,B,C", help="The labels that can be shown.")]
LabelCount = Annotated[int | None, Option("--K", min=1, help="Instead of --classes: labels numbered 0..K-1.")]
Sensitive = Annotated[str | None, Option(metavar="CLASS", help="The sensitive class's name.")]
Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="An id column that is not found by itself.")]
Delta = Annotated[float, Option(help="The chance that an interval misses.")]
Evasive = Annotated[float, Option(help="The share who say none although their label is shown.")]
Careless = Annotated[float, Option(help="The share who answer at random.")]
Features = Annotated[str, Option(metavar="A,B", help="The columns to learn from. [default: all that can be]")]


def with_flags(**groups: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Puts a group's flags in place of the parameter of its name, which then gets what the group returns."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        flags = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @wraps(command)
        def expanded(**values: Any) -> Any:
            for name, group in groups.items():
                values[name] = group(**{flag: values.pop(flag) for flag in flags[name]})
            return command(**values)

        parameters = [
            flag.replace(kind=flag.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for flag in (flags[name].values() if name in groups else [own])
        ]
        expanded.__annotations__ = {flag.name: flag.annotation for flag in parameters}
        vars(expanded)["__signature__"] = inspect.Signature(parameters)
        return expanded

    return decorate


def reading_flags(
    ignore: Ignore = None, categorical: Categorical = None, missing: Missing = None, encoding: Encoding = None
) -> Any:
    flags = dict(locals())
    from cllbench.data.reading import Reading

    return Reading.of(flags)


def media_flags(text: TextColumns = None, encoder: EncoderName = None, image_size: ImageSize = None) -> Any:
    """Gives a function that adds them to a `Reading`."""
    flags = dict(locals())
    from cllbench.data.reading import Reading

    return lambda reading: Reading.of(dict(reading) | flags)


@with_flags(reading=reading_flags)
def layout_flags(
    *,
    classes: Names = None,
    K: LabelCount = None,
    sensitive: Sensitive = None,
    L: Annotated[int | None, Option("--L", help="How many labels were shown. [default: counted]")] = None,
    answer: Annotated[str, Option(metavar="COLUMN", help="The column of answers.")] = "answer",
    shown: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="The shown labels: COLUMN, or COLUMN_1, COLUMN_2, ... [default: shown]"
        ),
    ] = None,
    none: Annotated[str, Option(metavar="TEXT", help="The answer that means none.")] = "none",
    id_column: Id = None,
    reading: Any,
) -> Any:
    from cllbench.survey.sheets import SheetLayout

    return SheetLayout(classes, K, sensitive, L, answer, shown, id_column, none, reading)


def analysis_flags(
    weight: Annotated[str | None, Option(metavar="COLUMN", help="Sampling weights.")] = None,
    stratum: Annotated[str | None, Option(metavar="COLUMN", help="Sampling strata.")] = None,
    cluster: Annotated[
        str | None, Option(metavar="COLUMN", help="Primary sampling units, within strata.")
    ] = None,
    evasive: Annotated[
        str,
        Option(
            metavar="A,B", help="The share who say none although their label is shown; then others to try."
        ),
    ] = "0",
    careless: Annotated[
        str, Option(metavar="A,B", help="The share who answer at random; then others to try.")
    ] = "0",
    features: Features = "",
    pilot: Annotated[
        bool, Option("--pilot/--no-pilot", help="Narrow the intervals with a model of the features.")
    ] = True,
    delta: Delta = 0.05,
    seed: Annotated[int, Option(min=0, help="Sets the pilot's folds and first weights.")] = 0,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the results as CSV.")] = None,
    vectors: Annotated[Path | None, Option(metavar="FILE", help="Write the label vectors as CSV.")] = None,
    figure: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the results: .png, .pdf or .svg.")
    ] = None,
) -> Any:
    from cllbench.design import checked_rate
    from cllbench.survey.analysis import AnalysisOptions
    from cllbench.survey.classes import listed

    evasives, carelesses = (
        dict.fromkeys(checked_rate(flag, rate) for rate in numbers(flag, text, float))
        for flag, text in (("--evasive", evasive), ("--careless", careless))
    )
    limits.require_at_most("pairs of --evasive and --careless", len(evasives) * len(carelesses), _MOST_RATES)
    rates = list(product(evasives, carelesses))
    return AnalysisOptions(
        weight, stratum, cluster, rates, listed(features), pilot, delta, seed, out, vectors, figure
    )


def numbers(flag: str, text: str, kind: type) -> list:
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise InputError(f"{flag} takes {what} separated by commas, got {text!r}") from None
