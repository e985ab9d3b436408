"""A column of numbers, as spreadsheets in any locale write it. What could be two numbers is refused."""

from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from cllbench.data.tables import Table
from cllbench.errors import InputError

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")
_PLAIN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_WITH_COMMA = r"[+-]?[0-9]*,[0-9]+(?:[eE][+-]?[0-9]+)?"
_GROUPED = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # one thousand and something, or one and a bit
# 12%, $5, (3), −3 and 1,234.5 are meant as numbers, so they are refused rather than taken for categories.
_FORMATTED = "[-+−–(]?[$€£¥]? ?[-+−]?[0-9][0-9.,' \u00a0\u202f]*[%$€£¥]?[-)]?"
_MARKS = {".": "point", ",": "comma"}
_marks_found: WeakKeyDictionary[Table, set[str]] = WeakKeyDictionary()


def holds_numbers(counts: pd.Series) -> bool:
    """Whether at least half of the cells that are not empty are meant as numbers; `counts` is by text."""
    cells = counts.index
    numeric = cells.str.fullmatch(f"(?:{_PLAIN}|{_WITH_COMMA}|{_FORMATTED})")
    present = ~cells.str.lower().isin(_MISSING)
    return bool(2 * counts[np.asarray(numeric, bool)].sum() >= counts[present].sum())


def read_numbers(table: Table, heading: str) -> np.ndarray:
    """float64, with NaN for a missing value."""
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


def with_decimal_points(table: Table) -> pd.DataFrame:
    """The table's cells, ready to be written with commas between them."""
    frame = table.frame.copy()
    for heading in table.names if table.separator else ():
        rows, distinct = pd.factorize(table.text(heading))
        cells = pd.Series(distinct)
        comma = _match(cells, _WITH_COMMA)
        if (comma | _match(cells, _PLAIN) | _missing(cells)).all():
            # The new file no longer shows which mark the old one meant, so that is settled here.
            _check_marks(table, heading, rows, cells, comma)
            if comma.any():
                frame[heading] = table.text(heading).str.replace(",", ".")
    return frame


def _parsed(table: Table, heading: str, rows: np.ndarray, cells: pd.Series) -> np.ndarray:
    """The value of each distinct cell; `rows` maps the table's rows to them."""
    plain = _match(cells, _PLAIN)
    comma = np.zeros_like(plain)
    if not plain.all():
        comma = _match(cells, _WITH_COMMA)
        stray = ~(plain | comma | _missing(cells))
        if stray.any():
            raise _bad_cell(table, heading, stray[rows], "which is not a plain number")
    _check_marks(table, heading, rows, cells, comma)
    if not plain.all():
        cells = cells.str.replace(",", ".").where(plain | comma, "nan")
    return cells.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)


def _check_marks(table: Table, heading: str, rows: np.ndarray, cells: pd.Series, comma: np.ndarray) -> None:
    if not comma.any() and table.separator in (None, ","):
        return
    point = cells.str.contains(".", regex=False).to_numpy(bool)
    if point.any() and comma.any():
        rarer = min(point[rows], comma[rows], key=np.sum)
        raise _bad_cell(table, heading, rarer, "but the column mixes points and commas in its numbers")
    mark, marked = (",", comma) if comma.any() else (".", point)
    if marked.any() and _match(cells[marked], _GROUPED).all() and _decimal_marks(table) != {mark}:
        why = f"where the {_MARKS[mark]} may mark thousands or decimals. Save it with no thousands mark"
        raise _bad_cell(table, heading, marked[rows], f"{why} or, if it is decimal, with four decimals")


def _decimal_marks(table: Table) -> set[str]:
    """The marks that are decimal beyond doubt somewhere in the table, else the one its separator implies."""
    if table not in _marks_found:
        marks = _marks_found[table] = set()
        for heading in table.names:
            cells = pd.Series(table.text(heading).unique())
            clear = cells[_match(cells, f"(?:{_PLAIN}|{_WITH_COMMA})") & ~_match(cells, _GROUPED)]
            marks |= {mark for mark in _MARKS if clear.str.contains(mark, regex=False).any()}
    # Spreadsheets write semicolons exactly where the comma is the decimal mark.
    return _marks_found[table] or {"," if table.separator == ";" else "."}


def _match(cells: pd.Series, pattern: str) -> np.ndarray:
    return cells.str.fullmatch(pattern).to_numpy(bool)


def _missing(cells: pd.Series) -> np.ndarray:
    return cells.str.lower().isin(_MISSING).to_numpy(bool)


def _bad_cell(table: Table, heading: str, bad: np.ndarray, why: str) -> InputError:
    row = int(bad.argmax())
    cell = str(table.frame[heading].iloc[row])
    return InputError(f"{table.where(row)}: column {heading!r} holds {cell[:80]!r}, {why}")
