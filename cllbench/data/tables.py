"""Reading a table as people save it: CSV, TSV or Parquet, with every cell kept as it was written."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cllbench import limits
from cllbench.errors import InputError, unknown

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".pq")

# In order of preference: a comma is the likeliest to be part of a cell.
_SEPARATORS = "\t;,|"
_LINES_SAMPLED = 200
_CELLS_AT_ONCE = 1 << 20
_TOTAL = re.compile(r"((grand )?totals?|sum):?")
_TEXT = pd.StringDtype("pyarrow")


def folded(text: object) -> str:
    """What is left of a name once letter case and stray spaces are set aside."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def composed(text: str) -> str:
    """`é` as one character, whether it was stored as one or as two."""
    return unicodedata.normalize("NFC", text)


def some(names: Sequence[str], most: int = 8) -> str:
    """The first few names, for a message."""
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")


@dataclass(frozen=True, eq=False)
class Table:
    """A frame whose index says where each row is in `source`. A column without a heading is called ""."""

    frame: pd.DataFrame
    source: str
    unit: str = "row"
    separator: str | None = None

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

    def text(self, name: str) -> pd.Series:
        return as_text(self.frame[name])

    def where(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.frame.index[row]}"

    def rows(self, rows: Any) -> "Table":
        return replace(self, frame=self.frame.iloc[rows])


def as_text(column: pd.Series) -> pd.Series:
    """Each cell as text with no space around it, and "" where it is empty."""
    return column.astype(_TEXT).fillna("").str.strip()


def read_table(path: Path, expected: Iterable[str] = ()) -> Table:
    """Read a table. Any one of the `expected` headings tells the header from a title above it."""
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table" if path.is_dir() else f"file not found: {path}")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook: save the sheet as CSV UTF-8")
    limits.require_at_most(f"bytes in {path}", path.stat().st_size, limits.TABLE_BYTES)
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            table = _read_parquet(path)
        else:
            table = _read_text(path, {folded(name) for name in expected})
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    if len(table) == 0:
        raise InputError(f"{path} has no rows below its header")
    _check_no_totals(table)
    return table


def _check_no_totals(table: Table) -> None:
    heading, cell = next(((name, cell) for name, cell in table.frame.iloc[-1].items() if str(cell)), ("", ""))
    if _TOTAL.fullmatch(folded(cell)) and len(table) > 1 and (table.text(heading) == cell).sum() == 1:
        raise InputError(f"{table.where(-1)} starts with {cell!r}, like a row of totals: delete it")


def _read_parquet(path: Path) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            _check_size(path, file.metadata.num_rows, len(schema))
            for field in schema:
                if pa.types.is_nested(field.type) or pa.types.is_binary(field.type):
                    raise InputError(f"{path}: column {field.name!r} holds {field.type}, not numbers or text")
            stored_index = [name for name in schema.names if re.fullmatch(r"__index_level_\d+__", name)]
            content = file.read().drop_columns(stored_index)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    names = [name.strip() for name in content.column_names]
    _check_headings(path, names)
    frame = content.rename_columns(names).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    frame.index += 1
    return Table(frame, str(path))


Record = tuple[int, list[str]]  # the line on which a row starts, and its cells


def _read_text(path: Path, expected: set[str]) -> Table:
    with path.open(encoding="utf-8-sig", newline="") as file:
        sample = list(islice(file, _LINES_SAMPLED))
        if any("\0" in line for line in sample):
            raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
        separator, first_line = _layout(path, sample, expected)
        records = _records(path, chain(sample[first_line - 1 :], file), separator, first_line)
        header = _without_empty_end(next(records)[1])
        lines, cells = _body(path, records, len(header))
    columns = [cells.take(np.arange(j, len(cells), len(header))) for j in range(len(header))]
    kept = [
        (name.strip(), column)
        for name, column in zip(header, columns, strict=True)
        if name.strip() or pc.any(pc.not_equal(column, "")).as_py()
    ]
    _check_headings(path, [name for name, _ in kept])
    frame = pd.DataFrame({name: pd.array(column, dtype=_TEXT) for name, column in kept}, index=lines)
    return Table(frame, str(path), "line", separator)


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
            raise InputError(f"{path}, line {line}: a quotation mark is out of place ({error})") from None


def _layout(path: Path, sample: list[str], expected: set[str]) -> tuple[str, int]:
    """The separator and the header's line: the reading that finds a heading and fits the most rows."""
    readings = []
    for separator in _SEPARATORS:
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
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in records]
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
    _check_size(path, 1, width)
    lines: list[int] = []
    blocks = [pa.array([], pa.large_string())]
    while block := list(islice(records, max(1, _CELLS_AT_ONCE // width))):
        _check_size(path, len(lines) + len(block), width)
        cells: list[str] = []
        for line, row in block:
            if len(row) < width or any(map(str.strip, row[width:])):
                raise InputError(f"{path}, line {line}: {len(row)} cells, but the header has {width}")
            lines.append(line)
            cells += row[:width]
        blocks.append(pc.utf8_trim_whitespace(pa.array(cells, pa.large_string())))
    return lines, pa.concat_arrays(blocks)


def _check_size(path: Path, rows: int, columns: int) -> None:
    limits.require_at_most(f"columns in {path}", columns, limits.COLUMNS)
    limits.require_at_most(f"values in {path}", rows * columns, limits.VALUES)


def _check_headings(path: Path, names: Sequence[str]) -> None:
    if "" in names[1:]:
        raise InputError(f"{path}: column {names.index('', 1) + 1} holds values but has no heading")
    for name, count in Counter(names).items():
        if count > 1:
            hint = "; the first row must hold the columns' names" if re.fullmatch(r"[-\d.,]+", name) else ""
            raise InputError(f"{path}: {count} columns are called {name!r}{hint}")
