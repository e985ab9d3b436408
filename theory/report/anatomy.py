"""What makes the bounds as large as they are: slack, terms, complexity, deviations and the proof's steps."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cllbench.report.blocks import Block, FigureBlock, TableBlock
from cllbench.report.style import (
    COLUMN_WIDTH,
    column_figure,
    legend_below,
    log_axes,
    log_y_ticks,
    panel_figure,
    write_cells,
)
from cllbench.report.text import number, signed, size
from theory.claims import EXACT, GROUPS, PROOF_STEPS, TERMS
from theory.report import marks
from theory.report.frames import (
    LARGE_N,
    TheoryResults,
    data_name,
    error_is_estimate,
    hardest_design,
    offset_is_lower_estimate,
    registered_bounds,
    resolved,
    slope,
)
from theory.report.text_tables import MOST_ROWS, point_keys

MOST_VALUES = 8  # of K or of L, in a heat map
MOST_BARS = 16
_SLACKS = {"theorem5": "Theorem 5 printed, mean", "theorem5_repaired": "Theorem 5 repaired"}
_SLACKS |= {
    "offset_tail": "Offset bound, tail",
    "paired_tail": "Paired bound, tail",
    "fast_rate": "Fast-rate bound",
}
_CLASS_STYLES = {
    "linear": ("#0072b2", "o", "-"),
    "table": ("#d55e00", "s", "--"),
    "mlp": ("#00875a", "^", "-."),
}
_REGISTERED_STYLE = ("#7b3fa0", "D", ":")
_TERM_COLOURS = ("#08306b", "#2b7bba", "#9ecae1", "#f5b971", "#fde0b8", "#ffffff")
_TERM_HATCHES = ("", "", "", "////", "....", "\\\\\\\\")
_RISE, _FALL = "#d55e00", "#00875a"


def typical_size(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows at one n: the nearest to `LARGE_N` of those where nearly all figures exist."""
    known = (
        (resolved(rows, "error_q95").notna().astype(int) + rows["theorem5"].notna()).groupby(rows["n"]).sum()
    )
    n = min(known.index[known >= 0.85 * known.max()], key=lambda n: abs(np.log(n / LARGE_N)))
    return rows[rows["n"] == n]


def slack(measured: TheoryResults, setting: int) -> Figure:
    rows = typical_size(measured.of(setting))
    bounds = [(name, column, rows) for column, name in _SLACKS.items()]
    for name, column, of_method in registered_bounds(measured.all_methods(setting)):
        # Its method may be measured only at a smaller n than `cl` is.
        bounded = typical_size(of_method.dropna(subset=column))
        bounds.append((f"{name}, n = {size(bounded['n'].iloc[0])}", column, bounded))
    grids = {}
    for name, column, bounded in bounds:
        ratios = bounded.assign(slack=bounded[column] / resolved(bounded, "error_q95"))
        grid = ratios.pivot(index="K", columns="L", values="slack")
        grid = grid.reindex(index=np.unique(rows["K"]), columns=np.unique(rows["L"]))
        if column == "offset_tail" and offset_is_lower_estimate(rows):
            name += " (lower estimate)"
        if column.startswith("theorem5") or grid.notna().any(axis=None):
            grids[name] = grid.iloc[_spread(len(grid)), _spread(grid.shape[1])]
    height = 0.55 + 0.24 * len(next(iter(grids.values())))
    figure, panels = panel_figure(len(grids), columns=1, panel_height=height, sharex=True)
    figure.set_figheight(figure.get_figheight() + 0.4)
    # One scale for all panels, from no slack at all.
    most = np.nanmax([10, *np.concatenate([grid.to_numpy().ravel() for grid in grids.values()])])
    for axes, (name, grid) in zip(panels, grids.items(), strict=True):
        values = grid.to_numpy()
        shades = 0.05 + 0.85 * np.log(values.clip(min=1)) / np.log(most)
        axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        write_cells(axes, shades, np.vectorize(number)(values), font_size=7 if grid.shape[1] < 6 else 5.5)
        axes.set_xticks(range(grid.shape[1]), grid.columns)
        axes.set_yticks(range(len(grid)), grid.index)
        axes.set(title=marks.title(name), ylabel="K")
    panels[-1].set_xlabel("L")
    heading = marks.title(f"{measured.names[setting]}, n = {size(rows['n'].iloc[0])}")
    estimated = "estimated " if error_is_estimate(rows) else ""
    figure.suptitle(f"Bound ÷ 95% quantile of the {estimated}error\n{heading}", size=7.5)
    return figure


