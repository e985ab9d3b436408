"""What the theory's figures and tables share: the look of each quantity, numbers as text, and axes."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from cllbench.report.blocks import ABSENT
from cllbench.report.style import wrapped
from theory.claims import ESTIMATE

# Bounds are thin lines, what only resembles one is a pale band, and measurements have markers.
PRINTED = {"color": "black", "linestyle": "-", "linewidth": 1.0}
PRINTED_SUM = {"color": "0.45", "linestyle": (0, (5, 2)), "linewidth": 0.9}
PRINTED_ESTIMATED = {"color": "0.72", "linestyle": "-", "linewidth": 3.0, "zorder": 1.9}
REPAIRED = {"color": "#7b3fa0", "linestyle": (0, (5, 1.5, 1, 1.5)), "linewidth": 1.1}
FAST_RATE = {"color": "#00875a", "linestyle": (0, (2.5, 1.2)), "linewidth": 1.2}
OFFSET = {"color": "#c8102e", "linestyle": "-", "linewidth": 1.3}
TRIVIAL: dict[str, Any] = {"color": "0.5", "linestyle": (0, (1, 1.5)), "linewidth": 0.8}
OWN_COLOURS = ("#e7298a", "#a6761d", "#1b7f79", "#5e4fa2")
PREDICTED = {"color": "#56b4e9", "linestyle": "-", "linewidth": 3.2, "alpha": 0.45}

_RAISED = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")
_TITLE_WIDTH = 56


def number(value: float) -> str:
    """Three digits."""
    if math.isnan(value):
        return ABSENT
    if value == 0 or 1e-3 <= abs(value) < 999_500:
        return f"{float(f'{value:.3g}'):,g}".replace("-", "−")
    mantissa, exponent = f"{value:.2e}".split("e")
    return f"{mantissa}e{int(exponent)}".replace("-", "−")


def size(n: float) -> str:
    """10⁶, or 1,797."""
    exponent = round(math.log10(n))
    return f"10{str(exponent).translate(_RAISED)}" if exponent > 1 and n == 10**exponent else f"{n:,.0f}"


def signed(value: float) -> str:
    # Adding zero turns -0.0 into 0.0.
    return ABSENT if math.isnan(value) else f"{round(value, 2) + 0.0:.2f}".replace("-", "−")


def title(text: str) -> str:
    return wrapped(text, _TITLE_WIDTH, most_lines=3)


def error_label(rows: pd.DataFrame) -> str:
    return "estimation error" + " (an estimate)" * bool((rows["error_kind"] == ESTIMATE).any())


def log_axes(axes: Axes, n: Any, *, ticks: int = 6) -> None:
    """Both axes in logarithms, with n along the bottom. Call it before plotting."""
    axes.set(xscale="log", yscale="log")
    least, most = float(np.min(n)), float(np.max(n))
    margin = max((most / least) ** 0.03, 1.3)
    axes.set_xlim(least / margin, most * margin)
    decades = np.arange(math.ceil(math.log10(least)), math.floor(math.log10(most)) + 1)
    places = 10.0**decades if len(decades) > 1 else np.unique([least, most])
    places = places[::-1][:: math.ceil(len(places) / ticks)]
    axes.set_xticks(places, [size(place) for place in places])
    axes.xaxis.set_minor_locator(NullLocator())


def decade_ticks(axes: Axes) -> None:
    """Label the y axis plainly, however few or many decades it spans. Call it after plotting."""
    low, high = axes.get_ylim()
    axes.yaxis.set_minor_locator(NullLocator())
    if high / low < 300:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(lambda value, _: number(value))
    else:
        axes.yaxis.set_major_locator(LogLocator(numticks=9))
        axes.yaxis.set_major_formatter(lambda value, _: _power(value))


def _power(value: float) -> str:
    exponent = round(math.log10(value))
    return {0: "1", 1: "10"}.get(exponent, f"10{str(exponent).translate(_RAISED)}")
