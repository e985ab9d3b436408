"""From a table's columns to a matrix of features: numbers as they are, categories one-hot."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from cllbench import limits
from cllbench.data.kinds import ISO_DATE, MANY_ROWS, Kind, cell_counts, column_kind
from cllbench.data.numbers import read_numbers
from cllbench.data.reading import AS_WRITTEN, Reading, flag
from cllbench.data.spelling import class_name, composed, near_duplicates, some, value_key
from cllbench.data.tables import Table
from cllbench.data.tables import is_identifier as is_identifier
from cllbench.errors import InputError

Note = Callable[[str], None]

_LEFT_OUT = {
    Kind.IDS: "names the rows, so it is not a feature",
    Kind.FREE_TEXT: "is free text, which is not a feature without --text",
    Kind.PICTURES: "names pictures, which are not features without --image-size or --encoder",
}


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A classifier that was pickled before a field existed gets its default."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        super().__setstate__(state | {"__dict__": defaults | state["__dict__"]})


class Feature(Stored):
    name: str
    categories: tuple[str, ...] | None = None  # None for a column of numbers or dates
    dates: bool = False
    seen_once: frozenset[str] = Field(
        default=frozenset(), exclude=True
    )  # categories that one person may have typed

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    @property
    def kind(self) -> Kind:
        return Kind.CATEGORIES if self.categories is not None else Kind.DATES if self.dates else Kind.NUMBERS


class Encoder(Stored):
    """Which columns are features, and how each is read. It is stored as JSON."""

    features: tuple[Feature, ...]
    missing: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def categorical(self) -> list[str]:
        return [feature.name for feature in self.features if feature.categories is not None]

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def fates(self) -> list[str]:
        """A line for each kind of column that is a feature."""
        names = {kind: [f.name for f in self.features if f.kind is kind] for kind in Kind}
        return [f"read as {kind.value}: {some(found)}" for kind, found in names.items() if found]

    def anonymous(self) -> "Encoder":
        """For a model's file. A category that only one row had loses its name, and then counts as new."""
        features = [
            Feature(name=f.name, categories=tuple("" if c in f.seen_once else c for c in f.categories))
            if f.categories
            else f
            for f in self.features
        ]
        return self.model_copy(update={"features": tuple(features)})

    def encode(self, table: Table, note: Note) -> np.ndarray:
        """(rows, width) float64, with NaN for a missing number. Columns are matched by name."""
        limits.require_at_most(f"values in {table.source}", len(table) * self.width, limits.VALUES)
        headings, table = [table.require(name) for name in self.names], table.without(self.missing)
        matrix = np.zeros((len(table), self.width))
        start = 0
        for feature, heading in zip(self.features, headings, strict=True):
            if feature.categories is None:
                matrix[:, start] = values = (_days if feature.dates else read_numbers)(table, heading)
                empty = np.isnan(values).all()
            else:
                codes, empty = _category_codes(table, heading, feature.categories, note)
                matrix[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1
            if empty:
                note(f"{table.source}: column {heading!r} is empty in every row")
            start += feature.width
        return matrix


def fit_encoder(table: Table, headings: Sequence[str], note: Note, reading: Reading = AS_WRITTEN) -> Encoder:
    """Decide how to read each of the `headings`. `note` is told of those that are left out unasked."""
    ignored, forced = ({*map(table.require, names)} for names in (reading.ignore, reading.categorical))
    table, headings = table.without(reading.missing), [name for name in headings if name not in ignored]
    features, left_out = [], []
    for heading in headings:
        kind = Kind.CATEGORIES if heading in forced else column_kind(table, heading, alone=len(headings) == 1)
        if kind in _LEFT_OUT:
            left_out.append(f"column {heading!r} {_LEFT_OUT[kind]}")
        elif kind is Kind.CATEGORIES:
            features.append(_categories(table, heading, heading in forced, note))
        else:
            features.append(Feature(name=heading, dates=kind is Kind.DATES))
    if not features:
        raise InputError("; ".join([f"{table.source} has no column of features", *left_out[-3:]]))
    for line in left_out:
        note(f"{table.source}: {line}")
    for name in {item.rpartition("=")[0] for item in reading.missing}:
        if name and not table.find(name):
            note(f"{table.source} has no column {name!r}, which --missing names")
    if emptied := [f"{count:,} of {name!r}" for name, count in table.emptied.items() if name in headings]:
        note(
            f"{table.source}: --missing emptied cells: {', '.join(emptied[:8])}{', ...' * (len(emptied) > 8)}"
        )
    return Encoder(features=tuple(features), missing=reading.missing)


def _categories(table: Table, heading: str, forced: bool, note: Note) -> Feature:
    counts: dict[str, int] = {}
    for cell, count in cell_counts(table, heading).items():
        name = class_name(cell) if forced else composed(cell)
        counts[name] = counts.get(name, 0) + count
    try:
        what = f"categories in column {heading!r} of {table.source}"
        limits.require_at_most(what, len(counts), limits.CATEGORIES)
    except InputError as error:
        raise InputError(f"{error}. Give {flag('ignore', heading)} or {flag('text', heading)}") from None
    for message in near_duplicates(categories := sorted(counts), f"{table.source}, column {heading!r}"):
        note(message)
    once = [name for name, count in counts.items() if count == 1 and len(table) >= MANY_ROWS and not forced]
    return Feature(name=heading, categories=tuple(categories), seen_once=frozenset(once))


def _category_codes(
    table: Table, heading: str, categories: Sequence[str], note: Note
) -> tuple[np.ndarray, bool]:
    """Each row's category, or -1 where the cell is empty or new; and whether every cell is empty."""
    coded = table.cells(heading).dictionary_encode()
    cells = coded.dictionary.to_pylist()
    exact = {category: code for code, category in enumerate(categories) if category}
    loose = {value_key(category): code for category, code in exact.items()}
    codes = np.array([exact.get(composed(cell), loose.get(value_key(cell), -1)) for cell in cells], np.int64)
    if new := [cell for cell, code in zip(cells, codes, strict=True) if cell and code < 0]:
        what = "new or rare values" if "" in categories else "new values"
        note(f"{table.source}, column {heading!r}: {what}, such as {new[0][:40]!r}, count as empty")
    return codes[coded.indices.to_numpy()], not any(cells)


def _days(table: Table, heading: str) -> np.ndarray:
    """Since 1970. Only the year-first spelling is read, as 01/02/2024 is two dates."""
    cells = table.text(heading)
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    bad = ((dates.isna() | ~cells.str.fullmatch(ISO_DATE.pattern)) & (cells != "")).to_numpy(bool)
    if bad.any():
        cell = cells.iloc[row := int(bad.argmax())][:80]
        raise InputError(
            f"{table.where(row)}: column {heading!r} holds {cell!r}, which is not a date such as 2024-12-31. "
            f"Read it as empty with {flag('missing', cell)}"
        )
    return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)
