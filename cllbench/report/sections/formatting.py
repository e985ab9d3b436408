"""Means as a table's cells and as a figure's marks, with the sentences that go with them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from cllbench.report.blocks import ABSENT
from cllbench.report.sections.comparison import Comparison
from cllbench.report.style import series_style, wrapped

# A narrower interval is rounded up, so that none reads as certainty.
_LEAST_HALF = 0.001
MOST_SERIES = 32  # room for every built-in method
_MOST_TICKS = 6


def percent(fraction: float, sign: str = "") -> str:
    # Adding zero turns -0.0 into 0.0.
    return ABSENT if math.isnan(fraction) else f"{round(100 * fraction, 1) + 0.0:{sign}.1f}"


def mean_text(means: Mapping[str, Any], score: str, seeds: int, sign: str = "") -> str:
    """`84.3 ± 4.1`; with `(3/5)` after it if it rests on fewer than `seeds`."""
    count, half = int(means[f"{score}_count"]), means[f"{score}_half"]
    if count == 0:
        is_untrained = score in ("accuracy", "score") and not means["accuracy_count"]
        return ABSENT if not is_untrained else "failed" if means["failed"] else "missing"
    interval = "" if math.isnan(half) else f" ± {percent(max(half, _LEAST_HALF))}"
    return percent(means[score], sign) + interval + (f" ({count}/{seeds})" if count < seeds else "")


def seeds_note(means: pd.DataFrame, *scores: str) -> str:
    """What a table's `mean_text` cells mean, where it shows the chosen score and `scores`."""
    seeds = int(means["planned"].max())
    if seeds == 1:
        return "One seed, so there are no intervals."
    counts, halves = (
        means[[f"{score}_{part}" for score in ("score", *scores)]] for part in ("count", "half")
    )
    fewer = f" (k/{seeds}) marks a mean over only k of them." * bool(
        ((counts > 0) & (counts < seeds)).any(axis=None)
    )
    # A difference of 0 may be a method's from itself, which is never shown.
    agree = (
        (counts > 1).to_numpy() & halves.isna().to_numpy() & (means[["score", *scores]] != 0).to_numpy()
    ).any()
    unless = "; none where they all agree" * bool(agree)
    return f"Mean ± half the 95% t interval, over {seeds} seeds{unless}.{fewer}"


def figure_seeds_note(means: pd.DataFrame) -> str:
    counts = means.loc[means["accuracy_count"] > 0, "accuracy_count"]
    least, most = int(counts.min()), int(counts.max())
    if most == 1:
        return "Each value is from one seed."
    return f"Means over {most} seeds." if least == most else f"Means over {least} to {most} seeds."


def cut_note(shown: int, total: int, what: str) -> str:
    """A sentence to append, where only part of a study is shown."""
    return f" {shown:,} of {total:,} {what} are shown; results.csv holds every cell." if shown < total else ""


def pages(points: pd.DataFrame, most: int, axes: list[str]) -> list[pd.DataFrame]:
    """`points` in runs of at most `most`, broken where the earliest of `axes` changes."""
    if len(points) <= most or not axes:
        return [points.iloc[start : start + most] for start in range(0, len(points), most)]
    runs: list[pd.DataFrame] = []
    for _, group in points.groupby(axes[0]):
        if runs and len(runs[-1]) + len(group) <= most:
            runs[-1] = pd.concat([runs[-1], group])
        else:
            runs += pages(group, most, axes[1:])
    return runs


def style_of(comparison: Comparison, series: int) -> dict[str, Any]:
    """Keywords for `Axes.plot`, the label among them."""
    method, variant = comparison.series.loc[series, ["method", "variant"]]
    return series_style(method, variant, series) | {"label": wrapped(comparison.row_name(series), 48)}


def drawn_means(comparison: Comparison, points: pd.Index) -> pd.DataFrame:
    """The means that exist at `points`, for as many series as a figure can tell apart."""
    means = comparison.means.loc[points].dropna(subset="accuracy").reset_index()
    return means[means["series"].isin(np.unique(means["series"])[:MOST_SERIES])]


def series_note(comparison: Comparison) -> str:
    return f" At most {MOST_SERIES} methods are drawn." * (len(comparison.series) > MOST_SERIES)


def tick_at(axes: Axes, values: Any, form: str = "{:,.0f}") -> None:
    """Ticks at the values that the grid has, less those that would collide."""
    values = np.unique(values)
    places = axes.xaxis.get_transform().transform(values).ravel()
    kept = [len(values) - 1]
    for index in reversed(range(len(values) - 1)):
        if places[kept[-1]] - places[index] >= np.ptp(places) / _MOST_TICKS:
            kept.append(index)
    axes.set_xticks(values[kept], [form.format(value) for value in values[kept]])
    axes.xaxis.set_minor_locator(NullLocator())
