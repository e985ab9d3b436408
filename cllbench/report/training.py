"""Training curves: the objective, the term N that goes negative, test accuracy, and what methods log."""

from functools import partial

import matplotlib.figure
import numpy as np
from matplotlib.ticker import MaxNLocator

from cllbench.document.blocks import FigureBlock, numbered
from cllbench.document.style import figure_text, legend_below, panel_figure, wrapped
from cllbench.report.comparison import Comparison
from cllbench.report.formatting import cut_note
from cllbench.report.plotting import MOST_SERIES, series_note, style_of
from cllbench.study.columns import LOGGED
from cllbench.study.loading import Study

_MOST_FIGURES = 3
_MOST_OWN = 12
_PANELS = {"objective": "training objective", "N": "the term N", "test_accuracy": "test accuracy (%)"}

Curves = dict[str, list[float]]


def curve_figures(comparison: Comparison, study: Study) -> list[FigureBlock]:
    """One seed each: seeds select different learning rates, so their curves do not average."""
    points = comparison.references(_MOST_FIGURES).index
    cut = cut_note(len(points), len(comparison.settings), "settings")
    figures: list[FigureBlock] = []
    for point in points:
        cells = comparison.cells[(comparison.cells["point"] == point) & (comparison.cells["status"] == "ok")]
        seed = cells.groupby("seed").size().idxmax()
        keys = cells[cells["seed"] == seed].set_index("series")["key"].sort_index()[:MOST_SERIES]
        stored = study.curves(list(keys))
        if curves := {series: stored[key] for series, key in keys.items() if stored.get(key)}:
            caption = (
                f"Training on {comparison.name(point)}, seed {seed}, in each method's selected "
                "trial. Objectives differ between methods, so compare their shapes, not their heights. Test "
                f"accuracy is only watched: it chooses nothing.{series_note(comparison)}{cut}"
            )
            name = numbered("training_curves", len(figures))
            figures.append(FigureBlock(name, caption, partial(_draw, comparison, point, curves)))
    return figures


def _draw(comparison: Comparison, point: int, curves: dict[int, Curves]) -> matplotlib.figure.Figure:
    names = [name for name in _PANELS if any(of_series.get(name) for of_series in curves.values())]
    names += list({name: None for own in curves.values() for name in own if name.startswith(LOGGED)})[
        :_MOST_OWN
    ]
    figure, panels = panel_figure(len(names), columns=2 if len(names) == 4 else 3)
    for axes, name in zip(panels, names, strict=True):
        for position, (series, of_series) in enumerate(curves.items()):
            values = np.array(of_series.get(name) or [], dtype=float) * (
                100 if name == "test_accuracy" else 1
            )
            if len(values):
                step = max(1, len(values) // 4)
                marks = (position * step // len(curves), step)  # staggered, so that they do not pile up
                epochs, style = np.arange(1, len(values) + 1), style_of(comparison, series)
                axes.plot(epochs, values, markevery=marks, linewidth=0.9, markersize=3.5, **style)
        if name == "N":
            axes.axhline(0, color="0.3", linewidth=0.7, zorder=1)
        axes.set(xlabel="epoch", ylabel=_PANELS.get(name) or figure_text(name.removeprefix(LOGGED)))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    figure.suptitle(wrapped(comparison.name(point), 100))
    legend_below(figure)
    return figure
