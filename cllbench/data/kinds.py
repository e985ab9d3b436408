"""Telling what a table's column holds."""

import re
from enum import Enum

import numpy as np
import pandas as pd

from cllbench.data.numbers import holds_numbers, plain_numbers
from cllbench.data.pictures import PICTURE_SUFFIXES
from cllbench.data.spelling import NOT_A_NUMBER, folded
from cllbench.data.tables import Table, is_identifier

ISO_DATE = re.compile(r"[0-9]{4}-[01][0-9]-[0-3][0-9]([ T][0-9]{2}:[0-9]{2}[0-9:.]*(Z|[+-][0-9:]+)?)?")
ANY_DATE = re.compile(
    r"([0-9]{1,4}[/.-][0-9]{1,2}[/.-][0-9]{1,4}|[0-9]{1,2}[ -][A-Za-z]{3,9}[ -][0-9]{2,4}"
    r"|[A-Za-z]{3,9} [0-9]{1,2}, [0-9]{4})([ T,]+[0-9]{1,2}:.{,20})?"
)

# Fewer rows than this may all differ by chance.
MANY_ROWS = 20
_DISTINCT_SHARE = 0.9
_FEWEST_CODES = 5
_MOST_STOCK_SENTENCES = 100
_INDEX = re.compile(r"(index|level_[0-9]+)(\.[0-9]+)?")
_COUNTER = re.compile(r"idx|rownames|row\.names|obs|\.\.\.1|(.*[ _.-])?(row|line|#|no\.?|nr\.?|num|number)")
_REMARKS = re.compile(r".*(comment|remark|feedback|message|specify|\bnotes?\b|[ _]text$).*")
# Four words, a line break, or a run of a script that puts no spaces between words.
_SENTENCE = re.compile(r"\S\s+\S+\s+\S+\s+\S|\n|[\u0e00-\u0e7f\u3040-\u9fff]{8}")
_PHRASE = re.compile(r"[^\W\d][,.]? [a-zà-ÿа-я]")  # unlike a name


class Kind(Enum):
    NUMBERS = "numbers"
    DATES = "dates"
    CATEGORIES = "categories"
    IDS = "ids"
    FREE_TEXT = "free text"
    PICTURES = "pictures"


def cell_counts(table: Table, heading: str) -> dict[str, int]:
    """How often each text occurs, apart from the empty one."""
    found = table.cells(heading).value_counts()
    counts = dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True))
    counts.pop("", None)
    return counts


def column_kind(table: Table, heading: str, *, alone: bool = False) -> Kind:
    """A column that is `alone` is taken for row numbers only if its heading says so."""
    if is_identifier(heading) or heading in table.index_columns:
        return Kind.PICTURES if _are_pictures(cell_counts(table, heading)) else Kind.IDS
    declared = isinstance(table.column(heading).dtype, pd.CategoricalDtype)
    if not declared and (values := plain_numbers(table, heading)) is not None:
        is_first = not alone and heading == table.frame.columns[0]
        return Kind.IDS if _are_row_numbers(values, folded(heading), is_first) else Kind.NUMBERS
    counts = cell_counts(table, heading)
    filled = sum(counts.values())
    distinct = filled >= MANY_ROWS and len(counts) >= _DISTINCT_SHARE * filled
    if not declared and holds_numbers(counts):
        return Kind.IDS if distinct and _are_codes(counts) else Kind.NUMBERS
    if _are_pictures(counts):
        return Kind.PICTURES
    if _is_free_text(counts, folded(heading), len(table)):
        return Kind.FREE_TEXT
    if distinct:
        return Kind.FREE_TEXT if 2 * sum(1 for c in counts if _PHRASE.search(c)) > len(counts) else Kind.IDS
    present = [cell for cell in counts if cell.lower() not in NOT_A_NUMBER]
    return Kind.DATES if present and all(map(ISO_DATE.fullmatch, present)) else Kind.CATEGORIES


def counts_rows(values: np.ndarray) -> bool:
    """Whether these are whole numbers that never repeat and leave few gaps, as no measurement does."""
    n = len(values)
    return bool(n >= MANY_ROWS and n - 1 <= np.ptp(values) < 2 * n and _distinct_wholes(values) == n)


def _are_row_numbers(values: np.ndarray, heading: str, is_first: bool) -> bool:
    if _INDEX.fullmatch(heading):  # joining tables makes an index repeat
        return _distinct_wholes(values) >= min(len(values), MANY_ROWS)
    if _COUNTER.fullmatch(heading):
        return _distinct_wholes(values) == len(values) >= MANY_ROWS
    return is_first and counts_rows(values) and values.min() < len(values)


def _distinct_wholes(values: np.ndarray) -> int:
    return len(np.unique(values)) if (values == np.round(values)).all() else 0


def _are_pictures(counts: dict[str, int]) -> bool:
    return bool(counts) and all(cell.lower().endswith(PICTURE_SUFFIXES) for cell in counts)


def _are_codes(counts: dict[str, int]) -> bool:
    """Whether those that are not all digits are many, and mix digits with letters, as `QX 1004` does."""
    others = [cell for cell in counts if not cell.isdigit()]
    return len(others) >= _FEWEST_CODES and all(
        re.fullmatch(r"(?=.*\d)(?=.*[^\W\d])[\w /-]+", c) for c in others
    )


def _is_free_text(counts: dict[str, int], heading: str, rows: int) -> bool:
    """Stock answers, such as `Neither agree nor disagree`, are sentences too, but few, and they repeat."""
    sentences = {
        cell: count
        for cell, count in counts.items()
        if _SENTENCE.search(cell) and not ANY_DATE.fullmatch(cell)
    }
    if sentences and _REMARKS.fullmatch(heading):
        return True
    if not sentences or 2 * len(sentences) < len(counts):
        return False
    seen_once = sum(count == 1 for count in sentences.values())
    return (rows >= MANY_ROWS and 2 * seen_once > len(sentences)) or len(sentences) > _MOST_STOCK_SENTENCES
