"""From a table's columns to a matrix of features: numbers as they are, categories one-hot."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from cllbench import limits
from cllbench.data.tables import Table, folded
from cllbench.errors import InputError

Note = Callable[[str], None]

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")
_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_COMMA_NUMBER = r"[+-]?[0-9]*,[0-9]+(?:[eE][+-]?[0-9]+)?"
_GROUPED = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # one thousand and something, or one and a bit
# 12%, $5 and 1,234.5 are meant as numbers, so they are refused rather than taken for categories.
_FORMATTED = "[+-]?[$€£¥]? ?[+-]?[0-9][0-9.,' \u00a0\u202f]*[%$€£¥]?"
_IDENTIFIER = re.compile(r"|id|.*[ _.-]id|unnamed: 0")
_FEWEST_IDENTIFIERS = 20


class Feature(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    categories: tuple[str, ...] | None = None  # None for a column of numbers

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


class Encoder(BaseModel):
    """Which columns are features, and how each is read. It is stored as JSON."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    features: tuple[Feature, ...]

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def encode(self, table: Table, note: Note) -> np.ndarray:
        """(rows, width) float32, with NaN for a missing number. Columns are matched by name."""
        limits.require_at_most(f"values in {table.source}", len(table) * self.width, limits.VALUES)
        headings = [table.require(name) for name in self.names]
        matrix = np.zeros((len(table), self.width), dtype=np.float32)
        start = 0
        for feature, heading in zip(self.features, headings, strict=True):
            if feature.categories is None:
                matrix[:, start] = _numbers(table, heading)
            else:
                codes = _category_codes(table, heading, feature.categories, note)
                matrix[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1
            start += feature.width
        return matrix


def is_identifier(heading: str) -> bool:
    """Whether a heading marks row numbers or ids: `id`, `respondent id`, `PassengerId`, or none at all."""
    return bool(_IDENTIFIER.fullmatch(folded(heading)) or re.fullmatch(r".*[a-z]I[dD]", heading))


def fit_encoder(table: Table, headings: Sequence[str], note: Note) -> Encoder:
    """Decide how to read each column. Ids are left out, and `note` is told."""
    features = []
    for heading in headings:
        feature = None if is_identifier(heading) else _feature(table, heading, note)
        if feature is None:
            note(f"{table.source}: column {heading!r} names the rows, so it is not a feature")
        else:
            features.append(feature)
    if not features:
        raise InputError(f"{table.source} has no column of features")
    return Encoder(features=tuple(features))


def with_decimal_points(table: Table) -> pd.DataFrame:
    """The table's cells, ready to be written with commas between them."""
    frame = table.frame.copy()
    for heading in table.names if table.separator else ():
        cells = table.text(heading)
        comma = cells.str.fullmatch(_COMMA_NUMBER)
        decimal = table.separator == ";" or not cells[comma].str.fullmatch(_GROUPED).all()
        if comma.any() and decimal and not cells.str.contains(".", regex=False).any():
            frame[heading] = cells.mask(comma, cells.str.replace(",", "."))
    return frame


def _feature(table: Table, heading: str, note: Note) -> Feature | None:
    column = table.frame[heading]
    if column.dtype.kind in "iuf":
        return Feature(name=heading)
    counts = table.text(heading).value_counts()
    cells = counts.index
    present = ~cells.str.lower().isin(_MISSING)
    numeric = cells.str.fullmatch(f"(?:{_NUMBER}|{_COMMA_NUMBER}|{_FORMATTED})").to_numpy(bool)
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if not declared and 2 * counts[numeric].sum() >= counts[present].sum():
        return Feature(name=heading)
    categories = sorted(cell for cell in cells if cell)
    if len(categories) == len(table) >= _FEWEST_IDENTIFIERS:
        return None
    what = f"categories in column {heading!r} of {table.source}"
    limits.require_at_most(what, len(categories), limits.CATEGORIES)
    note_near_duplicates(categories, f"{table.source}, column {heading!r}", note)
    return Feature(name=heading, categories=tuple(categories))


def note_near_duplicates(names: Sequence[str], place: str, note: Note) -> None:
    """`a` and `A` may be a slip or two real values, so they are kept apart, but never silently."""
    counts = Counter(map(folded, names))
    if alike := sorted((name for name in names if counts[folded(name)] > 1), key=folded):
        note(f"{place}: {alike[0]!r} and {alike[1]!r} differ only in case or spaces, and are kept apart")


def _category_codes(table: Table, heading: str, categories: Sequence[str], note: Note) -> np.ndarray:
    """Each row's category, or -1 where the cell is empty or new."""
    rows, cells = pd.factorize(table.text(heading))
    exact = {category: code for code, category in enumerate(categories)}
    loose = {folded(category): code for category, code in exact.items()}
    codes = np.array([exact.get(cell, loose.get(folded(cell), -1)) for cell in cells], dtype=np.int64)
    if new := [cell for cell, code in zip(cells, codes, strict=True) if cell and code < 0]:
        note(f"{table.source}, column {heading!r}: new values, such as {new[0]!r}, count as empty")
    return codes[rows]


def _numbers(table: Table, heading: str) -> np.ndarray:
    column = table.frame[heading]
    if column.dtype.kind in "iuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        rows, cells = pd.factorize(table.text(heading))
        values = _parsed(table, heading, rows, pd.Series(cells))[rows]
    too_large = np.abs(values) > np.finfo(np.float32).max
    if too_large.any():
        raise _bad_cell(table, heading, too_large, "which is too large for a feature")
    return values


def _parsed(table: Table, heading: str, rows: np.ndarray, cells: pd.Series) -> np.ndarray:
    """The value of each distinct cell; `rows` maps the table's rows to them."""
    plain = cells.str.fullmatch(_NUMBER).to_numpy(bool)
    if not plain.all():
        comma = cells.str.fullmatch(_COMMA_NUMBER).to_numpy(bool)
        stray = ~(plain | comma | cells.str.lower().isin(_MISSING).to_numpy(bool))
        if stray.any():
            raise _bad_cell(table, heading, stray[rows], "which is not a plain number")
        if comma.any():
            _check_decimal_commas(table, heading, rows, cells, comma)
        cells = cells.str.replace(",", ".").where(plain | comma, "nan")
    return cells.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)


def _check_decimal_commas(
    table: Table, heading: str, rows: np.ndarray, cells: pd.Series, comma: np.ndarray
) -> None:
    point = cells.str.contains(".", regex=False).to_numpy(bool)
    if point.any():
        rarer = min(point[rows], comma[rows], key=np.sum)
        raise _bad_cell(table, heading, rarer, "but the column mixes points and commas in its numbers")
    # Spreadsheets write semicolons exactly where the comma is the decimal mark.
    if table.separator != ";" and cells[comma].str.fullmatch(_GROUPED).all():
        raise _bad_cell(table, heading, comma[rows], "where the comma may mark thousands or decimals")


def _bad_cell(table: Table, heading: str, bad: np.ndarray, why: str) -> InputError:
    row = int(bad.argmax())
    cell = str(table.frame[heading].iloc[row])
    return InputError(f"{table.where(row)}: column {heading!r} holds {cell[:80]!r}, {why}")
