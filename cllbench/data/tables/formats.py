"""The tables that a library reads: Parquet, workbooks, and the files of SPSS and Stata."""

import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cllbench import limits
from cllbench.data.tables.header import Record, holds_any
from cllbench.data.tables.table import Table, ValueLabels
from cllbench.data.tables.values import composed, spellings
from cllbench.errors import InputError, describe, missing_extra
from cllbench.messages import say

_ROWS_SEARCHED = 20
_MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell\s[^>]*ref="([A-Z]+[0-9]+:[A-Z]+[0-9]+)"')


def check_size(path: Path, rows: int, columns: int) -> None:
    limits.require_at_most(f"columns in {path}", columns, limits.COLUMNS)
    limits.require_at_most(f"values in {path}", rows * columns, limits.VALUES)


def read_parquet(path: Path) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            check_size(path, file.metadata.num_rows, len(schema))
            unnamed = [name for name in schema.names if re.fullmatch(r"__index_level_\d+__", name)]
            content = file.read().drop_columns(unnamed)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    unreadable = {}
    for place, field in enumerate(content.schema):
        if pa.types.is_nested(field.type) or pa.types.is_binary(field.type):
            unreadable[field.name.strip()] = f"column {field.name!r} holds {field.type}, not numbers or text"
            content = content.set_column(place, field.name, pa.nulls(len(content)))
    frame = content.to_pandas(ignore_metadata=True, integer_object_nulls=True).rename(columns=str.strip)
    frame.index += 1
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    index_columns = tuple(name.strip() for name in index if isinstance(name, str))
    return Table(frame, str(path), index_columns=index_columns, unreadable=unreadable)


def workbook_records(path: Path, expected: set[str]) -> Iterator[Record]:
    """Yield the filled rows of the first visible sheet with an `expected` heading, or else of the first."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            limits.require_at_most(f"bytes in {path}, unpacked", unpacked, limits.TABLE_BYTES)
            with warnings.catch_warnings(action="ignore"):  # about styles
                book = load_workbook(path, read_only=True, data_only=True)
            with closing(book):
                sheet = _chosen_sheet(path, book, expected)
                # Only its far slower mode would have openpyxl list the merged cells.
                ranges = _MERGED_RANGE.findall(archive.read(sheet._worksheet_path))
                rows = ([_cell_text(value) for value in row] for row in sheet.values)
                yield from _unmerged(enumerate(rows, 1), [found.decode() for found in ranges])
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, LookupError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable workbook: {describe(error)}") from None


def _chosen_sheet(path: Path, book: Any, expected: set[str]) -> Any:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    for sheet in sheets:
        sheet.reset_dimensions()  # many programs state them wrongly
    fitting = (s for s in sheets if any(holds_any(row, expected) for row in islice(s.values, _ROWS_SEARCHED)))
    sheet = next(fitting, sheets[0])
    if len(sheets) > 1:
        say(f"{path}: of its {len(sheets)} sheets, only {sheet.title!r} is read")
    return sheet


def _cell_text(value: object) -> str:
    text = "" if value is None else str(value).strip()
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime) else text


def _unmerged(records: Iterator[Record], ranges: list[str]) -> Iterator[Record]:
    """Yield the filled rows, with a merged range's value in each of its cells.

    A row of nothing but ranges that start in it is a title, and stays as it is.
    """
    from openpyxl.utils import range_boundaries

    starting = defaultdict(list)
    for left, top, right, bottom in map(range_boundaries, ranges):
        starting[top].append((left - 1, min(right, limits.COLUMNS), bottom))
    merged: list[tuple[int, int, int, str]] = []
    for line, cells in records:
        merged = [(left, right, bottom, value) for left, right, bottom, value in merged if line <= bottom]
        anchors = [
            (left, right, bottom, cells[left])
            for left, right, bottom in starting[line]
            if left < len(cells) and cells[left]
        ]
        filled = sum(map(bool, cells))
        is_data = filled > len(anchors) or bool(filled and merged)
        merged += anchors
        if is_data:
            for left, right, _, value in merged:
                cells += [""] * (right - len(cells))
                cells[left:right] = [value] * (right - left)
        if filled:
            yield line, cells


def read_statistics(path: Path, encoding: str | None) -> Table:
    """Read a `.sav` or `.dta` file as its codes, with their labels beside them."""
    try:
        import pyreadstat
    except ImportError:
        raise missing_extra(f"reading {path}", "stats") from None

    read = pyreadstat.read_sav if path.suffix.lower() == ".sav" else pyreadstat.read_dta
    try:
        about = read(path, metadataonly=True, encoding=encoding)[1]
        check_size(path, about.number_rows or 0, about.number_columns or 0)
        frame, with_codes = (read(path, user_missing=keep, encoding=encoding)[0] for keep in (False, True))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"{path} is not a readable {path.suffix} file: {error}") from None
    frame.index = with_codes.index = pd.RangeIndex(1, len(frame) + 1)
    declared = {name: codes[frame[name].isna()].dropna() for name, codes in with_codes.items()}
    return Table(
        frame,
        str(path),
        questions={name: text for name, text in about.column_names_to_labels.items() if text},
        value_labels={name: _value_labels(labels) for name, labels in about.variable_value_labels.items()},
        declared_missing={name: codes for name, codes in declared.items() if len(codes)},
    )


def _value_labels(labels: dict[Any, str]) -> ValueLabels:
    codes = spellings(str(code).strip() for code in labels)
    return ValueLabels(
        {codes[str(code).strip()]: composed(text.strip()) for code, text in labels.items() if text.strip()}
    )