def bound_terms(measured: TheoryResults, setting: int) -> Figure:
    rows = typical_size(measured.of(setting)).tail(MOST_BARS)
    figure, axes = column_figure(0.85 + 0.22 * len(rows))
    shares = 100 * rows[list(TERMS)].div(rows["theorem5"], axis=0).fillna(0)
    places, left = np.arange(len(rows)), np.zeros(len(rows))
    for term, colour, hatch in zip(TERMS, _TERM_COLOURS, _TERM_HATCHES, strict=True):
        label = term.removeprefix("term_").replace("_", ", ")
        look: dict[str, Any] = {"color": colour, "hatch": hatch, "edgecolor": "0.25", "linewidth": 0.4}
        axes.barh(places, shares[term], left=left, height=0.72, label=label, **look)
        left += shares[term].to_numpy()
    axes.set_yticks(places, [f"K = {K}, L = {L}" for K, L in zip(rows["K"], rows["L"], strict=True)])
    totals = axes.secondary_yaxis("right")
    totals.set_yticks(places, ["∞" if np.isnan(total) else number(total) for total in rows["theorem5"]])
    totals.set_ylabel("total")
    for side in (axes, totals):
        side.tick_params(axis="y", length=0)
    axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5), xlabel="share of Theorem 5 as printed (%)")
    axes.grid(False)
    marks.add_title(figure, f"{measured.names[setting]}, n = {size(rows['n'].iloc[0])}")
    legend_below(figure)
    return figure


def rademacher(measured: TheoryResults) -> Figure:
    figure = Figure(figsize=(COLUMN_WIDTH, 3.3), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2.2, 1])
    curves = {setting: hardest_design(measured.of(setting)) for setting in measured.leading()}
    log_axes(top, pd.concat(curves.values())["n"])
    for rows in curves.values():
        name, upper = rows["class"].iloc[0], rows["rademacher_upper"]
        colour, marker, line = _CLASS_STYLES.get(name, _REGISTERED_STYLE)
        dots = {"color": colour, "marker": marker, "markerfacecolor": "white", "markersize": 3.4}
        rate = slope(rows["n"], rows["rademacher"])
        kind = "estimate" if name in ("linear", "table") else "lower estimate"
        label = f"{name}, {kind}" + ("" if np.isnan(rate) else f" ({signed(rate)})")
        bound = {
            "color": colour,
            "linestyle": line,
            "linewidth": 0.9,
            "marker": "_" if len(rows) == 1 else "",
        }
        if upper.notna().any():
            top.plot(rows["n"], upper, label=f"{name}, upper bound", **bound)
        top.plot(rows["n"], rows["rademacher"], linestyle="", label=label, **dots)
        errors = 2 * rows["rademacher_se"] / upper
        bottom.errorbar(rows["n"], rows["rademacher"] / upper, errors, linewidth=0.7, linestyle=line, **dots)
    low, high = top.get_ylim()
    top.set_ylim(low, high * (high / low) ** 0.15)  # room for the legend
    log_y_ticks(top)
    top.set_ylabel("Rademacher complexity")
    top.legend(loc="upper right", fontsize=6, handlelength=2.2, labelspacing=0.25, borderaxespad=0)
    bottom.set(xlabel="rows n", ylabel="estimate ÷ bound", ylim=(0, 1.08), yticks=[0, 0.5, 1])
    first = next(iter(curves.values())).iloc[0]
    marks.add_title(figure, f"{data_name(first)}, B = {first['B']:g}, K = {first['K']}")
    return figure


