"""The commands that plan a survey and analyse it."""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from cllbench.cli.collecting import assign, conceal
from cllbench.cli.flags import Flags, Out, Plugins, flags_of, media_flags, table_flags, with_flags
from cllbench.data.tables.options import Reading
from cllbench.errors import InputError
from cllbench.fields import from_flags
from cllbench.limits import FEWEST_IN_A_GROUP
from cllbench.survey.options import USUAL_RECALL, JudgingOptions, PlanOptions, SurveyOptions
from cllbench.training.recipe import FitOptions

if TYPE_CHECKING:
    from cllbench.survey.analysis import Analysis

SheetPath = Annotated[Path, Argument(metavar="SHEET", help="A table with one row a respondent.")]
Confusion = Annotated[
    Path | None, Option(metavar="FILE", help="Write the estimated confusion matrix as CSV.")
]
By = Annotated[list[str] | None, Option(metavar="A,B", help="Columns of groups. Several are crossed.")]
Against = Annotated[
    str | None, Option(metavar="GROUP", help="The group that the others are compared with. [default: first]")
]
PredictionsEncoding = Annotated[
    str, Option(metavar="NAME", help="The predictions' encoding; --encoding is the sheet's.")
]
ScoreColumn = Annotated[
    str | None,
    Option("--column", metavar="COLUMN", help="Scores, or yes and no. [default: the sensitive class's p_]"),
]
KnownShare = Annotated[float | None, Option(help="The sensitive share, if it is known from elsewhere.")]
Results = Annotated[Path | None, Option(metavar="FILE", help="Write the results as CSV.")]
Figure = Annotated[Path | None, Option(metavar="FILE", help="Draw the results: .png, .pdf or .svg.")]
_ON = Option(metavar="FORMULA", help="What to regress on: columns as A,B, or a formula such as 'A * log(B)'.")
Efficient = Annotated[bool, Option("--efficient", help="Weight the rows so as to narrow the odds ratios.")]
Correction = Annotated[bool, Option(help="Correct the odds ratios' standard errors for few clusters.")]


def _flags_except(kind: Any, *names: str) -> Callable[..., Flags]:
    """Make a group of the settings' flags, without those named and those for reading a table."""
    left_out = (*Reading.model_fields, *names)
    return flags_of(kind, *(name for name in kind.model_fields if name not in left_out))


@with_flags(sheet=_flags_except(SurveyOptions, "features", "guide", "model", "seed"), table=table_flags)
def _sheet_flags(sheet: Flags, table: Flags) -> Flags:
    return sheet | table


@with_flags(sheet=_sheet_flags, learning=flags_of(SurveyOptions, "features", "model", "seed"))
def _estimate_flags(
    sheet: Flags,
    learning: Flags,
    guide: Annotated[
        bool,
        Option("--guide/--no-guide", "--pilot/--no-pilot", help="Narrow the intervals with a guide model."),
    ] = True,
) -> Flags:
    return sheet | learning | {"guide": guide}


def _output_flags(
    out: Results = None,
    vectors: Annotated[Path | None, Option(metavar="FILE", help="Write the label vectors as CSV.")] = None,
    figure: Figure = None,
) -> Flags:
    return {"--out": out, "--vectors": vectors, "--figure": figure}


def register(app: typer.Typer) -> None:
    for command in (plan, assign, conceal, shares, regress, analyse, fit, predict, certify, screen):
        app.command()(command)


@with_flags(flags=_flags_except(PlanOptions, "trial"), reading=flags_of(Reading))
def plan(
    trial: Annotated[
        str | None,
        Argument(
            help="A labelled table like the survey's, to audit each design. For --cost, features will do."
        ),
    ] = None,
    *,
    flags: Flags,
    reading: Flags,
) -> None:
    """Survey: for each L, the privacy it gives and the answers it needs."""
    from cllbench.report.survey.plans import plan_blocks
    from cllbench.survey.planning import ASSURANCE, make_plan

    _show(plan_blocks(make_plan(from_flags(PlanOptions, flags | reading | {"trial": trial})), ASSURANCE))


@with_flags(flags=_estimate_flags, outputs=_output_flags)
def shares(
    sheet: SheetPath,
    by: By = None,
    against: Against = None,
    *,
    flags: Flags,
    outputs: Flags,
    differences: Annotated[
        Path | None, Option(metavar="FILE", help="Write the differences between groups as CSV.")
    ] = None,
) -> None:
    """Survey: each class's share, overall and by subgroup."""
    from cllbench.report.survey import estimates, figures

    if differences and not by:
        raise InputError("--differences compares groups, so name their column with --by")
    analysis = _analysis(sheet, flags, outputs | {"--differences": differences})
    groups = analysis.groups(by, against)
    if outputs["--figure"]:
        figures.check_rows(len(groups.rows) or analysis.sheet.classes.K + 1)
    found, gaps = analysis.shares(groups, analysis.tried_rates), analysis.differences(groups)
    _show(
        [
            *estimates.share_blocks(found.sheet),
            *estimates.group_blocks(found, gaps),
            *estimates.untrue_share_blocks(found),
        ]
    )
    _write(differences, lambda: gaps)
    _write_results(analysis, found, groups.columns, outputs)


