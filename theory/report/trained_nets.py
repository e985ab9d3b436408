"""The figure and table of Theorem 5 on trained models, beside their gap between training and test risk."""

import math
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cllbench.document.blocks import FigureBlock, Section, TableBlock
from cllbench.document.style import column_figure, figure_text, legend_below, series_style
from theory.report import marks
from theory.trained import Trained

_MOST_METHODS = 16
_MOST_DOTS = 5_000
_MOST_ROWS = 60
_TITLE = "Theorem 5 on trained nets"


def rank_correlation(rows: pd.DataFrame, column: str) -> float:
    """Spearman's, with the gap."""
    if min(rows[column].nunique(), rows["gap"].nunique()) < 2 or len(rows) < 3:
        return math.nan
    return float(rows[column].rank().corr(rows["gap"].rank()))


def trained_section(trained: Trained) -> Section:
    rows, cells, delta = trained
    if rows.empty:
        return Section(
            _TITLE,
            [
                "No run has a finite bound: it needs a one-vs-rest method, linear or mlp, the paper's design "
                "and no empty group."
            ],
        )
    caption = (
        f"A diagnostic, not a bound: the norms are read after training. Each mark is one selected model. Its "
        f"gap is the distance between P + N on its training rows and the one-vs-rest risk on the test rows. "
        f"Theorem 5 is as printed, under the mean reading, at δ = {delta:g}. {len(rows):,} of "
        f"{cells:,} cells have both; a softmax method has no such risk. The legend gives each method's rank "
        "correlation."
    )
    return Section(_TITLE, [FigureBlock("trained_nets", caption, lambda: _picture(rows)), _table(rows)])


def _table(rows: pd.DataFrame) -> TableBlock:
    alike = list(rows.groupby(["data", "model", "method", "risk_phi"], sort=False))[:_MOST_ROWS]
    cells = [
        {
            **dict(zip(("Data", "Model", "Method", "φ"), key, strict=True)),
            "Runs": f"{len(own):,}",
            "Rank correlation\nwith the bound": marks.signed(rank_correlation(own, "bound")),
            "Rank correlation\nwith K/(L·n)": marks.signed(rank_correlation(own, "scarcity")),
            "Median\nbound ÷ gap": marks.number((own["bound"] / own["gap"]).median()),
        }
        for key, own in alike
    ]
    caption = (
        "Does the bound order the runs as their gaps do? Spearman's correlation across K, L, n and seeds. "
        "K/(L·n) needs no norms, so it is the figure to beat."
    )
    return TableBlock("trained_nets", caption, pd.DataFrame(cells), keys=4)


def _picture(rows: pd.DataFrame) -> Figure:
    figure, axes = column_figure(2.7)
    axes.set(
        xscale="log", yscale="log", xlabel="Theorem 5 at the trained norms", ylabel="|test − training| risk"
    )
    for place, (method, own) in enumerate(list(rows.groupby("method", sort=False))[:_MOST_METHODS]):
        label = f"{figure_text(str(method)[:24])} ({marks.signed(rank_correlation(own, 'bound'))})"
        dots = own.iloc[:: math.ceil(len(rows) / _MOST_DOTS)]
        style: dict[str, Any] = series_style(method, place=place) | {
            "linestyle": "",
            "markersize": 2.6,
            "markeredgewidth": 0.5,
        }
        axes.plot(dots["bound"], dots["gap"], label=label, alpha=0.8, **style)
    marks.decade_ticks(axes)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    # Out to whole powers of ten, so that even a narrow range has labelled ticks.
    low, high = map(math.log10, axes.get_xlim())
    axes.set_xlim(10.0 ** math.floor(low), 10.0 ** math.ceil(high))
    axes.set_title("A diagnostic, not a bound")
    legend_below(figure)
    return figure