def lemma4(measured: TheoryResults, setting: int) -> Figure:
    checks = hardest_design(measured.checks[measured.checks["setting"] == setting]).sort_values("n")
    figure = Figure(figsize=(COLUMN_WIDTH, 2.3), layout="constrained")
    groups = [group for group in GROUPS if (checks["group"] == group).any()]
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    readings = {
        "lemma4": ("printed, mean", marks.PRINTED),
        "lemma4_sum": ("printed, sum", marks.PRINTED_SUM),
        "lemma4_repaired": ("repaired", marks.REPAIRED),
    }
    for axes, group in zip(panels, groups, strict=True):
        log_axes(axes, checks["n"], ticks=3)
        for claim, (label, style) in readings.items():
            rows = checks[(checks["claim"] == claim) & (checks["group"] == group)]
            root = np.sqrt(rows["n"])
            axes.plot(
                rows["n"], root * rows["bound"], label=label, marker="_" if len(rows) == 1 else "", **style
            )
        label = "supremum, 95%" if rows["kind"].iloc[0] == EXACT else "lower estimate, 95%"
        dots = {"color": "#d55e00", "marker": "o", "markersize": 2.6, "linewidth": 0.7}
        axes.plot(rows["n"], root * rows["q95"].where(rows["q95"] > 0), label=label, **dots)
        axes.set(title=group, xlabel="n")
    log_y_ticks(panels[0])
    panels[0].set_ylabel("√n × largest deviation")
    design = f"{measured.names[setting]}, K = {checks['K'].iloc[0]}, L = {checks['L'].iloc[0]}"
    marks.add_title(figure, design)
    legend_below(figure)
    return figure


def _spread(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, MOST_VALUES)).round().astype(int))


def step_blocks(measured: TheoryResults, setting: int, name: str) -> list[Block]:
    """Show the proof's steps in a figure and a table, unless the suprema are not exact or a level is 0."""
    rows = measured.of(setting)
    rows = rows[resolved(rows, "error_mean").notna() & rows["proof_steps"].notna()]
    rows = rows.loc[[min(steps.values()) > 0 for steps in rows["proof_steps"]]]
    if rows.empty:
        return []
    point = typical_size(hardest_design(rows)).iloc[0]
    heading = f"{measured.names[setting]}, K = {point['K']}, L = {point['L']}, n = {size(point['n'])}"
    caption = (
        "Where the slack goes. Each bar ends at the measured mean of one line of the printed proof, and "
        "gives its ratio to the line before. The factors multiply to Theorem 5 over the mean error. The "
        "printed contraction leaves out the groups' weights, which wrongly gives some back."
    )
    shown = rows.tail(MOST_ROWS)
    factors = np.exp(np.diff(np.log([_levels(row) for _, row in shown.iterrows()])))
    columns = {
        label.capitalize().replace(" ", "\n", 1): list(map(number, column))
        for label, column in zip(PROOF_STEPS.values(), factors.T, strict=True)
    }
    table_caption = f"{measured.names[setting]}. The factor of each step of the proof."
    return [
        FigureBlock(name, caption, partial(_waterfall, _levels(point), heading)),
        TableBlock(name, table_caption, point_keys(shown).assign(**columns), keys=3, folded="At every point"),
    ]


def _levels(point: pd.Series) -> list[float]:
    return [point["error_mean"], *(point["proof_steps"][step] for step in PROOF_STEPS)]


def _waterfall(levels: list[float], heading: str) -> Figure:
    figure, axes = column_figure(2.6)
    axes.set_xscale("log")
    beside: dict[str, Any] = {"xytext": (4, 0), "textcoords": "offset points", "va": "center", "size": 6.5}
    for place, (before, after) in enumerate(pairwise(levels), 1):
        axes.barh(
            place, abs(after - before), 0.62, min(before, after), color=_RISE if after > before else _FALL
        )
        axes.annotate(f"× {number(after / before)}", (max(before, after), place), **beside)
    axes.vlines(levels, np.arange(len(levels)), np.arange(len(levels)) + 1, color="0.3", linewidth=0.5)
    for place, level, colour in ((0, levels[0], "#0072b2"), (len(levels), levels[-1], "black")):
        axes.plot(level, place, "o", color=colour)
        axes.annotate(number(level), (level, place), **beside)
    axes.set_yticks(range(len(levels) + 1), ["mean error of cl", *PROOF_STEPS.values(), "Theorem 5"])
    span = max(max(levels) / min(levels), 10)
    axes.set(xlim=(min(levels) / span**0.06, max(levels) * span**0.25), ylim=(len(levels) + 0.5, -0.5))
    axes.set_xlabel("estimation error, or bound on it")
    axes.tick_params(axis="y", length=0)
    axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    axes.grid(False, axis="y")
    marks.add_title(figure, heading)
    return figure
