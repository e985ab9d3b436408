"""Marks that several of the run's figures use."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from cllbench.document.style import figure_text, series_style
from cllbench.report.comparison import Comparison

MOST_SERIES = 24
_MOST_TICKS = 6


def wrapped(text: str, width: int = 36) -> str:
    lines = textwrap.wrap(text.replace(" = ", "\0=\0"), width, max_lines=4, placeholder=" …")
    return "\n".join(figure_text(line.replace("\0", " ")) for line in lines)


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


def label_edges(figure: Figure, panels: list[Axes], x: str, y: str) -> None:
    """Name the axes along the left and the bottom of a grid of panels."""
    columns = figure.axes[0].get_gridspec().ncols  # type: ignore[union-attr]
    for axes in panels[::columns]:
        axes.set_ylabel(y)
    for axes in panels[-columns:]:
        axes.set_xlabel(x)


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
