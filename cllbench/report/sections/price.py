"""The price of concealment: the concealed rows that a method needs for one accuracy, as K/L grows."""

from dataclasses import dataclass
from functools import partial

import matplotlib.figure
import numpy as np
import pandas as pd

from cllbench.mechanism.design import Design
from cllbench.report.blocks import ABSENT, Block, FigureBlock, TableBlock, numbered
from cllbench.report.sections.comparison import Comparison
from cllbench.report.sections.formatting import drawn_means, figure_seeds_note, style_of
from cllbench.report.style import label_edges, legend_below, log_y_ticks, panel_figure, tick_at, wrapped
from cllbench.report.text import cut_note, percent

_MOST_GRIDS = 6
_MOST_L = 8


@dataclass(frozen=True)
class _Price:
    title: str
    note: str
    targets: dict[int, float]  # by series
    # By series and K/L: the rows, and "≤" or ">" where the crossing lies outside the grid, else "".
    rows: dict[int, dict[float, tuple[float, str]]]


def rows_needed(sizes: np.ndarray, accuracy: np.ndarray, target: float) -> tuple[float, str]:
    """Return where `accuracy` first reaches `target`, interpolated in log size. It never extrapolates."""
    reached = np.flatnonzero(accuracy >= target - 1e-12)
    if not len(reached):
        return sizes[-1], ">"
    if reached[0] == 0:
        return sizes[0], "≤"
    around = slice(reached[0] - 1, reached[0] + 1)
    return float(np.exp(np.interp(target, accuracy[around], np.log(sizes[around])))), ""


def price_blocks(comparison: Comparison) -> list[Block]:
    """Make the figure and tables. They need a setting and K with two values of L at two sizes each."""
    points = comparison.scored()
    points = points[points.groupby(["setting", "K", "L"])["n"].transform("size") > 1]
    points = points[points.groupby(["setting", "K"])["L"].transform("nunique") > 1]
    grids = points.drop_duplicates(["setting", "K"])
    shown = comparison.foremost(grids, _MOST_GRIDS)
    found = [
        _price(comparison, points[(points["setting"] == setting) & (points["K"] == K)])
        for setting, K in shown[["setting", "K"]].to_numpy()
    ]
    prices = [price for price in found if price.rows]
    cut = cut_note(len(shown), len(grids), "grids")
    tables = [_table(comparison, price, numbered("price", i), cut) for i, price in enumerate(prices)]
    drawn = [price for price in prices if any(len(_exact(rows)) > 1 for rows in price.rows.values())]
    caption = (
        "The rows that each method needs to reach its own target accuracy, against K/L. "
        "Only crossings that lie inside the grid are drawn. The grey line grows in proportion to K/L."
    )
    return [
        *([FigureBlock("price", caption + cut, partial(_draw, comparison, drawn))] if drawn else []),
        *tables,
    ]


def _price(comparison: Comparison, points: pd.DataFrame) -> _Price:
    Ls = np.unique(points["L"])
    points = points[points["L"].isin(Ls[np.linspace(0, len(Ls) - 1, _MOST_L).round().astype(int)])]
    means = drawn_means(comparison, points.index).join(points[["K", "L", "n"]], on="point")
    targets, rows = {}, {}
    for series, of_series in means.groupby("series"):
        curves = {
            Design(K, L).rho: curve for (K, L), curve in of_series.groupby(["K", "L"]) if len(curve) > 1
        }
        if len(curves) > 1 and not comparison.series.at[series, "ceiling"]:
            targets[series] = target = curves[max(curves)]["accuracy"].iloc[-1]
            rows[series] = {
                ratio: rows_needed(
                    (curve["n"] + curve["n_validation"]).to_numpy(), curve["accuracy"].to_numpy(), target
                )
                for ratio, curve in curves.items()
            }
    return _Price(comparison.name(points.index[0], ["K"]), figure_seeds_note(means), targets, rows)


def _table(comparison: Comparison, price: _Price, name: str, cut: str) -> TableBlock:
    ratios = sorted({ratio for rows in price.rows.values() for ratio in rows})
    cells = [
        {"Method": comparison.series.at[series, "name"], "Target\naccuracy": percent(price.targets[series])}
        | {f"Rows at\nK/L = {ratio:.4g}": _rows_text(rows.get(ratio)) for ratio in ratios}
        | {"Price": _factor(rows[max(rows)], rows[min(rows)])}
        for series, rows in price.rows.items()
    ]
    caption = (
        f"Estimated rows, for training and validation, to reach a target on {price.title}. A method's "
        "target is its accuracy (%) at the largest K/L and n. Rows are interpolated in their logarithm; "
        "≤ and > mark a crossing outside the grid. The price is the method's last count over its first. "
        + price.note
    )
    return TableBlock(name, caption + cut, pd.DataFrame(cells))


def _rows_text(needed: tuple[float, str] | None) -> str:
    return ABSENT if needed is None else f"{needed[1]} {needed[0]:,.0f}".strip()


def _factor(most_concealed: tuple[float, str], least_concealed: tuple[float, str]) -> str:
    if most_concealed[1]:
        return ABSENT
    relation = {"": "", "≤": "≥ ", ">": "< "}[least_concealed[1]]
    return f"{relation}{most_concealed[0] / least_concealed[0]:.1f}×"


def _exact(rows: dict[float, tuple[float, str]]) -> dict[float, float]:
    return {ratio: count for ratio, (count, relation) in sorted(rows.items()) if not relation}


def _draw(comparison: Comparison, prices: list[_Price]) -> matplotlib.figure.Figure:
    figure, panels = panel_figure(len(prices), panel_height=2.3)
    for axes, price in zip(panels, prices, strict=True):
        lines = {series: _exact(rows) for series, rows in price.rows.items() if len(_exact(rows)) > 1}
        for series, line in lines.items():
            axes.plot(list(line), list(line.values()), **style_of(comparison, series))
        ratios = np.unique([ratio for line in lines.values() for ratio in line])
        top = max(line.get(ratios[-1], 0) for line in lines.values())
        axes.plot(ratios, top * ratios / ratios[-1], color="0.75", linewidth=2.5, zorder=1, label="∝ K/L")
        axes.set(xscale="log", yscale="log", title=wrapped(price.title))
        log_y_ticks(axes, "{:,.0f}".format)
        tick_at(axes, ratios, "{:.3g}".format)
    label_edges(figure, panels, "K/L", "training and validation rows")
    legend_below(figure)
    return figure
