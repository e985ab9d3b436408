"""A method's parameters: the values that it declares, those that `--param` gives, and their combinations."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Annotated, Any

from pydantic import BeforeValidator

from cllbench.errors import InputError, unknown

Value = float | str
Params = Mapping[str, Value]
ParamGrid = Mapping[str, Sequence[Value]]


def checked_grid(grid: object) -> dict[str, list[Value]]:
    """Check a grid, and sort each name's distinct values, so that how they were written changes no key."""
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) and name for name in grid):
        raise InputError(f'parameters are names and their values, such as {{"beta": [1, 2]}}, got {grid!r}')
    return {name: _checked_values(name, grid[name]) for name in sorted(grid)}


def _checked_values(name: str, given: object) -> list[Value]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    values: list[Any] = [value.tolist() if hasattr(value, "tolist") else value for value in listed]
    if not values or not all(
        isinstance(v, str) or (isinstance(v, int | float) and math.isfinite(v)) for v in values
    ):
        raise InputError(f"the parameter {name!r} needs finite numbers, words or booleans, got {given!r}")
    return sorted(set(values), key=lambda value: (isinstance(value, str), value))


def parsed_flags(given: object) -> dict[str, list[Value]]:
    """Parse `beta=1,2`, a list of such texts, or a mapping. A name may be `METHOD.NAME`."""
    if isinstance(given, Mapping):
        # TOML reads a dotted key as a table.
        flat: dict[str, Any] = {}
        for name, values in given.items():
            if isinstance(values, Mapping):
                flat |= {f"{name}.{k}": v for k, v in values.items()}
            else:
                flat[name] = values
        return checked_grid(flat)
    grid: dict[str, list[Value]] = {}
    for text in given if isinstance(given, list | tuple) else [given]:
        name, _, values = (part.strip() for part in str(text).partition("="))
        if not name or not values or "=" in values:
            raise InputError(f"write NAME=VALUES, such as beta=1,2, once for each parameter; got {text!r}")
        grid.setdefault(name, []).extend(_value(word.strip()) for word in values.split(",") if word.strip())
    return checked_grid(grid)


ParamValues = Annotated[dict[str, list[Any]], BeforeValidator(parsed_flags)]


def _value(word: str) -> Value:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(word)
    return {"true": True, "false": False}.get(word.casefold(), word)


def searched_grids(
    declared: Mapping[str, ParamGrid], flags: ParamGrid, option: str = "--param"
) -> dict[str, ParamGrid]:
    """Apply the flags to each method's values. A flag that names its method has the last word."""
    grids = {method: dict(grid) for method, grid in declared.items()}
    for flag in sorted(flags, key=lambda flag: "." in flag):
        owner, _, name = flag.rpartition(".")
        takers = [m for m, grid in declared.items() if name in grid and owner.casefold() in ("", m)]
        if not takers:
            known = [f"{m}.{param}" if owner else param for m, grid in declared.items() for param in grid]
            cause = unknown("parameter", flag, known) if known else "no chosen method has parameters"
            raise InputError(f"{option} {flag}: {cause}")
        for method in takers:
            grids[method][name] = _like(declared[method][name], flags[flag], f"{option} {flag}")
    return dict(grids)


def _like(declared: Sequence[Value], values: Sequence[Value], flag: str) -> list[Value]:
    """Give numbers the declared type where that loses nothing, so that 1 and 1.0 are one value."""
    kinds = {type(value) for value in declared}
    if str in kinds:
        return list(values)
    if words := [value for value in values if isinstance(value, str)]:
        raise InputError(f"{flag} takes values such as {declared[0]!r}, got {words[0]!r}")
    kind = float if float in kinds else int if int in kinds else bool
    return [kind(value) if kind(value) == value else value for value in values]


def combinations(grid: ParamGrid) -> list[Params]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def combination_count(grid: ParamGrid) -> int:
    return math.prod(map(len, grid.values()))


def params_text(params: Params | ParamGrid | None) -> str | None:
    """Write parameters as results.csv has them."""
    return json.dumps(params, ensure_ascii=False) if params else None
