"""From the checks at each grid point to one verdict for each claim, class and estimator."""

from statistics import median_high
from typing import Any

import numpy as np
import pandas as pd

from theory.claims import CLAIMS, FAILS, LEVEL, overall, verdict
from theory.names import CLASSES, METHODS
from theory.report.frames import slope

ANY_CLASS = "any"
COLUMNS = (
    *("claim", "class", "phi", "method", "verdict", "claimed", "kind", "checks", "failed"),
    *("slack_least", "slack_median", "slope_measured", "slope_bound", "informative_from_n", "tightest_at"),
)
# What makes two checks of Lemma 2 the same: it involves no class. Two encoders meet the same samples, but
# cut them into different regions, so each has a check of its own.
_SAMPLES = ["data_hash", "sensitive", "K", "L", "n", "delta", "seed"]
# Stated for P + N. They are tried on the group means too, to show what the difference does.
_FOR_CL_ALONE = ("theorem5_repaired", "fast_rate")
_NOT_ON_ERRORS = ("lemma2", "theorem3", "lemma4", "lemma4_sum", "lemma4_repaired")


def point_verdicts(checks: pd.DataFrame) -> pd.Series:
    """Return each check's verdict. The checks of one row of the table share the test's level."""
    levels: dict[int, float] = {}
    for _, row in _table_rows(checks):
        levels |= dict.fromkeys(row.index, LEVEL / len(_distinct(row)))
    found = {index: verdict(check, levels[index]) for index, check in checks.to_dict("index").items()}
    return pd.Series(found, index=checks.index, dtype=object)


def verdict_rows(checks: pd.DataFrame) -> pd.DataFrame:
    judged = checks.assign(verdict=point_verdicts(checks), slack=slack(checks))
    rows = [_summary(key, _distinct(row)) for key, row in _table_rows(judged)]
    claims = list(dict.fromkeys([*CLAIMS, *checks["claim"]]))
    classes = list(dict.fromkeys([ANY_CLASS, *CLASSES, *checks["class"]]))
    methods = list(dict.fromkeys(["", *METHODS, *checks["method"]]))
    rows.sort(key=lambda r: (claims.index(r["claim"]), classes.index(r["class"]), methods.index(r["method"])))
    return pd.DataFrame(rows, columns=COLUMNS)


def slack(checks: pd.DataFrame) -> pd.Series:
    """Return the bound over the 95% quantile of what it bounds."""
    return checks["bound"] / _measured(checks, "q95")


def _measured(checks: pd.DataFrame, column: str) -> pd.Series:
    # The solver's resolution concerns estimation errors alone.
    of_errors = checks["claim"].map(lambda claim: claim not in _NOT_ON_ERRORS).astype(bool)
    return checks[column].where(checks[column] > checks["resolution"].where(of_errors, 0))


def _table_rows(checks: pd.DataFrame) -> Any:
    # By kind too, so that an estimate for one φ does not cloud an exact result for another.
    classes = checks["class"].where(checks["claim"] != "lemma2", ANY_CLASS)
    return checks.groupby([checks["claim"], classes, checks["method"], checks["kind"]], sort=False)


def _distinct(row: pd.DataFrame) -> pd.DataFrame:
    return row.drop_duplicates(_SAMPLES) if row["claim"].iloc[0] == "lemma2" else row


def _summary(key: tuple[str, ...], row: pd.DataFrame) -> dict[str, Any]:
    claim, name, method, kind = key
    row = row.assign(measured=_measured(row, "mean"))
    curves = [curve for _, curve in row.groupby(["setting", "K", "L", "group"])]
    return {
        "claim": claim,
        "class": name,
        "phi": "" if name == ANY_CLASS else " ".join(row["phi"].unique()),
        "method": method,
        "verdict": overall(row["verdict"].tolist()),
        "claimed": "no" if claim in _FOR_CL_ALONE and method != "cl" else "yes",
        "kind": kind,
        "checks": len(row),
        "failed": int((row["verdict"] == FAILS).sum()),
        "slack_least": row["slack"].min(),
        "slack_median": _median(row["slack"].tolist()),
        "slope_measured": _median([slope(curve["n"], curve["measured"]) for curve in curves]),
        "slope_bound": _median([slope(curve["n"], curve["bound"]) for curve in curves]),
        "informative_from_n": _informative_from(row),
        "tightest_at": _place(row.loc[row["slack"].idxmin()]) if row["slack"].notna().any() else "",
    }


def _informative_from(row: pd.DataFrame) -> int | None:
    """Return the least n of the grid from which no check is vacuous."""
    beyond = row.loc[row["n"] > np.max(row["n"][row["vacuous"]].to_numpy(), initial=0), "n"]
    return int(beyond.min()) if len(beyond) else None


def _median(values: list[float]) -> float:
    known = [value for value in values if not np.isnan(value)]
    # One of the values, since halfway between two rates is a rate that nothing has.
    return median_high(known) if known else np.nan


def _place(check: pd.Series) -> str:
    name = check["data"] if check["claim"] == "lemma2" else check["name"]
    group = f", group {check['group']}" if check["group"] else ""
    return f"{name}, K = {check['K']}, L = {check['L']}, n = {check['n']:.15g}{group}"
