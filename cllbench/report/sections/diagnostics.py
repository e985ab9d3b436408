"""Checks on a study: its training curves, what choosing on test labels would add, and the certificate."""

from functools import partial

import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from cllbench.messages import counted
from cllbench.report.blocks import ABSENT, Block, FigureBlock, TableBlock, numbered
from cllbench.report.sections.comparison import Comparison
from cllbench.report.sections.formatting import (
    MOST_SERIES,
    figure_seeds_note,
    mean_text,
    seed_count,
    seeds_note,
    series_note,
    style_of,
)
from cllbench.report.style import column_figure, figure_text, legend_below, panel_figure, wrapped
from cllbench.report.text import cut_note, percent
from cllbench.study.results import Study
from cllbench.training.recipe import LOGGED

_MOST_FIGURES = 3
_MOST_LOGGED = 12
_MOST_DOTS = 200
_PANELS = {"objective": "training objective", "N": "the term N", "test_accuracy": "test accuracy (%)"}
_BIAS_COLUMNS = {"Selected": "accuracy", "Oracle": "oracle", "Selection\nbias": "selection_bias"}
# Papers include the files by this name.
_SELECTION_BIAS_FILE = "oracle_flattery"

Curves = dict[str, list[float]]


def curve_figures(comparison: Comparison, study: Study) -> list[FigureBlock]:
    """Draw one seed a figure: seeds select different learning rates, so their curves do not average."""
    points = comparison.references(_MOST_FIGURES).index
    cut = cut_note(len(points), len(comparison.settings), "settings")
    figures: list[FigureBlock] = []
    for point in points:
        cells = comparison.done_at(point)
        seed = cells.groupby("seed").size().idxmax()
        keys = cells[cells["seed"] == seed].set_index("series")["key"].sort_index()[:MOST_SERIES]
        stored = study.curves(list(keys))
        curves = {series: stored[key] for series, key in keys.items() if stored.get(key)}
        if curves:
            caption = (
                f"Training on {comparison.name(point)}, seed {seed}, in each method's selected "
                "trial. Objectives differ between methods, so compare their shapes, not their heights. No "
                f"choice uses the test rows.{series_note(comparison)}{cut}"
            )
            name = numbered("training_curves", len(figures))
            figures.append(FigureBlock(name, caption, partial(_draw_curves, comparison, point, curves)))
    return figures


