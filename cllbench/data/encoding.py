"""From a table's columns to a matrix of features: numbers, categories one-hot, pictures and texts."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from cllbench import limits
from cllbench.data.arrays import feature_array
from cllbench.data.kinds import ISO_DATE, Kind
from cllbench.data.media import PICTURE_COLUMN, Pictures, Texts
from cllbench.data.numbers import read_numbers
from cllbench.data.pretrained import Pretrained
from cllbench.data.reading import flag
from cllbench.data.spelling import NOT_A_NUMBER, composed, some, value_key
from cllbench.data.stored import Stored
from cllbench.data.tables import Table
from cllbench.data.tfidf import Tfidf
from cllbench.errors import InputError

Note = Callable[[str], None]


class Feature(Stored):
    name: str
    categories: tuple[str, ...] | None = None  # None for a column of numbers or dates
    dates: bool = False
    # The categories of one row alone, which that person may have typed.
    seen_once: frozenset[str] = Field(default=frozenset(), exclude=True)

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    @property
    def columns(self) -> tuple[str]:
        return (self.name,)

    @property
    def kind(self) -> Kind:
        return Kind.CATEGORIES if self.categories is not None else Kind.DATES if self.dates else Kind.NUMBERS


class Encoder(Stored):
    """Which columns are features, and how each is read. It is stored as JSON."""

    features: tuple[Feature, ...] = ()
    missing: tuple[str, ...] = ()
    # Their features follow the others, in this order.
    pictures: Pictures | None = None
    texts: Texts | None = None

    @property
    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.columns]

    @property
    def column_names(self) -> list[str]:
        """Of each column of `plain`."""
        return [feature.name for feature in self.features for _ in range(feature.width)]

    @property
    def media(self) -> list[Pictures | Texts]:
        return [medium for medium in (self.pictures, self.texts) if medium]

    @property
    def parts(self) -> list[Feature | Pictures | Texts]:
        """In the order of their features."""
        return [*self.features, *self.media]

    @property
    def blocks(self) -> tuple[int, ...]:
        return tuple(medium.width for medium in self.media)

    @property
    def label(self) -> str | None:
        """What results.csv calls it; None if it encodes and resizes nothing."""
        return " + ".join(dict.fromkeys(medium.label for medium in self.media if medium.label)) or None

    @property
    def categorical(self) -> list[str]:
        return [feature.name for feature in self.features if feature.categories is not None]

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    def fates(self) -> list[str]:
        """A line for each kind of column that is a feature."""
        names = {kind: [f.name for f in self.features if f.kind is kind] for kind in Kind}
        lines = [f"read as {kind.value}: {some(found)}" for kind, found in names.items() if found]
        if pictures := self.pictures:
            how = pictures.label if pictures.model else " x ".join(map(str, pictures.shape)) + " pixels"
            lines.append(
                f"read as pictures ({how})" + f": {pictures.column!r}" * (pictures.column != PICTURE_COLUMN)
            )
        if self.texts:
            lines.append(f"read as text ({self.texts.label}): {some(self.texts.columns)}")
        return lines

    def reducing(self, reduction: Tfidf) -> "Encoder":
        """With the TF-IDF that was fitted on its training rows."""
        assert self.texts is not None
        return self.model_copy(update={"texts": self.texts.model_copy(update={"reduction": reduction})})

    def relocated(self, name: str, source: str) -> "Encoder":
        """With its pretrained model taken from `name`, which must hold the same one."""
        own = {
            key: medium for key in ("pictures", "texts") if (medium := getattr(self, key)) and medium.model
        }
        if not own:
            raise InputError(f"--encoder: {source} was trained without a pretrained encoder")
        used = next(iter(own.values())).model
        found = used if name == used.name else Pretrained.named(name)  # the hub may have a newer revision
        if used.revision != found.revision:
            raise InputError(f"--encoder: {source} was trained with {used.label}, but this is {found.label}")
        return self.model_copy(
            update={k: medium.model_copy(update={"model": found}) for k, medium in own.items()}
        )

    def anonymous(self) -> "Encoder":
        """For a model's file. A category that only one row had loses its name, and then counts as new."""
        features = [
            Feature(name=f.name, categories=tuple("" if c in f.seen_once else c for c in f.categories))
            if f.categories
            else f
            for f in self.features
        ]
        return self.model_copy(update={"features": tuple(features)})

    def encode(self, table: Table, note: Note, device: str = "auto") -> np.ndarray:
        """(rows, width), with NaN for what is missing. Columns are matched by name."""
        limits.require_at_most(f"values in {table.source}", len(table) * self.width, limits.VALUES)
        table = table.without(self.missing)
        blocks = [self.plain(table, note)]
        if self.pictures:
            blocks.append(self.pictures.features(self.pictures.of(table), device))
        if self.texts:
            blocks.append(self.texts.features(self.texts.of(table), device))
        return side_by_side(blocks)

    def encode_values(self, X: Any, note: Note, device: str = "auto") -> np.ndarray | None:
        """Of a data frame, or of the texts or pictures that are its only input. None for other arrays."""
        if isinstance(X, pd.DataFrame):
            return self.encode(Table(X.rename(columns=str), "X"), note, device)
        if not self.media or len(self.names) > 1:
            return None
        if is_listing(X):
            return self.encode(Table(pd.DataFrame({self.names[0]: list(X)}), "X"), note, device)
        if self.pictures and self.pictures.label and np.ndim(X) > 2:
            return self.pictures.features(list(feature_array("X", X)), device)
        return None

    def plain(self, table: Table, note: Note) -> np.ndarray:
        """The numbers, dates and categories, as float64."""
        headings = [table.require(feature.name) for feature in self.features]
        matrix = np.zeros((len(table), self.width - sum(self.blocks)))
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


def is_listing(X: Any) -> bool:
    """Whether X is one text or path a row."""
    is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    return is_flat and any(isinstance(item, str | PathLike) for item in X)


def side_by_side(blocks: Sequence[np.ndarray]) -> np.ndarray:
    filled = [block for block in blocks if block.shape[1]] or blocks[:1]
    return filled[0] if len(filled) == 1 else np.hstack(filled)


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
    bad = (
        (dates.isna() | ~cells.str.fullmatch(ISO_DATE.pattern)) & ~cells.str.lower().isin(NOT_A_NUMBER)
    ).to_numpy(bool)
    if bad.any():
        cell = cells.iloc[row := int(bad.argmax())][:80]
        raise InputError(
            f"{table.where(row)}: column {heading!r} holds {cell!r}, which is not a date such as 2024-12-31. "
            f"Read it as empty with {flag('missing', cell)}"
        )
    return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)
