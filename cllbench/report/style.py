"""The look that every figure shares: sizes for a paper, a style for each method, ticks and safe text."""

import colorsys
import math
import random
import textwrap
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from cllbench.identity import derived_seed
from cllbench.report.text import number, power_of_ten, size

COLUMN_WIDTH = 3.4  # inches: one column of a two-column paper
PAGE_WIDTH = 7.0

_FONT = "DejaVu Sans"  # ships with matplotlib
_RC = {
    "font.family": _FONT,
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "figure.labelsize": 7.5,
    "figure.titlesize": 8.5,
    "legend.fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titley": 1.0,  # a fixed place is quicker to draw
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.8,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}

# Colour, line, marker, filled. No two share a marker and its fill, so greyscale keeps them apart.
_METHODS: dict[str, tuple[Any, ...]] = {
    "cl": ("#0072b2", "-", "o", True),
    "cl-relu": ("#3a9fd8", "--", "s", True),
    "cl-abs": ("#1b2f8a", "-.", "^", True),
    "cl-released": ("#d55e00", "--", "o", False),
    "cl-released-abs": ("#e69f00", "-.", "^", False),
    "naive": ("#777777", ":", "x", True),
    "answered-only": ("#8c6d4f", ":", "+", True),
    "nnpu": ("#7b3fa0", "--", "v", True),
    "nrpr": ("#cc79a7", "-.", "v", False),
    "area": ("#9a9a1e", ":", "s", False),
    "forward": ("#17a5a5", "--", "D", False),
    "likelihood": ("#00875a", "-", "D", True),
    "proden": ("#66a61e", "-.", "P", True),
    "cllbench": ("#c8102e", "-", "*", True),
    "supervised": ("#000000", (0, (5, 2)), "_", True),
}
# Dark enough to show on white, at any hue.
_SPARE_SATURATIONS, _SPARE_BRIGHTNESSES = (0.6, 0.95), (0.45, 0.62, 0.8)
_SPARE_LINES = ("-", "--", "-.", ":")
_SPARE_MARKERS = ("<", ">", "p", "h", "X", "d")


def paper_style() -> AbstractContextManager[None]:
    """Return the settings under which every figure is drawn and saved, whatever the user's matplotlibrc."""
    return matplotlib.style.context(["default", _RC])


def column_figure(height: float = 2.6) -> tuple[Figure, Axes]:
    """Make a figure of one panel, as wide as a paper's column."""
    figure, (axes,) = panel_figure(1, panel_height=height)
    return figure, axes


