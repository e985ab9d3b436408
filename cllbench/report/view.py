"""A `run` study as one table, and what the flags of `cllbench report` choose from it."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from cllbench.errors import InputError, unknown
from cllbench.methods.params import params_text
from cllbench.study.columns import (
    RESULT_COLUMNS,
    SAVED,
    SEARCHED,
    VARIABLE,
    VARIED,
    values_text,
    varied_columns,
)
from cllbench.study.results import Study

# A row's name may hold commas and equals signs, but only within its brackets.
_OUTSIDE_BRACKETS = r"(?![^(]*\))"

# The name of each thing that was changed, with its values as they would be typed.
Changes = tuple[tuple[str, str], ...]


class Metric(NamedTuple):
    column: str
    words: str
    # 1 if more is better, else -1.
    sign: int = 1
    unit: str = "%"
    # Tables and figures show a hundred times the column times this.
    factor: float = 1

    @property
    def label(self) -> str:
        return f"{self.words} ({self.unit})"

    @property
    def title(self) -> str:
        return self.label[0].upper() + self.label[1:]

    @property
    def heading(self) -> str:
        words = self.words.removeprefix("test ") if self.unit == "%" else self.label
        return (words[0].upper() + words[1:]).replace(" ", "\n", 1)

    @property
    def best(self) -> str:
        return "highest" if self.sign > 0 else "lowest"


METRICS = {
    metric.column: metric
    for metric in (
        Metric("accuracy", "test accuracy"),
        Metric("balanced_accuracy", "balanced accuracy"),
        Metric("sensitive_recall", "sensitive recall"),
        Metric("sensitive_precision", "sensitive precision"),
        Metric("sensitive_f1", "sensitive F1"),
        Metric("sensitive_auc", "sensitive AUC"),
        Metric("sensitive_ap", "sensitive average precision"),
        Metric("calibration_error", "calibration error", -1),
        Metric("seconds", "training time", -1, "ms", 10),
    )
}


@dataclass(frozen=True)
class View:
    methods: Sequence[str] = ()  # none stands for all
    metric: Metric = METRICS["accuracy"]
    reference: str | None = None
    names: Mapping[str, str] = field(default_factory=dict)  # by the stored name
    every_run: bool = False
    # Whether ± is the standard deviation over seeds, in place of half the 95% interval.
    shows_sd: bool = False

    @classmethod
    def of_flags(
        cls,
        methods: str | None,
        metric: str,
        reference: str | None,
        names: Sequence[str],
        every_run: bool,
        shows_sd: bool = False,
    ) -> Self:
        column = metric.strip().casefold().replace("-", "_")
        if column not in METRICS:
            raise unknown("metric", metric, METRICS)
        shown = {}
        for text in names:
            pair = [part.strip() for part in re.split(f"={_OUTSIDE_BRACKETS}", text, maxsplit=1)]
            if len(pair) < 2 or not all(pair):
                raise InputError(f"--name takes OLD=NEW, such as cl=Unbiased, got {text!r}")
            shown[pair[0].casefold()] = pair[1]
        listed = [name.strip().casefold() for name in re.split(f",{_OUTSIDE_BRACKETS}", methods or "")]
        chosen = () if "all" in listed else list(filter(None, listed))
        reference = reference and reference.strip().casefold()
        return cls(chosen or (), METRICS[column], reference, shown, every_run, shows_sd)

    @property
    def bars_note(self) -> str:
        return f"Bars are {'standard deviations' if self.shows_sd else '95% t intervals'}."

    def shown_name(self, name: str) -> str:
        return self.names.get(name.casefold(), name)

    def select(self, results: pd.DataFrame) -> pd.DataFrame:
        """Return the chosen methods' rows in the order given, or refuse a flag that no result can meet."""
        rows = row_names(results["method"], changes(results))
        methods = list(dict.fromkeys([*results["method"].unique(), *rows.unique()]))
        hint = "" if self.every_run else ". --all adds what earlier commands stored"
        for name in (*self.methods, *filter(None, [self.reference])):
            if name not in map(str.casefold, methods):
                raise InputError(f"{unknown('method', name, methods)}{hint}")
        if self.reference not in set(rows.str.casefold()):
            is_varied = results.filter(regex=f"^{VARIED}").notna().any(axis=1)
            if len(meant := rows[is_varied & (results["method"] == self.reference)].unique()) > 1:
                raise InputError(f"--reference must name one row, such as {meant[0]!r} or {meant[1]!r}")
        known = [*methods, *results["data"].unique(), *results["model"].unique()]
        if unmatched := self.names.keys() - set(map(str.casefold, known)):
            raise InputError(f"--name: {unknown('method, model or data set', min(unmatched), known)}")
        if self.methods:
            places = {name: place for place, name in enumerate((self.reference, *self.methods))}
            order = rows.str.casefold().map(places).fillna(results["method"].map(places))
            results = results.loc[order.dropna().sort_values(kind="stable").index].reset_index(drop=True)
        if self.metric.column != "accuracy" and results[self.metric.column].isna().all():
            raise InputError(
                f"no cell has a value of {self.metric.column}. One stored by an earlier release gets it "
                "when it is run again with --save predictions"
            )
        return results


