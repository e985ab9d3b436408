"""Names for settings and series that say what differs between them, and no more."""

import json
from collections.abc import Mapping, Sequence

import pandas as pd

from cllbench.messages import one_line
from cllbench.report.view import View
from cllbench.study.columns import IDEAL_DESIGN, RECIPE, SEARCHED

_HASHES = {"data_hash": "content", "model_version": "model version", "method_version": "version"}
_HASH_LENGTH = 8


def setting_names(settings: pd.DataFrame, view: View, without: Sequence[str] = ()) -> list[str]:
    """The data, the model, and whatever else sets a setting apart."""
    shown = {
        "data": pd.Series(True, index=settings.index),
        "encoder": settings["encoder"].notna(),
        "data_hash": _differs(settings, "data_hash", ["data", "encoder"]),
        "sensitive": _differs(settings, "sensitive", ["data"]),
        "prior": settings["prior"].notna(),
        **{axis: settings[axis] != ideal for axis, ideal in IDEAL_DESIGN.items()},
        "model": pd.Series(True, index=settings.index),
        **{name: _differs(settings, name, ["data", "model"]) for name in RECIPE},
        "model_version": _differs(settings, "model_version", ["data", "model", "widths", "depth"]),
    }
    named = settings.assign(data=settings["data"].map(view.shown_name))
    return [", ".join(parts) for parts in _parts(named, {k: v for k, v in shown.items() if k not in without})]


def series_names(series: pd.DataFrame, view: View) -> list[str]:
    """The method's name, with its φ and its version where it has several, and with any `--param`."""
    shown = {
        "method": pd.Series(True, index=series.index),
        "phi": _differs(series, "phi", ["method"]),
        "method_version": _differs(series, "method_version", ["method", "phi"]),
        "param_overrides": series["param_overrides"].notna(),
    }
    named = series.assign(method=series["method"].map(view.shown_name))
    return [f"{name} ({', '.join(rest)})" if rest else name for name, *rest in _parts(named, shown)]


def described(column: str, value: object) -> str:
    """One column's value in words."""
    text = one_line("none" if value is None else str(value))
    if column in _HASHES:
        return f"{_HASHES[column]} {text[:_HASH_LENGTH]}"
    if column == "param_overrides":
        return one_line(grid_words(json.loads(str(value))))
    if column == "told":
        return "told" if value == "yes" else "not told"
    if column in IDEAL_DESIGN:
        return f"{column} {value:.15g}"
    if column in ("K", "L", "n"):
        return f"{column} = {text}"
    return (
        text if column in ("data", "encoder", "model", "method", "phi") else f"{column_words(column)} {text}"
    )


def column_words(column: str) -> str:
    return (column if column == "rates" else SEARCHED.get(column, column)).replace("_", " ")


def grid_words(grid: Mapping[str, Sequence[object]]) -> str:
    """As `--param` takes them."""
    return " ".join(f"{name}={','.join(map(str, values))}" for name, values in grid.items())


def _differs(rows: pd.DataFrame, column: str, alike: list[str]) -> pd.Series:
    """Whether each row has a fellow that agrees with it on `alike`, but not on `column`."""
    codes = pd.DataFrame({name: pd.factorize(rows[name])[0] for name in [column, *alike]}, index=rows.index)
    return codes.groupby(alike)[column].transform("nunique") > 1


def _parts(rows: pd.DataFrame, shown: dict[str, pd.Series]) -> list[list[str]]:
    parts: list[list[str]] = [[] for _ in range(len(rows))]
    for column, where in shown.items():
        for index, value in rows.loc[where, column].items():
            parts[index].append(described(column, value))
    return parts
