"""What the theory's figures share: the look of each quantity, and titles."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cllbench.report.style import wrapped
from theory.report.frames import error_is_estimate

# Bounds are thin lines, what only resembles one is a pale band, and measurements have markers.
PRINTED = {"color": "black", "linestyle": "-", "linewidth": 1.0}
PRINTED_SUM = {"color": "0.45", "linestyle": (0, (5, 2)), "linewidth": 0.9}
PRINTED_ESTIMATED = {"color": "0.72", "linestyle": "-", "linewidth": 3.0, "zorder": 1.9}
REPAIRED = {"color": "#7b3fa0", "linestyle": (0, (5, 1.5, 1, 1.5)), "linewidth": 1.1}
FAST_RATE = {"color": "#00875a", "linestyle": (0, (2.5, 1.2)), "linewidth": 1.2}
TAILS = {
    "offset": {"color": "#b8860b", "linestyle": "-", "linewidth": 1.1},
    "paired": {"color": "#c8102e", "linestyle": "-", "linewidth": 1.3},
}
TRIVIAL: dict[str, Any] = {"color": "0.5", "linestyle": (0, (1, 1.5)), "linewidth": 0.8}
REGISTERED_COLOURS = ("#e7298a", "#1b7f79", "#5e4fa2", "#a6761d")
PREDICTED = {"color": "#56b4e9", "linestyle": "-", "linewidth": 3.2, "alpha": 0.45}

_TITLE_WIDTH = 56


def title(text: str) -> str:
    return wrapped(text, _TITLE_WIDTH, most_lines=3)


def error_label(rows: pd.DataFrame, space: str = " ") -> str:
    return "estimation error" + (f"{space}(an estimate)" if error_is_estimate(rows) else "")


def add_title(figure: Figure, text: str) -> None:
    figure.suptitle(title(text), size=7.5)
