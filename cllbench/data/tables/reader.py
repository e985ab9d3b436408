"""Reading a table from a file, as people save it."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cllbench import limits
from cllbench.data.tables.exports import is_qualtrics, respondents_only
from cllbench.data.tables.formats import check_size, read_parquet, read_statistics, workbook_records
from cllbench.data.tables.header import Record, extent, header_position, holds_any
from cllbench.data.tables.options import AS_WRITTEN, Reading
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import NUMBER, folded
from cllbench.data.tables.writer import unguarded
from cllbench.errors import InputError
from cllbench.messages import counted, say

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".xlsx", ".xlsm", ".sav", ".dta")

# In order of preference: a comma is the likeliest to be part of a cell.
_SEPARATORS = "\t;,|"
_LINES_SAMPLED = 200
_CELLS_AT_ONCE = 1 << 20
_TOTAL = re.compile(r"((grand )?totals?|sum):?")
_QUOTED = re.compile(r' *"((?:[^"]|"")*+)" *')
_QUOTED_TAB = re.compile(r'"[^"\t]*\t[^"]*"')


def read_table(path: Path, expected: Iterable[str] = (), reading: Reading = AS_WRITTEN) -> Table:
    """Read a table that should have one of the `expected` headings. Of an export, read the respondents."""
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
    table = respondents_only(table)
    if len(table) == 0:
        raise InputError(f"{path} has no rows below its header")
    _check_no_totals(table)
    return replace(table, folder=path.parent).without(reading.missing)


def table_of(frame: pd.DataFrame, source: str) -> Table:
    """Take a data frame as `read_table` takes its file. A named index becomes a column."""
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index or None, drop=not index).reset_index(drop=True)
    frame.columns = pd.Index([str(name).strip() for name in frame.columns], dtype=object)
    table = respondents_only(_with_distinct_headings(Table(frame, source)))
    if table.frame.empty:
        raise InputError(f"{source} is empty")
    return table


def _read(path: Path, expected: set[str], encoding: str) -> Table:
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    match path.suffix.lower():
        case ".xls" | ".xlsb" | ".ods" | ".numbers":
            raise InputError(f"{path} is a workbook of a kind that is not read: save it as .xlsx or CSV")
        case ".xlsx" | ".xlsm":
            return _read_workbook(path, expected)
        case ".parquet" | ".pq":
            return _with_distinct_headings(read_parquet(path))
        case ".sav" | ".dta":
            return read_statistics(path, None if is_utf8 else encoding)
        case _:
            return _read_text(path, expected, "utf-8-sig" if is_utf8 else encoding)


def _check_no_totals(table: Table) -> None:
    last = ((name, column.iloc[-1]) for name, column in table.frame.items() if name not in table.unreadable)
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
    start = header_position(first, expected)
    _say_skipped(path, first[:start])
    return _table(path, chain(first[start:], rows), "row", "")


def _read_text(path: Path, expected: set[str], encoding: str) -> Table:
    with path.open(encoding=encoding, newline="") as file:
        sample = list(islice(file, _LINES_SAMPLED // 10))
        if sum(map(len, sample)) < _CELLS_AT_ONCE:  # a few lines of a very wide table are enough
            sample += islice(file, _LINES_SAMPLED - len(sample))
        if any("\0" in line for line in sample):
            raise UnicodeError
        separator, first_line, above = _layout(path, sample, expected)
        _say_skipped(path, above)
        if separator == "\t" and _has_one_row_per_line(_from_line(file, first_line)):
            records = _lines_as_records(_from_line(file, first_line), first_line)
        else:
            records = _records(path, _from_line(file, first_line), separator, first_line)
        return _table(path, records, "line", separator)


def _from_line(file: TextIO, line: int) -> Iterator[str]:
    file.seek(0)
    return islice(file, line - 1, None)


def _layout(path: Path, sample: list[str], expected: set[str]) -> tuple[str, int, list[Record]]:
    """Return the separator, the header's line and the rows above it.

    The separator is the one that finds an expected heading, and then fits the most rows.
    """
    layouts = []
    # A separator that never occurs reads one column, as any other such does.
    absent = [mark for mark in _SEPARATORS if not any(mark in line for line in sample)]
    for separator in (mark for mark in _SEPARATORS if mark not in absent[1:]):
        if separator == "\t" and _has_one_row_per_line(sample):
            records = list(_lines_as_records(sample, 1))
        else:
            records = list(_records(path, sample, separator, strict=False))
        if not records:
            continue
        start = header_position(records, expected)
        line, header = records[start]
        fitting = sum(len(cells) == len(header) for _, cells in records[start:])
        layouts.append(
            ((holds_any(header, expected), len(header) > 1, fitting), separator, line, records[:start])
        )
    if not layouts:
        raise InputError(f"{path} is empty, or its first line is far too long for a header")
    return max(layouts, key=lambda layout: layout[0])[1:]


def _say_skipped(path: Path, above: list[Record]) -> None:
    if above:
        start = next(cell.strip() for cell in above[0][1] if cell.strip())
        say(f"{path}: skipped {counted(len(above), 'row')} above the header, starting with {start[:40]!r}")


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


def _has_one_row_per_line(lines: Iterable[str]) -> bool:
    """Tell whether every line is as wide as the first, so that no quotation mark hides a tab or a line break.

    Many programs write tab-separated text without quoting, and a text may then start with a quotation mark.
    """
    filled = filter(str.strip, lines)
    header = next(filled, "")
    fewest, most = header.rstrip().count("\t"), header.count("\t")

    def fits(line: str) -> bool:
        tabs = line.count("\t")
        return fewest <= tabs <= most or (tabs > most and not _QUOTED_TAB.search(line))

    return fewest > 0 and all(map(fits, filled))


def _lines_as_records(lines: Iterable[str], first_line: int) -> Iterator[Record]:
    for line, text in enumerate(lines, first_line):
        cells = text.rstrip("\r\n").split("\t")
        if '"' in text:
            cells = [found[1].replace('""', '"') if (found := _QUOTED.fullmatch(c)) else c for c in cells]
        if any(map(str.strip, cells)):
            yield line, cells


def _table(path: Path, records: Iterator[Record], unit: str, separator: str) -> Table:
    """Build a table from the header and the rows below it."""
    header = [unguarded(cell.strip()) for cell in next(records)[1]]
    lines, cells = _body(path, records, header)
    by_column = cells.take(np.arange(len(cells)).reshape(-1, len(header)).T.ravel())
    headings: list[str] = []
    arrays, unreadable = {}, {}
    for place, heading in enumerate(header):
        column = by_column.slice(place * len(lines), len(lines))
        if not heading and not pc.any(pc.not_equal(column, "")).as_py():
            continue
        if not heading and headings:
            heading = f"column {place + 1}"
            unreadable[heading] = f"{heading} holds values but has no heading"
        headings.append(heading)
        arrays[place] = pd.arrays.ArrowStringArray(column)
    frame = pd.DataFrame(arrays, index=lines, copy=False)
    frame.columns = pd.Index(headings, dtype=object)
    return _with_distinct_headings(Table(frame, str(path), unit, separator, unreadable=unreadable))


def _body(path: Path, records: Iterator[Record], header: list[str]) -> tuple[list[int], pa.Array]:
    """Return each row's line, and all the cells, row after row."""
    width, named = len(header), extent(header)
    check_size(path, 1, named)
    lines: list[int] = []
    blocks = [pa.array([], pa.large_string())]
    while block := list(islice(records, max(1, _CELLS_AT_ONCE // width))):
        check_size(path, len(lines) + len(block), named)
        cells: list[str] = []
        for line, row in block:
            if len(row) < named or extent(row) > width:
                raise InputError(f"{path}, line {line}: {len(row)} cells, but the header has {named}")
            lines.append(line)
            cells += row if len(row) == width else (row + [""] * width)[:width]
        texts = pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))
        if pc.any(pc.starts_with(texts, "'")).as_py():
            texts = pa.array(map(unguarded, texts.to_pylist()), pa.large_string())
        blocks.append(texts)
    return lines, pa.concat_arrays(blocks)


def _with_distinct_headings(table: Table) -> Table:
    """Number the questions that share a name in Qualtrics' exports. Elsewhere such a column is unreadable."""
    repeated = {name: count for name, count in Counter(table.headings).items() if count > 1}
    if not repeated:
        return table
    if is_qualtrics(table):
        headings, seen = [], Counter[str]()
        for name in table.headings:
            seen[name] += 1
            headings.append(f"{name} ({seen[name]})" if name in repeated else name)
        for name, count in repeated.items():
            say(f"{table.source}: the columns called {name!r} are read as '{name} (1)' to '{name} ({count})'")
        return replace(table, frame=table.frame.set_axis(headings, axis=1))
    causes = {name: f"{count} columns are called {name!r}" for name, count in repeated.items()}
    if number := next(filter(NUMBER.fullmatch, repeated), None):
        raise InputError(f"{table.source}: {causes[number]}; the first row must hold the columns' names")
    frame = table.frame.loc[:, ~table.frame.columns.duplicated()]
    return replace(table, frame=frame, unreadable={**table.unreadable, **causes})
