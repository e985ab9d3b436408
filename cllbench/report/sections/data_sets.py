"""Methods across data sets: one table, tests of their differences, and the critical-difference diagram."""

import math
from functools import partial
from itertools import combinations

import matplotlib.figure
import numpy as np
import pandas as pd

from cllbench.report.blocks import ABSENT, Block, FigureBlock, TableBlock, numbered
from cllbench.report.sections.comparison import SIZES, Comparison, foremost_first
from cllbench.report.sections.formatting import mean_texts, score_texts, seeds_note
from cllbench.report.sections.rank_tests import (
    LEVEL,
    alike_runs,
    critical_difference,
    friedman,
    holm,
    ranks_of,
    signed_rank_p,
)
from cllbench.report.sections.scores import best_cells, selection_cost
from cllbench.report.style import PAGE_WIDTH, wrapped
from cllbench.report.text import cut_note, percent
from cllbench.study.columns import DESIGN

_MOST_PANELS = 4
_MOST_PAIRS = 120
_LINE, _LETTER = 0.16, 0.062  # inches


def data_set_blocks(comparison: Comparison) -> list[Block]:
    panels = _panels(comparison.described())
    cut = cut_note(_MOST_PANELS, len(panels), "such tables")
    return [b for i, panel in enumerate(panels[:_MOST_PANELS]) for b in _blocks(comparison, panel, i, cut)]


def _panels(points: pd.DataFrame) -> list[pd.DataFrame]:
    """Make a panel for each L, model and design that two data sets share, and one across L if no L has all.

    A data set counts once, as the tests need. The panel with the most comes first.
    """
    ranked, panels = foremost_first(points), []
    for _, alike in ranked.groupby(["model", *DESIGN]):
        by_L = [at_L.drop_duplicates("data") for _, at_L in alike.groupby("L")]
        across_L = alike.drop_duplicates("data")
        panels += by_L if len(across_L) in map(len, by_L) else [across_L, *by_L]
    panels = [panel.sort_index() for panel in panels if len(panel) > 1]
    return sorted(panels, key=lambda panel: (-len(panel), panel["L"].min(), panel["setting"].min()))


def _varied(points: pd.DataFrame) -> list[str]:
    """Return the sizes that each data set's heading gives."""
    return SIZES if points["L"].nunique() > 1 else ["K", "n"]


def _blocks(comparison: Comparison, points: pd.DataFrame, index: int, cut: str) -> list[Block]:
    scores = comparison.means.loc[points.index, "score"].unstack()
    entered = scores.loc[:, ~comparison.series.loc[scores.columns, "ceiling"].astype(bool)]
    rivals = entered.dropna(axis=1)
    name, (data_sets, methods) = numbered("data_sets", index), rivals.shape
    if methods < 2:
        return [_table(comparison, points, pd.Series(), name, cut)]
    ranks = ranks_of(comparison.metric.sign * rivals.to_numpy())
    average = pd.Series(ranks.mean(0), rivals.columns).sort_values(kind="stable")
    statistic, p = friedman(ranks)
    test = f"Friedman's test gives χ²({methods - 1}) = {statistic:.2f}, p {_p_text(p, '= ')} (approximate)."

    difference = critical_difference(data_sets, methods)
    runs = alike_runs(average.to_numpy(), difference)
    if p >= LEVEL:
        runs = [(0, methods - 1)]
    where = ", each at its own L" if "L" in _varied(points) else f" at L = {points['L'].iloc[0]}"
    caption = (
        f"Average ranks by {comparison.metric.words} over {data_sets} data sets{where}; 1 is best. {test} "
        "A bar joins methods that are not shown to differ at the 5% level: all of them unless that test "
        f"rejects, and else those within Nemenyi's critical difference, CD = {difference:.2f}."
    )
    unranked = [comparison.row_name(series) for series in entered.columns.difference(rivals.columns)]
    if unranked:
        caption += f" Not ranked, for lack of a result on some data set: {', '.join(unranked)}."
    draw = partial(_draw, comparison, average, difference, runs)
    return [
        _table(comparison, points, average, name, f" {test}{cut}"),
        *_differences(comparison, points, numbered("data_sets_differences", index)),
        FigureBlock(numbered("critical_difference", index), caption, draw),
        _pairs(comparison, scores.dropna(axis=1), list(average.index), numbered("pairwise_tests", index)),
    ]


def _table(
    comparison: Comparison, points: pd.DataFrame, ranks: pd.Series, name: str, notes: str
) -> TableBlock:
    texts, marks = score_texts(comparison, points.index)
    means, cells = comparison.means.loc[points.index], _columns(comparison, points, texts)
    bold = best_cells(comparison, points.index, cells.index)
    if len(ranks):
        cells["Average\nrank"] = ranks.map("{:.2f}".format).reindex(cells.index, fill_value=ABSENT)
    others = [column for column in comparison.settings if column not in ("model", *DESIGN)]
    shared, least_L = ([], ", and its least L") if "L" in _varied(points) else (["L"], "")
    caption = (
        f"{comparison.metric.title} of {comparison.name(points.index[0], shared, without=others)}, at each "
        f"data set's largest K and n{least_L}. {seeds_note(means)} {selection_cost(means)} The "
        f"{comparison.metric.best} mean without true labels is marked, and ranks are among those with a "
        f"result on every set.{marks}{notes}"
    )
    return TableBlock(name, caption, cells, bold=bold)


