"""Marks that several of the run's figures use."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from cllbench.document.style import series_style, wrapped
from cllbench.report.comparison import Comparison

MOST_SERIES = 32  # room for every built-in method
_MOST_TICKS = 6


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
