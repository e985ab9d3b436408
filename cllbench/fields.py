"""What settings are made of: their base class, and the types that read values as people type them."""

import os
from collections.abc import Collection, Mapping
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cllbench.errors import InputError, unknown
from cllbench.limits import checked_rate

DEFAULT_OUT = "results/local/latest"


class Settings(BaseModel):
    """Each field is a TOML key and, with hyphens for underscores, a flag."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def option(default: Any, metavar: str, meaning: str, shown: str = "", **settings: Any) -> Any:
    """Declare a field and its flag. --help gives the default as `shown`, if the value itself would not do.

    A `metavar` that ends in "..." marks a flag that may be repeated, and an empty one a switch.
    """
    if not shown and metavar and default not in (None, ()):
        values = default if isinstance(default, tuple) else [default]
        shown = ",".join(f"{value:g}" if isinstance(value, float) else str(value) for value in values)
    description = f"{meaning} [default: {shown}]" if shown else meaning
    return Field(default, description=description, title=metavar, **settings)


def _whole(value: object) -> int:
    try:
        number = Decimal(str(value).strip())
    except InvalidOperation:
        raise ValueError(f"{value!r} is not a whole number") from None
    if not number.is_finite() or number != number.to_integral_value():
        raise ValueError(f"{value!r} is not a whole number")
    if number.adjusted() > 17:
        raise ValueError(f"{value} is past the limit of 1e18")
    return int(number)


def _whole_or_all(value: object) -> int | None:
    if value is None or str(value).strip().casefold() == "all":
        return None
    if (number := _whole(value)) < 1:
        raise ValueError(f"must be 1 or more, got {number}")
    return number


def _plain(value: Any) -> Any:
    """Python's callers give paths and NumPy's values too."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _listed(value: object) -> list[object]:
    value = _plain(value)
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",") if part.strip()]
    items = list(map(_plain, value)) if isinstance(value, list | tuple | range) else [value]
    if not items:
        raise ValueError("needs at least one value")
    return items


def listed_paths(value: object) -> list[object]:
    """Split a list of paths, unless it is the name of one file that holds a comma."""
    value = _plain(value)
    return [value] if isinstance(value, str) and os.path.lexists(value) else _listed(value)


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"{value} is not a number")
    return value


def one_of(kind: str, known: Collection[str]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in known:
            raise unknown(kind, name, known)
        return name

    return AfterValidator(check)


Number = Annotated[float, BeforeValidator(_not_a_truth_value)]
Rate = Annotated[Number, AfterValidator(lambda rate: checked_rate("each", rate))]
Item = TypeVar("Item")
Listed = Annotated[tuple[Item, ...], BeforeValidator(_listed)]  # "4,9", [4, 9] or 4
Paths = Annotated[tuple[str, ...], BeforeValidator(listed_paths)]
Whole = Annotated[int, BeforeValidator(_whole)]  # 1e6 too
Count = Annotated[Whole, Field(ge=1)]
CountOrAll = Annotated[int | None, BeforeValidator(_whole_or_all)]  # None stands for "all"
Word = Annotated[str, BeforeValidator(lambda value: str(value).strip().casefold())]
OutputFolder = Annotated[str, BeforeValidator(_plain), Field(min_length=1)]

SettingsType = TypeVar("SettingsType", bound=Settings)


def validated(
    kind: type[SettingsType], values: Mapping[str, Any], origins: Mapping[str, str | None] | None = None
) -> SettingsType:
    """Check settings. An error blames a value's config in `origins`, or else its flag."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] != "value_error":
            given = first["input"]
            got = type(given).__name__ if getattr(given, "ndim", 0) else repr(given)
            cause = f"{cause.lower()}, got {got}"
        if first["loc"]:
            key = str(first["loc"][0])
            origin, spelled = origins and origins.get(key), key.replace("_", "-")
            cause = f"{origin}: {spelled}: {cause}" if origin else f"--{spelled}: {cause}"
        raise InputError(cause) from None


def from_flags(kind: type[SettingsType], flags: Mapping[str, Any]) -> SettingsType:
    """Check flags that were typed or given as keywords. None stands for a flag's default."""
    known = [name for name, field in kind.model_fields.items() if field.description]
    if strays := sorted(flags.keys() - known):
        raise unknown("flag", strays[0], known)
    return validated(kind, {name: value for name, value in flags.items() if value is not None})


class StudySettings(Settings):
    """What `run`, `theory` and `bounds` all take."""

    data: Paths = option(("digits",), "LIST", "Data sets, by name or path.")
    label: str | None = option(None, "COLUMN", "A table's column of classes.")
    K: Listed[CountOrAll] = option((None,), "LIST", "Insensitive classes to keep.", "all")
    device: Word = option("auto", "NAME", "auto, cpu, cuda or cuda:INDEX.")
    plugin: Paths | None = option(None, "FILE...", "A Python file that registers methods, models or data.")
    out: OutputFolder = option(DEFAULT_OUT, "DIR", "Where to write.")
