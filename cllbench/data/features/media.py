"""How a table's texts and pictures become features."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from cllbench import limits
from cllbench.data.features import pretrained, tfidf
from cllbench.data.features.pictures import Headers, Picture, pixels
from cllbench.data.features.pretrained import Medium, Pretrained, Stored
from cllbench.data.features.scaling import pixel_span
from cllbench.data.features.tfidf import TFIDF_WIDTH, Tfidf, term_counts
from cllbench.data.tables.options import Reading
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import composed
from cllbench.errors import InputError

# The column that stands for a folder or an array of pictures.
PICTURE_COLUMN = "picture"


class Texts(Stored):
    """Several columns are joined into one text."""

    columns: tuple[str, ...] = Field(min_length=1)
    model: Pretrained | None = None
    width: int = TFIDF_WIDTH
    reduction: Tfidf | None = Field(default=None, exclude=True)  # without a model, once it is fitted

    kind: ClassVar[Medium] = "texts"
    side: ClassVar[None] = None

    @classmethod
    def chosen(cls, columns: Sequence[str], model: Pretrained | None, device: str) -> "Texts":
        width = model.width("texts", None, device) if model else TFIDF_WIDTH
        return cls(columns=tuple(columns), model=model, width=width)

    @property
    def label(self) -> str:
        return self.model.label if self.model else "tfidf"

    @property
    def identity(self) -> tuple[object, ...]:
        return (self.model.identity, pretrained.VERSION) if self.model else ("tfidf", tfidf.VERSION)

    def of(self, table: Table) -> list[str]:
        rows = zip(*(table.cells(table.require(name)).to_pylist() for name in self.columns), strict=True)
        return [composed(" ".join(" ".join(cells).split())) for cells in rows]

    def for_model(self, text: str) -> str | None:
        return text or None

    def features(self, texts: Sequence[str], device: str) -> np.ndarray:
        if self.model:
            return _pretrained_features(self, texts, device)
        assert self.reduction is not None
        return self.reduction.apply(term_counts(texts))


class Pictures(Stored):
    column: str
    shape: tuple[int, ...]  # (width,) of a model's features, else (channels, height, width)
    side: int | None = None
    model: Pretrained | None = None
    span: tuple[float, float] = (0.0, 255.0)  # the values of black and white in an array

    kind: ClassVar[Medium] = "pictures"

    @classmethod
    def chosen(
        cls, column: str, headers: Headers, side: int | None, model: Pretrained | None, device: str
    ) -> "Pictures":
        if model:
            return cls(column=column, shape=(model.width("pictures", side, device),), side=side, model=model)
        if not side and len(headers.sizes) > 1:
            (first, one), (second, other), *_ = headers.sizes.items()
            raise InputError(
                f"{other} is {second[1]} x {second[0]} pixels, but {one} is {first[1]} x {first[0]}: "
                "give them one size, as with --image-size 64, or give an --encoder"
            )
        size = (side, side) if side else next(iter(headers.sizes))
        return cls(column=column, shape=(headers.channels, *size), side=side)

    @classmethod
    def of_arrays(
        cls, images: np.ndarray, side: int | None, model: Pretrained | None, device: str
    ) -> "Pictures":
        """Choose how to read (rows, channels, h, w) images, whose range says what is black and white."""
        chosen = cls.chosen(PICTURE_COLUMN, Headers(images.shape[1], {}), side, model, device)
        return chosen.model_copy(update={"span": pixel_span(images)}) if model else chosen

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> tuple[str]:
        return (self.column,)

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        return None if self.model else (self.shape[0], self.shape[1], self.shape[2])

    @property
    def label(self) -> str:
        """Empty for pixels that are taken as they are."""
        name = self.model.label if self.model else "pixels" if self.side else ""
        return f"{name} at {self.side}" if self.side else name

    @property
    def identity(self) -> tuple[object, ...]:
        return self.model and self.model.identity, self.side, self.span, pretrained.VERSION

    def of(self, table: Table) -> list[Path | None]:
        return picture_paths(table, table.require(self.column))

    def for_model(self, picture: Picture | None) -> Picture | None:
        low, high = self.span
        return (picture - low) * (255 / (high - low)) if isinstance(picture, np.ndarray) else picture

    def features(self, pictures: Sequence[Picture | None], device: str) -> np.ndarray:
        """Return (rows, width) float32, with NaN where a row has no picture."""
        hint = "" if self.model else " (a smaller --image-size gives fewer)"
        limits.require_at_most(f"values of pictures{hint}", len(pictures) * self.width, limits.VALUES)
        if self.model:
            return _pretrained_features(self, pictures, device)
        matrix = np.full((len(pictures), self.width), np.nan, np.float32)
        for row, picture in enumerate(pictures):
            if picture is not None:
                values = pixels(picture, self.shape[0], self.side)
                if values.shape != self.shape:
                    found, wanted = (f"{shape[2]} x {shape[1]}" for shape in (values.shape, self.shape))
                    raise InputError(f"{picture} is {found} pixels, but the model takes {wanted}")
                matrix[row] = values.ravel()
        return matrix


def picture_paths(table: Table, heading: str) -> list[Path | None]:
    """A table's paths start from its own folder."""
    return [
        table.folder / Path(cell).expanduser() if cell else None for cell in table.cells(heading).to_pylist()
    ]


def models_for(media: Sequence[Medium], reading: Reading, source: str) -> dict[Medium, Pretrained]:
    """Return the model of `--encoder` for each of a data set's `media` that it takes."""
    if reading.image_size and "pictures" not in media:
        raise InputError(f"--image-size is for pictures, but {source} has none")
    if reading.encoder_prefix is not None and not (reading.encoder and "texts" in media):
        raise InputError("--encoder-prefix goes before each text, so it needs --text and --encoder")
    if reading.encoder is None:
        return {}
    if not media:
        raise InputError(
            f"--encoder is for texts and pictures, but {source} has no pictures and no --text column"
        )
    named = Pretrained.named(reading.encoder)
    taken = {m: named.for_medium(m, reading.encoder_prefix) for m in media if named.takes(m)}
    if not taken:
        raise InputError(
            f"--encoder: {reading.encoder} does not take {' or '.join(media)}, which {source} holds"
        )
    return taken


def _pretrained_features(medium: Texts | Pictures, items: Sequence[Any], device: str) -> np.ndarray:
    assert medium.model is not None
    matrix = np.full((len(items), medium.width), np.nan, np.float32)
    inputs = [medium.for_model(item) for item in items]
    if rows := [row for row, item in enumerate(inputs) if item is not None]:
        matrix[rows] = medium.model.features(medium.kind, [inputs[row] for row in rows], medium.side, device)
    return matrix
