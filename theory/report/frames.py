"""Stored records as frames: a row for each point and method or for each check, and fits of their rates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cllbench.report.text import HASH_LENGTH, differs, name_parts
from cllbench.study.results import Study
from cllbench.study.store import Record
from theory.claims import COMPLEXITIES, ESTIMATE, LOWER_ESTIMATE, NET_BOUNDS, TERMS
from theory.names import METHODS

AXES = ("data", "class", "B", "phi", "K", "L", "n")
# Points that differ in any of these never share a curve.
SETTING = ("data", "encoder", "data_hash", "sensitive", "class", "B", "phi", "delta", "repeats", "seed")
ERROR_BOUNDS = ("theorem5", "theorem5_sum", "theorem5_repaired")
_COMPLEXITIES = [
    column + end
    for column in dict.fromkeys([COMPLEXITIES["all"], *COMPLEXITIES.values()])
    for end in ("", "_se", "_upper")
]
_MEASURES = (
    *("error_mean", "error_se", "error_q95"),
    *(*ERROR_BOUNDS, "predicted", "fast_rate"),
    *(f"{bound}_estimated" for bound in ERROR_BOUNDS),
    *(f"{bound}_exceeded" for bound in (*ERROR_BOUNDS, "fast_rate")),
    *(*_COMPLEXITIES, *TERMS),
    *("best_risk", "risk_estimate", "risk_half_width"),
    *("sensitive_share", "sensitive_share_estimate", "sensitive_share_half_width"),
    *("largest_error", "resolution", "optimisation_gap", "rows_factor"),
)
_DETAILS = ("error_kind", "repeats", "delta", "seed", "sensitive", "population_rows", "rank", "note")
# After the others, which so keep their places.
_LATER_MEASURES = (
    *("offset_mean", "offset_se", "offset_tail", "offset_tail_se"),
    *("refit_estimate", "refit_se", "trivial_error"),
)
_LAST_MEASURES = (
    *("paired_mean", "paired_se", "paired_tail", "paired_tail_se"),
    *("cost_mean", "cost_q95", "cost_mean_bound", "cost_bound", "true_label_error_mean"),
)
COLUMNS = (
    *(*AXES, "method", "status", *_MEASURES, *_DETAILS),
    *(*_LATER_MEASURES, "offset_kind", "encoder", *_LAST_MEASURES),
)
# Starts the column of a plug-in's bound.
REGISTERED_PREFIX = "bound_"
# How many such bounds on one method a figure or table shows.
MOST_REGISTERED = 8
_CHECK_MEASURES = ("mean", "q95", "bound", "bound_estimated")
_CHECK_COLUMNS = ("claim", "method", "group", "kind", *_CHECK_MEASURES, "trials", "exceeded")
_CHECK_FLAGS = ("exceeded_estimated", "vacuous", "chance")
_BOUND_COLUMNS = (
    *("data", "K", "L", "n", "model", "seed", "bound", "value", "test_error"),
    *("status", "rows", "caught_rate", "kl", "delta", "sensitive", "data_hash", "encoder"),
)
_DIGITS = 7
# From here on the rates have settled.
LARGE_N = 10**6


class TheoryResults:
    """The finished points. `setting` numbers each combination of `SETTING`, in the plan's order."""

    def __init__(self, study: Study) -> None:
        done = [record for record in study.records if record["status"] == "ok"]
        identities = [tuple(record.get(name) for name in SETTING) for record in done]
        numbers = {identity: number for number, identity in enumerate(dict.fromkeys(identities))}
        self.settings: list[Record] = [dict(zip(SETTING, identity, strict=True)) for identity in numbers]
        self.names = _setting_names(self.settings)
        done = [
            record | {"setting": numbers[identity], "name": self.names[numbers[identity]]}
            for record, identity in zip(done, identities, strict=True)
        ]
        # The methods that the commands asked for, in their order.
        self.listed = list(dict.fromkeys(method for r in done for method in r.get("listed", METHODS)))
        # Merged folders may hold a point twice, measured with different methods or bounds.
        point = ["setting", "K", "L", "n"]
        pairs = [(r, m) for r in done for m in dict.fromkeys([*METHODS, *r.get("listed", ()), *r["methods"]])]
        rows = _rows(pairs, "setting", "proof_steps")
        self.rows = rows.drop_duplicates([*point, "method"], keep="last").sort_values(point, kind="stable")
        columns = dict.fromkeys((*AXES, *SETTING, "setting", "name", "resolution", *_CHECK_COLUMNS))
        checks = [{"method": "", "group": ""} | r | check for r in done for check in r["checks"]]
        self.checks = _frame(checks, [*columns, *_CHECK_FLAGS], _CHECK_MEASURES).drop_duplicates(
            [*point, "claim", "method", "group"], keep="last"
        )

    def all_methods(self, setting: int) -> pd.DataFrame:
        return self.rows[self.rows["setting"] == setting]

    def of(self, setting: int, method: str = "cl") -> pd.DataFrame:
        return self.rows[(self.rows["setting"] == setting) & (self.rows["method"] == method)]

    def leading(self) -> list[int]:
        """Return the first setting of each class."""
        firsts: dict[str, int] = {}
        for number, setting in enumerate(self.settings):
            firsts.setdefault(setting["class"], number)
        return list(firsts.values())