@with_flags(flags=_estimate_flags, outputs=_output_flags)
def regress(
    sheet: SheetPath,
    on: Annotated[str, _ON],
    efficient: Efficient = False,
    correction: Correction = True,
    *,
    flags: Flags,
    outputs: Flags,
) -> None:
    """Survey: odds ratios for the sensitive class."""
    from cllbench.report.survey import estimates, figures
    from cllbench.survey.regression import Fitting

    analysis = _analysis(sheet, flags, outputs)
    covariates = analysis.covariates(on)
    if outputs["--figure"]:
        figures.check_rows(len(covariates.terms))
    odds = analysis.odds(covariates, Fitting(efficient, correction), analysis.tried_rates)
    _show(
        [
            *estimates.odds_blocks(odds),
            *estimates.untrue_odds_blocks(odds),
            *estimates.untrue_remarks(odds.sheet),
        ]
    )
    _write_results(analysis, odds, covariates.columns, outputs)


@with_flags(flags=_estimate_flags)
def analyse(
    sheet: SheetPath,
    by: By = None,
    against: Against = None,
    on: Annotated[str | None, _ON] = None,
    efficient: Efficient = False,
    correction: Correction = True,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write report.html.")] = Path("survey-report"),
    title: Annotated[str | None, Option(metavar="TEXT", help="The page's title.")] = None,
    recall: Annotated[
        float | None, Option(help="Report the threshold for this recall, of the scores or of a new model.")
    ] = None,
    scores: Annotated[
        Path | None, Option(metavar="FILE", help="A table of scores to judge, as `screen` does.")
    ] = None,
    column: ScoreColumn = None,
    known_share: KnownShare = None,
    predictions_encoding: PredictionsEncoding = "utf-8",
    *,
    flags: Flags,
) -> None:
    """Survey: one page for a client, with shares, groups, odds ratios, checks and methods."""
    from cllbench.messages import say
    from cllbench.report.survey.estimates import share_blocks
    from cllbench.survey.regression import Fitting

    if known_share is not None and not (scores or column) and recall is None:
        raise InputError("--known-share serves to judge a score, so give --scores, --column or --recall")
    analysis = _analysis(sheet, flags, {})
    if scores or column:
        groups = analysis.groups(by, against, FEWEST_IN_A_GROUP)
        wanted = USUAL_RECALL if recall is None else recall
        screened = analysis.screen(scores, wanted, known_share, groups, column, predictions_encoding)
        analysis.note_warnings(screened.screening)
    elif recall is not None:
        # A slip in a column's name should not wait for the training.
        analysis.groups(by, against)
        if on is not None:
            analysis.covariates(on)
        trained = analysis.fit(None, None, {"recall": recall, "known_share": known_share})
        analysis.note_warnings(trained.screening)
    page = analysis.report(out, by, on, against, Fitting(efficient, correction), title)
    _show(share_blocks(analysis.guided))
    say(f"report: {page}")


@with_flags(
    flags=_sheet_flags,
    media=media_flags,
    learning=flags_of(SurveyOptions, "features", "seed"),
    training=flags_of(FitOptions),
    judging=flags_of(JudgingOptions),
)
def fit(
    sheet: SheetPath,
    flags: Flags,
    media: Flags,
    learning: Flags,
    training: Flags,
    judging: Flags,
    plugin: Plugins = None,
    out: Out = Path("model.npz"),
    confusion: Confusion = None,
) -> None:
    """Survey: train on a sheet, save the model, and certify its error."""
    from cllbench.data.tables.writer import check_outputs
    from cllbench.report.survey.estimates import share_blocks
    from cllbench.report.survey.models import training_blocks

    _require_one_rate(flags)
    check_outputs({"--out": out, "--confusion": confusion}, sheet, model="--out")
    analysis = _analysis(sheet, flags | media | learning, {})
    trained = analysis.fit(out, confusion, training | judging | {"plugin": plugin})
    _show([*training_blocks(trained), *share_blocks(trained.sheet)])


