"""The bounds beside the measured estimation error, over n."""

from collections.abc import Callable
from itertools import chain, cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from cllbench.report.blocks import shortened
from cllbench.report.style import (
    COLUMN_WIDTH,
    figure_text,
    label_edges,
    legend_below,
    log_axes,
    log_y_ticks,
    panel_figure,
    series_style,
)
from cllbench.report.text import number, signed
from theory.names import METHODS
from theory.report import marks
from theory.report.frames import (
    LARGE_N,
    MOST_REGISTERED,
    REGISTERED_PREFIX,
    TheoryResults,
    hardest_design,
    offset_is_lower_estimate,
    registered_columns,
    registered_method,
    resolved,
    resolved_tail,
    slope,
)

MOST_PANELS = 9
# In inches: the plot, the margins below and above it, and a label of two lines beside it.
_LEAST_HEIGHT, _BELOW, _ABOVE, _LABEL_HEIGHT = 2.4, 0.38, 0.3, 0.235
_LABEL_SIZE = 6.3
_LONGEST_LABEL = 18
# Text needs darker ink than these lines have.
_INKS = {marks.PREDICTED["color"]: "#2a7fb5", marks.PRINTED_ESTIMATED["color"]: "0.4"}


class Curve(NamedTuple):
    label: str
    n: pd.Series
    values: pd.Series
    style: dict[str, Any]
    reaches_zero: bool = False
    sloped: bool = True


def headline_rows(measured: TheoryResults) -> pd.DataFrame:
    """Return the first setting's hardest design, unless more of the plug-ins' bounds apply to another."""
    designs = [rows for _, rows in measured.rows.groupby(["setting", "K", "L"])]
    rows = max([hardest_design(measured.all_methods(0)), *designs], key=lambda r: len(registered_columns(r)))
    real = rows[rows["n"] <= LARGE_N]
    return real if real["n"].nunique() > 1 and registered_columns(real) == registered_columns(rows) else rows


def at_real_sizes(measured: TheoryResults) -> Figure:
    """Draw a few curves, on the sizes that people have."""
    rows = headline_rows(measured)
    return _labelled(measured.names[rows["setting"].iloc[0]], rows, _few_curves)


def headline_bound(rows: pd.DataFrame) -> str:
    return "paired" if rows["paired_tail"].notna().any() else "offset"


def bound_vs_gap(measured: TheoryResults, setting: int) -> Figure:
    rows = hardest_design(measured.all_methods(setting))
    return _labelled(measured.names[setting], rows, _all_curves)


def _labelled(name: str, rows: pd.DataFrame, curves_of: Callable[[pd.DataFrame], list[Curve]]) -> Figure:
    cl, curves = rows[rows["method"] == "cl"], curves_of(rows)
    height = max(_LEAST_HEIGHT, _LABEL_HEIGHT * len(curves) + 0.15) + _BELOW + _ABOVE
    figure = Figure(figsize=(COLUMN_WIDTH, height))
    axes = figure.add_axes((0.155, _BELOW / height, 0.535, 1 - (_BELOW + _ABOVE) / height))
    _draw(axes, curves, curves, rows)
    design = f"{name}, K = {rows['K'].iloc[0]}, L = {rows['L'].iloc[0]}"
    figure.text(0.5, 1 - _ABOVE / 2 / height, marks.title(design), ha="center", va="center")
    axes.set(
        xlabel="training rows n",
        ylabel=marks.error_label(rows[(rows["method"] == "cl") | registered_method(rows)]),
    )
    _name_the_shade(
        axes, rows["trivial_error"].iloc[0], "" if rows["true_label_error_mean"].isna().all() else " for cl"
    )
    if curves_of is _few_curves:
        _mark_the_ratio(axes, cl, "error_q95", f"{headline_bound(cl)}_tail", 0.5, 0.3)
        _mark_the_ratio(axes, cl, "error_q95", "theorem5", 0.8, 0.5)
    else:
        _mark_the_ratio(axes, cl, "error_mean", "theorem5", 0.7, 0.42)
    _label_ends(axes, curves, _LABEL_HEIGHT / (height - _BELOW - _ABOVE))
    return figure


