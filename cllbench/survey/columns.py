"""The columns that hold a sheet's shown labels and answers."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
import pandas as pd

from cllbench.data.tables.table import Table
from cllbench.data.tables.values import Names, folded, typed_key
from cllbench.errors import InputError
from cllbench.survey.classes import NONE, Classes, key

ANSWER, SHOWN, PREDICTION = "answer", "shown", "prediction"

# Qualtrics records the choices that question Q5 showed in Q5_DO, or in DO-Q-Q5 in its legacy layout.
_DISPLAY_ORDER = ("{}_DO", "DO-Q-{}")


def is_shown(heading: str, stem: str = SHOWN) -> bool:
    return re.fullmatch(rf"{re.escape(folded(stem))}([ _.-]?[0-9]+)?", folded(heading)) is not None


def is_response(heading: str) -> bool:
    """Tell whether a heading is one of those that a sheet has for its answers and shown labels."""
    return folded(heading) == ANSWER or is_shown(heading)


def shown_headings(table: Table, answer: str, stem: str | None) -> list[str]:
    """Find the columns of shown labels: those of --shown, the usual ones, or the answer's display order."""
    stems = [stem] if stem else [SHOWN, *(pattern.format(answer) for pattern in _DISPLAY_ORDER)]
    for start in stems:
        if found := [name for name in table.headings if is_shown(name, start) and name != answer]:
            return found
    if stem:
        table.require(stem)
    return []


def is_list(headings: Sequence[str], answer: str) -> bool:
    """Tell whether one column holds several labels a cell. A numbered one holds a single label."""
    is_order = folded(headings[0]) in (folded(pattern.format(answer)) for pattern in _DISPLAY_ORDER)
    return len(headings) == 1 and (is_order or not headings[0][-1].isdigit())


def split_lists(cells: Sequence[str], known: Iterable[str]) -> list[list[str]]:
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


def holds_positions(table: Table, headings: Sequence[str]) -> bool:
    """Tell whether a display order is split into one column a choice, which holds its position or nothing."""
    if not all(re.fullmatch(r".+_do_[0-9]+", folded(heading)) for heading in headings):
        return False
    # A list that was cut into columns by hand starts in the first one, and its labels are no positions.
    columns = np.array([table.names(heading) for heading in headings])
    starts_late = ((columns[0] == "") & (columns != "").any(0)).any()
    return bool(starts_late or _are_positions(columns).all())


def _are_positions(columns: np.ndarray) -> np.ndarray:
    return np.isin(columns, ["", *map(str, range(1, len(columns) + 1))])


def displayed_choices(table: Table, headings: Sequence[str]) -> list[list[str]]:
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


def choice_names(table: Table, headings: Sequence[str], answers: Sequence[str]) -> dict[str, str]:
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
    return texts if as_texts >= as_codes else {c: text for c, text in texts.items() if key(text) == NONE}


def _choice_code(heading: str) -> str:
    return typed_key(heading.rpartition("_")[2])


def response_columns(shown: np.ndarray | None, answers: np.ndarray | None, classes: Classes) -> pd.DataFrame:
    """Return `shown_1` to `shown_L`, then `answer`, which is empty where there are no answers yet."""
    names = np.array([*classes.labels, NONE], dtype=object)
    columns: dict[str, object] = {}
    if shown is not None:
        codes = np.nonzero(shown)[1].reshape(len(shown), -1)
        columns = {f"{SHOWN}_{place + 1}": names[column] for place, column in enumerate(codes.T)}
    return pd.DataFrame({**columns, ANSWER: "" if answers is None else names[answers]})