@with_flags(reading=flags_of(Reading))
def predict(
    model: Annotated[Path, Argument(help="A model from `fit` or `run --save weights`.")],
    table: Annotated[
        Path, Argument(help="New rows, whose columns are matched by name; or a folder of pictures.")
    ],
    id_column: Annotated[
        str | None, Option("--id", metavar="COLUMN", help="An id column that is not found by itself.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="CHANCE", help="Flag rows from this sensitive chance on. [default: the model's]"),
    ] = None,
    plugin: Plugins = None,
    device: Annotated[str, Option(help="Where an encoder runs: auto, cpu or cuda.")] = "auto",
    out: Out = Path("predictions.csv"),
    *,
    reading: Flags,
) -> None:
    """Survey: write a saved model's classes and probabilities for new rows."""
    from cllbench.survey.predicting import predict_table

    if plugin:
        from cllbench.methods.plugins import load_plugins

        load_plugins(plugin)
    predict_table(
        model,
        table,
        Reading.of(reading),
        id_column=id_column,
        threshold=threshold,
        device=device.casefold(),
        out=out,
    )


@with_flags(flags=_sheet_flags)
def certify(
    sheet: SheetPath,
    predictions: Annotated[Path | None, Argument(help="A table of predictions, if SHEET has none.")] = None,
    column: Annotated[
        str, Option("--column", metavar="COLUMN", help="The predicted classes.")
    ] = "prediction",
    predictions_encoding: PredictionsEncoding = "utf-8",
    *,
    flags: Flags,
    confusion: Confusion = None,
) -> None:
    """Survey: an interval for any model's error, from concealed answers."""
    from cllbench.report.survey.models import ONLY_IF_UNSEEN, assessment_blocks

    _require_one_rate(flags)
    analysis = _analysis(sheet, flags, {"--confusion": confusion}, predictions)
    found = analysis.assess(predictions, column, predictions_encoding)
    _show([*assessment_blocks(analysis.sheet, found, "rows"), ONLY_IF_UNSEEN])
    _write(confusion, lambda: found.confusion_frame(analysis.sheet.classes))


@with_flags(flags=_estimate_flags)
def screen(
    sheet: SheetPath,
    predictions: Annotated[Path | None, Argument(help="A table of scores, if SHEET has none.")] = None,
    column: ScoreColumn = None,
    recall: Annotated[float, Option(help="The share of the sensitive class to find.")] = USUAL_RECALL,
    known_share: KnownShare = None,
    by: By = None,
    predictions_encoding: PredictionsEncoding = "utf-8",
    *,
    flags: Flags,
    out: Results = None,
    curve: Annotated[Path | None, Option(metavar="FILE", help="Write the curves as CSV.")] = None,
    figure: Figure = None,
) -> None:
    """Survey: how well any score finds the sensitive class, and its threshold."""
    from cllbench.report.survey.figures import screening_figure
    from cllbench.report.survey.models import screened_blocks

    _require_one_rate(flags)
    analysis = _analysis(sheet, flags, {"--out": out, "--curve": curve, "--figure": figure}, predictions)
    found = analysis.screen(
        predictions, recall, known_share, analysis.groups(by), column, predictions_encoding
    )
    _show(screened_blocks(found))
    _write(out, lambda: found.screening.table)
    _write(curve, lambda: found.screening.curve)
    _draw(figure, screening_figure(found.sheet, found.screening))


def _require_one_rate(flags: Flags) -> None:
    if len(from_flags(SurveyOptions, flags).rates) > 1:
        raise InputError(
            "only shares, regress and analyse try several rates of untrue answers: give one of each"
        )


def _analysis(sheet: Path, flags: Flags, outputs: Flags, *inputs: Path | None) -> "Analysis":
    from cllbench.data.tables.writer import check_outputs
    from cllbench.messages import warn
    from cllbench.survey.analysis import Analysis

    check_outputs(outputs, sheet, *inputs)
    return Analysis(sheet, flags, warn)


def _show(blocks: list[Any]) -> None:
    from cllbench.messages import line_width, show
    from cllbench.report.terminal import terminal_blocks

    # A file or a pipe gets each paragraph and each table whole.
    show(terminal_blocks(blocks, line_width() if sys.stdout.isatty() else math.inf))


def _write(path: Path | None, frame: Callable[[], Any]) -> None:
    from cllbench.data.tables.writer import write_table
    from cllbench.messages import say

    if path:
        write_table(path, frame())
        say(f"wrote {path}")


def _write_results(analysis: "Analysis", result: Any, columns: list[str], outputs: Flags) -> None:
    from cllbench.report.survey.figures import figure_of

    _write(outputs["--out"], result.frame)
    _write(outputs["--vectors"], lambda: analysis.vectors(columns))
    _draw(outputs["--figure"], figure_of(result)[1])


def _draw(path: Path | None, figure: Any) -> None:
    from cllbench.messages import say
    from cllbench.report.survey.figures import save_figure

    if path:
        save_figure(path, figure)
        say(f"wrote {path}")