def bound_vs_gap_grid(measured: TheoryResults, setting: int) -> Figure:
    designs = list(measured.all_methods(setting).groupby(["K", "L"]))[-MOST_PANELS:]
    figure, panels = panel_figure(len(designs), sharex=True, sharey=True)
    curves = [_all_curves(rows) for _, rows in designs]
    for axes, ((K, L), rows), in_panel in zip(panels, designs, curves, strict=True):
        _draw(axes, in_panel, list(chain(*curves)), rows)
        axes.set_title(f"K = {K}, L = {L}")
    label_edges(figure, panels, "training rows n", marks.error_label(measured.of(setting)))
    figure.suptitle(marks.title(measured.names[setting]))
    legend_below(figure)
    return figure


def _few_curves(rows: pd.DataFrame) -> list[Curve]:
    cl = rows[rows["method"] == "cl"]
    curves = [_bound_curve(cl, "Theorem 5", "theorem5", marks.PRINTED), _tail_curve(cl, headline_bound(cl))]
    for method, of_method in rows[(rows["method"] == "cl") | registered_method(rows)].groupby("method"):
        error = _error_curve(of_method, f"error of {_label(method)},\n95% quantile", "error_q95")
        curves += [*_registered_curves(of_method, rows), error]
    return [curve._replace(sloped=False) for curve in curves if curve.values.notna().any()]


def _all_curves(rows: pd.DataFrame) -> list[Curve]:
    cl = rows[rows["method"] == "cl"]
    bounds = [
        ("Thm 5 printed, sum", "theorem5_sum", marks.PRINTED_SUM),
        ("Thm 5 printed, mean", "theorem5", marks.PRINTED),
        ("Thm 5 on estimates", "theorem5_estimated", marks.PRINTED_ESTIMATED),
        ("Thm 5 repaired", "theorem5_repaired", marks.REPAIRED),
        ("fast-rate bound", "fast_rate", marks.FAST_RATE),
        ("prediction for cl", "predicted", marks.PREDICTED),
    ]
    curves = [
        *(_bound_curve(cl, *bound) for bound in bounds),
        _tail_curve(cl, "offset"),
        _tail_curve(cl, "paired"),
    ]
    for method, of_method in reversed(list(rows.groupby("method", sort=False))):
        if method in METHODS or registered_columns(of_method):
            curves += [
                *_registered_curves(of_method, rows),
                _error_curve(of_method, f"error of {_label(method)}", "error_mean"),
            ]
    return [curve for curve in curves if curve.values.notna().any()]


def _bound_curve(rows: pd.DataFrame, label: str, column: str, style: dict[str, Any]) -> Curve:
    return Curve(label, rows["n"], rows[column].where(rows[column] > 0), style)


def _tail_curve(cl: pd.DataFrame, bound: str) -> Curve:
    is_estimate = bound == "offset" and offset_is_lower_estimate(cl)
    label, style = "offset, lower estimate" if is_estimate else f"{bound} bound", marks.TAILS[bound]
    return Curve(label, cl["n"], resolved_tail(cl, bound), style)


def _registered_curves(of_method: pd.DataFrame, rows: pd.DataFrame) -> list[Curve]:
    """Return the plug-ins' bounds on one method. No two bounds in `rows` share a colour, if they are few."""
    colours = dict(zip(registered_columns(rows), cycle(marks.REGISTERED_COLOURS)))
    return [
        _bound_curve(
            of_method,
            _label(column.removeprefix(REGISTERED_PREFIX)),
            column,
            {"color": colours[column], "linestyle": (0, (4, 1)), "linewidth": 1.2},
        )
        for column in registered_columns(of_method)[:MOST_REGISTERED]
    ]


def _label(name: object) -> str:
    return figure_text(shortened(str(name), _LONGEST_LABEL))


def _error_curve(rows: pd.DataFrame, label: str, column: str) -> Curve:
    style = series_style(rows["method"].iloc[0]) | {"linestyle": "-", "linewidth": 0.8, "markersize": 3.4}
    zero = rows[column].iloc[-1] == rows["resolution"].iloc[-1] == 0
    return Curve(label, rows["n"], resolved(rows, column), style, zero)


