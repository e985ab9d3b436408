"""The flags that several of the survey's commands share."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cllbench import limits
from cllbench.cli.flags import Flags, table_flags, with_flags
from cllbench.data.tables.options import Reading, listed
from cllbench.errors import InputError

_MOST_RATES = 25

SheetPath = Annotated[Path, Argument(metavar="SHEET", help="A table with one row a respondent.")]
Names = Annotated[str | None, Option(metavar="A,B,C", help="The labels that can be shown.")]
LabelCount = Annotated[int | None, Option("--K", min=1, help="Instead of --classes: labels numbered 0..K-1.")]
Sensitive = Annotated[str | None, Option(metavar="CLASS", help="The sensitive class's name.")]
Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="An id column that is not found by itself.")]
Delta = Annotated[float, Option(help="The chance that an interval misses.")]
Features = Annotated[str, Option(metavar="A,B", help="The columns to learn from. [default: all that can be]")]


def rate_flags(
    evasive: Annotated[float, Option(help="The share who say none although their label is shown.")] = 0.0,
    careless: Annotated[float, Option(help="The share who answer at random.")] = 0.0,
) -> tuple[float, float]:
    return evasive, careless


@with_flags(table=table_flags)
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
    table: Flags,
) -> Any:
    from cllbench.survey.sheets import SheetLayout

    return SheetLayout(classes, K, sensitive, L, answer, shown, id_column, none, Reading.of(table))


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
    from cllbench.survey.analysis import AnalysisOptions

    evasives, carelesses = (
        dict.fromkeys(limits.checked_rate(flag, rate) for rate in numbers(flag, text, float))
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
