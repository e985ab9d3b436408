"""How much choosing on test labels would add to each method's accuracy."""

from functools import partial

import matplotlib.figure
import pandas as pd

from cllbench.document.blocks import ABSENT, FigureBlock, TableBlock
from cllbench.document.style import column_figure
from cllbench.report.comparison import Comparison
from cllbench.report.formatting import figure_seeds_note, mean_text, percent, seeds_note
from cllbench.report.plotting import MOST_SERIES, series_note, style_of

_MOST_DOTS = 200
# Papers include the files by this name.
_FILE = "oracle_flattery"


def selection_bias_blocks(comparison: Comparison) -> list[TableBlock | FigureBlock]:
    bias = comparison.means["selection_bias"].dropna()
    if bias.empty:
        return []
    (point,) = comparison.references(1).index
    means = comparison.at(point)
    seeds, several = int(means["planned"].max()), len(bias.index.unique("point")) > 1
    rows = []
    for series, values in bias.groupby("series"):
        row = {"Method": comparison.series.at[series, "name"]}
        for heading, score in {
            "Selected": "accuracy",
            "Oracle": "oracle",
            "Selection\nbias": "selection_bias",
        }.items():
            row[heading] = mean_text(means.loc[series], score, seeds) if series in means.index else ABSENT
        if several:
            spread = {"Least": values.min(), "Median": values.median(), "Most": values.max()}
            row |= {f"{heading}\nbias": percent(value) for heading, value in spread.items()}
            row["Grid\npoints"] = str(len(values))
        rows.append(row)

    caption = (
        f"Test accuracy (%) on {comparison.name(point)}, as selected on validation rows and as an oracle "
        f"would select on test labels, and the paired difference. {seeds_note(means)}"
        + " The later columns range over all of a method's grid points."
        * several
    )
    figure_caption = (
        "What an oracle adds to test accuracy by picking the trial and epoch on test labels. "
        + ("A dot is a grid point, and the large mark their median. " if several else "")
        + figure_seeds_note(comparison.means)
        + series_note(comparison)
        + f" At most {_MOST_DOTS} dots a method are drawn." * (len(comparison.points) > _MOST_DOTS)
    )
    figure = FigureBlock(_FILE, figure_caption, partial(_draw, comparison, bias))
    return [figure, TableBlock(_FILE, caption, pd.DataFrame(rows))]


def _draw(comparison: Comparison, bias: pd.Series) -> matplotlib.figure.Figure:
    groups = list((100 * bias).groupby("series"))[:MOST_SERIES]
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
