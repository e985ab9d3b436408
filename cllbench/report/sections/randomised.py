"""Randomised response beside concealment, at equal privacy."""

from functools import partial

import matplotlib.figure
import numpy as np
import pandas as pd

from cllbench.mechanism.design import Design
from cllbench.report.blocks import ABSENT, Block, FigureBlock, TableBlock, numbered
from cllbench.report.sections.comparison import SETTING, Comparison, summary
from cllbench.report.sections.formatting import (
    drawn_means,
    figure_seeds_note,
    mean_text,
    seed_count,
    seeds_note,
    series_note,
    style_of,
)
from cllbench.report.sections.respondents import SCORE_LABELS
from cllbench.report.style import label_edges, legend_below, panel_figure, tick_at
from cllbench.report.text import cut_note, percent

_MOST_PAIRINGS = 3
_MOST_ROWS = 80
# The table gives rates to three decimals, and a run at such a rate counts as being at that privacy.
_SAME_RATE = 1e-3
_LOOKS: dict[bool, dict] = {
    False: {"label": "concealment", "color": "#0072b2", "marker": "o"},
    True: {"label": "randomised response", "color": "#d55e00", "marker": "s", "linestyle": "--"},
}


def randomised_response_blocks(comparison: Comparison) -> list[Block]:
    """Compare designs if the same rows were run at L = K with a known careless rate, and at a lower L."""
    points = comparison.described().dropna(subset="worst_posterior")
    points = points[(points["evasive"] == 0) & (points["spread"] == 0) & (points["skew"] == 1)]
    points = points.assign(randomised=points["L"] == points["K"])
    points = points[(points["careless"] == 0) | (points["randomised"] & (points["told"] == "yes"))]
    pairings = [
        pairing
        for _, pairing in points.groupby([c for c in (*SETTING, "K", "n") if c != "careless"], dropna=False)
        if (pairing["careless"] > 0).any() and not pairing["randomised"].all()
    ]
    pairings.sort(key=lambda pairing: -pairing["n"].iloc[0])
    blocks: list[Block] = []
    for index, pairing in enumerate(pairings[:_MOST_PAIRINGS]):
        where = comparison.name(pairing.index[0], ["K", "n"], without=("careless",))
        means = drawn_means(comparison, pairing.index).join(pairing["randomised"], on="point")
        means = comparison.without_ceilings(means)
        if means.empty:
            continue
        notes = f"{figure_seeds_note(means)}{series_note(comparison)}"
        notes += cut_note(_MOST_PAIRINGS, len(pairings), "comparisons")
        for score, name in zip(
            SCORE_LABELS, ("randomised_response", "randomised_response_recall"), strict=True
        ):
            caption = f"Both designs on {where}. A mark is one L, or one rate of random answers. {notes}"
            draw = partial(_draw_randomised, comparison, means, score)
            blocks.append(FigureBlock(numbered(name, index), caption, draw))
        blocks.append(
            _randomised_table(comparison, pairing, means, numbered("randomised_response", index), where)
        )
    return blocks


def _randomised_table(
    comparison: Comparison, points: pd.DataFrame, means: pd.DataFrame, name: str, where: str
) -> TableBlock:
    randomised, seeds = points[points["randomised"]].sort_values("careless"), seed_count(means)
    known = randomised.iloc[-1]
    design = Design.of_cell(known)
    cells = comparison.cells.set_index(["point", "series", "seed"]).sort_index()
    wanted = means[~means["randomised"]].sort_values(["series", "point"])
    rows = []
    for point, series in wanted[["point", "series"]].to_numpy()[:_MOST_ROWS]:
        posterior = points.at[point, "worst_posterior"]
        rate = design.careless_rate_for(posterior, known["worst_posterior"])
        row = {"Method": comparison.series.at[series, "name"], "L": str(points.at[point, "L"])}
        row |= {"Worst\nP(cl)": percent(posterior), "Careless rate of\nequal privacy": f"{rate:.3f}"}
        for score, heading in zip(SCORE_LABELS, ("Accuracy", "Recall"), strict=True):
            by_seed = cells[score].xs(series, level="series").unstack("point")
            other = _at_rate(by_seed.reindex(columns=randomised.index), randomised["careless"], rate)
            for label, values, sign in (
                (f"{heading},\nconcealed", by_seed[point], ""),
                (f"{heading},\nrandomised\nless concealed", other - by_seed[point], "+"),
            ):
                row[label] = mean_text(summary(values, "value", comparison.view), "value", seeds, sign)
        rows.append(row)
    caption = (
        f"Concealment against randomised response of equal privacy on {where}, in percent. "
        f"{seeds_note(means)} Differences are paired by seed. Between two careless rates that were run, a "
        f"score is an estimate by linear interpolation; {ABSENT} marks a rate outside them."
    )
    return TableBlock(name, caption + cut_note(len(rows), len(wanted), "rows"), pd.DataFrame(rows), keys=2)


def _at_rate(scores: pd.DataFrame, rates: pd.Series, rate: float) -> pd.Series:
    """Return each seed's score at `rate`, from its scores at the ascending `rates`. It never extrapolates."""
    run = rates.to_numpy(float)
    if np.abs(run - rate).min() <= _SAME_RATE:
        return scores.iloc[:, np.abs(run - rate).argmin()]
    return scores.apply(lambda row: np.interp(rate, run, row, left=np.nan, right=np.nan), axis=1)


def _draw_randomised(comparison: Comparison, means: pd.DataFrame, score: str) -> matplotlib.figure.Figure:
    methods = means.sort_values("worst_posterior").groupby("series")
    figure, panels = panel_figure(len(methods), panel_height=1.9, sharex=True, sharey=True)
    for axes, (series, of_series) in zip(panels, methods, strict=True):
        for randomised, line in of_series.groupby("randomised"):
            x, y, half = (100 * line[name] for name in ("worst_posterior", score, f"{score}_half"))
            axes.errorbar(x, y, half.fillna(0), elinewidth=0.6, **_LOOKS[randomised])
        axes.set(xscale="log", title=style_of(comparison, series)["label"])
        tick_at(axes, 100 * means["worst_posterior"], "{:.0f}".format)
    low, high = panels[0].get_ylim()
    panels[0].set_ylim(max(low, -3), min(high, 103))
    label_edges(figure, panels, "worst P(sensitive | response) (%)", SCORE_LABELS[score])
    legend_below(figure)
    return figure
