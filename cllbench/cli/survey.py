"""The commands of a real survey."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from cllbench.cli.flags import Flags, Plugins, flags_of, media_flags, table_flags, with_flags
from cllbench.cli.sheet_flags import (
    Delta,
    Features,
    Id,
    LabelCount,
    Names,
    Sensitive,
    SheetPath,
    analysis_flags,
    layout_flags,
    numbers,
    rate_flags,
)
from cllbench.data.tables.options import Reading, listed
from cllbench.errors import InputError
from cllbench.survey.options import FitOptions

_MOST_PLANNED = 30

Size = Annotated[int, Option("--L", help="How many labels each respondent is shown.")]
FreshSeed = Annotated[int | None, Option(min=0, help="Makes the draw repeatable. [default: a fresh draw]")]
Out = Annotated[Path, Option(metavar="FILE", help="Where to write.")]
Confusion = Annotated[
    Path | None, Option(metavar="FILE", help="Write the estimated confusion matrix as CSV.")
]


def register(app: typer.Typer) -> None:
    for command in (plan, assign, conceal, shares, regress, fit, predict, certify):
        app.command()(command)


@with_flags(rates=rate_flags, reading=flags_of(Reading))
def plan(
    trial: Annotated[
        str | None, Argument(help="A labelled table like the survey's, to audit what each design would leak.")
    ] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The trial table's true classes.")] = None,
    sensitive: Annotated[
        str | None, Option(metavar="CLASS", help="Its sensitive class. [default: last]")
    ] = None,
    K: Annotated[
        int | None, Option("--K", help="The number of classes besides the sensitive one. [default: 9]")
    ] = None,
    share: Annotated[
        float | None, Option(help="The expected share of the sensitive class. [default: 0.1]")
    ] = None,
    shares: Annotated[
        str | None, Option(metavar="A,B,C", help="Each class's expected share, the sensitive one last.")
    ] = None,
    precision: Annotated[float, Option(help="How far an interval may reach from its estimate.")] = 0.05,
    error: Annotated[float, Option(help="The highest misclassification rate to plan for.")] = 0.2,
    L: Annotated[str | None, Option("--L", metavar="1,2", help="[default: 1..K; 30 of them if more]")] = None,
    *,
    rates: tuple[float, float],
    delta: Delta = 0.05,
    reading: Flags,
) -> None:
    """Survey: for each L, the privacy it gives and the rows it needs."""
    from cllbench.mechanism.design import Design
    from cllbench.survey import planning, printing

    if trial is None:
        if label or sensitive or any(reading.values()):
            raise InputError("--label, --sensitive and the flags for reading need a trial table")
        expected = planning.expected_shares(
            K, share, None if shares is None else numbers("--shares", shares, float)
        )
        probabilities = None
    else:
        if (K, share, shares) != (None, None, None):
            raise InputError(
                "a trial table gives the classes and their shares: leave out --K, --share and --shares"
            )
        from cllbench.survey.trial import read_trial

        expected, probabilities = read_trial(trial, label, sensitive, Reading.of(reading))
    K = len(expected) - 1
    sizes = range(1, K + 1) if L is None else numbers("--L", L, int)
    if L is None and K > _MOST_PLANNED:
        sizes = sorted({round(K ** (step / (_MOST_PLANNED - 1))) for step in range(_MOST_PLANNED)})
    wishes = {"precision": precision, "error": error, "delta": delta}
    designs = [Design(K, size, evasive=rates[0], careless=rates[1]) for size in sizes]
    plans = [planning.plan(design, expected, **wishes) for design in designs]
    lines = printing.plan_lines(plans, expected, rates, **wishes)
    printing.show_lines(lines + printing.privacy_lines(designs, probabilities))


@with_flags(table=table_flags)
def assign(
    respondents: Annotated[
        Path | None, Argument(help="A table of respondents; its columns are kept.")
    ] = None,
    n: Annotated[int | None, Option("--n", min=1, help="Instead of a table: how many respondents.")] = None,
    classes: Names = None,
    K: LabelCount = None,
    sensitive: Sensitive = None,
    L: Size = 1,
    seed: FreshSeed = None,
    out: Out = Path("sheet.csv"),
    force: Annotated[bool, Option("--force", help="Replace an existing sheet.")] = False,
    *,
    table: Flags,
) -> None:
    """Survey: draw each respondent's shown labels, as a sheet to fill in."""
    from cllbench.survey import collecting
    from cllbench.survey.classes import stated_classes

    stated = stated_classes(classes, K, sensitive)
    if stated is None:
        raise InputError("name the labels that can be shown with --classes A,B,C, or number them with --K")
    collecting.assign(respondents, n, stated, Reading.of(table), L=L, seed=seed, out=out, force=force)


