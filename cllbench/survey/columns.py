"""Reading the columns that hold a sheet's shown labels and answers, in each of their layouts."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from cllbench.data.features.encoding import Note
from cllbench.data.tables.table import NO_LABELS, Table, ValueLabels, as_text
from cllbench.data.tables.values import Names, folded, is_missing_answer, typed_key
from cllbench.errors import InputError
from cllbench.survey.classes import NONE, Classes, answer_key
from cllbench.survey.options import SurveyOptions

ANSWER, SHOWN, PREDICTION = "answer", "shown", "prediction"

# Qualtrics records the choices that question Q5 showed in Q5_DO, or in DO-Q-Q5 in its legacy layout.
_DISPLAY_ORDER = ("{}_DO", "DO-Q-{}")


def _is_shown(heading: str, stem: str = SHOWN) -> bool:
    return re.fullmatch(rf"{re.escape(folded(stem))}([ _.-]?[0-9]+)?", folded(heading)) is not None


def is_response(heading: str) -> bool:
    """Tell whether a heading is one of those that a sheet has for its answers and shown labels."""
    return folded(heading) == ANSWER or _is_shown(heading)


def shown_headings(table: Table, answer: str, stem: str | None) -> list[str]:
    """Find the columns of shown labels: those of --shown, the usual ones, or the answer's display order."""
    stems = [stem] if stem else [SHOWN, *(pattern.format(answer) for pattern in _DISPLAY_ORDER)]
    for start in stems:
        if found := [name for name in table.headings if _is_shown(name, start) and name != answer]:
            return found
    if stem:
        table.require(stem)
    return []


class WrittenResponses(NamedTuple):
    answers: pd.Series  # "none", a name, or "" for no response
    shown: list[list[str]]  # each row's names, without "none", the decoy or gaps
    decoys: np.ndarray | None  # who picked the decoy; their answer is "none"


def written_responses(
    table: Table, shown_headings: list[str], classes: Classes | None, options: SurveyOptions, note: Note
) -> WrittenResponses:
    reader = _CellReader(table, table.require(options.answer), classes, options)
    cells, sets = reader.responses(shown_headings)
    if options.relabel:
        cells, sets = _relabelled(cells, sets, options.relabel, table, note)
    decoys = None
    if options.decoy is not None:
        cells, sets, decoys = _without_decoy(cells, sets, options.decoy, table, note)
    keys = _keys(cells, sets)
    none = {answer_key(options.none), NONE}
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
    elif answer_key(options.none) != NONE and any(answer_key(options.none) in names for names in offered):
        raise InputError(f"--none {options.none!r} is shown to only some rows, as a label is")
    else:
        absent_or_none = absent
    plain = {name: "" if keys[name] in absent else NONE if keys[name] in none else name for name in keys}
    shown = [[name for name in names if keys[name] not in absent_or_none] for names in sets]
    return WrittenResponses(pd.Series([plain[cell] for cell in cells], dtype=object), shown, decoys)


def _keys(cells: list[str], sets: list[list[str]]) -> dict[str, str]:
    """Map each spelling among the answers and the shown labels to its key."""
    return {name: answer_key(name) for name in {*cells, *(name for names in sets for name in names)}}


def _relabelled(
    cells: list[str], sets: list[list[str]], relabel: dict[str, str], table: Table, note: Note
) -> tuple[list[str], list[list[str]]]:
    keys = _keys(cells, sets)
    new_by_key = {answer_key(old): new for old, new in relabel.items()}
    for old, new in relabel.items():
        if answer_key(old) not in keys.values():
            note(f"--relabel names {old!r}, which is neither an answer nor a shown label")
        if answer_key(new_by_key.get(answer_key(new), new)) != answer_key(new):
            raise InputError(f"--relabel changes {old!r} to {new!r}, and that again: give its last name")
    renamed = {name: new_by_key.get(keys[name], name) for name in keys}
    # Someone of one class would have said "none" to the other, so two classes cannot be merged afterwards.
    for names, row in {tuple(names): row for row, names in reversed(list(enumerate(sets)))}.items():
        firsts: dict[str, str] = {}
        for name in (name for name in names if answer_key(renamed[name]) != NONE):
            if keys[first := firsts.setdefault(answer_key(renamed[name]), name)] != keys[name]:
                raise InputError(
                    f"{table.where(row)}: {first!r} and {name!r} were shown together, so they are two "
                    "labels. --relabel merges only spellings of one"
                )
    return [renamed[cell] for cell in cells], [[renamed[name] for name in names] for names in sets]


