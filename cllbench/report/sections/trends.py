"""Figures of the chosen score against n, L and the privacy of an answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cllbench.mechanism.design import Design
from cllbench.report.blocks import FigureBlock, numbered
from cllbench.report.sections.comparison import SIZES, Comparison
from cllbench.report.sections.formatting import drawn_means, figure_seeds_note, pages, series_note, style_of
from cllbench.report.style import label_edges, legend_below, panel_figure, tick_at, wrapped
from cllbench.report.text import cut_note
from cllbench.study.columns import DESIGN

_PANELS_A_FIGURE = 9
_MOST_MARKED = 25  # points on a line; beyond this it is drawn without markers and intervals
# A method that would stretch an axis to more than this many times the others' range is left off it.
_MOST_STRETCH = 1.5
_NARROW_RANGE = 10  # in points; a narrower range counts as this, so that close rivals all stay on the axis
_OFF_THE_AXIS = " A number at an edge is a mean that lies beyond the axis."


@dataclass(frozen=True)
class _Trend:
    name: str
    fixed: list[str]  # the axes that a panel holds constant
    label: str
    x: Callable[[pd.DataFrame], pd.Series]
    log: bool = False
    tick: str = "{:,.0f}"


def _privacy(means: pd.DataFrame) -> pd.Series:
    chances = {
        point: Design.of_cell(rows.iloc[0]).sensitive_given_none(rows["sensitive_share"].mean())
        for point, rows in means.groupby("point")
    }
    return means["point"].map(chances)


_BY_N = _Trend("vs_n", ["K", "L"], "training rows, n", lambda means: means["n"], log=True)
# With one n there is no trend, and the figure has a row for each method.
_BY_METHOD = replace(_BY_N, name="by_method", fixed=SIZES)
_BY_L = _Trend("vs_L", ["K", "n"], "labels shown, L", lambda means: means["L"])
_BY_PRIVACY = _Trend("vs_privacy", ["K", "n"], "P(sensitive | none)", _privacy, log=True, tick="{:.2g}")


def accuracy_vs_n(comparison: Comparison) -> list[FigureBlock]:
    panels = _panels(comparison, _BY_N.fixed)
    has_trend = panels["size"] > 1
    trends = _figures(comparison, _BY_N, panels[has_trend], 18, "against the number of training rows.")
    # Papers include the first figure by its name, so the rows of methods take that name if it is free.
    by_method = _BY_METHOD if trends else replace(_BY_METHOD, name=_BY_N.name)
    return trends + _figures(comparison, by_method, panels[~has_trend], 18, "of each method.")


def accuracy_vs_L(comparison: Comparison) -> list[FigureBlock]:
    caption = "against the number of labels shown, at the largest n with two values of L."
    return _figures(comparison, _BY_L, _panels_over_L(comparison), 9, caption)


def accuracy_vs_privacy(comparison: Comparison) -> list[FigureBlock]:
    caption = (
        "against the chance that a row which answered none is sensitive. "
        "Each mark is one L. Further left is more private."
    )
    return _figures(comparison, _BY_PRIVACY, _panels_over_L(comparison), 9, caption)


def _panels(comparison: Comparison, fixed: list[str]) -> pd.DataFrame:
    """Return one point for each panel, with the number of points that the panel holds."""
    points = comparison.scored()
    points = points.assign(size=points.groupby(["setting", *fixed])["K"].transform("size"))
    return points.drop_duplicates(["setting", *fixed])


def _panels_over_L(comparison: Comparison) -> pd.DataFrame:
    panels = _panels(comparison, _BY_L.fixed)
    return (
        panels[panels["size"] > 1]
        .sort_values("n")
        .drop_duplicates(["setting", "K"], keep="last")
        .sort_index()
    )


def _figures(
    comparison: Comparison, trend: _Trend, panels: pd.DataFrame, most: int, caption: str
) -> list[FigureBlock]:
    shown, scored = comparison.foremost(panels, most), comparison.described()
    keys = ["setting", *trend.fixed]
    figures, metric = [], comparison.metric
    for index, page in enumerate(pages(shown, _PANELS_A_FIGURE, ["setting", "K"])):
        means = {}
        for point, panel in page[keys].iterrows():
            points = scored[(scored[keys] == panel).all(axis=1)]
            at_points = drawn_means(comparison, points.index).join(points[[*SIZES, *DESIGN]], on="point")
            means[comparison.name(point, trend.fixed)] = at_points
        together = pd.concat(means.values())
        notes, (low, high) = figure_seeds_note(together), _limits(comparison, together)
        if together["score_bar"].count():
            notes += f" {comparison.view.bars_note}"
            notes += "" if trend.fixed == SIZES else " Methods stand slightly apart to show them."
        notes += "" if (100 * together["score"].dropna()).between(low, high).all() else _OFF_THE_AXIS
        notes += series_note(comparison) + cut_note(len(shown), len(panels), "panels")
        draw = (
            partial(_draw_methods, comparison)
            if trend.fixed == SIZES
            else partial(_draw_trend, comparison, trend)
        )
        name = numbered(f"{metric.column}_{trend.name}", index)
        figures.append(
            FigureBlock(name, f"{metric.title} {caption} {notes}", partial(draw, means, (low, high)))
        )
    return figures


def _limits(comparison: Comparison, means: pd.DataFrame) -> tuple[float, float]:
    """Return the range of the scores' axis. It leaves off up to a third of the methods, if far out."""
    means = means.dropna(subset="score")
    if means.empty:
        return 0, 100
    merits = 100 * comparison.metric.sign * means["score"]
    worsts = merits.groupby(means["series"].to_numpy()).min().sort_values()
    ranges = merits.max() - worsts.to_numpy()[: len(worsts) // 3 + 1]
    gaps = np.flatnonzero(ranges[:-1] > _MOST_STRETCH * np.maximum(ranges[1:], _NARROW_RANGE))
    kept = means[means["series"].isin(worsts.index[gaps[-1] + 1 if len(gaps) else 0 :])]
    scores, bars = 100 * kept["score"].to_numpy(), 100 * kept["score_bar"].fillna(0).to_numpy()
    low, high = (scores - bars).min(), (scores + bars).max()
    if comparison.metric.column == "accuracy":
        high = np.fmax(high, 100 * kept["bayes_accuracy"].max())
    margin = 0.07 * max(high - low, 1)
    return max(low - margin, -1), min(high + margin, 101 if comparison.metric.unit == "%" else np.inf)


def _write_beyond(axes: Axes, value: float, place: tuple[float, float], side: str, colour: str) -> None:
    """Write a mean that lies beyond the axis beside the mark that stands for it at that `side`."""
    offset = {"left": (5, 0), "right": (-5, 0), "bottom": (0, 4), "top": (0, -4)}[side]
    alignment: dict[str, Any] = {"ha": side, "va": "center"} if offset[0] else {"ha": "center", "va": side}
    axes.annotate(
        f"{value:.0f}", place, offset, textcoords="offset points", size=6, color=colour, **alignment
    )


def _draw_methods(
    comparison: Comparison, means: dict[str, pd.DataFrame], limits: tuple[float, float]
) -> matplotlib.figure.Figure:
    listed = np.unique(pd.concat(means.values())["series"])
    figure, panels = panel_figure(len(means), panel_height=0.9 + 0.17 * len(listed), sharey=True)
    styles = [style_of(comparison, series) for series in listed]
    for axes, (title, at_panel) in zip(panels, means.items(), strict=True):
        for series, score, bar in (
            at_panel[["series", "score", "score_bar"]].dropna(subset="score").to_numpy()
        ):
            row, x = listed.searchsorted(series), float(np.clip(100 * score, *limits))
            # A level dash would vanish in its bar.
            style = styles[row] | ({"marker": "|", "markersize": 7} if styles[row]["marker"] == "_" else {})
            axes.plot(x, row, clip_on=False, **(style | {"label": None}))
            if x == 100 * score:
                axes.hlines(row, x - 100 * bar, x + 100 * bar, style["color"], linewidth=0.8)
            else:
                _write_beyond(
                    axes, 100 * score, (x, row), "left" if x == limits[0] else "right", style["color"]
                )
        if comparison.metric.column == "accuracy" and pd.notna(bayes := at_panel["bayes_accuracy"].mean()):
            axes.axvline(100 * bayes, color="0.55", linewidth=0.8, label="Bayes accuracy")
        axes.set(title=wrapped(title, 30), xlim=limits, ylim=(len(listed) - 0.5, -0.5))
    panels[0].set_yticks(range(len(listed)), [style["label"] for style in styles])
    label_edges(figure, panels, comparison.metric.label, "")
    legend_below(figure)
    return figure


def _draw_trend(
    comparison: Comparison, trend: _Trend, means: dict[str, pd.DataFrame], limits: tuple[float, float]
) -> matplotlib.figure.Figure:
    figure, panels = panel_figure(len(means), panel_height=2.3, sharey=True)
    for axes, (title, at_panel) in zip(panels, means.items(), strict=True):
        axes.set(title=wrapped(title), ylim=limits)
        _draw_panel(axes, comparison, trend, at_panel.assign(x=trend.x(at_panel)))
    label_edges(figure, panels, trend.label, comparison.metric.label)
    legend_below(figure, [style_of(comparison, series)["label"] for series in comparison.series.index[:100]])
    return figure


def _draw_panel(axes: Axes, comparison: Comparison, trend: _Trend, means: pd.DataFrame) -> None:
    axes.set_xscale("log" if trend.log and means["x"].min() > 0 else "linear")
    scale = axes.xaxis.get_transform()
    places = np.unique(scale.transform(means["x"].to_numpy(float)))
    spread = min(0.07 * np.ptp(places), 0.4 * np.diff(places).min()) if len(places) > 1 else 0.1
    groups = means.sort_values("x").groupby("series")
    bars = []
    for position, (series, line) in enumerate(groups):
        # Series stand slightly apart, so that their bars can be told from each other.
        shift = (position - (len(groups) - 1) / 2) / len(groups) * spread
        x = scale.inverted().transform(scale.transform(line["x"].to_numpy(float)).ravel() + shift).ravel()
        y, half = 100 * line["score"].to_numpy(), 100 * line["score_bar"].to_numpy()
        style = style_of(comparison, series)
        axes.plot(x, y, markevery=1 + len(x) // _MOST_MARKED, **style)
        if len(x) <= _MOST_MARKED:
            _mark_beyond(axes, x, y, style)
            bars += [(*bar, style["color"]) for bar in zip(x, y - half, y + half, strict=True)]
    if bars:
        xs, lows, highs, colours = zip(*bars, strict=True)
        axes.vlines(xs, lows, highs, colors=colours, linewidth=0.6, alpha=0.7, zorder=1.5)
    bayes = means["bayes_accuracy"].mean()
    if comparison.metric.column == "accuracy" and pd.notna(bayes):
        axes.axhline(100 * bayes, color="0.55", linewidth=0.8, label="Bayes accuracy")
    tick_at(axes, means["x"].astype(float), trend.tick.format)


def _mark_beyond(axes: Axes, x: np.ndarray, y: np.ndarray, style: dict[str, Any]) -> None:
    low, high = axes.get_ylim()
    for side, edge, beyond in (("bottom", low, y < low), ("top", high, y > high)):
        for place, value in zip(x[beyond], y[beyond], strict=True):
            axes.plot(place, edge, clip_on=False, **style)[0].set_label("")
            _write_beyond(axes, value, (place, edge), side, style["color"])
