"""How a user's data is to be read: the settings that `run`, `theory`, the survey and the classifier share."""

import csv
import io
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, field_serializer

from cllbench import limits
from cllbench.fields import Settings, Whole, option, validated


def listed(text: str) -> list[str]:
    """Split a flag's text at its commas. An item that holds one is quoted."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


def as_listed(items: Iterable[str]) -> str:
    """Return the text that `listed` reads as `items`."""
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(items)
    return text.getvalue()


def flag(name: str, item: str) -> str:
    """Write a flag with one item, as it is typed."""
    return f"--{name} {shlex.quote(as_listed([item]))}"


def _items(value: object) -> list[str]:
    """Take the items from a list, or from a flag's text."""
    items = listed(value) if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    return list(dict.fromkeys(filter(None, (str(item).strip() for item in items))))


def _known_encoding(name: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), name.strip()).encoding
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding, such as utf-8, cp1252 or utf-16") from None


Items = Annotated[tuple[str, ...], BeforeValidator(_items)]
NameOrPath = Annotated[
    str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v), Field(min_length=1)
]


class Reading(Settings):
    ignore: Items = option((), "A,B", "Columns that are not features.")
    categorical: Items = option((), "A,B", "Columns to read as categories.")
    missing: Items = option((), "77,99", "Values that mean an empty cell; COLUMN=77 for one column.")
    encoding: Annotated[str, AfterValidator(_known_encoding)] = option(
        "utf-8", "NAME", "A text file's, such as cp1252."
    )
    text: Items = option((), "COLUMN", "Make features of this free text.")
    encoder: NameOrPath | None = option(
        None, "NAME", "A pretrained model for texts or pictures: a hub NAME[@REVISION] or a folder."
    )
    encoder_prefix: str | None = option(None, "TEXT", "What the encoder wants before a text, as e5 does.")
    image_size: Annotated[Whole, Field(ge=1, le=limits.IMAGE_SIZE)] | None = option(
        None, "PIXELS", "Resize pictures to a square of this side."
    )
    # Only `run` has this as a flag.
    respondent_label: str | None = None

    @field_serializer("encoder")
    def _without_path(self, name: str | None) -> str | None:
        """A store is for sharing, so it keeps only a folder's name."""
        return Path(name).name if name and Path(name).expanduser().is_dir() else name

    @staticmethod
    def of(flags: Mapping[str, Any]) -> "Reading":
        """Take the settings from a command's arguments. Other names, and None, are passed over."""
        return validated(Reading, {k: flags[k] for k in Reading.model_fields if flags.get(k) is not None})


AS_WRITTEN = Reading()