def _draw_curves(comparison: Comparison, point: int, curves: dict[int, Curves]) -> matplotlib.figure.Figure:
    names = [name for name in _PANELS if any(of_series.get(name) for of_series in curves.values())]
    logged = [name for of_series in curves.values() for name in of_series if name.startswith(LOGGED)]
    names += list(dict.fromkeys(logged))[:_MOST_LOGGED]
    figure, panels = panel_figure(len(names))
    for axes, name in zip(panels, names, strict=True):
        scale = 100 if name == "test_accuracy" else 1
        for position, (series, of_series) in enumerate(curves.items()):
            values = scale * np.array(of_series.get(name) or [], dtype=float)
            # A method may log in some epochs only, and a lone value between gaps would not be drawn.
            epochs, values = np.flatnonzero(~np.isnan(values)) + 1, values[~np.isnan(values)]
            if len(values):
                step = max(1, len(values) // 4)
                marks = (position * step // len(curves), step)  # staggered, so that they do not pile up
                style = {"linewidth": 0.9, "markersize": 3.5, **style_of(comparison, series)}
                axes.plot(epochs, values, markevery=marks, **style)
        if name == "N":
            axes.axhline(0, color="0.3", linewidth=0.7, zorder=1)
        axes.set(xlabel="epoch", ylabel=_PANELS.get(name) or figure_text(name.removeprefix(LOGGED)))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    figure.suptitle(wrapped(comparison.name(point), 100))
    legend_below(figure)
    return figure


def selection_bias_blocks(comparison: Comparison) -> list[Block]:
    bias = comparison.means["selection_bias"].dropna()
    if bias.empty:
        return []
    (point,) = comparison.references(1).index
    means = comparison.at(point)
    seeds, several = seed_count(means), len(bias.index.unique("point")) > 1
    rows = []
    for series, values in bias.groupby("series"):
        row = {"Method": comparison.series.at[series, "name"]}
        for heading, score in _BIAS_COLUMNS.items():
            row[heading] = mean_text(means.loc[series], score, seeds) if series in means.index else ABSENT
        if several:
            spread = {"Least": values.min(), "Median": values.median(), "Most": values.max()}
            row |= {f"{heading}\nbias": percent(value) for heading, value in spread.items()}
            row["Grid\npoints"] = str(len(values))
        rows.append(row)

    caption = (
        f"Test accuracy (%) on {comparison.name(point)}, as selected on validation rows and as an oracle "
        f"would select on test labels, and the paired difference. {seeds_note(means)}"
    )
    figure_caption = "What an oracle adds to test accuracy by picking the trial and epoch on test labels. "
    if several:
        caption += " The later columns range over all of a method's grid points."
        figure_caption += "A dot is a grid point, and the large mark their median. "
    figure_caption += figure_seeds_note(comparison.means) + series_note(comparison)
    if len(comparison.points) > _MOST_DOTS:
        figure_caption += f" At most {_MOST_DOTS} dots a method are drawn."
    figure = FigureBlock(
        _SELECTION_BIAS_FILE, figure_caption, partial(_draw_selection_bias, comparison, bias)
    )
    return [figure, TableBlock(_SELECTION_BIAS_FILE, caption, pd.DataFrame(rows))]


def _draw_selection_bias(comparison: Comparison, bias: pd.Series) -> matplotlib.figure.Figure:
    groups = list((100 * bias).groupby("series"))[:MOST_SERIES]
    figure, axes = column_figure(height=0.7 + 0.19 * len(groups))
    labels = []
    for row, (series, values) in enumerate(groups):
        style = style_of(comparison, series)
        labels.append(style.pop("label"))
        dots = values.sort_values().to_numpy()[:: 1 + (len(values) - 1) // _MOST_DOTS]
        axes.plot(dots, [row] * len(dots), ".", color=style["color"], alpha=0.35, markeredgewidth=0, ms=5)
        style["markersize"] = 6
        axes.plot(values.median(), row, **style, clip_on=False)
    axes.set_yticks(range(len(groups)), labels)
    axes.set(xlabel="oracle less selected (points)", ylim=(len(groups) - 0.5, -0.5), xlim=(0, None))
    axes.xaxis.get_major_locator().set_params(nbins=5)  # type: ignore[call-arg]
    return figure


def certificate_blocks(comparison: Comparison) -> list[TableBlock]:
    told = comparison.points["setting"].map(comparison.settings["told"]) == "yes"
    cells = comparison.cells[comparison.cells["point"].map(told)].dropna(subset="covered")
    if cells.empty:
        return []
    inside = cells["covered"].astype(int).groupby(cells["series"])
    widths = (cells["error_upper"] - cells["error_lower"]).groupby(cells["series"])
    table = pd.DataFrame(
        {
            "Method": comparison.series["name"],
            "Cells": inside.size().map("{:,}".format),
            "Test error inside\nthe interval": inside.sum().map("{:,}".format),
            "Narrowest": widths.min().map(percent),
            "Median width": widths.median().map(percent),
            "Widest": widths.max().map(percent),
        }
    )
    caption = (
        f"The 95% certificate in {counted(len(cells), 'cell')}, against the error on the true test labels. "
        "Widths are in percentage points. Cells of one seed share their test rows, so they miss together."
    )
    if not told.all():
        caption += " Cells that were not told their error rates are left out."
    return [TableBlock("certificate", caption, table.dropna())]
