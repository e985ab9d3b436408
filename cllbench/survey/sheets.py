"""Reading a sheet: one row a respondent, with features, the labels shown to them, and their answer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cllbench.data.features.encoding import Note
from cllbench.data.tables.exports import DISPLAY_ORDER
from cllbench.data.tables.options import AS_WRITTEN, Reading
from cllbench.data.tables.reader import Table
from cllbench.data.tables.values import class_name, sorted_classes
from cllbench.errors import InputError
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import ConcealedLabels, with_errors
from cllbench.survey.assumptions import broken_assumptions
from cllbench.survey.classes import NONE, Classes, key, stated_classes
from cllbench.survey.columns import ANSWER, SHOWN, is_shown, shown_sets
from cllbench.survey.files import read_unguarded
from cllbench.survey.ids import first_repeat, id_headings
from cllbench.survey.responses import answer_codes, shown_matrix, usable_responses

_ADVICE = ". If it means none, name it with --none; if it means no response, with --missing"


@dataclass(frozen=True)
class SheetLayout:
    """What the user says about a sheet. Whatever is None is found from the sheet itself."""

    classes: str | None = None
    K: int | None = None
    sensitive: str | None = None
    L: int | None = None
    answer: str = ANSWER
    shown: str | None = None
    id: str | None = None
    none: str = NONE
    reading: Reading = AS_WRITTEN


@dataclass(frozen=True, eq=False)
class Sheet:
    table: Table  # every row, non-responses too, with the codes for missing values still in it
    reading: Reading
    rows: np.ndarray  # those that `labels` describes
    labels: ConcealedLabels
    classes: Classes
    ids: list[str]
    others: list[str]  # the headings that are not ids, answers or shown labels

    @property
    def responses(self) -> Table:
        return self.table.rows(self.rows)


def read_sheet(
    path: Path,
    layout: SheetLayout,
    note: Note,
    rates: tuple[float, float] = (0, 0),
    named: Sequence[str] = (),
) -> Sheet:
    """Read the responses, and tell `note` of each row left out and each assumption that fails.

    `rates` are those of evasive and of careless answers. A `named` column is no id, even if called `site_id`.
    """
    table = read_unguarded(path, [layout.answer], layout.reading)
    for name in (*layout.reading.ignore, *layout.reading.categorical):
        table.require(name)
    answer = table.require(layout.answer)
    shown_headings = _shown_headings(table, answer, layout.shown)
    classes = stated_classes(layout.classes, layout.K, layout.sensitive)
    cells, sets = _written(table, answer, shown_headings, classes, layout)
    shown = None
    if shown_headings:
        classes = classes or _classes_shown(sets, layout.sensitive, table)
        shown = shown_matrix(sets, classes, table.where)
    if classes is None:
        raise InputError(
            f"{path} has no column {SHOWN!r} or '{SHOWN}_1'. Name it with --shown or, if the shown labels "
            "were not recorded, give --classes (or --K) and --L"
        )
    if classes.code(layout.none) is not None:
        raise InputError(f"--none {layout.none!r} is also the name of a class")
    answers = answer_codes(cells, classes, table.where, _ADVICE)
    design = None if layout.L is None else Design(classes.K, layout.L)
    responses = usable_responses(answers, shown, classes, design, table.where, note)
    labels = with_errors(responses.labels, *rates)
    for warning in broken_assumptions(labels, classes):
        note(warning)
    rest = [name for name in table.names if name != answer and name not in shown_headings]
    spared = {*map(table.require, named)}
    ids = id_headings(table, [name for name in rest if name not in spared], layout.id)
    if ids and (row := first_repeat(table.rows(responses.rows), ids)) is not None:
        note(f"{table.where(responses.rows[row])} repeats an id; the intervals assume one row a respondent")
    return Sheet(
        table, layout.reading, responses.rows, labels, classes, ids, [n for n in rest if n not in ids]
    )


def _shown_headings(table: Table, answer: str, stem: str | None) -> list[str]:
    found = [name for name in table.names if is_shown(name, stem or SHOWN) and name != answer]
    if stem and not found:
        table.require(stem)
    return found or list(filter(None, [table.find(answer + DISPLAY_ORDER)]))


def _written(
    table: Table, answer: str, shown_headings: list[str], classes: Classes | None, layout: SheetLayout
) -> tuple[pd.Series, list[list[str]]]:
    """The answers, as "none", "" or a name; and each row's shown names, without "none" or missing values."""
    cells, none = table.text(answer), {key(layout.none), NONE}
    keys = {cell: key(cell) for cell in cells.unique()}
    known = {*map(key, classes.labels)} if classes else {*keys.values()}
    sets = shown_sets(table, shown_headings, known) if shown_headings else []
    keys |= {name: key(name) for name in {name for names in sets for name in names}}
    absent = (
        _missing_keys(table, [answer, *shown_headings], layout.reading) - none - (known if classes else set())
    )
    answers, offered = [keys[cell] for cell in cells], [{keys[name] for name in names} for names in sets]
    if sets and not classes:
        _check_no_label_is_missing(answers, offered, absent, table)
    # A platform lists "none" among the options. A label of that name would be in only some of the sets.
    if all(names & none for names in offered if names - absent):
        absent_or_none = absent | none
    elif key(layout.none) != NONE and any(key(layout.none) in names for names in offered):
        raise InputError(f"--none {layout.none!r} is shown to only some rows, as a label is")
    else:
        absent_or_none = absent
    plain = {cell: "" if own in absent else NONE if own in none else cell for cell, own in keys.items()}
    return cells.map(plain), [[name for name in names if keys[name] not in absent_or_none] for names in sets]


def _missing_keys(table: Table, headings: list[str], reading: Reading) -> set[str]:
    """Of the cells that --missing empties, and of R's `NA`. `N/A` could as well mean none."""
    emptied = table.without(reading.missing)
    return {
        "na",
        *(key(cell) for name in headings for cell in table.text(name)[emptied.text(name) == ""].unique()),
    }


def _check_no_label_is_missing(
    answers: list[str], offered: list[set[str]], absent: set[str], table: Table
) -> None:
    """Leaving out all who name one label would bias every figure."""
    for code in sorted(absent & {*answers}):
        rows = [(own, code in names) for own, names in zip(answers, offered, strict=True)]
        if (code, False) not in rows and any(is_shown for own, is_shown in rows if own not in absent):
            raise InputError(
                f"{table.where(answers.index(code))}: this answer means no response, but it is shown and "
                "answered as a label is. List the labels with --classes"
            )


def _classes_shown(sets: list[list[str]], sensitive: str | None, table: Table) -> Classes:
    spellings: dict[str, str] = {}
    for name, _ in Counter(name for names in sets for name in names).most_common():
        spellings.setdefault(key(name), class_name(name))
    if not spellings:
        raise InputError(f"{table.source}: the columns of shown labels are empty")
    return Classes.named(sorted_classes(spellings.values()), sensitive)