def theory_rows(records: Sequence[Record]) -> pd.DataFrame:
    return _rows([(record, method) for record in records for method in record.get("listed", METHODS)])


def repeat_rows(records: Sequence[Record]) -> pd.DataFrame:
    """Return one row for each repeat of each point and method."""
    point = (*AXES, "seed", "sensitive")
    rows = [
        (
            *(record[name] for name in point),
            method,
            repeat,
            record["n_answered"][repeat],
            error,
            record.get("encoder"),
        )
        for record in records
        if "n_answered" in record
        for method in record.get("listed", METHODS)
        for repeat, error in enumerate(record["methods"][method]["errors"])
    ]
    return pd.DataFrame(rows, columns=[*point, "method", "repeat", "n_answered", "error", "encoder"])


def bound_rows(records: Sequence[Record]) -> pd.DataFrame:
    """Return one row for each cell and bound of `cllbench bounds`."""
    rows = [r | {"bound": name} | r.get("bounds", {}).get(name, {}) for r in records for name in NET_BOUNDS]
    return _frame(rows, _BOUND_COLUMNS, ("value", "test_error", "caught_rate", "kl")).astype(
        {"rows": "Int64"}
    )


def registered_columns(rows: pd.DataFrame) -> list[str]:
    """Return the columns of the plug-ins' bounds that have a value in these rows."""
    return [name for name in rows if name.startswith(REGISTERED_PREFIX) and rows[name].notna().any()]


def registered_bounds(rows: pd.DataFrame) -> list[tuple[str, str, pd.DataFrame]]:
    """Return the name and the column of each plug-in's bound, with the rows of the method that it bounds."""
    return [
        (f"{column.removeprefix(REGISTERED_PREFIX)}, for {method}", column, of_method)
        for method, of_method in rows.groupby("method", sort=False)
        for column in registered_columns(of_method)[:MOST_REGISTERED]
    ]


def check_rows(checks: pd.DataFrame) -> pd.DataFrame:
    return checks[[*AXES, *_CHECK_COLUMNS, "verdict", "delta", "seed", "sensitive", "encoder"]]


