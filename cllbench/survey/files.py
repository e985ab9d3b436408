"""Reading and writing the survey's tables, so that text stays text and no input is overwritten."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cllbench.data.tables.exports import respondents_only
from cllbench.data.tables.options import Reading
from cllbench.data.tables.reader import Table, read_table
from cllbench.data.tables.writer import csv_text, unguarded
from cllbench.errors import InputError
from cllbench.files import write_atomically


def read_unguarded(path: Path, expected: Iterable[str], reading: Reading) -> Table:
    """The rows of respondents. Codes for missing values stay, as one may also be a label or a stratum."""
    table = respondents_only(read_table(path, expected, reading.model_copy(update={"missing": ()})))
    if len(table) == 0:
        raise InputError(f"{path} has no responses below its headings")
    return _without_guards(table)


def _without_guards(table: Table) -> Table:
    """Take off the apostrophes that keep a spreadsheet from reading our text as formulas."""
    frame = table.frame.rename(columns=unguarded)
    if frame.columns.has_duplicates:
        raise InputError(
            f"{table.source}: two columns are called {frame.columns[frame.columns.duplicated()][0]!r}"
        )
    for name, column in frame.items():
        if isinstance(column.dtype, pd.StringDtype) and column.str.startswith("'").any():
            frame[name] = column.map(unguarded, na_action="ignore").astype(column.dtype)
    return replace(table, frame=frame)


def check_outputs(outputs: Mapping[str, Path | None], *inputs: Path | None, model: str | None = None) -> None:
    """`outputs` are by flag. Each is a CSV table, apart from --figure and the flag that names a `model`."""
    flags: dict[Path, str] = {}
    for flag, out in outputs.items():
        if out is None:
            continue
        if out.is_dir():
            raise InputError(f"{flag} {out} is a folder; name a file")
        target = out.resolve()  # `new/../input.csv` does not exist until its folder is made
        for path in inputs:
            if path is None or not path.exists() or not target.exists():
                continue
            if target.samefile(path) or path.resolve() in target.parents:
                raise InputError(f"{flag} {out} would overwrite the input {path}; name another file")
        if flags.setdefault(target, flag) != flag:
            raise InputError(f"{flags[target]} and {flag} both name {out}")
        if flag == "--figure":
            if out.suffix.lower() not in (".png", ".pdf", ".svg"):
                raise InputError(f"{flag} {out}: name a .png, .pdf or .svg file")
        elif flag != model and out.suffix.lower() not in ("", ".csv", ".txt"):
            raise InputError(f"{flag} {out}: tables are written as CSV, so name a .csv file")


def write_sheet(path: Path, frame: pd.DataFrame) -> None:
    text = csv_text(frame)
    # Excel reads a file as UTF-8 only if it starts with a byte-order mark.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))
