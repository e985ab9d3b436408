"""A survey's figures. Matplotlib is slow to load, so it is imported only when one is drawn."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.files import atomic_file
from cllbench.report.blocks import FigureBlock
from cllbench.report.survey.estimates import Odds, Shares
from cllbench.report.survey.words import Blocks, as_given, assumed, level

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cllbench.survey.screening import Screening
    from cllbench.survey.sheets import Sheet

_MOST_ROWS, _MOST_PANELS, _LONGEST_NAME = 120, 6, 48
_SHARE, _RATIO = ["share", "lower", "upper"], ["odds_ratio", "lower", "upper"]
_MOST_CURVES, _MOST_POINTS = 6, 1000


def check_rows(count: int) -> None:
    limits.require_at_most("rows in --figure", count, _MOST_ROWS)


def save_figure(path: Path, figure: FigureBlock) -> None:
    from cllbench.report.style import paper_style

    with paper_style(), atomic_file(path) as file:
        figure.draw().savefig(file, format=path.suffix[1:].lower())


def if_it_fits(result: Shares | Odds) -> Blocks:
    rows, figure = figure_of(result)
    return [figure] if rows <= _MOST_ROWS else []


def figure_of(result: Shares | Odds) -> tuple[int, FigureBlock]:
    """Return the figure, and how many rows it has."""
    sheet, frame, classes = result.sheet, result.assumed, result.sheet.classes
    if isinstance(result, Odds):
        ratios = frame[_RATIO].where(frame["pinned_down"]).to_numpy().T
        axis = f"odds ratio, with its approximate {level(sheet)} interval"
        footnote = _footnote(sheet, frame["n"].iloc[0])
        draw = partial(_draw, list(frame["term"]), {classes.sensitive: ratios}, axis, footnote, ratios=True)
        return len(frame), FigureBlock("odds_ratios", "A ratio above 1 goes with higher odds.", draw)
    axis = f"share (%), with its {frame['interval'].iloc[0]} {level(sheet)} interval"
    if result.groups.rows:
        drawn = [classes.sensitive, *(classes.labels if classes.K < _MOST_PANELS else ())]
        panels = {name: _percents(frame[frame["class"] == name]) for name in drawn}
        sizes = result.sensitive(frame)[["group", "n"]].to_numpy()
        names = [f"{result.groups.name(group)} (n = {n:,})" for group, n in sizes]
        name, caption = "groups", "The shares in each group."
    else:
        names = [classes.sensitive, *classes.labels]
        panels = {"": 100 * np.roll(sheet.shares, 1, axis=1)}
        name, caption = "shares", "The share of each class."
    draw = partial(_draw, names, panels, axis, _footnote(sheet, frame["n"].iloc[0]))
    return len(names), FigureBlock(name, caption, draw)


def untrue_figure(shares: Shares) -> FigureBlock:
    sheet = shares.sheet
    whole = pd.concat([shares.sensitive(frame).iloc[:1] for frame in shares.results.values()])
    names = [
        ", ".join(f"{as_given(round(rate, 4))} {name}" for name, rate in rates._asdict().items() if rate)
        or "no errors"
        for rates in shares.results
    ]
    names[0] = f"{names[0]} (assumed)" if any(sheet.options.rates[0]) else "as assumed"
    axis = f"share of {sheet.classes.sensitive} (%), with its {level(sheet)} interval"
    footnote = f"n = {whole['n'].iloc[0]:,}. Assumes one class a person, and each row's rates."
    caption = "Each row corrects the estimate for its rates."
    if (whole["upper"] == 0).any():
        caption += " A row at 0 with no interval has rates that the answers speak against."
    return FigureBlock(
        "untrue_answers", caption, partial(_draw, names, {"": _percents(whole)}, axis, footnote)
    )


def _percents(frame: pd.DataFrame) -> np.ndarray:
    return 100 * frame[_SHARE].to_numpy().T


def _footnote(sheet: "Sheet", n: int) -> str:
    return f"n = {n:,}. Assumes one class a person, and that {assumed(sheet)}."


def _draw(
    names: Sequence[str], panels: Mapping[str, np.ndarray], axis: str, footnote: str, *, ratios: bool = False
) -> "Figure":
    """Draw a panel for each title, with a row for each name.

    A panel has the values, the lower ends and the upper ends. NaN is marked as not pinned down.
    """
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    from cllbench.report.style import figure_text, panel_figure, wrapped

    def short(name: str) -> str:
        return figure_text(
            name if len(name) <= _LONGEST_NAME else f"{name[:20]}…{name[21 - _LONGEST_NAME :]}"
        )

    places = np.arange(len(names))
    figure, grid = panel_figure(len(panels), panel_height=0.95 + 0.2 * len(names), sharey=True)
    figure.set_figwidth(max(figure.get_figwidth(), 5.5))
    for axes, (title, (value, lower, upper)) in zip(grid, panels.items(), strict=True):
        axes.errorbar(value, places, xerr=[value - lower, upper - value], fmt="o", capsize=2, clip_on=False)
        axes.set(title=short(title), ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(places, list(map(short, names)))
        for place in places[np.isnan(value)]:
            axes.text(0.02, place, "not pinned down", transform=axes.get_yaxis_transform(), va="center")
        if ratios:
            axes.axvline(1, color="0.4", linewidth=0.7, zorder=1)
            axes.set_xscale("log")
            left, right = axes.get_xlim()
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if right < 100 * left else (1,)))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.set_xlim(left=0)
    figure.supxlabel(f"{figure_text(axis)}\n{wrapped(footnote, 95)}")
    return figure


def screening_figure(sheet: "Sheet", found: "Screening") -> FigureBlock:
    caption = (
        "The curves are smoothed, which flatters them where the rows are few. The marks are the "
        "thresholds' unsmoothed estimates."
    )
    caption += " The groups are too many to draw." if len(found.groups) > _MOST_CURVES else ""
    return FigureBlock("screening", caption, partial(_draw_screening, found, _footnote(sheet, found.n)))


def _draw_screening(found: "Screening", footnote: str) -> "Figure":
    from cllbench.report.style import figure_text, panel_figure, wrapped

    figure, (roc, precision, *calibration) = panel_figure(
        3 if len(found.calibration) else 2, panel_height=2.7
    )
    groups = found.groups if len(found.groups) <= _MOST_CURVES else {}
    for name, part in {"all": found, **{f"{figure_text(n[:20])} ": p for n, p in groups.items()}}.items():
        curve = part.curve.iloc[np.unique(np.linspace(0, len(part.curve) - 1, _MOST_POINTS).astype(int))]
        look = {"color": "black", "zorder": 3} if part is found else {"linewidth": 0.8}
        roc.plot([0, *curve["false_positive_rate"]], [0, *curve["recall"]], label=name, **look)
        precision.plot(
            [0, *curve["recall"]],
            curve["precision"].iloc[np.r_[0, : len(curve)]],
            drawstyle="steps-pre",
            **look,
        )
    for point, marker in zip(found.points.itertuples(), "osD", strict=False):
        mark: dict[str, Any] = {
            "marker": marker,
            "color": "#c8102e",
            "linestyle": "",
            "clip_on": False,
            "zorder": 4,
        }
        roc.plot(1 - point.specificity, point.recall, label=point.rule, **mark)
        precision.plot(point.recall, point.precision, **mark)
    roc.plot([0, 1], [0, 1], ":", color="0.5")
    precision.axhline(found.share, linestyle=":", color="0.5")
    roc.set(xlabel="share of the others flagged", ylabel="recall", xlim=(0, 1), ylim=(0, 1.01))
    precision.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.01))
    roc.legend(loc="lower right", handlelength=1.5)
    for axes in calibration:
        score, share, lower, upper = found.calibration[["score", *_SHARE]].to_numpy(float).T
        axes.errorbar(score, share, [share - lower, upper - share], fmt="o", capsize=2, color="black")
        axes.axline((0, 0), slope=1, linestyle=":", color="0.5")
        axes.set(xlabel="mean score", ylabel="sensitive share", xlim=(0, None), ylim=(0, None))
    figure.supxlabel(
        wrapped(f"{footnote} A useless score would follow the dotted lines of the two curves.", 120)
    )
    return figure
