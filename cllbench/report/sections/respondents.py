"""Scores against the share of respondents who err."""

from functools import partial

import matplotlib.figure
import pandas as pd

from cllbench.report.blocks import Block, FigureBlock, TableBlock, numbered
from cllbench.report.sections.comparison import SETTING, SIZES, Comparison
from cllbench.report.sections.formatting import (
    drawn_means,
    figure_seeds_note,
    mean_texts,
    seeds_note,
    series_note,
    style_of,
)
from cllbench.report.style import legend_below, panel_figure, tick_at
from cllbench.report.text import cut_note

_ERRORS = ("evasive", "careless")
_MOST_SWEEPS = 3
_MOST_COLUMNS = 9
SCORE_LABELS = {"accuracy": "test accuracy (%)", "sensitive_recall": "sensitive recall (%)"}
_PANELS = SCORE_LABELS | {"covered": "certificate's coverage (%)"}
_TOLD = {"yes": "told", "no": "not told"}


def respondent_blocks(comparison: Comparison) -> list[Block]:
    """Make a figure and a table for each sweep: points that differ only in one error's rate and in `told`."""
    points, blocks = comparison.described(), list[Block]()
    for error in _ERRORS:
        fixed = [column for column in (*SETTING, *SIZES) if column not in (error, "told")]
        sweep = points.groupby(fixed, dropna=False).ngroup()
        erring = points[points[error] > 0]
        firsts = erring[~sweep[erring.index].duplicated()]
        shown = comparison.foremost(firsts, _MOST_SWEEPS)
        cut = cut_note(len(shown), len(firsts), "sweeps")
        for index, first in enumerate(shown.index):
            swept, name = points[sweep == sweep[first]], numbered(error, index)
            where = comparison.name(first, without=(error, "told"))
            means = drawn_means(comparison, swept.index).join(swept[[*_ERRORS, "told"]], on="point")
            caption = (
                f"Scores against the share of {error} answers on {where}. Coverage is the share of seeds "
                f"whose 95% certificate held the test error. {figure_seeds_note(means)}"
                f"{series_note(comparison)}{cut}"
            )
            blocks.append(FigureBlock(name, caption, partial(_draw_error_rates, comparison, means, error)))
            blocks.append(_error_rate_table(comparison, swept, error, name, where))
    return blocks


def _error_rate_table(
    comparison: Comparison, points: pd.DataFrame, error: str, name: str, where: str
) -> TableBlock:
    shown = points.sort_values([error, "told"], ascending=[True, False])[:_MOST_COLUMNS]
    means = comparison.means.loc[shown.index]
    texts = mean_texts(comparison, shown.index, "accuracy")
    columns = {"Method": [comparison.row_name(series) for series in texts.index]}
    for point, row in shown.iterrows():
        heading = f"{100 * row[error]:g}%"
        if row[list(_ERRORS)].any():
            heading += f"\n{_TOLD[row['told']]}"
        columns[heading] = list(texts[point])
    caption = f"Test accuracy (%) by the share of {error} answers on {where}. {seeds_note(means)}"
    return TableBlock(name, caption + cut_note(len(shown), len(points), "columns"), pd.DataFrame(columns))


def _draw_error_rates(comparison: Comparison, means: pd.DataFrame, error: str) -> matplotlib.figure.Figure:
    # A point without errors starts the lines of both rows.
    truthful = ~means[list(_ERRORS)].any(axis=1)
    rows = [told for told in _TOLD if (means.loc[~truthful, "told"] == told).any()]
    figure, panels = panel_figure(len(rows) * len(_PANELS), panel_height=2.0, sharex=True, sharey=True)
    for row, told in enumerate(rows):
        lines = means[truthful | (means["told"] == told)].sort_values(error).groupby("series")
        for axes, (score, label) in zip(panels[row * len(_PANELS) :], _PANELS.items(), strict=False):
            for series, line in lines:
                axes.plot(100 * line[error].astype(float), 100 * line[score], **style_of(comparison, series))
            if score == "covered":
                axes.axhline(95, color="0.55", linewidth=0.8, zorder=1)
            axes.set(title=f"{label}, {_TOLD[told]}", ylim=(-3, 103))
            tick_at(axes, 100 * means[error].astype(float), "{:g}".format)
    for axes in panels[-len(_PANELS) :]:
        axes.set_xlabel(f"{error} answers (%)")
    legend_below(figure)
    return figure
