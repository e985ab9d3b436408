"""Reading a table as people save it, with every cell kept as it was written."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cllbench import limits
from cllbench.data.tables.formats import Record, check_size, read_parquet, read_statistics, workbook_records
from cllbench.data.tables.options import AS_WRITTEN, Reading
from cllbench.data.tables.values import TRUTH_VALUES, folded, value_key
from cllbench.errors import InputError, unknown

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".xlsx", ".sav", ".dta")

# In order of preference: a comma is the likeliest to be part of a cell.
_SEPARATORS = "\t;,|"
_LINES_SAMPLED = 200
_CELLS_AT_ONCE = 1 << 20
_TOTAL = re.compile(r"((grand )?totals?|sum):?")
_IDENTIFIER = re.compile(r"|id|.*[ _.-]id|unnamed: 0(\.[0-9]+)*")
_TEXT = pd.StringDtype("pyarrow")


def is_identifier(heading: str) -> bool:
    """Whether a heading marks row numbers or ids: `id`, `respondent id`, `PassengerId`, or none at all."""
    return bool(_IDENTIFIER.fullmatch(folded(heading)) or re.fullmatch(r".*[a-z]I[dD]", heading))


@dataclass(frozen=True, eq=False)
class Table:
    """A frame whose index says where each row is in `source`. A column without a heading is called ""."""

    frame: pd.DataFrame
    source: str
    unit: str = "row"
    separator: str | None = None  # empty for a workbook, whose cells are text too
    folder: Path = Path()  # where the paths in its cells start
    index_columns: tuple[str, ...] = ()  # of the frame that a Parquet file was saved from
    missing: tuple[str, ...] = ()  # the values that `without` last took out
    emptied: Mapping[str, int] = field(default_factory=dict)  # how many cells it took, by column

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def find(self, name: str) -> str | None:
        """The heading that `name` stands for, if there is one."""
        if name in self.frame.columns:
            return name
        matches = [heading for heading in self.names if folded(heading) == folded(name)]
        if len(matches) > 1:
            raise InputError(f"{self.source}: {name!r} could be column {matches[0]!r} or {matches[1]!r}")
        return matches[0] if matches else None

    def require(self, name: str) -> str:
        heading = self.find(name)
        if heading is None:
            raise InputError(f"{self.source}: {unknown('column', name, self.names)}")
        return heading

    def column(self, name: str) -> pd.Series:
        return self._columns[name]

    @cached_property
    def _columns(self) -> dict[str, pd.Series]:
        """Pandas is slow to hand a column out, so it is asked once."""
        return dict(self.frame.items())

    def text(self, name: str) -> pd.Series:
        return as_text(self.frame[name])

    def cells(self, name: str) -> pa.Array:
        """As `text`, but without the overhead of pandas, which a table of many columns would feel."""
        column = self.column(name)
        cells = pa.array((column if column.dtype == _TEXT else column.astype(_TEXT)).array)
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        return pc.utf8_trim_whitespace(cells.fill_null("") if cells.null_count else cells)

    def where(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.frame.index[row]}"

    def rows(self, rows: Any) -> "Table":
        return replace(self, frame=self.frame.iloc[rows])

    def without(self, missing: Sequence[str]) -> "Table":
        """With empty cells for the `missing` values. `COLUMN=VALUE` is for one column; ids are spared."""
        if not missing or tuple(missing) == self.missing:
            return self
        keys: dict[str | None, set[object]] = {None: set()}
        for item in missing:
            name, _, value = item.rpartition("=")
            heading = self.find(name) if name else None
            keys.setdefault(heading, set()).add(value_key(value if heading else item))
        columns, emptied = dict(self._columns), dict(self.emptied)
        for heading, column in columns.items():
            own = keys.get(heading, set()) | (set() if is_identifier(heading) else keys[None])
            if (found := _among(self.cells(heading), own)).any():
                columns[heading] = column.mask(found)
                emptied[heading] = emptied.get(heading, 0) + int(found.sum())
        return replace(self, frame=pd.DataFrame(columns), missing=tuple(missing), emptied=emptied)


def _among(cells: pa.Array, keys: set[object]) -> np.ndarray:
    # A code 0 or 1 does not stand for a truth value.
    found = [c for c in cells.unique().to_pylist() if value_key(c) in keys and c.lower() not in TRUTH_VALUES]
    return np.asarray(pc.is_in(cells, pa.array(found, cells.type)))


def as_text(column: pd.Series) -> pd.Series:
    """Each cell as text with no space around it, and "" where it is empty."""
    return column.astype(_TEXT).fillna("").str.strip()


def read_table(path: Path, expected: Iterable[str] = (), reading: Reading = AS_WRITTEN) -> Table:
    """Read a table. Any one of the `expected` headings tells the header from a title above it."""
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table" if path.is_dir() else f"file not found: {path}")
    limits.require_at_most(f"bytes in {path}", path.stat().st_size, limits.TABLE_BYTES)
    field_limit = csv.field_size_limit(limits.CELL_CHARACTERS)
    try:
        table = _read(path, {folded(name) for name in expected}, reading.encoding)
    except UnicodeError:
        raise InputError(
            f"{path} is not {reading.encoding.upper()} text: name its encoding, as in --encoding cp1252 "
            "or --encoding utf-16, or save it as CSV UTF-8"
        ) from None
    finally:
        csv.field_size_limit(field_limit)
    if len(table) == 0:
        raise InputError(f"{path} has no rows below its header")
    _check_no_totals(table)
    return replace(table, folder=path.parent).without(reading.missing)


def _read(path: Path, expected: set[str], encoding: str) -> Table:
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    match path.suffix.lower():
        case ".xls" | ".xlsb" | ".ods" | ".numbers":
            raise InputError(f"{path} is a workbook of a kind that is not read: save it as .xlsx or CSV")
        case ".xlsx" | ".xlsm":
            return _read_workbook(path, expected)
        case ".parquet" | ".pq":
            frame, index_columns = read_parquet(path)
        case ".sav" | ".dta":
            frame, index_columns = read_statistics(path, None if is_utf8 else encoding), ()
        case _:
            return _read_text(path, expected, "utf-8-sig" if is_utf8 else encoding)
    _check_headings(path, list(frame.columns))
    frame.index += 1
    return Table(frame, str(path), index_columns=index_columns)


def _check_no_totals(table: Table) -> None:
    last = ((name, column.iloc[-1]) for name, column in table.frame.items())
    heading, cell = next(((name, cell) for name, cell in last if str(cell)), ("", ""))
    if _TOTAL.fullmatch(folded(cell)) and len(table) > 1 and (table.text(heading) == cell).sum() == 1:
        raise InputError(f"{table.where(-1)} starts with {cell!r}, like a row of totals: delete it")


def _read_workbook(path: Path, expected: set[str]) -> Table:
    records = workbook_records(path, expected)
    sample = list(islice(records, _LINES_SAMPLED))
    if not sample:
        raise InputError(f"{path}: its first sheet is empty")
    # A sheet's rows end at their last value.
    width = max(len(cells) for _, cells in sample)
    rows = ((line, cells + [""] * (width - len(cells))) for line, cells in chain(sample, records))
    first = list(islice(rows, _LINES_SAMPLED))
    return Table(
        _frame(path, chain(first[_header_position(first, expected)[0] :], rows)), str(path), separator=""
    )


def _read_text(path: Path, expected: set[str], encoding: str) -> Table:
    with path.open(encoding=encoding, newline="") as file:
        sample = list(islice(file, _LINES_SAMPLED // 10))
        if sum(map(len, sample)) < _CELLS_AT_ONCE:  # a few lines of a very wide table are enough
            sample += islice(file, _LINES_SAMPLED - len(sample))
        if any("\0" in line for line in sample):
            raise UnicodeError
        separator, first_line = _layout(path, sample, expected)
        records = _records(path, chain(sample[first_line - 1 :], file), separator, first_line)
        return Table(_frame(path, records), str(path), "line", separator)


def _frame(path: Path, records: Iterator[Record]) -> pd.DataFrame:
    """From the header and the rows below it."""
    header = _without_empty_end(next(records)[1])
    lines, cells = _body(path, records, len(header))
    by_column = cells.take(np.arange(len(cells)).reshape(-1, len(header)).T.ravel())
    columns = [by_column.slice(j * len(lines), len(lines)) for j in range(len(header))]
    kept = [
        (name.strip(), column)
        for name, column in zip(header, columns, strict=True)
        if name.strip() or pc.any(pc.not_equal(column, "")).as_py()
    ]
    _check_headings(path, [name for name, _ in kept])
    arrays = {place: pd.arrays.ArrowStringArray(column) for place, (_, column) in enumerate(kept)}
    frame = pd.DataFrame(arrays, index=lines, copy=False)
    frame.columns = pd.Index([name for name, _ in kept], dtype=object)
    return frame


def _records(
    path: Path, lines: Iterable[str], separator: str, first_line: int = 1, strict: bool = True
) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        if strict:
            cause = "a cell is too long" if "limit" in str(error) else "a quotation mark is out of place"
            raise InputError(f"{path}, line {line}: {cause} ({error})") from None


def _layout(path: Path, sample: list[str], expected: set[str]) -> tuple[str, int]:
    """The separator and the header's line: the reading that finds a heading and fits the most rows."""
    readings = []
    # A separator that never occurs reads one column, as any other such does.
    absent = [mark for mark in _SEPARATORS if not any(mark in line for line in sample)]
    for separator in (mark for mark in _SEPARATORS if mark not in absent[1:]):
        records = list(_records(path, sample, separator, strict=False))
        if not records:
            continue
        start, named = _header_position(records, expected)
        width = len(records[start][1])
        fitting = sum(len(cells) == width for _, cells in records[start:])
        readings.append(((named, width > 1, fitting), separator, records[start][0]))
    if not readings:
        raise InputError(f"{path} is empty, or its first line is far too long for a header")
    _, separator, line = max(readings, key=lambda reading: reading[0])
    return separator, line


