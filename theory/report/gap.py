"""The bounds beside the measured estimation error, over n."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from cllbench.document.style import COLUMN_WIDTH, legend_below, panel_figure, series_style
from theory.names import ESTIMATE, METHODS
from theory.report import marks
from theory.report.frames import Measured, hardest_design, resolved
from theory.report.rates import slope

MOST_PANELS = 9
_HEIGHT = 3.3
# In shares of the figure. The labels stand to the right of it.
_PLOT = (0.155, 0.115, 0.535, 0.795)
_LABEL_SIZE = 6.3
_LABEL_HEIGHT = 0.088  # two lines, as a share of the plot
# Text needs darker ink than these lines have.
_INKS = {marks.PREDICTED["color"]: "#2a7fb5", marks.PRINTED_ESTIMATED["color"]: "0.4"}


class Curve(NamedTuple):
    label: str
    n: pd.Series
    values: pd.Series
    style: dict[str, Any]
    reaches_zero: bool = False


def bound_vs_gap(measured: Measured, setting: int) -> Figure:
    rows = hardest_design(measured.rows[measured.rows["setting"] == setting])
    figure = Figure(figsize=(COLUMN_WIDTH, _HEIGHT))
    axes = figure.add_axes(_PLOT)
    curves = _draw(axes, rows)
    design = f"{measured.names[setting]}, K = {rows['K'].iloc[0]}, L = {rows['L'].iloc[0]}"
    figure.text(0.5, 0.955, marks.title(design), ha="center", va="center")
    axes.set(xlabel="training rows n", ylabel=_error_label(rows))
    _name_the_shade(axes, rows["largest_error"].iloc[0])
    _mark_the_ratio(axes, rows[rows["method"] == "cl"])
    _label_ends(axes, curves)
    return figure


def bound_vs_gap_grid(measured: Measured, setting: int) -> Figure:
    designs = list(measured.rows[measured.rows["setting"] == setting].groupby(["K", "L"]))[-MOST_PANELS:]
    columns = 2 if len(designs) == 4 else 3
    figure, panels = panel_figure(len(designs), columns=columns, sharex=True, sharey=True)
    for axes, ((K, L), rows) in zip(panels, designs, strict=True):
        _draw(axes, rows, pd.concat([rows for _, rows in designs]))
        axes.set_title(f"K = {K}, L = {L}")
    for axes in panels[::columns]:
        axes.set_ylabel(_error_label(rows))
    for axes in panels[-columns:]:
        axes.set_xlabel("training rows n")
    figure.suptitle(marks.title(measured.names[setting]))
    legend_below(figure)
    return figure


def _curves(rows: pd.DataFrame) -> list[Curve]:
    cl, released = (rows[rows["method"] == method] for method in METHODS)
    bounds = [
        ("Thm 5 printed, sum", "theorem5_sum", marks.PRINTED_SUM),
        ("Thm 5 printed, mean", "theorem5", marks.PRINTED),
        ("Thm 5 on estimates", "theorem5_estimated", marks.PRINTED_ESTIMATED),
        ("Thm 5 repaired", "theorem5_repaired", marks.REPAIRED),
        ("fast-rate bound", "fast_rate", marks.FAST_RATE),
        ("prediction for cl", "predicted", marks.PREDICTED),
    ]
    curves = [
        Curve(label, cl["n"], cl[column].where(cl[column] > 0), style) for label, column, style in bounds
    ]
    for method, own in (("cl-released", released), ("cl", cl)):
        style = series_style(method) | {"linestyle": "-", "linewidth": 0.8, "markersize": 3.4}
        zero = own["error_mean"].iloc[-1] == own["resolution"].iloc[-1] == 0
        curves.append(Curve(f"error of {method}", own["n"], resolved(own, "error_mean"), style, zero))
    return [curve for curve in curves if curve.values.notna().any()]


def _draw(axes: Axes, rows: pd.DataFrame, every: pd.DataFrame | None = None) -> list[Curve]:
    """`every` holds the rows of all panels that share these axes."""
    every = rows if every is None else every
    marks.log_axes(axes, every["n"])
    curves = _curves(rows)
    for curve in curves:
        alone: dict[str, Any] = {"marker": "_", "markersize": 9} if curve.values.count() == 1 else {}
        axes.plot(curve.n, curve.values, label=curve.label, **(alone | curve.style))
    heights = np.log10(pd.concat([curve.values for curve in _curves(every)]))
    margin = 0.04 * max(heights.max() - heights.min(), 3)
    axes.set_ylim(10 ** (heights.min() - margin), 10 ** (heights.max() + margin))
    axes.axhspan(rows["largest_error"].iloc[0], 10 * axes.get_ylim()[1], color="0.92", linewidth=0, zorder=0)
    marks.decade_ticks(axes)
    return curves


def _error_label(rows: pd.DataFrame) -> str:
    return "estimation error" + " (an estimate)" * (rows["error_kind"].iloc[0] == ESTIMATE)


def _name_the_shade(axes: Axes, ceiling: float) -> None:
    if ceiling > 0 and _share_of_height(axes, ceiling) < 0.93:
        place: dict[str, Any] = {"ha": "right", "va": "top", "transform": axes.transAxes}
        axes.text(0.985, 0.985, "vacuous: no error is so large", size=6, style="italic", color="0.3", **place)


def _mark_the_ratio(axes: Axes, cl: pd.DataFrame) -> None:
    """An arrow from cl's error up to the printed bound, at the middle n, where there is room for one."""
    known = cl[resolved(cl, "error_mean").notna() & cl["theorem5"].notna()]
    if known.empty:
        return
    n, error, bound = known.iloc[len(known) // 2][["n", "error_mean", "theorem5"]]
    if _share_of_height(axes, bound) - _share_of_height(axes, error) > 0.25:
        arrow = {"arrowstyle": "<->", "color": "0.2", "linewidth": 0.6, "mutation_scale": 6, "shrinkB": 1}
        axes.annotate("", (n, bound), (n, error), arrowprops=arrow)
        text, height = f"× {marks.number(bound / error)}", error**0.65 * bound**0.35
        axes.annotate(text, (n, height), (2.5, 0), textcoords="offset points", va="center", size=_LABEL_SIZE)


def _label_ends(axes: Axes, curves: list[Curve]) -> None:
    """Name each curve beside its right end, with the labels pushed apart as little as will do."""
    ends = [(c.n[c.values.notna()].iloc[-1], c.values.dropna().iloc[-1], c) for c in curves]
    ends.sort(key=lambda end: end[1])
    steps = _LABEL_HEIGHT * np.arange(len(ends))
    wanted = np.array([_share_of_height(axes, value) for _, value, _ in ends])
    places = isotonic_regression(wanted - steps).x.clip(0.01, 0.99 - steps[-1]) + steps
    for (n, value, curve), place in zip(ends, places, strict=True):
        rate, colour = slope(curve.n, curve.values), _INKS.get(curve.style["color"], curve.style["color"])
        trend = "" if np.isnan(rate) else f"\nslope {marks.signed(rate)}"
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
