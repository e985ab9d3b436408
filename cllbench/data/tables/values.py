"""What a cell's value is, which cells are missing, and which columns are ids.

Every command asks this module, so that they all agree. Cells arrive as text, with no space around them.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

NUMBER = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
# Either one thousand and something, or one and a bit.
MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# What programs write for a number that is missing, in lower case.
NOT_A_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "?")
TRUTH_VALUES = {"false": 0, "true": 1}
# Fewer rows than this may all differ by chance.
MANY_ROWS = 20

_DECIMAL = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
_ZERO_DECIMALS = re.compile(r"(-?[0-9]+)([.,])0+")
_ID = re.compile(r"|id|.*[ _.-]id|unnamed: 0(\.[0-9]+)*|(respondent|participant)[ _]?(id|no\.?|number)")
_PERSON = re.compile(r"respondent|participant")
_INDEX = re.compile(r"(index|level_[0-9]+)(\.[0-9]+)?")
_COUNTER = re.compile(r"idx|rownames|row\.names|obs|\.\.\.1|(.*[ _.-])?(row|line|#|no\.?|nr\.?|num|number)")


def folded(text: object) -> str:
    """Return what is left of a name once letter case and stray spaces are set aside."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def composed(text: str) -> str:
    """Spell `é` as one character, whether it was stored as one or as two."""
    return unicodedata.normalize("NFC", text)


def spellings(cells: Iterable[str]) -> dict[str, str]:
    """Return the name of each cell of one column of labels, groups or ids.

    A name keeps its spelling, less what a program adds to a whole number: `10.0` and `1.0e+01` are `10`.
    `1.000` may be a thousand and `2,0` a list, so they lose their zeros only if the column proves the mark
    to be decimal.
    """
    cells = set(cells)
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    marks = decimal_marks(numbers)
    if not all("," in number for number in numbers):
        marks.discard(",")
    return {cell: _without_zero_decimals(composed(cell), marks) for cell in cells}


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks, of `.` and `,`, that stand in some number where they cannot mark thousands."""
    clear = (cell for cell in cells if NUMBER.fullmatch(cell) and not MAY_BE_THOUSANDS.fullmatch(cell))
    return {mark for cell in clear for mark in ".," if mark in cell}


def _without_zero_decimals(text: str, marks: Collection[str]) -> str:
    # A bare `1E1` may be a code.
    if NUMBER.fullmatch(text) and "," not in text and re.search(r"\.[0-9]*[eE]|[eE][+-]", text):
        text, marks = format(Decimal(repr(float(text))), "f"), "."
    found = _ZERO_DECIMALS.fullmatch(text)
    return found[1] if found and found[2] in marks else text


def typed_key(name: object) -> str:
    """Return what survives a typist and a spreadsheet: `Cat. ` is `cat`, and `03` and `3,0` are `3`."""
    text = folded(name)
    text = text.removesuffix(".") or text
    text = _without_zero_decimals(text, decimal_marks([text]))
    return str(int(text)) if re.fullmatch(r"[+-]?[0-9]{1,20}", text) else text


def _number(name: object) -> Decimal | None:
    text = folded(name)
    if not NUMBER.fullmatch(text) or ("," in text and MAY_BE_THOUSANDS.fullmatch(text)):
        return None
    return Decimal(text.replace(",", "."))


class Names:
    """Finds the one among some known names that a cell or a flag stands for."""

    def __init__(self, names: Iterable[str]) -> None:
        self._places = {name: place for place, name in enumerate(names)}

    def find(self, name: object) -> int | None:
        """Return the place of the name that is spelt so, or else of the only one with that key or number."""
        if (place := self._places.get(composed(str(name)))) is not None:
            return place
        alike = self._by_key.get(typed_key(name))
        if not alike and (number := _number(name)) is not None:
            alike = self._by_number.get(number)
        return alike[0] if alike and len(alike) == 1 else None

    def __contains__(self, name: object) -> bool:
        return self.find(name) is not None

    @cached_property
    def _by_key(self) -> dict[Hashable, list[int]]:
        return self._grouped(typed_key)

    @cached_property
    def _by_number(self) -> dict[Hashable, list[int]]:
        return self._grouped(_number)

    def _grouped(self, key: Callable[[str], Hashable]) -> dict[Hashable, list[int]]:
        groups = defaultdict(list)
        for name, place in self._places.items():
            groups[key(name)].append(place)
        return dict(groups)


def sorted_names(names: Iterable[str]) -> tuple[str, ...]:
    """Sort numbers first, in order of size, and then words."""
    return tuple(sorted(set(names), key=lambda n: (0, Decimal(n), n) if _DECIMAL.fullmatch(n) else (1, 0, n)))


def name_warnings(names: Sequence[str], place: str) -> list[str]:
    """Point out names that may be slips or gaps. They may also be real values, so they are kept."""
    warnings = []
    first_spellings: dict[str, str] = {}
    for name in names:
        if (first := first_spellings.setdefault(typed_key(name), name)) != name:
            warnings.append(f"{place}: {first!r} and {name!r} are spelt almost alike, but are kept apart")
            break
    if "NA" in names:
        warnings.append(f"{place}: 'NA' is read as a name. If it marks an empty cell, give --missing NA")
    return warnings


def missing_cells(cells: Iterable[str]) -> set[str]:
    """Return a column's cells that hold no value. `NA` is a gap among numbers, but a name among words."""
    words = {cell for cell in cells if not NUMBER.fullmatch(cell)}
    return {""} | (words if all(word.lower() in NOT_A_NUMBER for word in words) else set())


def is_missing_answer(cell: str) -> bool:
    """Tell whether an answer or a shown label is a gap. R writes `NA`, but `N/A` could as well mean none."""
    return typed_key(cell) in ("", "na")


def has_id_heading(heading: str) -> bool:
    """Tell whether a heading marks ids whatever stands below it: `id`, `user id`, `PassengerId`, or none."""
    return bool(_ID.fullmatch(folded(heading)) or re.fullmatch(r".*[a-z]I[dD]", heading))


def holds_ids(heading: str, column: Callable[[], pd.Series], *, is_first: bool) -> bool:
    """Tell whether a column names the rows. `column` gives its cells, if the heading does not settle it."""
    if has_id_heading(heading):
        return True
    name = folded(heading)
    if _PERSON.fullmatch(name):
        return column().nunique() >= min(len(column()), MANY_ROWS)
    if not (is_first or _INDEX.fullmatch(name) or _COUNTER.fullmatch(name)):
        return False
    values = pd.to_numeric(column(), errors="coerce").to_numpy(float, na_value=np.nan)
    n = len(values)
    if _INDEX.fullmatch(name):  # joining tables makes an index repeat
        return _distinct_wholes(values) >= min(n, MANY_ROWS)
    if _COUNTER.fullmatch(name):
        return _distinct_wholes(values) == n >= MANY_ROWS
    return counts_rows(values) and bool(values.min() < n or np.ptp(values) == n - 1)


def counts_rows(values: np.ndarray) -> bool:
    """Tell whether these are whole numbers that never repeat and leave few gaps, as no measurement does."""
    n = len(values)
    return bool(n >= MANY_ROWS and n - 1 <= np.ptp(values) < 2 * n and _distinct_wholes(values) == n)


def _distinct_wholes(values: np.ndarray) -> int:
    return len(np.unique(values)) if (values == np.round(values)).all() else 0
