"""What the commands' settings share: presets, TOML files, flags on top, and lists as people type them."""

import os
import tomllib
from collections.abc import Collection, Mapping
from decimal import Decimal, InvalidOperation
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cllbench import limits
from cllbench.errors import InputError, unknown

DEFAULT_OUT = "results/local/latest"
_SECTIONS = ("run", "theory", "bounds")
_PRESETS = files("cllbench") / "presets"


class Settings(BaseModel):
    """Each field is a TOML key and, with hyphens for underscores, a flag."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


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
    # A file's name may hold a comma.
    if isinstance(value, str) and not os.path.lexists(value):
        value = [part.strip() for part in value.split(",") if part.strip()]
    items = list(map(_plain, value)) if isinstance(value, list | tuple | range) else [value]
    if not items:
        raise ValueError("needs at least one value")
    return items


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
Item = TypeVar("Item")
Listed = Annotated[tuple[Item, ...], BeforeValidator(_listed)]  # "4,9", [4, 9] or 4
Whole = Annotated[int, BeforeValidator(_whole)]  # 1e6 too
CountOrAll = Annotated[int | None, BeforeValidator(_whole_or_all)]  # None stands for "all"
Word = Annotated[str, BeforeValidator(lambda value: str(value).strip().casefold())]
OutputFolder = Annotated[str, BeforeValidator(_plain), Field(min_length=1)]

SettingsType = TypeVar("SettingsType", bound=Settings)


def presets() -> dict[str, str]:
    """Each preset's name, and the comment on its first line."""
    found = sorted((file for file in _PRESETS.iterdir() if file.name.endswith(".toml")), key=str)
    return {file.name[:-5]: file.read_text("utf-8").splitlines()[0].lstrip("# ") for file in found}


def load_settings(
    kind: type[SettingsType], section: str, config: str | None, flags: Mapping[str, Any]
) -> SettingsType:
    """Settings from a config's top-level keys, then its `[section]`, then the flags that are not None."""
    known = {
        (field.alias or name).casefold(): field.alias or name for name, field in kind.model_fields.items()
    }
    layers = [(config, layer) for layer in _config_layers(config, section)]
    layers.append((None, {k: v for k, v in flags.items() if v is not None}))
    values, origins = {}, {}
    for origin, layer in layers:
        for key, value in layer.items():
            name = known.get(key.replace("-", "_").casefold())
            if name is None:
                error = unknown(f"{section} setting", key, known.values())
                if origin is None:
                    raise error
                raise InputError(f"{origin}: {error}. Keys for another command go under its own [section]")
            values[name], origins[name] = value, origin
    return validated(kind, values, origins)


def validated(
    kind: type[SettingsType], values: Mapping[str, Any], origins: Mapping[str, str | None] | None = None
) -> SettingsType:
    """`origins` names the config that a value came from, for an error to blame. Any other is a flag's."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] != "value_error":
            cause = f"{cause.lower()}, got {first['input']!r}"
        if first["loc"]:
            key = str(first["loc"][0])
            origin, spelled = origins and origins.get(key), key.replace("_", "-")
            cause = f"{origin}: {spelled}: {cause}" if origin else f"--{spelled}: {cause}"
        raise InputError(cause) from None


def _config_layers(config: str | None, section: str) -> list[dict[str, Any]]:
    if config is None:
        return []
    path = Path(config)
    if path.is_file():
        limits.require_at_most(f"bytes in {config}", path.stat().st_size, limits.CONFIG_BYTES)
        content = path.read_bytes()
    elif config.casefold() in presets():
        content = (_PRESETS / f"{config.casefold()}.toml").read_bytes()
    elif config[:1].isdigit() and not path.suffix.strip(".0123456789"):
        raise InputError(f"unexpected {config!r}: separate a flag's values with commas and no spaces")
    elif path.suffix or len(path.parts) > 1:
        raise InputError(f"config file not found: {config}")
    else:
        raise unknown("preset", config, presets())
    try:
        table = tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{config} is not valid UTF-8 TOML: {error}") from None
    sections = {key.casefold(): value for key, value in table.items() if _is_section(key, value)}
    for name in sections.keys() - set(_SECTIONS):
        raise unknown(f"section of {config}", name, _SECTIONS)
    layers = [{k: v for k, v in table.items() if not _is_section(k, v)}, sections.get(section, {})]
    return [_with_paths_beside(path, layer) for layer in layers] if path.is_file() else layers


def _is_section(key: str, value: object) -> bool:
    return isinstance(value, dict) and key.casefold() != "param"


def _with_paths_beside(config: Path, layer: dict[str, Any]) -> dict[str, Any]:
    """Let a config name files that lie beside it, wherever the command is run from."""

    def located(name: Any) -> Any:
        if isinstance(name, list):
            return [located(item) for item in name]
        beside = config.parent / str(name)
        return str(beside) if isinstance(name, str) and name and beside.exists() else name

    def each_located(names: Any) -> Any:
        whole = located(names)
        return located(_listed(whole)) if isinstance(whole, str) and whole.strip(", ") else whole

    locators = {"data": each_located, "plugin": each_located, "encoder": located}
    return {k: locators[k.casefold()](v) if k.casefold() in locators else v for k, v in layer.items()}
