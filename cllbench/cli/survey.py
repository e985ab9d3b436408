"""The commands of a real survey: plan, assign, conceal, fit, predict and certify."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cllbench.cli.run import Plugins
from cllbench.errors import InputError

_MOST_PLANNED = 30

SheetPath = Annotated[Path, Argument(metavar="SHEET", help="A table with one row a respondent.")]
Names = Annotated[str | None, Option(metavar="A,B,C", help="The labels that can be shown.")]
LabelCount = Annotated[int | None, Option("--K", min=1, help="Instead of --classes: labels numbered 0..K-1.")]
Sensitive = Annotated[str | None, Option(metavar="CLASS", help="The sensitive class's name.")]
Size = Annotated[int, Option("--L", help="How many labels each respondent is shown.")]
FoundSize = Annotated[int | None, Option("--L", help="How many labels were shown. [default: counted]")]
Answer = Annotated[str, Option(metavar="COLUMN", help="The column of answers.")]
Shown = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The shown labels: COLUMN, or COLUMN_1, COLUMN_2, ... [default: shown]"),
]
Id = Annotated[str | None, Option("--id", metavar="COLUMN", help="An id column that is not found by itself.")]
Delta = Annotated[float, Option(help="The chance that an interval misses.")]
FreshSeed = Annotated[int | None, Option(min=0, help="Makes the draw repeatable. [default: a fresh draw]")]
Out = Annotated[Path, Option(metavar="FILE", help="Where to write.")]


def register(app: typer.Typer) -> None:
    for command in (plan, assign, conceal, fit, predict, certify):
        app.command()(command)


def plan(
    K: Annotated[int, Option("--K", help="The number of classes besides the sensitive one.")] = 9,
    share: Annotated[float, Option(help="The expected share of the sensitive class.")] = 0.1,
    precision: Annotated[float, Option(help="How far an interval may reach from its estimate.")] = 0.05,
    error: Annotated[float, Option(help="The highest misclassification rate to plan for.")] = 0.2,
    L: Annotated[str | None, Option("--L", metavar="1,2", help="[default: 1..K; 30 of them if more]")] = None,
    delta: Delta = 0.05,
) -> None:
    """Survey: for each L, the privacy it gives and the rows it needs."""
    from cllbench.design import Design
    from cllbench.survey import planning, printing

    Design(K, 1)  # refuses a bad K before its sizes are listed
    sizes = range(1, K + 1) if L is None else _numbers("--L", L, int)
    if L is None and K > _MOST_PLANNED:
        sizes = sorted({round(K ** (step / (_MOST_PLANNED - 1))) for step in range(_MOST_PLANNED)})
    wishes = {"share": share, "precision": precision, "error": error, "delta": delta}
    printing.show_lines(
        printing.plan_lines([planning.plan(Design(K, size), **wishes) for size in sizes], K=K, **wishes)
    )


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
) -> None:
    """Survey: draw each respondent's shown labels, as a sheet to fill in."""
    from cllbench.survey import collecting
    from cllbench.survey.classes import stated_classes

    stated = stated_classes(classes, K, sensitive)
    if stated is None:
        raise InputError("name the labels that can be shown with --classes A,B,C, or number them with --K")
    collecting.assign(respondents, n, stated, L=L, seed=seed, out=out, force=force)


def conceal(
    data: Annotated[str, Argument(help="A labelled table, or a data set's name.")],
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column of true classes.")] = None,
    sensitive: Annotated[str | None, Option(metavar="CLASS", help="[default: the last, sorted]")] = None,
    L: Size = 1,
    shown: Annotated[bool, Option("--shown/--no-shown", help="Whether to record the shown labels.")] = True,
    seed: FreshSeed = None,
    out: Out = Path("concealed.csv"),
) -> None:
    """Survey: turn a labelled table into a sheet of answers, for a pilot."""
    from cllbench.survey.collecting import conceal_table

    conceal_table(data, label, sensitive, L=L, seed=seed, out=out, keep_shown=shown)


