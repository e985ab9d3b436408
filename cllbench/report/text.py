"""What every report puts into words alike: numbers, the names of settings, and what is absent or cut."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from cllbench.report.blocks import ABSENT, shortened
from cllbench.study.store import MISSING

HASH_LENGTH = 8
_RAISED = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")


def percent(fraction: float, sign: str = "") -> str:
    """Format a fraction as a percentage with one decimal. With `sign="+"` a positive one gets a plus."""
    return _fixed(100 * fraction, 1, sign)


def signed(value: float) -> str:
    """Format a slope or a correlation with two decimals and a true minus sign."""
    return _fixed(value, 2).replace("-", "−")


def _fixed(value: float, decimals: int, sign: str = "") -> str:
    # The z turns -0.0 into 0.0.
    return ABSENT if math.isnan(value) else f"{round(value, decimals):{sign}z.{decimals}f}"


def number(value: float) -> str:
    """Format a value of any size with three significant digits."""
    if math.isnan(value):
        return ABSENT
    if value == 0 or 1e-3 <= abs(value) < 999_500:
        return f"{float(f'{value:.3g}'):,g}".replace("-", "−")
    mantissa, exponent = f"{value:.2e}".split("e")
    return f"{mantissa}e{int(exponent)}".replace("-", "−")


def size(n: float) -> str:
    """Format a number of rows, as 10⁶ or 1,797."""
    return power_of_ten(n) if n >= 1 and n == 10 ** round(math.log10(n)) else f"{n:,.0f}"


def power_of_ten(value: float) -> str:
    """Format the power of ten that is nearest to `value`, as 10⁻², 1, 10 or 10³."""
    exponent = round(math.log10(value))
    return {0: "1", 1: "10"}.get(exponent, f"10{str(exponent).translate(_RAISED)}")


def joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def differs(rows: pd.DataFrame, column: str, alike: list[str]) -> pd.Series:
    """Return whether each row has a fellow that agrees with it on `alike`, but not on `column`."""
    codes = pd.DataFrame({name: pd.factorize(rows[name])[0] for name in [column, *alike]}, index=rows.index)
    return codes.groupby(alike)[column].transform("nunique") > 1


def name_parts(
    rows: pd.DataFrame, shown: Mapping[str, pd.Series], describe: Callable[[str, Any], str]
) -> list[list[str]]:
    """Return the parts of each row's name: `describe(column, value)` wherever `shown[column]` is true."""
    parts: list[list[str]] = [[] for _ in range(len(rows))]
    for column, where in shown.items():
        for index, value in rows.loc[where, column].items():
            parts[index].append(describe(column, value))
    return parts


def absence_reason(status: str) -> str:
    """Say why a record with this status has no result."""
    return "not computed yet" if status == MISSING else shortened(status)


def cut_note(shown: int, total: int, what: str, rest: str = "results.csv holds every cell") -> str:
    """Return a sentence to append where only part of a study is shown, and otherwise nothing."""
    return f" {shown:,} of {total:,} {what} are shown; {rest}." if shown < total else ""
