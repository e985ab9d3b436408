"""From a table's columns to a matrix of features: numbers, categories one-hot, pictures and texts."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import accumulate, pairwise
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from cllbench import limits
from cllbench.data.features.media import PICTURE_COLUMN, Pictures, Texts
from cllbench.data.features.pretrained import Medium, Pretrained, Stored
from cllbench.data.features.scaling import Scaling
from cllbench.data.features.tfidf import Tfidf
from cllbench.data.tables.numbers import read_numbers
from cllbench.data.tables.options import flag
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import NOT_A_NUMBER, Names, typed_key
from cllbench.errors import InputError
from cllbench.messages import quoted

Note = Callable[[str], None]
_CHANNELS = (1, 3, 4)
_TRUTH_SYNONYMS = {"true": "1", "false": "0", "1": "true", "0": "false"}
ISO_DATE = re.compile(r"[0-9]{4}-[01][0-9]-[0-3][0-9]([ T][0-9]{2}:[0-9]{2}[0-9:.]*(Z|[+-][0-9:]+)?)?")


class Kind(Enum):
    NUMBERS = "numbers"
    DATES = "dates"
    CATEGORIES = "categories"
    IDS = "ids"
    FREE_TEXT = "free text"
    PICTURES = "pictures"


class Feature(Stored):
    name: str
    # None for a column of numbers or dates. A category that has lost its name is "", and matches no cell.
    categories: tuple[str, ...] | None = None
    dates: bool = False

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    @property
    def columns(self) -> tuple[str]:
        return (self.name,)

    @property
    def kind(self) -> Kind:
        return Kind.CATEGORIES if self.categories is not None else Kind.DATES if self.dates else Kind.NUMBERS


@dataclass(frozen=True, eq=False)
class Tunable:
    """What fine-tuning needs to compute a pretrained model's features again, in place of the frozen ones."""

    medium: Texts | Pictures
    items: Sequence[Any]  # each row's text or picture
    columns: slice  # of the features
    scaling: Scaling  # of all the features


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
        """The heading behind each column of `plain`."""
        return [feature.name for feature in self.features for _ in range(feature.width)]

    @property
    def media(self) -> list[Pictures | Texts]:
        return [medium for medium in (self.pictures, self.texts) if medium]

    @property
    def parts(self) -> list[Feature | Pictures | Texts]:
        """All that it reads, in the order of the features."""
        return [*self.features, *self.media]

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Where each of the parts starts and stops among the features."""
        return list(pairwise(accumulate((part.width for part in self.parts), initial=0)))

    @property
    def category_spans(self) -> tuple[tuple[int, int], ...]:
        return tuple(span for part, span in zip(self.features, self.spans, strict=False) if part.categories)

    @property
    def blocks(self) -> tuple[int, ...]:
        return tuple(medium.width for medium in self.media)

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """The shape of the features, if they are a picture's pixels and nothing else."""
        return self.pictures.image_shape if self.pictures and self.pictures.width == self.width else None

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

    def descriptions(self) -> list[str]:
        """Return a line for each kind of column that is a feature."""
        names = {kind: [f.name for f in self.features if f.kind is kind] for kind in Kind}
        lines = [f"read as {kind.value}: {quoted(found)}" for kind, found in names.items() if found]
        if pictures := self.pictures:
            how = pictures.label if pictures.model else " x ".join(map(str, pictures.shape)) + " pixels"
            column = "" if pictures.column == PICTURE_COLUMN else f": {pictures.column!r}"
            lines.append(f"read as pictures ({how}){column}")
        if self.texts:
            lines.append(f"read as text ({self.texts.label}): {quoted(self.texts.columns)}")
        return lines

    def with_tfidf(self, reduction: Tfidf) -> "Encoder":
        """Return a copy with the TF-IDF that was fitted on its training rows."""
        assert self.texts is not None
        return self.model_copy(update={"texts": self.texts.model_copy(update={"reduction": reduction})})

    def relocated(self, name: str, source: str) -> "Encoder":
        """Return a copy that takes its pretrained model from `name`, which must hold the same one."""
        models = {medium.kind: medium.model.moved(name, source) for medium in self.media if medium.model}
        if not models:
            raise InputError(f"--encoder: {source} was trained without a pretrained encoder")
        return self._with_models(models)

    def tuned_medium(self, source: str) -> Medium:
        """Return what the model reads that `--fine-tune` would train, or say why there is none."""
        kinds = [medium.kind for medium in self.media if medium.model]
        if not kinds:
            raise InputError(
                f"--fine-tune needs an --encoder, and texts or pictures in {source} for it to read"
            )
        if len(kinds) > 1:
            raise InputError(f"--fine-tune takes texts or pictures, but {source} has both: --ignore one")
        return kinds[0]

    def tuned_items(self, table: Table) -> list[Any]:
        """Return each row's text or picture, for fine-tuning."""
        return list(getattr(self, self.tuned_medium(table.source)).of(table.without(self.missing)))

    def tunable(self, items: Sequence[Any], scaling: Scaling) -> Tunable:
        limits.require_at_most("rows to fine-tune on", len(items), limits.TUNED_ROWS)
        medium = next(medium for medium in self.media if medium.model)
        start, stop = self.spans[self.parts.index(medium)]
        return Tunable(medium, items, slice(start, stop), scaling)

    def fine_tuned(self, weights: Mapping[str, Any]) -> "Encoder":
        """Return a copy whose pretrained model has these weights, which are arrays or tensors on the CPU."""
        update = {"tuned_weights": {name: np.asarray(weight) for name, weight in weights.items()}}
        return self._with_models({m.kind: m.model.model_copy(update=update) for m in self.media if m.model})

    @property
    def tuned_weights(self) -> dict[str, np.ndarray]:
        return next((medium.model.tuned_weights or {} for medium in self.media if medium.model), {})

    def _with_models(self, models: Mapping[Medium, Pretrained]) -> "Encoder":
        media = {kind: getattr(self, kind).model_copy(update={"model": m}) for kind, m in models.items()}
        return self.model_copy(update={str(kind): medium for kind, medium in media.items()})

    def encode(self, table: Table, note: Note, device: str = "auto") -> np.ndarray:
        """Return (rows, width) features, with NaN for what is missing. Columns are matched by name."""
        limits.require_at_most(f"values in {table.source}", len(table) * self.width, limits.VALUES)
        table = table.without(self.missing)
        blocks = [self.plain(table, note)]
        if self.pictures:
            blocks.append(self.pictures.features(self.pictures.of(table), device))
        if self.texts:
            blocks.append(self.texts.features(self.texts.of(table), device))
        return side_by_side(blocks)

    def encode_values(self, X: Any, note: Note, device: str = "auto") -> np.ndarray | None:
        """Encode a data frame, or the texts or pictures that are its only input. Other arrays give None."""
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
        """Return the numbers, dates and categories, as float64."""
        headings = [table.require(feature.name) for feature in self.features]
        matrix = np.zeros((len(table), self.width - sum(self.blocks)))
        for feature, heading, (start, _) in zip(self.features, headings, self.spans, strict=False):
            if feature.categories is None:
                matrix[:, start] = values = (_days if feature.dates else read_numbers)(table, heading)
                empty = np.isnan(values).all()
            else:
                codes, empty = _category_codes(table, heading, feature.categories, note)
                matrix[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1
            if empty:
                note(f"{table.source}: column {heading!r} is empty in every row")
        return matrix


def is_listing(X: Any) -> bool:
    """Tell whether X is one text or path a row."""
    is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    return is_flat and any(isinstance(item, str | PathLike) for item in X)


def side_by_side(blocks: Sequence[np.ndarray]) -> np.ndarray:
    filled = [block for block in blocks if block.shape[1]] or blocks[:1]
    return filled[0] if len(filled) == 1 else np.hstack(filled)


def _category_codes(
    table: Table, heading: str, categories: Sequence[str], note: Note
) -> tuple[np.ndarray, bool]:
    """Return each row's category, or -1 where the cell is empty or new; and whether every cell is empty."""
    coded = table.cells(heading).dictionary_encode()
    cells, rows = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    names = np.empty(len(cells), dtype=object)
    names[rows] = table.names(heading)
    known, codes = Names(categories), np.full(len(cells), -1)
    for place, (name, cell) in enumerate(zip(names, cells, strict=True)):
        # The table may hold a code where the model saw its label, or 1 where it saw True.
        readings = filter(None, (name, cell, _TRUTH_SYNONYMS.get(typed_key(cell))))
        codes[place] = next((code for code in map(known.find, readings) if code is not None), -1)
    if new := [name for name, code in zip(names, codes, strict=True) if name and code < 0]:
        what = "new or rare values" if "" in categories else "new values"
        note(f"{table.source}, column {heading!r}: {what}, such as {new[0][:40]!r}, count as empty")
    return codes[rows], not any(cells)


def _days(table: Table, heading: str) -> np.ndarray:
    """Return the days since 1970. Only the year-first spelling is read, as 01/02/2024 is two dates."""
    cells = table.text(heading)
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    is_date = dates.notna() & cells.str.fullmatch(ISO_DATE.pattern)
    bad = (~is_date & ~cells.str.lower().isin(NOT_A_NUMBER)).to_numpy(bool)
    if bad.any():
        row = int(bad.argmax())
        cell = cells.iloc[row][:80]
        raise InputError(
            f"{table.where(row)}: column {heading!r} holds {cell!r}, which is not a date such as 2024-12-31. "
            f"Read it as empty with {flag('missing', cell)}"
        )
    return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)


def feature_array(source: str, features: Any) -> np.ndarray:
    """Return the features as (rows, d) or (rows, channels, height, width)."""
    features = rectangular(source, features)
    if features.dtype.kind not in "biuf":
        raise InputError(f"{source}: features must be numbers, got values of type {features.dtype}")
    if not 2 <= features.ndim <= 4 or features.size == 0:
        raise InputError(f"{source}: features must be (rows, d) or images, got shape {features.shape}")
    if features.ndim == 4 and features.shape[3] in _CHANNELS and features.shape[3] < features.shape[1]:
        return features.transpose(0, 3, 1, 2)
    return features[:, None] if features.ndim == 3 else features


def dense(source: str, values: Any) -> Any:
    """Turn a sparse matrix into an array, since models train on those. Anything else is left as it is."""
    if not issparse(values):
        return values
    what = f"values in the sparse matrix of {source}, zeros included (TruncatedSVD gives fewer)"
    limits.require_at_most(what, math.prod(values.shape), limits.SPARSE_VALUES)
    return values.toarray()


def rectangular(source: str, values: Any) -> np.ndarray:
    values = dense(source, values)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{source}: the rows differ in shape ({error})") from None
