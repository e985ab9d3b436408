"""Fitted exponents: how a quantity moves with n, K and L."""

import numpy as np
import pandas as pd

# From here on the rates have settled.
LARGE_N = 10**6


def settled(n: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Which points a fit uses: those from `LARGE_N` on, or all if fewer than two sizes lie there."""
    usable = np.isfinite(values) & (values > 0)
    large = usable & (n >= LARGE_N)
    return large if len(set(n[large])) > 1 else usable


def slope(n: pd.Series, values: pd.Series) -> float:
    """Of log(values) against log(n); NaN with fewer than two sizes."""
    sizes, heights = n.to_numpy(float), values.to_numpy(float)
    used = settled(sizes, heights)
    if len(set(sizes[used])) < 2:
        return np.nan
    return float(np.polyfit(np.log(sizes[used]), np.log(heights[used]), 1)[0])


def exponents(rows: pd.DataFrame, values: pd.Series) -> dict[str, float]:
    """The least-squares a, b and c in values ∝ nᵃ·Kᵇ·Lᶜ; NaN for one that the grid does not determine."""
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
