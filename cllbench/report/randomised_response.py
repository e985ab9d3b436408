"""Randomised response beside concealment, at equal worst-case P(sensitive | answer, shown set)."""

from functools import partial

import matplotlib.figure
import numpy as np
import pandas as pd

from cllbench.design import Design
from cllbench.document.blocks import ABSENT, FigureBlock, TableBlock, numbered
from cllbench.document.style import label_edges, legend_below, panel_figure
from cllbench.report.comparison import SETTING, Comparison, summary
from cllbench.report.formatting import cut_note, figure_seeds_note, mean_text, percent, seeds_note
from cllbench.report.plotting import drawn_means, series_note, style_of, tick_at

_MOST_PAIRINGS = 3
_MOST_ROWS = 80
# The table gives rates to three decimals, and a run at such a rate counts as being at that privacy.
_SAME_RATE = 1e-3
_SCORES = {"accuracy": "test accuracy (%)", "sensitive_recall": "sensitive recall (%)"}
_LOOKS: dict[bool, dict] = {
    False: {"label": "concealment", "color": "#0072b2", "marker": "o"},
    True: {"label": "randomised response", "color": "#d55e00", "marker": "s", "linestyle": "--"},
}


def randomised_response_blocks(comparison: Comparison) -> list[TableBlock | FigureBlock]:
    """Nothing unless the same rows were run both at L = K with a known careless rate, and at a smaller L."""
    points = comparison.described().dropna(subset="worst_posterior")
    points = points[(points["evasive"] == 0) & (points["spread"] == 0) & (points["skew"] == 1)]
    points = points.assign(randomised=points["L"] == points["K"])
    points = points[(points["careless"] == 0) | (points["randomised"] & (points["told"] == "yes"))]
    pairings = [
        own
        for _, own in points.groupby([c for c in (*SETTING, "K", "n") if c != "careless"], dropna=False)
        if (own["careless"] > 0).any() and not own["randomised"].all()
    ]
    pairings.sort(key=lambda own: -own["n"].iloc[0])
    blocks: list[TableBlock | FigureBlock] = []
    for index, own in enumerate(pairings[:_MOST_PAIRINGS]):
        where = comparison.name(own.index[0], ["K", "n"], without=("careless",))
        means = drawn_means(comparison, own.index).join(own["randomised"], on="point")
        means = means[~means["series"].map(comparison.series["ceiling"]).astype(bool)]
        if means.empty:
            continue
        notes = f"{figure_seeds_note(means)}{series_note(comparison)}"
        notes += cut_note(min(len(pairings), _MOST_PAIRINGS), len(pairings), "comparisons")
        for score, name in zip(_SCORES, ("randomised_response", "randomised_response_recall"), strict=True):
            caption = f"Both designs on {where}. A mark is one L, or one rate of random answers. {notes}"
            blocks.append(
                FigureBlock(numbered(name, index), caption, partial(_draw, comparison, means, score))
            )
        blocks.append(_table(comparison, own, means, numbered("randomised_response", index), where))
    return blocks


def _table(
    comparison: Comparison, points: pd.DataFrame, means: pd.DataFrame, name: str, where: str
) -> TableBlock:
    randomised, seeds = points[points["randomised"]].sort_values("careless"), int(means["planned"].max())
    known = randomised.iloc[-1]
    design, cells = (
        Design.of_cell(known),
        comparison.cells.set_index(["point", "series", "seed"]).sort_index(),
    )
    wanted = means[~means["randomised"]].sort_values(["series", "point"])
    rows = []
    for point, series in wanted[["point", "series"]].to_numpy()[:_MOST_ROWS]:
        posterior = points.at[point, "worst_posterior"]
        rate = design.careless_rate_for(posterior, known["worst_posterior"])
        row = {"Method": comparison.series.at[series, "name"], "L": str(points.at[point, "L"])}
        row |= {"Worst\nP(cl)": percent(posterior), "Careless rate of\nequal privacy": f"{rate:.3f}"}
        for score, heading in zip(_SCORES, ("Accuracy", "Recall"), strict=True):
            by_seed = cells[score].xs(series, level="series").unstack("point")
            other = _at_rate(by_seed.reindex(columns=randomised.index), randomised["careless"], rate)
            for label, values, sign in (
                (f"{heading},\nconcealed", by_seed[point], ""),
                (f"{heading},\nrandomised\nless concealed", other - by_seed[point], "+"),
            ):
                row[label] = mean_text(summary(values, "value"), "value", seeds, sign)
        rows.append(row)
    caption = (
        f"Concealment against randomised response of equal privacy on {where}, in percent. "
        f"{seeds_note(means)} Differences are paired by seed. Between two careless rates that were run, a "
        f"score is an estimate by linear interpolation; {ABSENT} marks a rate outside them."
    )
    return TableBlock(name, caption + cut_note(len(rows), len(wanted), "rows"), pd.DataFrame(rows), keys=2)


def _at_rate(scores: pd.DataFrame, rates: pd.Series, rate: float) -> pd.Series:
    """Each seed's score at `rate`, from its scores at the ascending `rates`. It never extrapolates."""
    run = rates.to_numpy(float)
    if np.abs(run - rate).min() <= _SAME_RATE:
        return scores.iloc[:, np.abs(run - rate).argmin()]
    return scores.apply(lambda row: np.interp(rate, run, row, left=np.nan, right=np.nan), axis=1)


def _draw(comparison: Comparison, means: pd.DataFrame, score: str) -> matplotlib.figure.Figure:
    methods = means.sort_values("worst_posterior").groupby("series")
    columns = 2 if len(methods) == 4 else 3
    figure, panels = panel_figure(len(methods), columns=columns, panel_height=1.9, sharex=True, sharey=True)
    for axes, (series, own) in zip(panels, methods, strict=True):
        for randomised, line in own.groupby("randomised"):
            x, y, half = (100 * line[name] for name in ("worst_posterior", score, f"{score}_half"))
            axes.errorbar(x, y, half.fillna(0), elinewidth=0.6, **_LOOKS[randomised])
        axes.set(xscale="log", title=style_of(comparison, series)["label"])
        tick_at(axes, 100 * means["worst_posterior"], "{:.0f}")
    low, high = panels[0].get_ylim()
    panels[0].set_ylim(max(low, -3), min(high, 103))
    label_edges(figure, panels, "worst P(sensitive | response) (%)", _SCORES[score])
    legend_below(figure)
    return figure
