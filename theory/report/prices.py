"""An estimator's price: n, over the rows with which true labels give the same error."""

import numpy as np
import pandas as pd

from theory.report.frames import AXES, TheoryResults, resolved

_COLUMNS = (*AXES, "method", "price", "error_mean", "error_kind", "seed", "sensitive", "encoder")


def price_rows(measured: TheoryResults) -> pd.DataFrame:
    """Return one row for each point and method, wherever true labels were measured too."""
    parts = [priced(rows) for _, rows in measured.rows.groupby("setting") if has_true_labels(rows)]
    return pd.concat(parts)[list(_COLUMNS)] if parts else pd.DataFrame(columns=_COLUMNS)


def has_true_labels(rows: pd.DataFrame) -> bool:
    return bool((rows["method"] == "supervised").any())


def priced(rows: pd.DataFrame) -> pd.DataFrame:
    """Give one setting's rows a price. A method with a risk of its own has its own true-label fits."""
    curves = []
    for _, design in rows.groupby(["K", "L"]):
        supervised = design[design["method"] == "supervised"]
        for _, curve in design.groupby("method", sort=False) if len(supervised) else ():
            errors, has_own_risk = resolved(curve, "error_mean"), curve["true_label_error_mean"].notna().any()
            true = (curve, "true_label_error_mean") if has_own_risk else (supervised, "error_mean")
            curves.append(curve.assign(error=errors, price=curve["n"] / rows_with_true_labels(errors, *true)))
    return pd.concat(curves)


def rows_with_true_labels(errors: pd.Series, true: pd.DataFrame, column: str = "error_mean") -> np.ndarray:
    """Return the n at which true labels give each error, or NaN outside their measured sizes."""
    curve = true.assign(error=resolved(true, column)).dropna(subset="error")
    if curve.empty:
        return np.full(len(errors), np.nan)
    falling = -np.log(curve["error"].cummin())
    return np.exp(np.interp(-np.log(errors), falling, np.log(curve["n"]), left=np.nan, right=np.nan))
