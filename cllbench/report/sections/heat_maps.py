"""Heat maps of the chosen score over K and L."""

from functools import partial

import matplotlib.figure
import numpy as np
import pandas as pd

from cllbench.report.blocks import FigureBlock, numbered
from cllbench.report.sections.comparison import Comparison
from cllbench.report.sections.formatting import drawn_means, figure_seeds_note, series_note, style_of
from cllbench.report.style import label_edges, panel_figure, write_cells
from cllbench.report.text import cut_note

_MOST_HEAT_MAPS = 3
_MOST_WRITTEN = 5  # values of K or of L; a finer map has colours alone


def heat_maps(comparison: Comparison) -> list[FigureBlock]:
    points = comparison.scored()
    # `n = all` differs with K, so each K has its own: the largest of those with the most values of L.
    ranked = points.groupby(["setting", "K", "n"], as_index=False).size().sort_values(["size", "n"])
    chosen = ranked.drop_duplicates(["setting", "K"], keep="last").drop(columns="size")
    points = points.reset_index().merge(chosen).set_index("index")
    sizes = points.groupby("setting").size()
    settings = sizes.index[sizes > 1]

    figures = []
    for index, setting in enumerate(settings[:_MOST_HEAT_MAPS]):
        grid = points[points["setting"] == setting]
        means = drawn_means(comparison, grid.index).join(grid[["K", "L"]], on="point")
        rows = ", ".join(f"n = {n} at K = {K}" for K, n in grid[["K", "n"]].drop_duplicates().to_numpy()[:12])
        caption = (
            f"{comparison.metric.title} over K and L on {comparison.name(grid.index[0], [])}, with {rows}. "
            f"{figure_seeds_note(means)} A blank has no result.{series_note(comparison)}"
            + cut_note(_MOST_HEAT_MAPS, len(settings), "settings")
        )
        name = numbered(f"{comparison.metric.column}_heat_map", index)
        figures.append(FigureBlock(name, caption, partial(_draw_heat_map, comparison, means)))
    return figures


def _draw_heat_map(comparison: Comparison, means: pd.DataFrame) -> matplotlib.figure.Figure:
    Ks, Ls, groups = np.unique(means["K"]), np.unique(means["L"]), means.groupby("series")
    low, high = 100 * means["score"].min(), 100 * means["score"].max() + 1e-9
    columns = 4 if len(groups) in (7, 8) or len(Ls) > 3 else 5
    height = 0.55 + 0.24 * min(len(Ks), _MOST_WRITTEN) + (0.25 if len(groups) <= columns else 0)
    figure, panels = panel_figure(len(groups), columns=columns, panel_height=height)
    for index, (axes, (series, of_series)) in enumerate(zip(panels, groups, strict=True)):
        grid = 100 * of_series.pivot(index="K", columns="L", values="score").reindex(index=Ks, columns=Ls)
        image = axes.imshow(grid, cmap="Blues", vmin=low, vmax=high, aspect="auto", interpolation="none")
        written = max(grid.shape) <= _MOST_WRITTEN
        texts = grid.map(lambda value: f"{value:.1f}" if pd.notna(value) else "").to_numpy()
        write_cells(
            axes, (grid.to_numpy() - low) / (high - low), texts if written else texts[:0], font_size=6
        )
        # Only the outer panels get ticks, which cost more to draw than all else.
        for axis, values, outer in (
            (axes.xaxis, Ls, index >= len(panels) - columns),
            (axes.yaxis, Ks, index % columns == 0),
        ):
            places = np.arange(len(values) if outer else 0)[:: 1 + (len(values) - 1) // _MOST_WRITTEN]
            axis.set_ticks(places, [str(value) for value in values[places]])
        axes.set_title(style_of(comparison, series)["label"].replace(" (", "\n("), size=7)
    label_edges(figure, panels, "L", "K")
    if not written:
        figure.colorbar(image, ax=panels, label=comparison.metric.label, aspect=40)
    return figure