def panel_figure(
    count: int,
    *,
    columns: int | None = None,
    panel_height: float = 2.2,
    sharex: bool = False,
    sharey: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Lay out `count` panels in rows of `columns`: as wide as a column if one abreast, else as a page."""
    columns = min(count, columns or (2 if count == 4 else 3))
    rows = math.ceil(count / columns)
    width = COLUMN_WIDTH if columns == 1 else PAGE_WIDTH
    figure = Figure(figsize=(width, rows * panel_height), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=sharex, sharey=sharey, squeeze=False).ravel().tolist()
    for index in range(count, len(grid)):
        grid[index].remove()
        grid[index - columns].tick_params(labelbottom=True)
    return figure, grid[:count]


def label_edges(figure: Figure, panels: list[Axes], x: str, y: str) -> None:
    """Name the axes along the left and the bottom of a grid of panels."""
    columns = figure.axes[0].get_gridspec().ncols  # type: ignore[union-attr]
    for axes in panels[::columns]:
        axes.set_ylabel(y)
    for axes in panels[-columns:]:
        axes.set_xlabel(x)


def tick_at(axes: Axes, values: Any, label: Callable[[float], str] = "{:,.0f}".format, most: int = 7) -> None:
    """Put x ticks at `values`, from the largest down, and leave out any that would stand too close."""
    values = np.unique(values)
    places = axes.xaxis.get_transform().transform(values).ravel()
    # The allowance is for rounding, so that evenly spaced values keep even ticks.
    least_gap = np.ptp(places) / (most - 1) * (1 - 1e-9)
    kept = [len(values) - 1]
    for index in reversed(range(len(values) - 1)):
        if places[kept[-1]] - places[index] >= least_gap:
            kept.append(index)
    axes.set_xticks(values[kept], [label(value) for value in values[kept]])
    axes.xaxis.set_minor_locator(NullLocator())


def log_axes(axes: Axes, n: Any, *, ticks: int = 6) -> None:
    """Make both axes logarithmic, with the sizes `n` along the bottom. Call it before plotting."""
    axes.set(xscale="log", yscale="log")
    least, most = float(np.min(n)), float(np.max(n))
    margin = max((most / least) ** 0.03, 1.3)
    axes.set_xlim(least / margin, most * margin)
    decades = np.arange(math.ceil(math.log10(least)), math.floor(math.log10(most)) + 1)
    tick_at(axes, 10.0**decades if len(decades) > 1 else [least, most], size, ticks)


def log_y_ticks(axes: Axes, label: Callable[[float], str] = number) -> None:
    """Label a logarithmic y axis plainly, however many decades it spans. Call it after plotting."""
    low, high = axes.get_ylim()
    axes.yaxis.set_minor_locator(NullLocator())
    if high / low < 300:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(lambda value, _: label(value))
    else:
        axes.yaxis.set_major_locator(LogLocator(numticks=9))
        axes.yaxis.set_major_formatter(lambda value, _: power_of_ten(value))


def legend_below(figure: Figure, order: Sequence[str] = ()) -> None:
    """Add one legend for all panels' labelled series, those in `order` first. The figure grows to fit."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    entries = {label: entries[label] for label in order if label in entries} | entries
    if not entries:
        return
    width, height = figure.get_size_inches()
    entry_width = 0.55 + 0.055 * max(len(line) for label in entries for line in label.splitlines())
    rows = math.ceil(len(entries) / max(1, int(width / entry_width)))
    figure.set_size_inches(width, height + 0.1 + 0.15 * rows)
    figure.legend(
        entries.values(),
        entries.keys(),
        loc="outside lower center",
        ncols=math.ceil(len(entries) / rows),
        columnspacing=1.2,
    )


def series_style(method: str, variant: int = 0, place: int = 0) -> dict[str, Any]:
    """Return keywords for `Axes.plot`. The colour follows from the name, so it is the same in every report.

    A method's later variants, and methods outside `_METHODS`, get a line and a marker by their `place` among
    the report's series, so that no two look alike.
    """
    colour = _METHODS[method][0] if method in _METHODS else _colour_of(method)
    if method in _METHODS and not variant:
        line, marker, filled = _METHODS[method][1:]
    else:
        line, marker = _SPARE_LINES[place % len(_SPARE_LINES)], _SPARE_MARKERS[place % len(_SPARE_MARKERS)]
        filled = place % 12 < 6
    fill = colour if filled else "white"
    return {"color": colour, "linestyle": line, "marker": marker, "markerfacecolor": fill}


def _colour_of(name: str) -> str:
    draw = random.Random(derived_seed("colour", name))
    tone = draw.random(), draw.choice(_SPARE_SATURATIONS), draw.choice(_SPARE_BRIGHTNESSES)
    return to_hex(colorsys.hsv_to_rgb(*tone))


def figure_text(text: object) -> str:
    """Escape a user's text, so that matplotlib shows it literally. A missing glyph is spelled [U+732B]."""
    shown = "".join(c if c.isprintable() and ord(c) in _glyphs() else f"[U+{ord(c):04X}]" for c in str(text))
    # A legend drops a label that starts with an underscore.
    return (" " if shown.startswith("_") else "") + shown.replace("$", r"\$")


def wrapped(text: str, width: int = 36, most_lines: int = 4) -> str:
    """Wrap `figure_text` into lines that never break inside `K = 9`."""
    lines = textwrap.wrap(text.replace(" = ", "\0=\0"), width, max_lines=most_lines, placeholder=" …")
    return "\n".join(figure_text(line.replace("\0", " ")) for line in lines)


@cache
def _glyphs() -> frozenset[int]:
    path = f"{mpl.get_data_path()}/fonts/ttf/DejaVuSans.ttf"
    return frozenset(font_manager.get_font(path).get_charmap())


def write_cells(axes: Axes, shades: np.ndarray, texts: np.ndarray, font_size: float = 6.5) -> None:
    """Write `texts` on a heat map whose `shades` run from 0, light, to 1, dark."""
    for (row, column), text in np.ndenumerate(texts):
        if text:
            colour = "white" if shades[row, column] > 0.6 else "black"
            axes.text(
                column, row, text, ha="center", va="center", size=font_size, color=colour, in_layout=False
            )
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
