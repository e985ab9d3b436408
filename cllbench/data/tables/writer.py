"""CSV in which users' text stays text when a spreadsheet opens it."""

import re

import pandas as pd

# Leading apostrophes count too, so that guarding can be undone exactly.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_ROWS_AT_ONCE = 10_000


def guarded(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would read it as a formula. `-1` is a number."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguarded(cell: str) -> str:
    """The text that `csv_text` wrote as `cell`."""
    return cell[1:] if guarded(cell[1:]) == cell else cell


def csv_text(frame: pd.DataFrame) -> str:
    """`frame` as CSV, without its index. Floats keep every digit, and a missing value is an empty cell."""
    parts = [_lines([[_cell(str(name))] for name in frame.columns])]
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        parts.append(
            _lines([_cells(column) for _, column in frame.iloc[start : start + _ROWS_AT_ONCE].items()])
        )
    return "".join(parts)


def _lines(columns: list[list[str]]) -> str:
    # A reader would skip an empty line.
    return "".join((",".join(row) or '""') + "\n" for row in zip(*columns, strict=True))


def _cells(column: pd.Series) -> list[str]:
    codes, values = pd.factorize(column)
    # A missing value has the code -1, which finds the last entry.
    texts = [*map(_cell, values.tolist()), ""]
    return [texts[code] for code in codes.tolist()]


def _cell(value: object) -> str:
    if isinstance(value, float):
        # One empty cell makes pandas hold a column of whole numbers as floats.
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(float(value))
    return _quoted(guarded(str(value)))


def _quoted(text: str) -> str:
    # Semicolons and tabs too: spreadsheets in many locales split on them.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,;"\t\r\n]', text) else text
