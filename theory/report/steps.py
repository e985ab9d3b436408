"""Where the slack goes: from the measured error up to Theorem 5, one factor for each step of its proof."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cllbench.document.blocks import FigureBlock, TableBlock
from cllbench.document.style import column_figure
from theory.names import PROOF_STEPS
from theory.report import marks
from theory.report.anatomy import typical_size
from theory.report.frames import Measured, hardest_design, resolved
from theory.report.text_tables import MOST_ROWS, point_keys

_RISE, _FALL = "#d55e00", "#00875a"


def step_blocks(measured: Measured, setting: int, name: str) -> list[FigureBlock | TableBlock]:
    """Nothing where the suprema are not exact, or a level is 0."""
    rows = measured.of(setting)
    rows = rows[resolved(rows, "error_mean").notna() & rows["proof_steps"].notna()]
    rows = rows.loc[[min(steps.values()) > 0 for steps in rows["proof_steps"]]]
    if rows.empty:
        return []
    point = typical_size(hardest_design(rows)).iloc[0]
    heading = f"{measured.names[setting]}, K = {point['K']}, L = {point['L']}, n = {marks.size(point['n'])}"
    caption = (
        "Where the slack goes. Each bar ends at the measured mean of one line of the printed proof, and "
        "gives its ratio to the line before. The factors multiply to Theorem 5 over the mean error. The "
        "printed contraction leaves out the groups' weights, which wrongly gives some back."
    )
    shown = rows.tail(MOST_ROWS)
    factors = np.exp(np.diff(np.log([_levels(row) for _, row in shown.iterrows()])))
    columns = {
        label.capitalize().replace(" ", "\n", 1): list(map(marks.number, column))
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
        axes.annotate(f"× {marks.number(after / before)}", (max(before, after), place), **beside)
    axes.vlines(levels, np.arange(len(levels)), np.arange(len(levels)) + 1, color="0.3", linewidth=0.5)
    for place, level, colour in ((0, levels[0], "#0072b2"), (len(levels), levels[-1], "black")):
        axes.plot(level, place, "o", color=colour)
        axes.annotate(marks.number(level), (level, place), **beside)
    axes.set_yticks(range(len(levels) + 1), ["mean error of cl", *PROOF_STEPS.values(), "Theorem 5"])
    span = max(max(levels) / min(levels), 10)
    axes.set(xlim=(min(levels) / span**0.06, max(levels) * span**0.25), ylim=(len(levels) + 0.5, -0.5))
    axes.set_xlabel("estimation error, or bound on it")
    axes.tick_params(axis="y", length=0)
    axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    axes.grid(False, axis="y")
    figure.suptitle(marks.title(heading), size=7.5)
    return figure