def _header_position(records: list[Record], expected: set[str]) -> tuple[int, bool]:
    """Which record is the header, and whether it holds an expected heading."""
    filled = [len(cells) - list(map(str.strip, cells)).count("") for _, cells in records]
    usual = Counter(filled).most_common(1)[0][0]
    # A title fills fewer cells than a row does. A header may leave one cell empty, above row numbers.
    wide = [i for i, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2))]
    for i in wide:
        if not expected.isdisjoint(map(folded, records[i][1])):
            return i, True
    width = Counter(len(cells) for _, cells in records).most_common(1)[0][0]
    return next((i for i in wide if len(records[i][1]) >= width), wide[0]), False


def _without_empty_end(cells: list[str]) -> list[str]:
    end = len(cells)
    while not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _body(path: Path, records: Iterator[Record], width: int) -> tuple[list[int], pa.Array]:
    """Each row's line, and all the cells, row after row."""
    check_size(path, 1, width)
    lines: list[int] = []
    blocks = [pa.array([], pa.large_string())]
    while block := list(islice(records, max(1, _CELLS_AT_ONCE // width))):
        check_size(path, len(lines) + len(block), width)
        cells: list[str] = []
        for line, row in block:
            if len(row) < width or any(map(str.strip, row[width:])):
                raise InputError(f"{path}, line {line}: {len(row)} cells, but the header has {width}")
            lines.append(line)
            cells += row[:width]
        blocks.append(pc.utf8_trim_whitespace(pa.array(cells, pa.large_string())))
    return lines, pa.concat_arrays(blocks)


def _check_headings(path: Path, names: Sequence[str]) -> None:
    if "" in names[1:]:
        raise InputError(f"{path}: column {names.index('', 1) + 1} holds values but has no heading")
    for name, count in Counter(names).items():
        if count > 1:
            hint = "; the first row must hold the columns' names" if re.fullmatch(r"[-\d.,]+", name) else ""
            raise InputError(f"{path}: {count} columns are called {name!r}{hint}")
