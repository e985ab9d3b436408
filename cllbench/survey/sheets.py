"""Reading a sheet: one row a respondent, with features, the labels shown to them, and their answer."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from cllbench.data.features.encoding import Note
from cllbench.data.tables.options import AS_WRITTEN, Reading
from cllbench.data.tables.table import NO_LABELS, Table, ValueLabels, as_text
from cllbench.data.tables.values import is_missing_answer, sorted_names, spellings
from cllbench.errors import InputError
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import ConcealedLabels, with_errors
from cllbench.survey import columns
from cllbench.survey.assumptions import broken_assumptions
from cllbench.survey.classes import NONE, Classes, key, stated_classes
from cllbench.survey.columns import ANSWER, SHOWN
from cllbench.survey.files import first_repeat, read_with_codes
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
    table = read_with_codes(path, [layout.answer], layout.reading)
    for name in (*layout.reading.ignore, *layout.reading.categorical):
        table.require(name)
    answer = table.require(layout.answer)
    shown_headings = columns.shown_headings(table, answer, layout.shown)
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
    rest = [name for name in table.headings if name != answer and name not in shown_headings]
    spared = {*map(table.require, named)}
    ids = table.id_headings([name for name in rest if name not in spared], layout.id)
    if ids and (row := first_repeat(table.rows(responses.rows), ids)) is not None:
        note(f"{table.where(responses.rows[row])} repeats an id; the intervals assume one row a respondent")
    return Sheet(
        table, layout.reading, responses.rows, labels, classes, ids, [n for n in rest if n not in ids]
    )


def _written(
    table: Table, answer: str, shown_headings: list[str], classes: Classes | None, layout: SheetLayout
) -> tuple[pd.Series, list[list[str]]]:
    """Return the answers, as "none", "" or a name; and each row's shown names, without "none" or gaps."""
    reader = _CellReader(table, answer, classes, layout)
    cells, sets = reader.responses(shown_headings)
    keys = {name: key(name) for name in {*cells, *(name for names in sets for name in names)}}
    none = {key(layout.none), NONE}
    stated = {keys[name] for name in keys if classes and classes.code(name) not in (None, classes.K)}
    absent = (
        {keys[name] for name in keys if name in reader.missing or is_missing_answer(name)} - none - stated
    )
    answers, offered = [keys[cell] for cell in cells], [{keys[name] for name in names} for names in sets]
    if sets and not classes:
        _check_no_label_is_missing(answers, offered, absent - {""}, table)
    # A platform lists "none" among the options. A label of that name would be in only some of the sets.
    if all(names & none for names in offered if names - absent):
        absent_or_none = absent | none
    elif key(layout.none) != NONE and any(key(layout.none) in names for names in offered):
        raise InputError(f"--none {layout.none!r} is shown to only some rows, as a label is")
    else:
        absent_or_none = absent
    plain = {name: "" if keys[name] in absent else NONE if keys[name] in none else name for name in keys}
    shown = [[name for name in names if keys[name] not in absent_or_none] for names in sets]
    return pd.Series([plain[cell] for cell in cells], dtype=object), shown


class _CellReader:
    """Turns the cells of the answers and the shown labels into names. A flag may give a code or its label."""

    def __init__(self, table: Table, answer: str, classes: Classes | None, layout: SheetLayout) -> None:
        self._table, self._answer, self._classes, self._layout = table, answer, classes, layout
        self.missing: set[str] = set()  # the names met so far that --missing gives

    def responses(self, shown_headings: list[str]) -> tuple[list[str], list[list[str]]]:
        """Return each row's answer and its shown names."""
        table, answers = self._table, self._answers()
        if not shown_headings:
            return answers, []
        emptied = table.without(self._layout.reading.missing)
        if columns.holds_positions(emptied, shown_headings):
            texts = columns.choice_names(table, shown_headings, self._answer_cells().tolist())
            name = self._namer(self._answer, ValueLabels(texts))
            sets = columns.displayed_choices(emptied, shown_headings)
            nones = {code for code, text in texts.items() if key(text) == NONE} - {*texts.values()}
            answers = [NONE if key(answer) in nones else answer for answer in answers]
            return answers, [list(map(name, codes)) for codes in sets]
        if columns.is_list(shown_headings, self._answer):
            known = self._classes.labels if self._classes else set(answers)
            sets = columns.split_lists(table.text(shown_headings[0]).tolist(), [*known, self._layout.none])
            name = self._namer(shown_headings[0])
            return answers, [list(map(name, cells)) for cells in sets]
        named = [map(self._namer(heading), table.text(heading).tolist()) for heading in shown_headings]
        return answers, [list(filter(None, names)) for names in zip(*named, strict=True)]

    def _answer_cells(self) -> pd.Series:
        return self._table.text(self._answer)

    def _answers(self) -> list[str]:
        name, cells = self._namer(self._answer), self._answer_cells()
        # A file may declare "none" missing, as it is not one of the labels.
        declared = as_text(self._table.declared_missing.get(self._answer, pd.Series()))
        nones = declared[[key(name(code)) in (NONE, key(self._layout.none)) for code in declared]]
        cells.update(nones)
        return list(map(name, cells.tolist()))

    def _namer(self, heading: str, fallback: ValueLabels = NO_LABELS) -> Callable[[str], str]:
        """Return the function that names a column's cells. Shown codes without labels take the answer's."""
        table, classes, layout = self._table, self._classes, self._layout
        labels = table.value_labels.get(heading) or table.value_labels.get(self._answer) or fallback
        none = labels.codes([layout.none])
        missing = labels.codes(table.missing_codes(heading, layout.reading.missing))

        @cache
        def name(cell: str) -> str:
            label = labels.label(cell) or cell
            if key(label) == NONE:
                return label
            if cell in none:
                return layout.none
            stated = (reading for reading in (label, cell) if classes and classes.code(reading) is not None)
            found = next(stated, labels.name(cell) or cell)
            if cell in missing:
                self.missing.add(found)
            return found

        return name


def _check_no_label_is_missing(
    answers: list[str], offered: list[set[str]], absent: set[str], table: Table
) -> None:
    """Leaving out all who name one label would bias every figure."""
    for code in sorted(absent & {*answers}):
        rows = [(answer, code in names) for answer, names in zip(answers, offered, strict=True)]
        if (code, False) not in rows and any(is_shown for answer, is_shown in rows if answer not in absent):
            raise InputError(
                f"{table.where(answers.index(code))}: this answer means no response, but it is shown and "
                "answered as a label is. List the labels with --classes"
            )


def _classes_shown(sets: list[list[str]], sensitive: str | None, table: Table) -> Classes:
    """Name each class by its commonest spelling among the shown labels."""
    counts = Counter(name for names in sets for name in names)
    if not counts:
        raise InputError(f"{table.source}: the columns of shown labels are empty")
    spelt = spellings(counts)
    by_key = {key(spelt[name]): spelt[name] for name, _ in reversed(counts.most_common())}
    return Classes.named(sorted_names(by_key.values()), sensitive)
