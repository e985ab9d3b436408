"""Estimates and their intervals, drawn one a row."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cllbench import limits
from cllbench.files import atomic_file
from cllbench.messages import say
from cllbench.survey.sampling import Estimate

_MOST_ROWS = 120
_LONGEST_NAME = 36


def check_rows(count: int) -> None:
    limits.require_at_most("rows in --figure", count, _MOST_ROWS)


def draw(
    path: Path, names: Sequence[str], panels: Mapping[str, Estimate], axis: str, *, ratios: bool = False
) -> None:
    """Draw a panel for each title, with a row for each name. NaN is marked as not pinned down."""
    # Matplotlib is slow to load, and most runs draw nothing.
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    from cllbench.report.style import figure_text, panel_figure, paper_style

    def short(name: str) -> str:
        return figure_text(
            name if len(name) <= _LONGEST_NAME else f"{name[:12]}…{name[13 - _LONGEST_NAME :]}"
        )

    places = np.arange(len(names))
    with paper_style():
        figure, grid = panel_figure(
            len(panels), panel_height=0.75 + 0.2 * len(names), sharex=True, sharey=True
        )
        for axes, (title, (value, lower, upper)) in zip(grid, panels.items(), strict=True):
            axes.errorbar(
                value, places, xerr=[value - lower, upper - value], fmt="o", capsize=2, clip_on=False
            )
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
        if not ratios:
            grid[0].set_xlim(left=0)
        figure.supxlabel(axis)
        with atomic_file(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower())
    say(f"wrote {path}")