def _draw(axes: Axes, curves: list[Curve], every: list[Curve], rows: pd.DataFrame) -> None:
    """Draw one panel. `every` holds the curves of all panels that share these axes."""
    log_axes(axes, pd.concat([rows["n"], *(curve.n for curve in every)]))
    for curve in curves:
        alone: dict[str, Any] = {"marker": "_", "markersize": 9} if curve.values.count() == 1 else {}
        axes.plot(curve.n, curve.values, label=curve.label, **(alone | curve.style))
    heights = np.log10(pd.concat([curve.values for curve in every]) if every else np.ones(1))
    margin = 0.04 * max(heights.max() - heights.min(), 3)
    axes.set_ylim(10 ** (heights.min() - margin), 10 ** (heights.max() + margin))
    trivial = rows["trivial_error"].iloc[0]
    if trivial > 0:
        axes.axhspan(trivial, max(trivial, axes.get_ylim()[1]), color="0.93", linewidth=0, zorder=0)
        axes.axhline(trivial, label="error of predicting 0", **marks.TRIVIAL)
    log_y_ticks(axes)


def _name_the_shade(axes: Axes, ceiling: float, whose: str) -> None:
    if ceiling > 0 and _share_of_height(axes, ceiling) < 0.9:
        place: dict[str, Any] = {"ha": "right", "va": "top", "transform": axes.transAxes}
        axes.text(
            0.985,
            0.985,
            f"vacuous{whose}: worse than\npredicting 0",
            size=6,
            style="italic",
            color="0.3",
            **place,
        )


def _mark_the_ratio(axes: Axes, cl: pd.DataFrame, lower: str, upper: str, along: float, up: float) -> None:
    """Draw an arrow from cl's error to a bound, if it fits: so far `along` n, with its text so far `up`."""
    known = cl[resolved(cl, lower).notna() & (cl[upper] > 0)]
    if known.empty:
        return
    n, error, bound = known.iloc[int(along * (len(known) - 0.5))][["n", lower, upper]]
    if _share_of_height(axes, bound) - _share_of_height(axes, error) > 0.1:
        arrow = {"arrowstyle": "<->", "color": "0.2", "linewidth": 0.6, "mutation_scale": 6, "shrinkB": 1}
        axes.annotate("", (n, bound), (n, error), arrowprops=arrow)
        text, height = "× " + number(float(f"{bound / error:.2g}")), error * (bound / error) ** up
        axes.annotate(text, (n, height), (2.5, 0), textcoords="offset points", va="center", size=_LABEL_SIZE)


def _label_ends(axes: Axes, curves: list[Curve], spacing: float) -> None:
    """Name each curve beside its right end, with the labels pushed apart as little as will do."""
    ends = [(c.n[c.values.notna()].iloc[-1], c.values.dropna().iloc[-1], c) for c in curves]
    if not ends:
        return
    ends.sort(key=lambda end: end[1])
    steps = spacing * np.arange(len(ends))
    wanted = np.array([_share_of_height(axes, value) for _, value, _ in ends])
    places = isotonic_regression(wanted - steps).x.clip(0.01, 0.99 - steps[-1]) + steps
    for (n, value, curve), place in zip(ends, places, strict=True):
        rate, colour = slope(curve.n, curve.values), _INKS.get(curve.style["color"], curve.style["color"])
        trend = "" if np.isnan(rate) or not curve.sloped else f"\nslope {signed(rate)}"
        text = curve.label + ("\nfalls to 0" if curve.reaches_zero else trend)
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.4, "shrinkA": 1, "shrinkB": 2.5}
        if n < curve.n.max():  # a long solid leader would pass for more of the curve
            leader |= {"color": "0.5", "linestyle": (0, (1, 4))}
        axes.annotate(
            text,
            (n, value),
            (1.055, place),
            textcoords="axes fraction",
            va="center",
            size=_LABEL_SIZE,
            color=colour,
            linespacing=1.05,
            arrowprops=leader | {"relpos": (0, 0.5)},
        )


def _share_of_height(axes: Axes, value: float) -> float:
    low, high = axes.get_ylim()
    return float(np.log(value / low) / np.log(high / low))
