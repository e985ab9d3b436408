"""Which method wins where, and the average ranks."""

from functools import partial

import matplotlib.figure
import numpy as np
import pandas as pd

from cllbench.messages import counted
from cllbench.report.blocks import ABSENT, Block, FigureBlock, TableBlock
from cllbench.report.sections.comparison import SIZES, Comparison, is_clear
from cllbench.report.sections.formatting import (
    drawn_means,
    figure_seeds_note,
    mean_text,
    seed_count,
    seeds_note,
    series_note,
    style_of,
)
from cllbench.report.style import PAGE_WIDTH, column_figure, wrapped, write_cells
from cllbench.report.text import cut_note, percent

_MOST_ROWS = 60
_MOST_COLUMNS = 27
_MOST_RANK_COLUMNS = 5
_DARKEST = 20  # percentage points behind the best


def ranking_blocks(comparison: Comparison) -> list[Block]:
    """Make the blocks on who wins. They need a point with results of two methods that see no true label."""
    merits = comparison.metric.sign * comparison.means["score"].dropna()
    ceiling = comparison.series["ceiling"].to_numpy()[merits.index.get_level_values("series")]
    # Rounded, so that the order of a sum cannot break a tie.
    rivals = merits[~ceiling].round(12)
    rivals = rivals[rivals.groupby("point").transform("size") > 1]
    if rivals.empty:
        return []
    contested = comparison.points.loc[rivals.index.unique("point")]
    figure = [_gap_figure(comparison, contested)] if len(contested) > 1 else []
    return [*figure, _winners(comparison, contested, rivals), _ranks(comparison, rivals)]


def _winners(comparison: Comparison, contested: pd.DataFrame, rivals: pd.Series) -> TableBlock:
    points = comparison.foremost(contested, _MOST_ROWS)
    means, names = comparison.means.loc[points.index], comparison.series["name"]
    seeds, metric, clear = seed_count(means), comparison.metric, is_clear(means, "gap")
    rows = []
    for point, best in points["best"].items():
        second = rivals.loc[point].drop(best).idxmax()
        behind = means.loc[point, second]
        rows.append(
            {"Setting": comparison.name(point, [])}
            | {axis: str(points.at[point, axis]) for axis in SIZES}
            | {"Best": names[best], metric.heading: mean_text(means.loc[point, best], "score", seeds)}
            | {
                "Runner-up": names[second],
                "Behind by": mean_text({**behind, "gap": -behind["gap"]}, "gap", seeds),
            }
            | {"Clear lead": _verdict(-behind["gap"], clear[point, second], behind["gap_count"])}
        )
    cells, where = pd.DataFrame(rows), ""
    if points["setting"].nunique() == 1:
        cells, where = cells.drop(columns="Setting"), f" on {rows[0]['Setting']}"
    caption = (
        f"The method with the {metric.best} mean {metric.label} without true labels{where}. "
        f"{seeds_note(means, 'gap')} A lead is paired by seed, and clear if its interval excludes zero. "
        "The intervals do not allow for the winner having been picked on the same results."
    )
    return TableBlock("winners", caption + cut_note(len(points), len(contested), "grid points"), cells)


def _verdict(lead: float, clear: bool, seeds: int) -> str:
    if abs(lead) < 1e-12:
        return "tie"
    if seeds < 2:
        return ABSENT
    return "yes" if clear and lead > 0 else "no"


def _ranks(comparison: Comparison, rivals: pd.Series) -> TableBlock:
    """Tabulate average ranks. They compare only among equal rivals, so only the largest set is ranked."""
    sets = rivals.reset_index().groupby("point")["series"].agg(tuple)
    largest = max(sets.value_counts(sort=False).items(), key=lambda item: (len(item[0]), item[1]))[0]
    table = rivals.loc[sets.index[[entry == largest for entry in sets]]].unstack()
    ranks = table.rank(axis=1, ascending=False)
    ranked = ranks.mean().sort_values(kind="stable")

    cells = pd.DataFrame({"Method": comparison.series["name"], "Average\nrank": ranked.map("{:.2f}".format)})
    by_setting = ranks.groupby(comparison.points["setting"]).mean()
    if 1 < len(by_setting) <= _MOST_RANK_COLUMNS:
        for setting, means in by_setting.iterrows():
            cells[f"Rank on\n{comparison.settings.at[setting, 'name']}"] = means.map("{:.2f}".format)
    cells["Points won\nor tied"] = table.eq(table.max(axis=1), axis=0).sum().astype(str)

    caption = (
        f"Average rank by mean {comparison.metric.words} over {counted(len(table), 'grid point')}. "
        "1 is best, and ties share their ranks."
    )
    if len(table) < len(sets):
        caption += (
            f" Left out: {counted(len(sets) - len(table), 'point')} where not all of these have a result."
        )
    unranked = list(comparison.series.loc[rivals.index.unique("series").difference(largest), "name"])
    if unranked:
        caption += f" Not ranked, for lack of results on those points: {', '.join(unranked)}."
    return TableBlock("ranks", caption, cells.loc[ranked.index])


