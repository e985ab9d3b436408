"""Reading a sheet: one row a respondent, with features, the labels shown to them, and their answer."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cllbench.data.arrays import class_name, sorted_classes
from cllbench.data.encoding import Note
from cllbench.data.tables import Table
from cllbench.design import Design
from cllbench.errors import InputError
from cllbench.labels import ConcealedLabels
from cllbench.survey.assumptions import broken_assumptions
from cllbench.survey.classes import Classes, key, stated_classes
from cllbench.survey.columns import ANSWER, SHOWN, is_shown, shown_sets
from cllbench.survey.files import read_unguarded
from cllbench.survey.ids import first_repeat, id_headings
from cllbench.survey.responses import answer_codes, shown_matrix, usable_responses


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


@dataclass(frozen=True, eq=False)
class Sheet:
    table: Table  # every row, non-responses too
    rows: np.ndarray  # those that `labels` describes
    labels: ConcealedLabels
    classes: Classes
    ids: list[str]
    others: list[str]  # the headings that are not ids, answers or shown labels


def read_sheet(path: Path, layout: SheetLayout, note: Note) -> Sheet:
    """Read the responses, and tell `note` of each row left out and each assumption that fails."""
    table = read_unguarded(path, [layout.answer])
    answer = table.require(layout.answer)
    shown_headings = [
        name for name in table.names if is_shown(name, layout.shown or SHOWN) and name != answer
    ]
    if layout.shown and not shown_headings:
        table.require(layout.shown)
    classes = stated_classes(layout.classes, layout.K, layout.sensitive)
    shown = None
    if shown_headings:
        known = classes.labels if classes else table.text(answer).unique()
        sets = shown_sets(table, shown_headings, set(map(key, known)))
        classes = classes or _classes_shown(sets, layout.sensitive, table)
        shown = shown_matrix(sets, classes, table.where)
    if classes is None:
        raise InputError(
            f"{path} has no column {SHOWN!r} or '{SHOWN}_1'. Name it with --shown or, if the shown labels "
            "were not recorded, give --classes (or --K) and --L"
        )
    answers = answer_codes(table.text(answer), classes, table.where)
    design = None if layout.L is None else Design(classes.K, layout.L)
    responses = usable_responses(answers, shown, classes, design, table.where, note)
    for warning in broken_assumptions(responses.labels, classes):
        note(warning)
    rest = [name for name in table.names if name != answer and name not in shown_headings]
    ids = id_headings(table, rest, layout.id)
    if ids and (row := first_repeat(table.rows(responses.rows), ids)) is not None:
        note(f"{table.where(responses.rows[row])} repeats an id; the intervals assume one row a respondent")
    return Sheet(table, responses.rows, responses.labels, classes, ids, [n for n in rest if n not in ids])


def _classes_shown(sets: list[list[str]], sensitive: str | None, table: Table) -> Classes:
    spellings: dict[str, str] = {}
    for name, _ in Counter(name for names in sets for name in names).most_common():
        spellings.setdefault(key(name), class_name(name))
    if not spellings:
        raise InputError(f"{table.source}: the columns of shown labels are empty")
    return Classes.named(sorted_classes(spellings.values()), sensitive)