def varied_settings(results: pd.DataFrame) -> list[str]:
    """Return the training settings that `--vary` varied. A method's parameter may have such a name too."""

    def is_setting(name: str) -> bool:
        grids = results.loc[results[VARIED + name].notna(), "param_grid"].unique()
        return any(name not in json.loads(grid or "{}") for grid in grids)

    return [name for name in VARIABLE if VARIED + name in results and is_setting(name)]


def varied_numbers(results: pd.DataFrame) -> pd.DataFrame:
    """Return each cell's value of whatever `--vary` varied, by its name. Any but a number is NaN."""
    varied = results.filter(regex=f"^{VARIED}").rename(columns=lambda name: name.removeprefix(VARIED))
    return varied.map(lambda value: value if type(value) in (int, float) else None).astype(float)


def changes(results: pd.DataFrame) -> pd.Series:
    """Return each cell's `Changes`, which are those of `--param` and `--vary`."""
    varied = [name for name in results if name.startswith(VARIED)]

    @cache
    def changed(overrides: str | None, *values: object) -> Changes:
        chosen = {
            name.removeprefix(VARIED): [v] for name, v in zip(varied, values, strict=True) if v is not None
        }
        grid = json.loads(overrides or "{}") | chosen
        return tuple((name, ",".join(map(str, grid[name]))) for name in sorted(grid))

    # Once a setting is varied, every row says its value, also one that an earlier command stored.
    table = results[["param_overrides", *varied]].copy()
    for name in varied_settings(results):
        values = results[VARIABLE[name][0]]
        table[VARIED + name] = values.notna() if name == "fine_tune" else values
    cells = table.itertuples(index=False, name=None)
    return pd.Series([changed(*cell) for cell in cells], results.index, object)


def row_names(methods: pd.Series, changed: pd.Series) -> pd.Series:
    """Return the names by which flags choose rows, such as `cllbench (steps=0)`."""
    return methods.where(~changed.astype(bool), methods + " (" + changed.map(assignments) + ")")


def assignments(pairs: Iterable[tuple[str, object]]) -> str:
    """Write names and their values as `--param` takes them."""
    return " ".join(f"{name}={value}" for name, value in pairs)


def results_frame(study: Study, folder: Path = Path()) -> pd.DataFrame:
    """Return results.csv with `key`, one row a cell in the plan's order. Paths are relative to `folder`."""

    def path_text(path: Path | None) -> str | None:
        return Path(os.path.relpath(path, folder)).as_posix() if path else None

    texts: dict[str, Callable] = dict.fromkeys(SEARCHED, values_text)
    texts |= dict.fromkeys(SAVED, path_text)
    texts |= dict.fromkeys(("params", "param_grid", "param_overrides"), params_text)

    # As objects: no second copy of each value, and whole numbers stay whole.
    def column(name: str) -> pd.Series:
        values = [record.get(name) for record in study.records]
        return pd.Series(list(map(texts[name], values)) if name in texts else values, dtype=object)

    columns = {name: column(name) for name in RESULT_COLUMNS}
    varied = list(map(varied_columns, study.records))
    for name in sorted(set().union(*varied)):
        columns[name] = pd.Series([values.get(name) for values in varied], dtype=object)
    return pd.DataFrame(columns | {"key": column("key")}, copy=False)