def _differences(comparison: Comparison, points: pd.DataFrame, name: str) -> list[TableBlock]:
    means = comparison.means.loc[points.index]
    reference = comparison.reference
    if reference is None or reference not in means.index.unique("series"):
        return []
    caption = (
        f"{comparison.metric.title} less that of {comparison.row_name(reference)}, paired by seed, at the "
        f"points of the table before. {seeds_note(means, 'difference')}"
    )
    texts = mean_texts(comparison, points.index, "difference", "+").drop(index=reference)
    return [TableBlock(name, caption, _columns(comparison, points, texts))]


def _columns(comparison: Comparison, points: pd.DataFrame, texts: pd.DataFrame) -> pd.DataFrame:
    """Name the rows and the columns of `texts`, which has each series' mean on each data set."""
    headings = []
    for point in points.index:
        # An encoder's name is long, so it gets a line of its own.
        name = comparison.name(point, [], without=("model", *DESIGN)).replace(", ", ",\n")
        sizes = comparison.name(point, _varied(points), setting=False)
        headings.append(f"{name}\n{sizes}")
    # Two data sets may be given one name, so the headings are not keys.
    table = texts.set_axis(headings, axis=1)
    table.insert(0, "Method", [comparison.row_name(series) for series in texts.index])
    return table


def _pairs(comparison: Comparison, scores: pd.DataFrame, ranked: list[int], name: str) -> TableBlock:
    pairs, reference = list(combinations(ranked, 2)), comparison.reference
    if reference is not None and reference in scores.columns:
        pairs = [(other, reference) for other in ranked if other != reference]
    differences = [(scores[first] - scores[second]).to_numpy().round(12) for first, second in pairs]
    p_values, rows = list(map(signed_rank_p, differences)), []
    for pair, by_data_set, p, corrected in zip(pairs, differences, p_values, holm(p_values), strict=True):
        merits = comparison.metric.sign * by_data_set
        rows.append(
            {
                "Method": comparison.row_name(pair[0]),
                "Against": comparison.row_name(pair[1]),
                "Mean\ndifference": percent(by_data_set.mean(), "+"),
                "Won–tied–lost": f"{(merits > 0).sum()}–{(merits == 0).sum()}–{(merits < 0).sum()}",
                "p": _p_text(p),
                "Corrected p": _p_text(corrected),
                "Differ": "yes" if corrected < LEVEL else "no",
            }
        )
    needed = math.floor(math.log2(2 * len(pairs) / LEVEL)) + 1
    caption = (
        f"Wilcoxon's signed-rank test of {comparison.metric.label} over {len(scores)} data sets, exact and "
        f"two-sided, with Holm's correction over the pairs ({len(pairs):,})."
    )
    if len(scores) < needed:
        caption += f" No pair can differ at the 5% level with fewer than {needed} data sets."
    cut = cut_note(_MOST_PAIRS, len(rows), "pairs")
    return TableBlock(name, caption + cut, pd.DataFrame(rows[:_MOST_PAIRS]), keys=2)


def _p_text(p: float, equals: str = "") -> str:
    return "< 0.001" if p < 0.001 else f"{equals}{p:.3f}"


def _draw(
    comparison: Comparison, ranks: pd.Series, difference: float, runs: list[tuple[int, int]]
) -> matplotlib.figure.Figure:
    """Draw the critical-difference diagram. Heights are in lines of text, down from the axis of ranks."""
    methods, left = len(ranks), (len(ranks) + 1) // 2
    first_line = 1 + 0.45 * len(runs)
    labels = [f"{wrapped(comparison.row_name(series), 28)} ({rank:.2f})" for series, rank in ranks.items()]
    line = _LINE * (1 + max(label.count("\n") for label in labels))
    # The names stand outside the axes, where a layout engine leaves too little room.
    margin = 0.15 + _LETTER * max(len(part) for label in labels for part in label.splitlines())
    width, height = min(PAGE_WIDTH, 2 * margin + 2 + 0.12 * methods), 0.6 + line * (first_line + left)
    figure = matplotlib.figure.Figure(figsize=(width, height))
    axes = figure.add_axes((margin / width, 0, 1 - 2 * margin / width, 1 - 0.6 / height))
    end = max(methods, 1 + difference)
    axes.set(xlim=(1, end), ylim=(first_line + left, 0), yticks=[])
    axes.set_xticks(np.arange(1, methods + 1, 1 + methods // 16))
    axes.xaxis.tick_top()
    axes.grid(False)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set(visible=True, bounds=(1, methods))
    for place, rank in enumerate(ranks):
        is_left = place < left
        level, edge = first_line + (place if is_left else methods - 1 - place), 1 if is_left else methods
        axes.plot([rank, rank, edge], [0, level, level], color="0.35", linewidth=0.7, clip_on=False)
        axes.annotate(
            labels[place],
            (edge, level),
            (-3 if is_left else 3, 0),
            textcoords="offset points",
            ha="right" if is_left else "left",
            va="center",
        )
    for index, (first, last) in enumerate(runs):
        ends = ranks.iloc[[first, last]]
        axes.plot(ends, [0.55 + 0.45 * index] * 2, color="#c8102e", linewidth=2.4, clip_on=False, zorder=3)
    bar = {"arrowstyle": "|-|,widthA=0.2,widthB=0.2", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
    axes.annotate(
        "", (1, -0.32 / line), (1 + difference, -0.32 / line), arrowprops=bar, annotation_clip=False
    )
    axes.text(1 + difference / 2, -0.36 / line, f"CD = {difference:.2f}", ha="center", va="bottom")
    axes.annotate("average rank", (1, 0), (-8, 7), textcoords="offset points", ha="right", va="bottom")
    return figure