def fit(
    sheet: SheetPath,
    classes: Names = None,
    K: LabelCount = None,
    sensitive: Sensitive = None,
    L: FoundSize = None,
    answer: Answer = "answer",
    shown: Shown = None,
    id_column: Id = None,
    ignore: Annotated[str, Option(metavar="A,B", help="Columns that are not features.")] = "",
    holdout: Annotated[float, Option(help="The share of responses kept for the certificate.")] = 0.2,
    delta: Delta = 0.05,
    method: Annotated[str, Option(help="auto, or a name from `cllbench list`.")] = "auto",
    model: Annotated[str, Option(help="mlp, linear, or a plug-in's model.")] = "mlp",
    width: Annotated[int | None, Option(help="Hidden units of the mlp. [default: 128]")] = None,
    epochs: Annotated[int, Option(help="Passes over the training rows.")] = 100,
    lr: Annotated[str, Option(metavar="A,B", help="The learning rates to choose among.")] = "1e-3,1e-2",
    batch_size: Annotated[int, Option(help="Rows a step.")] = 256,
    weight_decay: Annotated[float, Option(help="AdamW's weight decay.")] = 0.01,
    scaling: Annotated[str, Option(help="auto, columns, or shared (one factor for all).")] = "auto",
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    seed: Annotated[int, Option(min=0, help="Sets the split and the first weights.")] = 0,
    plugin: Plugins = None,
    out: Out = Path("model.npz"),
) -> None:
    """Survey: train on a sheet, save the model, and certify its error."""
    from cllbench.models.registry import warn_of_idle_options
    from cllbench.plugins import load_plugins
    from cllbench.survey.classes import listed
    from cllbench.survey.fitting import FitOptions
    from cllbench.survey.modelling import fit_sheet
    from cllbench.survey.sheets import SheetLayout

    load_plugins(plugin or ())
    options = FitOptions(
        method=method,
        model=model.casefold(),
        width=FitOptions.width if width is None else width,
        epochs=epochs,
        lr=tuple(_numbers("--lr", lr, float)),
        batch_size=batch_size,
        weight_decay=weight_decay,
        scaling=scaling.casefold(),
        device=device.casefold(),
    )
    warn_of_idle_options([options.model], ["width"] * (width is not None))
    layout = SheetLayout(classes, K, sensitive, L, answer, shown, id_column)
    fit_sheet(sheet, layout, options, ignore=listed(ignore), holdout=holdout, delta=delta, seed=seed, out=out)


def predict(
    model: Annotated[Path, Argument(help="A model from `fit` or `run --save weights`.")],
    table: Annotated[Path, Argument(help="New rows. Columns are matched by name.")],
    id_column: Id = None,
    plugin: Plugins = None,
    out: Out = Path("predictions.csv"),
) -> None:
    """Survey: write a saved model's classes and probabilities for new rows."""
    from cllbench.survey.modelling import predict_table

    if plugin:
        from cllbench.plugins import load_plugins

        load_plugins(plugin)
    predict_table(model, table, id_column=id_column, out=out)


def certify(
    sheet: SheetPath,
    predictions: Annotated[Path | None, Argument(help="A table of predictions, if SHEET has none.")] = None,
    column: Annotated[
        str, Option("--column", metavar="COLUMN", help="The predicted classes.")
    ] = "prediction",
    classes: Names = None,
    K: LabelCount = None,
    sensitive: Sensitive = None,
    L: FoundSize = None,
    answer: Answer = "answer",
    shown: Shown = None,
    id_column: Id = None,
    delta: Delta = 0.05,
) -> None:
    """Survey: an interval for any model's error, from concealed answers."""
    from cllbench.survey.certifying import certify_sheet
    from cllbench.survey.sheets import SheetLayout

    layout = SheetLayout(classes, K, sensitive, L, answer, shown, id_column)
    certify_sheet(sheet, predictions, layout, column=column, delta=delta)


def _numbers(flag: str, text: str, kind: type) -> list:
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise InputError(f"{flag} takes {what} separated by commas, got {text!r}") from None
