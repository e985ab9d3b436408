"""The tables that a library reads: Parquet, workbooks, and the files of SPSS and Stata."""

import re
import warnings
import zipfile
import zlib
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
from cllbench.data.tables.values import folded
from cllbench.errors import InputError, describe, missing_extra
from cllbench.messages import say

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells

_ROWS_SEARCHED = 20


def check_size(path: Path, rows: int, columns: int) -> None:
    limits.require_at_most(f"columns in {path}", columns, limits.COLUMNS)
    limits.require_at_most(f"values in {path}", rows * columns, limits.VALUES)


def read_parquet(path: Path) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The table, and which of its columns pandas had as its index."""
    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            check_size(path, file.metadata.num_rows, len(schema))
            for field in schema:
                if pa.types.is_nested(field.type) or pa.types.is_binary(field.type):
                    raise InputError(f"{path}: column {field.name!r} holds {field.type}, not numbers or text")
            unnamed = [name for name in schema.names if re.fullmatch(r"__index_level_\d+__", name)]
            content = file.read().drop_columns(unnamed)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    frame = content.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return frame.rename(columns=str.strip), tuple(name.strip() for name in index if isinstance(name, str))


def workbook_records(path: Path, expected: set[str]) -> Iterator[Record]:
    """The filled rows of the first visible sheet that has an `expected` heading, or else of the first."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.require_at_most(f"bytes in {path}, unpacked", unpacked, limits.TABLE_BYTES)
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # many programs state them wrongly
            sheet = next((sheet for sheet in sheets if _has_heading(sheet, expected)), sheets[0])
            if len(sheets) > 1:
                say(f"{path}: of its {len(sheets)} sheets, only {sheet.title!r} is read")
            for line, row in enumerate(sheet.values, 1):
                if any(cells := [_cell_text(value) for value in row]):
                    yield line, cells
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, LookupError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable workbook: {describe(error)}") from None


def _has_heading(sheet: Any, expected: set[str]) -> bool:
    return any(
        folded(value) in expected for row in islice(sheet.values, _ROWS_SEARCHED) for value in row if value
    )


def _cell_text(value: object) -> str:
    text = "" if value is None else str(value).strip()
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime) else text


def read_statistics(path: Path, encoding: str | None) -> pd.DataFrame:
    """A `.sav` or `.dta` file, with each value's label in its place. Declared missing values are empty."""
    try:
        import pyreadstat
    except ImportError:
        raise missing_extra(f"reading {path}", "stats") from None

    read = pyreadstat.read_sav if path.suffix.lower() == ".sav" else pyreadstat.read_dta
    try:
        stated = read(path, metadataonly=True, encoding=encoding)[1]
        check_size(path, stated.number_rows or 0, stated.number_columns or 0)
        return read(path, apply_value_formats=True, formats_as_category=False, encoding=encoding)[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"{path} is not a readable {path.suffix} file: {error}") from None
