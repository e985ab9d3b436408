"""A column of numbers, as spreadsheets in any locale write it. What could be two numbers is refused."""

import re
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cllbench.data.tables.options import flag
from cllbench.data.tables.reader import Table
from cllbench.data.tables.values import NOT_A_NUMBER, TRUTH_VALUES
from cllbench.errors import InputError

_PLAIN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_WITH_COMMA = r"[+-]?[0-9]*,[0-9]+(?:[eE][+-]?[0-9]+)?"
_NUMBER = re.compile(f"{_PLAIN}|{_WITH_COMMA}")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # one thousand and something, or one and a bit
# 12%, $5, (3), −3 and 1,234.5 are meant as numbers, so they are refused rather than taken for categories.
_FORMATTED = "[-+−–(]?[$€£¥]? ?[-+−]?[0-9][0-9.,' \u00a0\u202f]*[%$€£¥]?[-)]?"
_MEANT_AS_NUMBER = re.compile(f"{_NUMBER.pattern}|{_FORMATTED}")
_EMPTY = pa.array(NOT_A_NUMBER, pa.large_string())
_NULL = pa.scalar(None, pa.large_string())
_AS_FLOAT = pc.CastOptions(pa.float64())
_MARKS = {".": "point", ",": "comma"}
_numbers_found: WeakKeyDictionary[Table, dict[str, np.ndarray | None]] = WeakKeyDictionary()
_marks_found: WeakKeyDictionary[Table, set[str]] = WeakKeyDictionary()


def holds_numbers(counts: dict[str, int]) -> bool:
    """Whether at least half of the cells that are not empty are meant as numbers; `counts` is by text."""
    numeric = sum(count for cell, count in counts.items() if _MEANT_AS_NUMBER.fullmatch(cell))
    return 2 * numeric >= sum(count for cell, count in counts.items() if cell.lower() not in NOT_A_NUMBER)


def plain_numbers(table: Table, heading: str) -> np.ndarray | None:
    """float64, with NaN for a missing value. None if some cell is not a plain number."""
    found = _numbers_found.setdefault(table, {})
    if heading not in found:
        found[heading] = _parsed(table, heading)
    return found[heading]


def _parsed(table: Table, heading: str) -> np.ndarray | None:
    if (column := table.column(heading)).dtype.kind in "iuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    cells = table.cells(heading)
    # A cast is quick, but not a cast that fails on every cell.
    if len(cells) and not _is_plain(cells[0].as_py()):
        return None
    values = _cast(cells)
    has_comma = values is None and pc.any(pc.match_substring(cells, ",")).as_py()
    if values is None:
        present = pc.if_else(pc.is_in(pc.ascii_lower(cells), _EMPTY), _NULL, cells)
        values = _cast(pc.replace_substring(present, ",", ".") if has_comma else present)
    if values is None or np.isinf(values).any():
        return None
    if has_comma or table.separator not in (None, ","):
        _check_marks(table, heading, cells)
    return values


def read_numbers(table: Table, heading: str) -> np.ndarray:
    """As `plain_numbers`, or an error that names the cell. Truth values are 0 and 1."""
    values = plain_numbers(table, heading)
    if values is None:
        cells = table.text(heading).str.lower()
        if cells.isin([*TRUTH_VALUES, *NOT_A_NUMBER]).all():
            return cells.map(TRUTH_VALUES).to_numpy(np.float64, na_value=np.nan)
        raise _stray_cell(table, heading)
    values = values.astype(np.float64)  # a copy, which the caller may change
    too_large = np.abs(values) > np.finfo(np.float32).max
    if too_large.any():
        raise _too_large(table, heading, too_large)
    return values


def with_decimal_points(table: Table) -> pd.DataFrame:
    """The table's cells, ready to be written with commas between them."""
    frame = table.frame.copy()
    for heading in table.names if table.separator else ():
        # The new file no longer shows which mark the old one meant, so reading settles that here.
        if _parsed(table, heading) is not None and _holding(table.cells(heading), ",").any():
            frame[heading] = table.text(heading).str.replace(",", ".")
    return frame


def _is_plain(cell: str) -> bool:
    return cell.lower() in NOT_A_NUMBER or _NUMBER.fullmatch(cell) is not None


def _cast(cells: pa.Array) -> np.ndarray | None:
    try:
        return pc.cast(cells, options=_AS_FLOAT).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _holding(cells: pa.Array, mark: str) -> np.ndarray:
    return pc.match_substring(cells, mark).to_numpy(zero_copy_only=False)


def _check_marks(table: Table, heading: str, cells: pa.Array) -> None:
    point, comma = _holding(cells, "."), _holding(cells, ",")
    if point.any() and comma.any():
        rarer = min(point, comma, key=np.sum)
        why = f"but the column mixes points and commas in its numbers: mend it, {_or_ignore(heading)}"
        raise _bad_cell(table, heading, rarer, why)
    mark, marked = (",", comma) if comma.any() else (".", point)
    grouped = (_GROUPED.fullmatch(cells[row].as_py()) for row in np.flatnonzero(marked))
    if marked.any() and all(grouped) and _decimal_marks(table) != {mark}:
        why = f"where the {_MARKS[mark]} may mark thousands or decimals. Save it with no thousands mark"
        raise _bad_cell(table, heading, marked, f"{why} or, if it is decimal, with four decimals")


def _decimal_marks(table: Table) -> set[str]:
    """The marks that are decimal beyond doubt somewhere in the table, else the one its separator implies."""
    if table not in _marks_found:
        cells = (cell for heading in table.names for cell in table.cells(heading).unique().to_pylist())
        clear = (cell for cell in cells if _NUMBER.fullmatch(cell) and not _GROUPED.fullmatch(cell))
        _marks_found[table] = {mark for cell in clear for mark in _MARKS if mark in cell}
    # Spreadsheets write semicolons exactly where the comma is the decimal mark.
    return _marks_found[table] or {"," if table.separator == ";" else "."}


def _stray_cell(table: Table, heading: str) -> InputError:
    cells = table.text(heading).tolist()
    stray = np.array([not _is_plain(cell) for cell in cells])
    if not stray.any():  # a number past the range of float64
        infinite = np.isinf([float(c.replace(",", ".")) if _NUMBER.fullmatch(c) else 0 for c in cells])
        return _too_large(table, heading, infinite)
    why = (
        f"which is not a plain number. Read it as empty with {flag('missing', cells[stray.argmax()][:80])}, "
        f"read the column with {flag('categorical', heading)}, {_or_ignore(heading)}"
    )
    return _bad_cell(table, heading, stray, why)


def _too_large(table: Table, heading: str, bad: np.ndarray) -> InputError:
    return _bad_cell(table, heading, bad, f"which is too large for a feature: mend it, {_or_ignore(heading)}")


def _or_ignore(heading: str) -> str:
    return f"or leave it out with {flag('ignore', heading)}"


def _bad_cell(table: Table, heading: str, bad: np.ndarray, why: str) -> InputError:
    row = int(bad.argmax())
    cell = str(table.frame[heading].iloc[row])
    return InputError(f"{table.where(row)}: column {heading!r} holds {cell[:80]!r}, {why}")