def rounded(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the digits of measurements that only make a file large. Settings keep theirs."""
    columns = [name for name in frame.select_dtypes("float") if name not in (*AXES, *SETTING)]
    return frame.assign(**{c: frame[c].map(lambda value: float(f"{value:.{_DIGITS}g}")) for c in columns})


def hardest_design(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the largest K and its least L, where concealment costs most."""
    rows = rows[rows["K"] == rows["K"].max()]
    return rows[rows["L"] == rows["L"].min()]


def registered_method(rows: pd.DataFrame) -> pd.Series:
    """Return which rows are of a method that some plug-in's bound names."""
    return rows["method"].isin(rows.loc[rows[registered_columns(rows)].notna().any(axis=1), "method"])


def resolved(rows: pd.DataFrame, column: str) -> pd.Series:
    """Return a measured error, or NaN where the solver cannot tell it from 0."""
    return rows[column].where(rows[column] > rows["resolution"])


def resolved_tail(rows: pd.DataFrame, bound: str) -> pd.Series:
    """Return the offset or paired bound's tail form, or NaN where it may be only rounding."""
    return rows[f"{bound}_tail"].where(rows[f"{bound}_tail"] > 2 * rows["resolution"])


def error_is_estimate(rows: pd.DataFrame) -> bool:
    """Tell whether the error is only estimated in any of these rows, so that none may be called exact."""
    return bool((rows["error_kind"] == ESTIMATE).any())


def offset_is_lower_estimate(rows: pd.DataFrame) -> bool:
    return bool((rows["offset_kind"] == LOWER_ESTIMATE).any())


def _rows(pairs: Sequence[tuple[Record, str]], *extra: str) -> pd.DataFrame:
    bounds = dict.fromkeys(name for record, _ in pairs for name in record.get("own_bounds", ()))
    registered = [REGISTERED_PREFIX + name for name in bounds]
    rows = [_method_row(record, method) for record, method in pairs]
    return _frame(
        rows, [*COLUMNS, *registered, *extra], [*_MEASURES, *_LATER_MEASURES, *_LAST_MEASURES, *registered]
    )


def _method_row(record: Record, method: str) -> Record:
    row = record | {"method": method} | record.get("methods", {}).get(method, {})
    for check in record.get("checks", []):
        if check.get("method") != method:
            continue
        if (claim := check["claim"]) in record.get("own_bounds", ()):
            row[REGISTERED_PREFIX + claim] = check["bound"]
        else:
            row[claim], row[f"{claim}_estimated"] = check["bound"], check["bound_estimated"]
            row[f"{claim}_exceeded"] = check["exceeded"] / check["trials"]
    return row


def _frame(rows: Sequence[Record], columns: Sequence[str], measures: Sequence[str]) -> pd.DataFrame:
    values = {name: [row.get(name) for row in rows] for name in columns}
    return pd.DataFrame(values | {name: np.array(values[name], dtype=float) for name in measures})


def data_name(setting: Any) -> str:
    encoder = setting["encoder"]
    return f"{setting['data']}, {encoder}" if isinstance(encoder, str) else setting["data"]


def _setting_names(settings: list[Record]) -> list[str]:
    """Name each setting by its data, class, B and φ, and by whatever else sets it apart."""

    def described(column: str, value: Any) -> str:
        return f"{column.replace('_', ' ')} {value[:HASH_LENGTH] if column == 'data_hash' else value}"

    names = [f"{data_name(s)}, {s['class']}, B = {s['B']:g}, {s['phi']} φ" for s in settings]
    rows = pd.DataFrame(settings, columns=SETTING, dtype=object).assign(name=names)
    extras = name_parts(rows, {column: differs(rows, column, ["name"]) for column in SETTING}, described)
    return [", ".join([name, *extra]) for name, extra in zip(names, extras, strict=True)]


def settled(n: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return which points a fit uses: those from `LARGE_N` on, or all if fewer than two sizes lie there."""
    usable = np.isfinite(values) & (values > 0)
    large = usable & (n >= LARGE_N)
    return large if len(set(n[large])) > 1 else usable


def slope(n: pd.Series, values: pd.Series) -> float:
    """Return the slope of log(values) against log(n), or NaN with fewer than two sizes."""
    sizes, heights = n.to_numpy(float), values.to_numpy(float)
    used = settled(sizes, heights)
    if len(set(sizes[used])) < 2:
        return np.nan
    return float(np.polyfit(np.log(sizes[used]), np.log(heights[used]), 1)[0])


def exponents(rows: pd.DataFrame, values: pd.Series) -> dict[str, float]:
    """Fit a, b and c in values ∝ nᵃ·Kᵇ·Lᶜ by least squares. One that the grid does not determine is NaN."""
    heights = values.to_numpy(float)
    used = settled(rows["n"].to_numpy(float), heights)
    logs = {axis: np.log(rows[axis].to_numpy(float)[used]) for axis in ("n", "K", "L")}
    varied = [axis for axis, column in logs.items() if len(set(column)) > 1]
    found = dict.fromkeys(logs, np.nan)
    if varied:
        design = np.column_stack([*(logs[axis] for axis in varied), np.ones(used.sum())])
        fit, _, rank, _ = np.linalg.lstsq(design, np.log(heights[used]))
        if rank == design.shape[1]:
            found |= dict(zip(varied, fit.tolist(), strict=False))
    return found