def _without_decoy(
    cells: list[str], sets: list[list[str]], decoy: str, table: Table, note: Note
) -> tuple[list[str], list[list[str]], np.ndarray]:
    """The shown labels may list the decoy for everyone, or for nobody."""
    spelt = {name for name, its_key in _keys(cells, sets).items() if its_key == answer_key(decoy)}
    if not spelt:
        note(f"no answer or shown label is the decoy {decoy!r}. If it is spelt rightly, nobody picked it")
    listed = {row: not spelt.isdisjoint(names) for row, names in enumerate(sets) if names and cells[row]}
    if any(listed.values()) and not all(listed.values()):
        row = min(listed, key=listed.__getitem__)
        raise InputError(f"{table.where(row)}: the decoy {decoy!r} was not shown, but everyone must see it")
    return (
        [NONE if cell in spelt else cell for cell in cells],
        [[name for name in names if name not in spelt] for names in sets],
        np.array([cell in spelt for cell in cells]),
    )


class _CellReader:
    """Turns the cells of the answers and the shown labels into names. A flag may give a code or its label."""

    def __init__(self, table: Table, answer: str, classes: Classes | None, options: SurveyOptions) -> None:
        self._table, self._answer, self._classes, self._options = table, answer, classes, options
        self.missing: set[str] = set()  # the names met so far that --missing gives

    def responses(self, shown_headings: list[str]) -> tuple[list[str], list[list[str]]]:
        """Return each row's answer and its shown names."""
        table, answers = self._table, self._answers()
        if not shown_headings:
            return answers, []
        emptied = table.without(self._options.missing)
        if _holds_positions(emptied, shown_headings):
            texts = _choice_names(table, shown_headings, self._answer_cells().tolist())
            name = self._namer(self._answer, ValueLabels(texts))
            sets = _displayed_choices(emptied, shown_headings)
            nones = {code for code, text in texts.items() if answer_key(text) == NONE} - {*texts.values()}
            answers = [NONE if answer_key(answer) in nones else answer for answer in answers]
            return answers, [list(map(name, codes)) for codes in sets]
        if _is_list(shown_headings, self._answer):
            known = self._classes.labels if self._classes else set(answers)
            others = filter(None, [*(self._options.relabel or ()), self._options.decoy])
            sets = _split_lists(table.text(shown_headings[0]).tolist(), [*known, self._options.none, *others])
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
        nones = declared[
            [answer_key(name(code)) in (NONE, answer_key(self._options.none)) for code in declared]
        ]
        cells.update(nones)
        return list(map(name, cells.tolist()))

    def _namer(self, heading: str, fallback: ValueLabels = NO_LABELS) -> Callable[[str], str]:
        """Return the function that names a column's cells. Shown codes without labels take the answer's."""
        table, classes, options = self._table, self._classes, self._options
        labels = table.value_labels.get(heading) or table.value_labels.get(self._answer) or fallback
        none = labels.codes([options.none])
        missing = labels.codes(table.missing_codes(heading, options.missing))

        @cache
        def name(cell: str) -> str:
            label = labels.label(cell) or cell
            if answer_key(label) == NONE:
                return label
            if cell in none:
                return options.none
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


def _is_list(headings: Sequence[str], answer: str) -> bool:
    """Tell whether one column holds several labels a cell. A numbered one holds a single label."""
    is_order = folded(headings[0]) in (folded(pattern.format(answer)) for pattern in _DISPLAY_ORDER)
    return len(headings) == 1 and (is_order or not headings[0][-1].isdigit())


