"""The commands that write a sheet: a blank one for fieldwork, or a filled one for a trial run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cllbench.cli.flags import Flags, Out, flags_of, table_flags, with_flags
from cllbench.data.tables.options import Reading, listed
from cllbench.errors import InputError
from cllbench.fields import from_flags
from cllbench.survey.options import PlanOptions

Size = Annotated[int, Option("--L", help="How many labels each respondent is shown.")]
FreshSeed = Annotated[int | None, Option(min=0, help="Makes the draw repeatable. [default: a fresh draw]")]


@with_flags(table=table_flags)
def assign(
    respondents: Annotated[
        Path | None, Argument(help="A table of respondents; its columns are kept.")
    ] = None,
    n: Annotated[int | None, Option("--n", min=1, help="Instead of a table: how many respondents.")] = None,
    classes: Annotated[str | None, Option(metavar="A,B,C", help="The labels that can be shown.")] = None,
    K: Annotated[
        int | None, Option("--K", min=1, help="Instead of --classes: labels numbered 0..K-1.")
    ] = None,
    sensitive: Annotated[str | None, Option(metavar="CLASS", help="The sensitive class's name.")] = None,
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

    stated = stated_classes(None if classes is None else listed(classes), K, sensitive)
    if stated is None:
        raise InputError("name the labels that can be shown with --classes A,B,C, or number them with --K")
    collecting.assign(respondents, n, stated, Reading.of(table), L=L, seed=seed, out=out, force=force)


@with_flags(
    rates=flags_of(PlanOptions, "evasive", "careless"),
    pictures=flags_of(Reading, "encoder", "image_size"),
    table=table_flags,
)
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
    rates: Flags,
    out: Out = Path("concealed.csv"),
    key: Annotated[Path | None, Option(metavar="FILE", help="Write the true labels here, by id.")] = None,
    pictures: Flags,
    table: Flags,
) -> None:
    """Survey: turn a labelled table into a sheet of answers, for a trial run."""
    from cllbench.survey.collecting import conceal_table

    errors = from_flags(PlanOptions, rates)
    conceal_table(
        data,
        label,
        sensitive,
        Reading.of(table | pictures),
        L=L,
        rates=(errors.evasive, errors.careless),
        seed=seed,
        shuffle=shuffle,
        out=out,
        key_file=key,
        keep_shown=shown,
    )
