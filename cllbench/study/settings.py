"""Loading a study's settings from a preset or a TOML file, with flags on top."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from cllbench import limits
from cllbench.errors import InputError, unknown
from cllbench.fields import SettingsType, listed_paths, validated

_SECTIONS = ("run", "theory", "bounds")
_PRESETS = files("cllbench") / "presets"


def presets() -> dict[str, str]:
    """Return each preset's name, and the comment on its first line."""
    found = sorted((file for file in _PRESETS.iterdir() if file.name.endswith(".toml")), key=str)
    return {file.name[:-5]: file.read_text("utf-8").splitlines()[0].lstrip("# ") for file in found}


def load_settings(
    kind: type[SettingsType], section: str, config: str | None, flags: Mapping[str, Any]
) -> SettingsType:
    """Take a config's top-level keys, then its `[section]`, then the flags that are not None."""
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
    if strays := sorted(sections.keys() - set(_SECTIONS)):
        raise unknown(f"section of {config}", strays[0], _SECTIONS)
    layers = [{k: v for k, v in table.items() if not _is_section(k, v)}, sections.get(section, {})]
    return [_with_paths_beside(path, layer) for layer in layers] if path.is_file() else layers


def _is_section(key: str, value: object) -> bool:
    return isinstance(value, dict) and key.casefold() not in ("param", "vary")


def _with_paths_beside(config: Path, layer: dict[str, Any]) -> dict[str, Any]:
    """Let a config name files that lie beside it, wherever the command is run from."""

    def located(name: Any) -> Any:
        if isinstance(name, list):
            return [located(item) for item in name]
        beside = config.parent / str(name)
        return str(beside) if isinstance(name, str) and name and beside.exists() else name

    def each_located(names: Any) -> Any:
        whole = located(names)
        return located(listed_paths(whole)) if isinstance(whole, str) and whole.strip(", ") else whole

    locators = {"data": each_located, "plugin": each_located, "encoder": located}
    return {k: locators[k.casefold()](v) if k.casefold() in locators else v for k, v in layer.items()}
