"""From a table's columns to a matrix of features: numbers as they are, categories one-hot."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from cllbench import limits
from cllbench.data.numbers import holds_numbers, read_numbers
from cllbench.data.tables import Table, composed, folded
from cllbench.errors import InputError

Note = Callable[[str], None]

_IDENTIFIER = re.compile(r"|id|.*[ _.-]id|unnamed: 0")
# Names, timestamps and comments: text that hardly ever repeats.
_FEWEST_IDENTIFIERS, _DISTINCT_SHARE = 20, 0.9


class Feature(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    categories: tuple[str, ...] | None = None  # None for a column of numbers

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


class Encoder(BaseModel):
    """Which columns are features, and how each is read. It is stored as JSON."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    features: tuple[Feature, ...]

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def categorical(self) -> list[str]:
        return [feature.name for feature in self.features if feature.categories is not None]

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def encode(self, table: Table, note: Note) -> np.ndarray:
        """(rows, width) float32, with NaN for a missing number. Columns are matched by name."""
        limits.require_at_most(f"values in {table.source}", len(table) * self.width, limits.VALUES)
        headings = [table.require(name) for name in self.names]
        matrix = np.zeros((len(table), self.width), dtype=np.float32)
        start = 0
        for feature, heading in zip(self.features, headings, strict=True):
            if feature.categories is None:
                matrix[:, start] = read_numbers(table, heading)
                empty = np.isnan(matrix[:, start]).all()
            else:
                codes = _category_codes(table, heading, feature.categories, note)
                matrix[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1
                empty = (table.text(heading) == "").all()
            if empty:
                note(f"{table.source}: column {heading!r} is empty in every row")
            start += feature.width
        return matrix


def is_identifier(heading: str) -> bool:
    """Whether a heading marks row numbers or ids: `id`, `respondent id`, `PassengerId`, or none at all."""
    return bool(_IDENTIFIER.fullmatch(folded(heading)) or re.fullmatch(r".*[a-z]I[dD]", heading))


def fit_encoder(table: Table, headings: Sequence[str], note: Note) -> Encoder:
    """Decide how to read each column. Ids are left out, and `note` is told."""
    features = []
    for heading in headings:
        feature = None if is_identifier(heading) else _feature(table, heading, note)
        if feature is None:
            note(f"{table.source}: column {heading!r} names the rows, so it is not a feature")
        else:
            features.append(feature)
    if not features:
        raise InputError(f"{table.source} has no column of features")
    return Encoder(features=tuple(features))


def _feature(table: Table, heading: str, note: Note) -> Feature | None:
    column = table.frame[heading]
    if column.dtype.kind in "iuf":
        return Feature(name=heading)
    counts = table.text(heading).value_counts()
    if not isinstance(column.dtype, pd.CategoricalDtype) and holds_numbers(counts):
        return Feature(name=heading)
    categories = sorted({composed(cell) for cell in counts.index if cell})
    filled = len(table) - counts.get("", 0)
    if filled >= _FEWEST_IDENTIFIERS and len(categories) >= _DISTINCT_SHARE * filled:
        return None
    what = f"categories in column {heading!r} of {table.source}"
    limits.require_at_most(what, len(categories), limits.CATEGORIES)
    note_near_duplicates(categories, f"{table.source}, column {heading!r}", note)
    return Feature(name=heading, categories=tuple(categories))


def note_near_duplicates(names: Sequence[str], place: str, note: Note) -> None:
    """`a` and `A` may be a slip or two real values, so they are kept apart, but never silently."""
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(folded(name).removesuffix("."), name)) != name:
            return note(f"{place}: {first!r} and {name!r} are spelt almost alike, but are kept apart")


def _category_codes(table: Table, heading: str, categories: Sequence[str], note: Note) -> np.ndarray:
    """Each row's category, or -1 where the cell is empty or new."""
    rows, cells = pd.factorize(table.text(heading))
    exact = {category: code for code, category in enumerate(categories)}
    loose = {folded(category): code for category, code in exact.items()}
    codes = np.array(
        [exact.get(composed(cell), loose.get(folded(cell), -1)) for cell in cells], dtype=np.int64
    )
    if new := [cell for cell, code in zip(cells, codes, strict=True) if cell and code < 0]:
        note(f"{table.source}, column {heading!r}: new values, such as {new[0]!r}, count as empty")
    return codes[rows]
