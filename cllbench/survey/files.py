"""Reading and writing the survey's tables, so that text stays text and no input is overwritten."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from cllbench.data.tables.options import Reading
from cllbench.data.tables.reader import read_table
from cllbench.data.tables.table import Table
from cllbench.data.tables.writer import csv_text
from cllbench.errors import InputError
from cllbench.files import write_atomically


def read_with_codes(path: Path, expected: Iterable[str], reading: Reading) -> Table:
    """Read a table with the values of --missing still in it, as one may also be a label or a stratum."""
    return read_table(path, expected, reading.model_copy(update={"missing": ()}))


def first_repeat(table: Table, ids: Sequence[str]) -> int | None:
    """Return the first row whose ids an earlier row has too."""
    repeats = pd.MultiIndex.from_arrays([table.names(heading) for heading in ids]).duplicated()
    return int(repeats.argmax()) if repeats.any() else None


def check_outputs(outputs: Mapping[str, Path | None], *inputs: Path | None, model: str | None = None) -> None:
    """Check the files to write, by flag. Each is a CSV table, apart from --figure and a `model`."""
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
