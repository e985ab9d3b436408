"""Figures of the chosen score against a number that `--vary` varied."""

from dataclasses import replace
from functools import partial

import matplotlib.figure
import numpy as np
import pandas as pd

from cllbench.report.blocks import FigureBlock, numbered
from cllbench.report.sections.comparison import Comparison, named_series
from cllbench.report.sections.formatting import drawn_means, figure_seeds_note, series_note, style_of
from cllbench.report.style import figure_text, label_edges, legend_below, panel_figure, tick_at, wrapped
from cllbench.report.text import cut_note

# Two values are a comparison, which the tables give.
_FEWEST_VALUES = 3
_MOST_FIGURES, _MOST_PANELS = 4, 6
# Values that span this factor get a logarithmic axis.
_WIDE_SPAN = 20


def varied_figures(comparison: Comparison) -> list[FigureBlock]:
    names = [name for name, values in comparison.varied.items() if values.nunique() >= _FEWEST_VALUES]
    if not names:
        return []
    drawn = drawn_means(comparison, comparison.scored().index).dropna(subset="score")
    figures: list[FigureBlock] = []
    for name in names[:_MOST_FIGURES]:
        means = drawn.assign(x=drawn["series"].map(comparison.varied[name]))
        counts = means.groupby("point")["x"].nunique()
        points = comparison.points.loc[counts.index[counts >= _FEWEST_VALUES]]
        if points.empty:
            continue
        shown = comparison.foremost(points, _MOST_PANELS)
        means = means[means["point"].isin(shown.index)]
        caption = f"{comparison.metric.title} against {name}. {figure_seeds_note(means)}"
        if means["score_bar"].count():
            caption += f" {comparison.view.bars_note}"
        if means["x"].isna().any():
            caption += " A level line is a row in which it was not varied."
        caption += series_note(comparison) + cut_note(len(shown), len(points), "grid points")
        file_name = numbered(f"{comparison.metric.column}_vs_varied", len(figures))
        figures.append(FigureBlock(file_name, caption, partial(_draw, comparison, name, means)))
    return figures


def _without_value(comparison: Comparison, name: str) -> Comparison:
    """Name each series without its value of `name`. The series that then share a name make a line."""
    others = comparison.series["changes"].map(lambda pairs: tuple(pair for pair in pairs if pair[0] != name))
    return replace(comparison, series=named_series(comparison.series.assign(changes=others), comparison.view))


def _draw(comparison: Comparison, name: str, means: pd.DataFrame) -> matplotlib.figure.Figure:
    by_point, values, lines = means.groupby("point"), means["x"].dropna(), _without_value(comparison, name)
    names = means.loc[values.index, "series"].map(lines.series["name"])
    first_series = means["series"].groupby(names).transform("min")
    figure, panels = panel_figure(len(by_point), panel_height=2.3, sharey=True)
    for axes, (point, at_point) in zip(panels, by_point, strict=True):
        for series, line in at_point.sort_values("x").groupby(first_series):
            y, bars = 100 * line["score"], 100 * line["score_bar"]
            axes.errorbar(line["x"], y, bars, elinewidth=0.6, **style_of(lines, int(series)))
        for series, score in at_point.loc[at_point["x"].isna()].set_index("series")["score"].items():
            style = style_of(comparison, series)
            if comparison.series.at[series, "name"] in set(names):
                style["label"] += " (not varied)"
            axes.axhline(100 * score, **style).set_marker("")
        is_wide = values.min() > 0 and values.max() >= _WIDE_SPAN * values.min()
        axes.set(xscale="log" if is_wide else "linear", title=wrapped(comparison.name(point)))
        tick_at(axes, values, "{:g}".format)
    if comparison.metric.unit == "%":
        panels[0].set_ylim(*np.clip(panels[0].get_ylim(), -1, 101))
    label_edges(figure, panels, figure_text(name), comparison.metric.label)
    legend_below(figure)
    return figure
