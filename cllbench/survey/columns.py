"""The columns that hold a sheet's shown labels and answers."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cllbench.data.tables.reader import Table
from cllbench.data.tables.values import folded
from cllbench.survey.classes import NONE, Classes, key

ANSWER, SHOWN, PREDICTION = "answer", "shown", "prediction"


def is_shown(heading: str, stem: str = SHOWN) -> bool:
    return re.fullmatch(rf"{re.escape(folded(stem))}([ _.-]?[0-9]+)?", folded(heading)) is not None


def is_response(heading: str) -> bool:
    """Whether a heading looks like the answers or the shown labels, which are never features."""
    return re.fullmatch(rf"{ANSWER}s?|{SHOWN}([ _.0-9-].*)?", folded(heading)) is not None


def shown_sets(table: Table, headings: Sequence[str], known: set[str]) -> list[list[str]]:
    """Each row's shown names: one a column or, in a lone column without a number, several a cell."""
    columns = [table.text(heading).tolist() for heading in headings]
    if len(headings) == 1 and not headings[0][-1].isdigit():
        parts = {cell: _split(cell, known) for cell in set(columns[0])}
        return [parts[cell] for cell in columns[0]]
    return [[cell for cell in cells if cell] for cells in zip(*columns, strict=True)]


def _split(cell: str, known: set[str]) -> list[str]:
    if key(cell) in known:
        return [cell] if cell else []
    separator = next((mark for mark in "|;" if mark in cell), ",")
    return [part.strip() for part in cell.split(separator) if part.strip()]


def response_columns(shown: np.ndarray | None, answers: np.ndarray | None, classes: Classes) -> pd.DataFrame:
    """`shown_1` to `shown_L`, then `answer`, which is empty where there are no answers yet."""
    names = np.array([*classes.labels, NONE], dtype=object)
    columns: dict[str, object] = {}
    if shown is not None:
        codes = np.nonzero(shown)[1].reshape(len(shown), -1)
        columns = {f"{SHOWN}_{place + 1}": names[column] for place, column in enumerate(codes.T)}
    return pd.DataFrame({**columns, ANSWER: "" if answers is None else names[answers]})
