"""A column of numbers, as spreadsheets in any locale write it. What could be two numbers is refused."""

import re
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cllbench.data.tables.options import flag
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import MAY_BE_THOUSANDS, NOT_A_NUMBER, NUMBER, TRUTH_VALUES, decimal_marks
from cllbench.errors import InputError

# 12%, $5, (3), −3 and 1,234.5 are meant as numbers, so they are refused rather than taken for categories.
_FORMATTED = "[-+−–(]?[$€£¥]? ?[-+−]?[0-9][0-9.,' \u00a0\u202f]*[%$€£¥]?[-)]?"
_MEANT_AS_NUMBER = re.compile(f"{NUMBER.pattern}|{_FORMATTED}")
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_EMPTY = pa.array(NOT_A_NUMBER, pa.large_string())
_NULL = pa.scalar(None, pa.large_string())
_AS_FLOAT = pc.CastOptions(pa.float64())
_MARKS = {".": "point", ",": "comma"}
_numbers_found: WeakKeyDictionary[Table, dict[str, np.ndarray | None]] = WeakKeyDictionary()
_marks_found: WeakKeyDictionary[Table, set[str]] = WeakKeyDictionary()


def holds_numbers(counts: dict[str, int]) -> bool:
    """Tell whether at least half of the filled cells are meant as numbers; `counts` is by text."""
    numeric = sum(count for cell, count in counts.items() if _MEANT_AS_NUMBER.fullmatch(cell))
    return 2 * numeric >= sum(count for cell, count in counts.items() if cell.lower() not in NOT_A_NUMBER)


def plain_numbers(table: Table, heading: str) -> np.ndarray | None:
    """Return float64, with NaN for a missing value; or None unless each cell is one plain number."""
    found = _numbers_found.setdefault(table, {})
    if heading not in found:
        found[heading] = _parsed(table, heading)
    return found[heading]


def has_numeric_labels(table: Table, heading: str) -> bool:
    """Tell whether each of a column's codes is labelled with a number, which is then its value."""
    labels = table.value_labels.get(heading)
    if labels is None:
        return False
    return all(_PLAIN.fullmatch(labels.name(code) or "") for code in table.distinct_cells(heading) if code)


def _parsed(table: Table, heading: str) -> np.ndarray | None:
    if has_numeric_labels(table, heading):
        return np.array([float(name or "nan") for name in table.names(heading)])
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
    is_doubtful = (has_comma or table.separator not in (None, ",")) and _mark_error(table, heading)
    return None if is_doubtful else values


def read_numbers(table: Table, heading: str) -> np.ndarray:
    """Return the plain numbers, or raise an error that names the cell. Truth values are 0 and 1."""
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


def number_warnings(table: Table, heading: str) -> list[str]:
    """Point out what else a column may mean, when it is read as numbers."""
    place, warnings = f"{table.source}: column {heading!r} is read as numbers", []
    if has_numeric_labels(table, heading):
        return []
    if labels := table.value_labels.get(heading):
        named = {cell: labels.label(cell) for cell in table.distinct_cells(heading)}
        meanings = [f"{float(cell):g} = {label!r}" for cell, label in named.items() if label]
        if meanings:
            warnings.append(
                f"{place}, with {', '.join(sorted(meanings)[:8])}. If a code means no value, give it to "
                f"--missing; if all are codes, give {flag('categorical', heading)}"
            )
    elif listed := _possible_list(table, heading):
        warnings.append(f"{place}. If {listed!r} lists two codes, give {flag('categorical', heading)}")
    return warnings


def _possible_list(table: Table, heading: str) -> str | None:
    """Return a cell such as `1,2`, if each one with a comma joins two values that also stand alone."""
    if table.separator == ";" or table.column(heading).dtype.kind in "iuf":
        return None
    cells = table.cells(heading)
    if not _holding(cells, ",").any():
        return None
    distinct = set(cells.unique().to_pylist())
    joined = sorted(cell for cell in distinct if "," in cell)
    return joined[0] if all(distinct.issuperset(cell.split(",")) for cell in joined) else None


def with_decimal_points(table: Table, heading: str, note: Callable[[str], None]) -> pd.Series:
    """Return a column for a comma-separated file, which will no longer show what mark its numbers had."""
    if table.separator in (None, ",") or _possible_list(table, heading):
        return table.column(heading)
    cells = table.text(heading)
    if plain_numbers(table, heading) is not None:
        return cells.str.replace(",", ".")
    if all(map(_is_plain, cells)) and (error := _mark_error(table, heading)):
        note(f"{error}. It is copied as it stands")
    return cells


def _is_plain(cell: str) -> bool:
    return cell.lower() in NOT_A_NUMBER or NUMBER.fullmatch(cell) is not None


def _cast(cells: pa.Array) -> np.ndarray | None:
    try:
        return pc.cast(cells, options=_AS_FLOAT).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _holding(cells: pa.Array, mark: str) -> np.ndarray:
    return pc.match_substring(cells, mark).to_numpy(zero_copy_only=False)


def _mark_error(table: Table, heading: str) -> InputError | None:
    """Return the error for a column of numbers whose points or commas can be read in two ways."""
    cells = table.cells(heading)
    point, comma = _holding(cells, "."), _holding(cells, ",")
    if point.any() and comma.any():
        rarer = min(point, comma, key=np.sum)
        why = f"but the column mixes points and commas in its numbers: mend it, {_or_ignore(heading)}"
        return _bad_cell(table, heading, rarer, why)
    mark, marked = (",", comma) if comma.any() else (".", point)
    grouped = (MAY_BE_THOUSANDS.fullmatch(cells[row].as_py()) for row in np.flatnonzero(marked))
    if marked.any() and all(grouped) and _table_marks(table) != {mark}:
        why = (
            f"where the {_MARKS[mark]} may mark thousands or decimals. Save it with no thousands mark or, if "
            f"it is decimal, with four decimals. Or give {flag('categorical', heading)}, "
            f"{_or_ignore(heading)}"
        )
        return _bad_cell(table, heading, marked, why)
    return None


def _table_marks(table: Table) -> set[str]:
    """Return the marks that are surely decimal somewhere in the table, or else the separator's."""
    if table not in _marks_found:
        headings = [h for h in table.headings if h not in table.unreadable and not _possible_list(table, h)]
        _marks_found[table] = decimal_marks(c for h in headings for c in table.distinct_cells(h))
    # Spreadsheets write semicolons exactly where the comma is the decimal mark.
    return _marks_found[table] or {"," if table.separator == ";" else "."}


def _stray_cell(table: Table, heading: str) -> InputError:
    cells = table.text(heading).tolist()
    stray = np.array([not _is_plain(cell) for cell in cells])
    if not stray.any():
        infinite = np.isinf([float(c.replace(",", ".")) if NUMBER.fullmatch(c) else 0 for c in cells])
        return _mark_error(table, heading) or _too_large(table, heading, infinite)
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
