"""Respondents who err: accuracy, sensitive recall and the certificate's coverage against each error rate."""

from functools import partial

import matplotlib.figure
import pandas as pd

from cllbench.document.blocks import ABSENT, FigureBlock, TableBlock, numbered
from cllbench.document.style import legend_below, panel_figure
from cllbench.report.comparison import SETTING, SIZES, Comparison
from cllbench.report.formatting import cut_note, figure_seeds_note, mean_text, seeds_note
from cllbench.report.plotting import drawn_means, series_note, style_of, tick_at

_ERRORS = ("evasive", "careless")
_MOST_SWEEPS = 3
_MOST_COLUMNS = 9
_PANELS = {
    "accuracy": "test accuracy (%)",
    "sensitive_recall": "sensitive recall (%)",
    "covered": "certificate's coverage (%)",
}
_TOLD = {"yes": "told", "no": "not told"}


def respondent_blocks(comparison: Comparison) -> list[TableBlock | FigureBlock]:
    """A figure and a table for each sweep: the points that differ only in one error's rate, and in `told`."""
    points, blocks = comparison.described(), list[TableBlock | FigureBlock]()
    for error in _ERRORS:
        sweep = points.groupby(
            [c for c in (*SETTING, *SIZES) if c not in (error, "told")], dropna=False
        ).ngroup()
        erring = points[points[error] > 0]
        firsts = erring[~sweep[erring.index].duplicated()]
        shown = comparison.foremost(firsts, _MOST_SWEEPS)
        cut = cut_note(len(shown), len(firsts), "sweeps")
        for index, first in enumerate(shown.index):
            own, name = points[sweep == sweep[first]], numbered(error, index)
            where = comparison.name(first, without=(error, "told"))
            means = drawn_means(comparison, own.index).join(own[[*_ERRORS, "told"]], on="point")
            caption = (
                f"Scores against the share of {error} answers on {where}. Coverage is the share of seeds "
                f"whose 95% certificate held the test error. {figure_seeds_note(means)}"
                f"{series_note(comparison)}{cut}"
            )
            blocks.append(FigureBlock(name, caption, partial(_draw, comparison, means, error)))
            blocks.append(_table(comparison, own, error, name, where))
    return blocks


def _table(comparison: Comparison, points: pd.DataFrame, error: str, name: str, where: str) -> TableBlock:
    shown = points.sort_values([error, "told"], ascending=[True, False])[:_MOST_COLUMNS]
    means = comparison.means.loc[shown.index]
    seeds, listed = int(means["planned"].max()), means.index.unique("series").sort_values()
    columns = {"Method": [comparison.row_name(series) for series in listed]}
    for point, row in shown.iterrows():
        heading = f"{100 * row[error]:g}%" + f"\n{_TOLD[row['told']]}" * bool(row[list(_ERRORS)].any())
        texts = {s: mean_text(mean, "accuracy", seeds) for s, mean in comparison.at(point).iterrows()}
        columns[heading] = [texts.get(series, ABSENT) for series in listed]
    caption = f"Test accuracy (%) by the share of {error} answers on {where}. {seeds_note(means)}"
    return TableBlock(name, caption + cut_note(len(shown), len(points), "columns"), pd.DataFrame(columns))


def _draw(comparison: Comparison, means: pd.DataFrame, error: str) -> matplotlib.figure.Figure:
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
            tick_at(axes, 100 * means[error].astype(float), "{:g}")
    for axes in panels[-len(_PANELS) :]:
        axes.set_xlabel(f"{error} answers (%)")
    legend_below(figure)
    return figure
