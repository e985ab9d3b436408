"""Reads the files that bench/reference.py keeps, and writes their numbers as the manual does."""

from functools import cache

import pandas as pd

from bench.reference import RESULTS
from cllbench.report.sections.comparison import t_half_width


@cache
def stored(name: str, file: str = "results.csv") -> pd.DataFrame:
    return pd.read_csv(RESULTS / name / file)


def scores(name: str, by: list[str], column: str = "accuracy") -> pd.DataFrame:
    """Percentages, with a row for each value of `by` and seed, and a column for each method."""
    return 100 * stored(name).pivot(index=[*by, "seed"], columns="method", values=column)


def signed(value: float, digits: int = 1) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def interval(differences: pd.Series) -> str:
    """Differences that all agree say nothing of their spread, and get no interval."""
    half = t_half_width(differences)
    return signed(differences.mean()) + ("" if pd.isna(half) else f" ± {half:.1f}")


def is_clear(lead: pd.Series) -> bool:
    return bool(lead.mean() > t_half_width(lead))
