"""How much choosing on test labels would flatter each method, and how the certificate fared."""

from functools import partial

import matplotlib.figure
import pandas as pd

from cllbench.report.blocks import Figure, Table
from cllbench.report.comparison import Comparison
from cllbench.report.formatting import ABSENT, counted, figure_seeds_note, mean_text, percent, seeds_note
from cllbench.report.plotting import MOST_SERIES, series_note, style_of
from cllbench.report.style import column_figure

_MOST_DOTS = 200


def flattery_blocks(comparison: Comparison) -> list[Table | Figure]:
    flattery = comparison.means["flattery"].dropna()
    if flattery.empty:
        return []
    (point,) = comparison.references(1).index
    means = comparison.at(point)
    seeds, several = int(means["planned"].max()), len(flattery.index.unique("point")) > 1
    rows = []
    for series, values in flattery.groupby("series"):
        row = {"Method": comparison.series.at[series, "name"]}
        for heading, score in {"Selected": "accuracy", "Oracle": "oracle", "Flattery": "flattery"}.items():
            row[heading] = mean_text(means.loc[series], score, seeds) if series in means.index else ABSENT
        if several:
            spread = {"Least": values.min(), "Median": values.median(), "Most": values.max()}
            row |= {f"{heading}\nflattery": percent(value) for heading, value in spread.items()}
            row["Grid\npoints"] = str(len(values))
        rows.append(row)

    caption = (
        f"Test accuracy (%) on {comparison.name(point)}, as selected on validation rows and as an oracle "
        f"would select on test labels, and the paired difference. {seeds_note(means)}"
        + " The later columns range over all of a method's grid points."
        * several
    )
    figure_caption = (
        "What an oracle adds to test accuracy by picking the learning rate and epoch on test labels. "
        + ("A dot is a grid point, and the large mark their median. " if several else "")
        + figure_seeds_note(comparison.means)
        + series_note(comparison)
        + f" At most {_MOST_DOTS} dots a method are drawn." * (len(comparison.points) > _MOST_DOTS)
    )
    figure = Figure("oracle_flattery", figure_caption, partial(_draw, comparison, flattery))
    return [figure, Table("oracle_flattery", caption, pd.DataFrame(rows))]


def certificate_blocks(comparison: Comparison) -> list[Table]:
    cells = comparison.cells.dropna(subset=["accuracy", "error_lower", "error_upper"])
    if cells.empty:
        return []
    error, lower, upper = 1 - cells["accuracy"], cells["error_lower"], cells["error_upper"]
    inside = error.between(lower - 1e-9, upper + 1e-9).groupby(cells["series"])
    widths = (upper - lower).groupby(cells["series"])
    table = pd.DataFrame(
        {
            "Method": comparison.series["name"],
            "Cells": inside.size().map("{:,}".format),
            "Test error inside\nthe interval": inside.sum().map("{:,}".format),
            "Narrowest": widths.min().map(percent),
            "Median width": widths.median().map(percent),
            "Widest": widths.max().map(percent),
        }
    )
    caption = (
        f"The 95% certificate in {counted(len(cells), 'cell')}, against the error on the true test labels. "
        "Widths are in percentage points. Cells of one seed share their test rows, so they miss together."
    )
    return [Table("certificate", caption, table.dropna())]


def _draw(comparison: Comparison, flattery: pd.Series) -> matplotlib.figure.Figure:
    groups = list((100 * flattery).groupby("series"))[:MOST_SERIES]
    figure, axes = column_figure(height=0.7 + 0.19 * len(groups))
    labels = []
    for row, (series, values) in enumerate(groups):
        style = style_of(comparison, series)
        labels.append(style.pop("label"))
        dots = values.sort_values().to_numpy()[:: 1 + (len(values) - 1) // _MOST_DOTS]
        axes.plot(dots, [row] * len(dots), ".", color=style["color"], alpha=0.35, markeredgewidth=0, ms=5)
        axes.plot(values.median(), row, **style, markersize=6, clip_on=False)
    axes.set_yticks(range(len(groups)), labels)
    axes.set(xlabel="oracle less selected (points)", ylim=(len(groups) - 0.5, -0.5), xlim=(0, None))
    axes.xaxis.get_major_locator().set_params(nbins=5)  # type: ignore[call-arg]
    return figure
