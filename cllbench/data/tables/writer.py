"""Writing CSV in which users' text stays text when a spreadsheet opens it, and never over an input."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cllbench.data.tables.values import NUMBER
from cllbench.errors import InputError
from cllbench.files import write_atomically

# Leading apostrophes count too, so that guarding can be undone exactly.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would read as a formula. `-1` is a number."""
    return f"'{text}" if _FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def unguarded(cell: str) -> str:
    """Return the text that `csv_text` wrote as `cell`."""
    return cell[1:] if guarded(cell[1:]) == cell else cell


def csv_text(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV, without its index. Floats keep every digit, and a missing value is empty."""
    header = [guarded(str(name)) for name in frame.columns]
    columns, texts = {}, set(header)
    for place, (_, column) in enumerate(frame.items()):
        codes, values = pd.factorize(column)
        # A missing value has the code -1, which finds the last entry.
        cells = np.array([*map(_cell, values.tolist()), ""], dtype=object)
        columns[place] = cells[codes]
        if column.dtype.kind not in "iuf":
            texts.update(cells)
    # Spreadsheets in many locales split an unquoted cell at these too, and its rest may be a formula.
    quoting = csv.QUOTE_ALL if re.search(r"[;\t\r]", "".join(texts)) else csv.QUOTE_MINIMAL
    written = pd.DataFrame(columns, dtype=object)
    return written.to_csv(index=False, header=header, quoting=quoting, lineterminator="\n")


def _cell(value: object) -> str:
    if isinstance(value, float):
        # One empty cell makes pandas hold a column of whole numbers as floats.
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(float(value))
    return guarded(str(value))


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


def write_table(path: Path, frame: pd.DataFrame) -> None:
    text = csv_text(frame)
    # Excel reads a file as UTF-8 only if it starts with a byte-order mark.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))