def _gap_figure(comparison: Comparison, contested: pd.DataFrame) -> FigureBlock:
    points = comparison.foremost(contested, _MOST_COLUMNS)
    means = drawn_means(comparison, points.index)
    caption = (
        f"How far each method is behind the best one (★) in {comparison.metric.label}, paired by seed. "
        f"A plus marks a lead. {figure_seeds_note(means)}{series_note(comparison)}"
    )
    draw = partial(_draw_gaps, comparison, points, means)
    return FigureBlock("winners", caption + cut_note(len(points), len(contested), "grid points"), draw)


def _draw_gaps(comparison: Comparison, points: pd.DataFrame, means: pd.DataFrame) -> matplotlib.figure.Figure:
    gaps = means.pivot(index="series", columns="point", values="gap").reindex(columns=points.index)
    shades = (-100 * gaps.to_numpy() / _DARKEST).clip(0, 1)
    several = points["setting"].nunique() > 1
    texts = gaps.map(lambda gap: "" if pd.isna(gap) else _gap_text(gap, brief=len(points) > 18)).to_numpy()
    wins = [comparison.winners(point).reindex(gaps.index, fill_value=False) for point in points.index]
    texts = np.where(np.column_stack(wins), "★", texts)

    spans = pd.Series(range(len(points))).groupby(points["setting"].to_numpy())
    upright = spans.size() < len(points) / 8  # too narrow for a level name

    height = 0.7 + 0.2 * max(len(gaps), 5) + (0.4 if several else 0) + (0.7 if upright.any() else 0)
    figure, axes = column_figure(height)
    figure.set_figwidth(min(PAGE_WIDTH, 2.9 + 0.45 * len(points)))
    image = axes.imshow(
        _DARKEST * shades, "Oranges", vmin=0, vmax=_DARKEST, aspect="auto", interpolation="none"
    )
    unit = "points" if comparison.metric.unit == "%" else comparison.metric.unit
    figure.colorbar(
        image,
        extend="max",
        aspect=8 * height,
        label=f"behind the best in\n{comparison.metric.words} ({unit})",
    )
    write_cells(axes, shades, texts, font_size=6 if len(points) > 12 else 6.5)
    axes.set_yticks(range(len(gaps)), [style_of(comparison, series)["label"] for series in gaps.index])
    labels = [f"{K}\n{L}\n{n if len(points) <= 18 else _short(n)}" for K, L, n in points[SIZES].to_numpy()]
    axes.set_xticks(range(len(points)), labels, size=5.5 if len(points) > 12 else 6.5)
    size = axes.get_xticklabels()[0].get_fontsize()
    axes.annotate(
        "K\nL\nn", (0, 0), (-4, -3.5), "axes fraction", "offset points", ha="right", va="top", size=size
    )
    for setting, columns in spans:
        width, rotation = (24, 90) if upright[setting] else (80 * len(columns) // len(points), 0)
        name = wrapped(comparison.settings.at[setting, "name"], width)
        axes.text(columns.mean(), -0.65, name, ha="center", va="bottom", size=6.5, rotation=rotation)
        if columns.iloc[0]:
            axes.axvline(columns.iloc[0] - 0.5, color="white", linewidth=2.5)
    return figure


def _gap_text(gap: float, brief: bool) -> str:
    """A brief text has at most three characters."""
    size = percent(abs(gap))
    if brief and len(size) + (gap > 0) > 3:
        size = size[1:] if size.startswith("0") else f"{abs(100 * gap):.0f}"
    return f"+{size}" if gap > 0 else size


def _short(rows: int) -> str:
    return str(rows) if rows < 1000 else f"{rows / 1000:.2g}k" if rows < 99_500 else f"{rows / 1e6:.2g}M"