@with_flags(rates=rate_flags, pictures=flags_of(Reading, "encoder", "image_size"), table=table_flags)
def conceal(
    data: Annotated[str, Argument(help="A labelled table, or a data set's name.")],
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column of true classes.")] = None,
    sensitive: Annotated[str | None, Option(metavar="CLASS", help="[default: the last, sorted]")] = None,
    L: Size = 1,
    shown: Annotated[bool, Option("--shown/--no-shown", help="Whether to record the shown labels.")] = True,
    seed: FreshSeed = None,
    shuffle: Annotated[
        bool, Option("--shuffle", help="Always shuffle the rows and replace the ids. [default: if need be]")
    ] = False,
    *,
    rates: tuple[float, float],
    out: Out = Path("concealed.csv"),
    key: Annotated[Path | None, Option(metavar="FILE", help="Write the true labels here, by id.")] = None,
    pictures: Flags,
    table: Flags,
) -> None:
    """Survey: turn a labelled table into a sheet of answers, for a trial run."""
    from cllbench.survey.collecting import conceal_table

    conceal_table(
        data,
        label,
        sensitive,
        Reading.of(table | pictures),
        L=L,
        rates=rates,
        seed=seed,
        shuffle=shuffle,
        out=out,
        key_file=key,
        keep_shown=shown,
    )


@with_flags(layout=layout_flags, options=analysis_flags)
def shares(
    sheet: SheetPath,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also give the shares for each of its values.")
    ] = None,
    *,
    layout: Any,
    options: Any,
) -> None:
    """Survey: each class's share, overall and by subgroup."""
    from cllbench.survey.prevalence import report_shares

    report_shares(sheet, layout, options, by)


@with_flags(layout=layout_flags, options=analysis_flags)
def regress(
    sheet: SheetPath,
    on: Annotated[str, Option(metavar="A,B", help="The columns to regress on.")],
    layout: Any,
    options: Any,
) -> None:
    """Survey: odds ratios for the sensitive class."""
    from cllbench.survey.odds import report_odds_ratios

    report_odds_ratios(sheet, layout, options, listed(on))


@with_flags(layout=layout_flags, media=media_flags, rates=rate_flags, training=flags_of(FitOptions))
def fit(
    sheet: SheetPath,
    layout: Any,
    media: Flags,
    rates: tuple[float, float],
    training: Flags,
    features: Features = "",
    holdout: Annotated[float, Option(help="The share of responses kept for the certificate.")] = 0.2,
    delta: Delta = 0.05,
    seed: Annotated[int, Option(min=0, help="Sets the split and the first weights.")] = 0,
    plugin: Plugins = None,
    out: Out = Path("model.npz"),
    confusion: Confusion = None,
) -> None:
    """Survey: train on a sheet, save the model, and certify its error."""
    from cllbench.methods.plugins import load_plugins
    from cllbench.models.registry import warn_of_idle_options
    from cllbench.survey.modelling import fit_sheet

    load_plugins(plugin or ())
    options = FitOptions.of(training)
    warn_of_idle_options([options.model], options.model_fields_set & {"width"})
    fit_sheet(
        sheet,
        replace(layout, reading=Reading.of(dict(layout.reading) | media)),
        options,
        rates=rates,
        listed=listed(features),
        holdout=holdout,
        delta=delta,
        seed=seed,
        out=out,
        confusion=confusion,
    )


@with_flags(reading=flags_of(Reading))
def predict(
    model: Annotated[Path, Argument(help="A model from `fit` or `run --save weights`.")],
    table: Annotated[
        Path, Argument(help="New rows, whose columns are matched by name; or a folder of pictures.")
    ],
    id_column: Id = None,
    plugin: Plugins = None,
    device: Annotated[str, Option(help="Where an encoder runs: auto, cpu or cuda.")] = "auto",
    out: Out = Path("predictions.csv"),
    *,
    reading: Flags,
) -> None:
    """Survey: write a saved model's classes and probabilities for new rows."""
    from cllbench.survey.modelling import predict_table

    if plugin:
        from cllbench.methods.plugins import load_plugins

        load_plugins(plugin)
    predict_table(model, table, Reading.of(reading), id_column=id_column, device=device.casefold(), out=out)


@with_flags(layout=layout_flags, rates=rate_flags)
def certify(
    sheet: SheetPath,
    predictions: Annotated[Path | None, Argument(help="A table of predictions, if SHEET has none.")] = None,
    column: Annotated[
        str, Option("--column", metavar="COLUMN", help="The predicted classes.")
    ] = "prediction",
    predictions_encoding: Annotated[
        str, Option(metavar="NAME", help="The predictions' encoding; --encoding is the sheet's.")
    ] = "utf-8",
    *,
    layout: Any,
    rates: tuple[float, float],
    delta: Delta = 0.05,
    confusion: Confusion = None,
) -> None:
    """Survey: an interval for any model's error, from concealed answers."""
    from cllbench.survey.certifying import certify_sheet

    certify_sheet(
        sheet,
        predictions,
        layout,
        rates=rates,
        column=column,
        encoding=predictions_encoding,
        delta=delta,
        confusion=confusion,
    )