def _split_lists(cells: Sequence[str], known: Iterable[str]) -> list[list[str]]:
    """Split each cell at its bars, semicolons or commas, but never inside a `known` name."""
    whole = {_squeezed(name) for name in known}
    most_parts = 1 + max((len(re.findall(r"[|;,]", name)) for name in whole), default=0)
    lists = {cell: _split(cell, whole, most_parts) for cell in set(cells)}
    return [lists[cell] for cell in cells]


def _squeezed(name: str) -> str:
    return re.sub(r" ?([|;,]) ?", r"\1", folded(name)).removesuffix(".")


def _split(cell: str, whole: set[str], most_parts: int) -> list[str]:
    pieces = re.split(r"([|;,])", cell)  # with each mark between its two parts
    parts, start = [], 0
    while start < len(pieces):
        ends = range(min(len(pieces), start + 2 * most_parts - 1), start + 1, -2)
        end = next((end for end in ends if _squeezed("".join(pieces[start:end])) in whole), start + 1)
        parts += ["".join(pieces[start:end]), *pieces[end : end + 1]]
        start = end + 1
    # A list has one separator. Any other mark belongs to a label.
    separator = next((mark for mark in "|;" if mark in parts[1::2]), ",")
    names = [""]
    for part in parts:
        if part == separator:
            names.append("")
        else:
            names[-1] += part
    return [name.strip() for name in names if name.strip()]


def _holds_positions(table: Table, headings: Sequence[str]) -> bool:
    """Tell whether a display order is split into one column a choice, which holds its position or nothing."""
    if not all(re.fullmatch(r".+_do_[0-9]+", folded(heading)) for heading in headings):
        return False
    # A list that was cut into columns by hand starts in the first one, and its labels are no positions.
    columns = np.array([table.names(heading) for heading in headings])
    starts_late = ((columns[0] == "") & (columns != "").any(0)).any()
    return bool(starts_late or _are_positions(columns).all())


def _are_positions(columns: np.ndarray) -> np.ndarray:
    return np.isin(columns, ["", *map(str, range(1, len(columns) + 1))])


def _displayed_choices(table: Table, headings: Sequence[str]) -> list[list[str]]:
    """Return the codes of the choices that have a position in each row."""
    columns = np.array([table.names(heading) for heading in headings])
    if not (valid := _are_positions(columns)).all():
        row, place = np.argwhere(~valid.T)[0]
        raise InputError(
            f"{table.where(row)}: column {headings[place]!r} holds {columns[place, row]!r}, which is not a "
            "position in the display order. If it means not shown, give it to --missing"
        )
    codes = np.array([_choice_code(heading) for heading in headings], dtype=object)
    return [codes[row].tolist() for row in (columns != "").T]


def _choice_names(table: Table, headings: Sequence[str], answers: Sequence[str]) -> dict[str, str]:
    """Return what the answers call each choice of a split display order, where that is not its code.

    An export holds either the choices' codes or their texts. The texts end the columns' questions.
    """
    questions = [table.questions.get(heading, "") for heading in headings]
    # A choice's text may hold a dash too, so it starts where the questions begin to differ.
    parts = [question.split(" - ") for question in questions]
    shared = sum(1 for _ in takewhile(lambda same: len(set(same)) == 1, zip(*parts, strict=False)))
    codes = [_choice_code(heading) for heading in headings]
    texts = {code: " - ".join(part[shared:]) for code, part in zip(codes, parts, strict=True) if shared}
    given = set(filter(None, answers))
    as_codes, as_texts = (sum(map(Names(names).__contains__, given)) for names in (codes, texts.values()))
    if given and not (as_codes or as_texts):
        raise InputError(
            f"{table.source}: {headings[0]!r} to {headings[-1]!r} do not say which choice each stands for. "
            "Export the file with numeric values, or with its row of question texts"
        )
    return (
        texts if as_texts >= as_codes else {c: text for c, text in texts.items() if answer_key(text) == NONE}
    )


def _choice_code(heading: str) -> str:
    return typed_key(heading.rpartition("_")[2])
