"""What each mechanism leaks to an observer, beside what a method learns from it."""

from functools import partial

import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cllbench.report.blocks import Block, FigureBlock, TableBlock, numbered
from cllbench.report.sections.comparison import SETTING, Comparison
from cllbench.report.sections.formatting import (
    drawn_means,
    figure_seeds_note,
    mean_text,
    seed_count,
    seeds_note,
)
from cllbench.report.style import legend_below, panel_figure
from cllbench.report.text import cut_note, number, percent
from cllbench.study.columns import DESIGN

_MOST_FIGURES = 6
_MOST_ROWS = 40
_SCORES = {"sensitive_auc": "sensitive AUC (%)", "accuracy": "test accuracy (%)"}
_MEASURES = {
    "leak_advantage": "observer's advantage (points)",
    "leak_odds": "rise in the odds, 95% quantile",
    "leak_exposed": "sensitive rows exposed (%)",
}
_LOOKS: dict[str, dict] = {
    "answers alone": {"color": "#0072b2", "marker": "o", "zorder": 4},
    "shown sets": {"color": "#00875a", "marker": "D", "linestyle": "-.", "zorder": 3},
    "randomised response": {"color": "#d55e00", "marker": "s", "markersize": 3, "linestyle": "--"},
    "own coin": {"color": "#7b3fa0", "marker": "^", "linestyle": ":"},
}
# A factor above this is drawn at it, since it may be infinite.
_HIGHEST_ODDS = 1000
# How far the axis reaches below the worst score of concealment.
_POINTS_BELOW = 5


def leak_blocks(comparison: Comparison) -> list[Block]:
    """Make a figure and a table for each method, on audited points that differ only in their design."""
    points = comparison.described()
    points = points[(points["told"] == "yes") & (points["spread"] == 0) & (points["skew"] == 1)]
    alike = [column for column in (*SETTING, "K", "n") if column not in DESIGN]
    found: list[tuple[int, pd.DataFrame]] = []
    largest_first = points.sort_values("n", ascending=False, kind="stable")
    for _, group in largest_first.groupby(alike, dropna=False, sort=False):
        means = drawn_means(comparison, group.index).dropna(subset="leak_advantage")
        means = means.join(group[["K", "L", "evasive", "careless", "recorded"]], on="point")
        by_series = [rows for _, rows in comparison.without_ceilings(means).groupby("series")]
        # The best method of each data set comes before any second best.
        by_series.sort(key=lambda rows: (-len(rows), -rows["accuracy"].mean()))
        found += enumerate(by_series)
    shown = sorted(found, key=lambda ranked: ranked[0])[:_MOST_FIGURES]
    blocks: list[Block] = []
    for index, (_, means) in enumerate(shown):
        means = means.assign(mechanism=means.apply(_mechanism, axis=1))
        point, series = means.iloc[0][["point", "series"]]
        where = f"{comparison.row_name(series)} on {comparison.name(point, ['K', 'n'], without=DESIGN)}"
        caption = (
            f"Scores of {where}, against each measure of the leak. A mark is one design, and further left is "
            f"more private. The grey line is what the features alone expose. Randomised response may fall "
            f"below the axis. {figure_seeds_note(means)}"
            f"{cut_note(len(shown), len(found), 'comparisons')}"
        )
        blocks.append(FigureBlock(numbered("leak", index), caption, partial(_draw, means)))
        blocks.append(_table(means, numbered("leak", index), where))
    return blocks


def _mechanism(point: pd.Series) -> str:
    if point["L"] == point["K"] and point["careless"]:
        return "randomised response"
    if point["L"] == point["K"] and point["evasive"]:
        return "own coin"
    return "shown sets" if point["recorded"] == "yes" else "answers alone"


def _design_words(point: pd.Series) -> str:
    if pd.notna(point["epsilon"]):
        return f"ε = {point['epsilon']:.3g}"
    rates = [f"{name} {point[name]:g}" for name in ("evasive", "careless") if point[name]]
    return ", ".join([f"L = {point['L']}", *rates])


def _table(means: pd.DataFrame, name: str, where: str) -> TableBlock:
    ordered = means.sort_values(["mechanism", "leak_advantage"])[:_MOST_ROWS]
    rows = [
        {
            "Mechanism": point["mechanism"],
            "Design": _design_words(point),
            "Advantage\n(points)": f"{100 * point['leak_advantage']:.2f}",
            "Rise in\nthe odds": "∞" if np.isinf(point["leak_odds"]) else number(point["leak_odds"]),
            "Exposed": percent(point["leak_exposed"]),
            "Sensitive\nAUC": mean_text(point, "sensitive_auc", seed_count(means)),
            "Accuracy": mean_text(point, "accuracy", seed_count(means)),
        }
        for _, point in ordered.iterrows()
    ]
    caption = (
        f"The leak of each design, and the scores of {where}. The last three columns are percentages. The "
        f"features alone expose {percent(means['leak_exposed_before'].mean())}% of the sensitive rows. "
        f"{seeds_note(means)}{cut_note(len(rows), len(means), 'designs')}"
    )
    return TableBlock(name, caption, pd.DataFrame(rows), keys=2)


def _draw(means: pd.DataFrame) -> matplotlib.figure.Figure:
    figure, panels = panel_figure(len(_SCORES) * len(_MEASURES), panel_height=1.9)
    grid = np.array(panels, dtype=object).reshape(len(_SCORES), -1)
    for row, (score, label) in zip(grid, _SCORES.items(), strict=True):
        for axes, measure in zip(row, _MEASURES, strict=True):
            _draw_panel(axes, means, score, measure)
            axes.sharey(row[0])
        row[0].set_ylabel(label)
        row[0].set_ylim(_limits(means, score))
    for axes, label in zip(grid[-1], _MEASURES.values(), strict=True):
        axes.set_xlabel(label)
    legend_below(figure)
    return figure


def _limits(means: pd.DataFrame, score: str) -> tuple[float, float]:
    """Randomised response at a small ε scores near chance, and would squeeze all other marks together."""
    drawn = means.dropna(subset=score)
    if drawn.empty:
        return 0, 100
    lows, highs = (100 * (drawn[score] + sign * drawn[f"{score}_half"].fillna(0)) for sign in (-1, 1))
    others = lows[drawn["mechanism"] != "randomised response"]
    least = max(lows.min(), others.min() - _POINTS_BELOW) if len(others) else lows.min()
    margin = max(0.1, 0.05 * (highs.max() - least))
    return least - margin, highs.max() + margin


def _draw_panel(axes: Axes, means: pd.DataFrame, score: str, measure: str) -> None:
    is_odds = measure == "leak_odds"
    places = means[measure].clip(upper=_HIGHEST_ODDS) if is_odds else 100 * means[measure]
    for mechanism, line in means.assign(x=places).sort_values(["x", "L"]).groupby("mechanism"):
        y, half = 100 * line[score], 100 * line[f"{score}_half"].fillna(0)
        axes.errorbar(line["x"], y, half, elinewidth=0.6, label=mechanism, **_LOOKS[mechanism])
    before = {"leak_odds": 1, "leak_exposed": 100 * means["leak_exposed_before"].mean()}.get(measure, 0)
    axes.axvline(before, color="0.55", linewidth=0.8, zorder=1, label="features alone")
    if is_odds:
        ticks = [tick for tick in (1, 3, 10, 30, 100, _HIGHEST_ODDS) if tick <= 2 * places.max()]
        axes.set_xscale("log")
        axes.set_xticks(ticks, [f"≥ {tick:,}" if tick == _HIGHEST_ODDS else str(tick) for tick in ticks])
        axes.minorticks_off()
