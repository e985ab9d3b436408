"""Bounds on trained nets: those of `cllbench bounds`, and Theorem 5 on a run's models."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cllbench.report.blocks import Block, FigureBlock, Section, TableBlock, numbered
from cllbench.report.style import (
    column_figure,
    figure_text,
    legend_below,
    log_axes,
    log_y_ticks,
    panel_figure,
    series_style,
)
from cllbench.report.text import cut_note, number, signed, size
from cllbench.study.results import Study
from theory.claims import NET_BOUNDS, TrainedNets
from theory.report import marks
from theory.report.frames import bound_rows, data_name
from theory.report.text_tables import MOST_ROWS, absence_sections, point_keys

_SETTING = ["data", "data_hash", "sensitive", "delta"]
_MOST_SETTINGS = 6
_MOST_DESIGNS = 4
_MOST_IN_TERMINAL = 32
_MOST_METHODS = 16
_MOST_DOTS = 5_000
_MOST_TRAINED_ROWS = 60
_LOOKS = {
    "paper": ("the paper's route", "black", "s"),
    "pac-bayes": ("PAC-Bayes", "#d55e00", "^"),
    "pac-bayes-learned": ("PAC-Bayes, learned prior", "#7b3fa0", "D"),
    "held-out": ("held-out rows", "#0072b2", "o"),
}
# The axis is linear up to an error of 1. Above that, each decade takes this much room.
_DECADE = 0.07
_WORDS = (
    "Each bound is on the misclassification rate, uses n rows of concealed labels in all, and is for a net "
    "of its own. The paper's route is for a net trained on P + N. PAC-Bayes is for a net with noisy weights; "
    "its prior sees none of the n rows, or is learned on half of them. The last holds a fifth of the rows "
    "out of training. Every net reads principal components of other, unlabelled rows. The test error is an "
    "estimate."
)
_TRAINED_TITLE = "Theorem 5 on trained nets"


def bound_sections(study: Study) -> list[Section]:
    rows = bound_rows(study.records)
    done, sections = rows[rows["status"] == "ok"], []
    blocks: list[str | Block] = [_WORDS]
    settings, summary = list(done.groupby(_SETTING, sort=False)), None
    for index, ((_, _, sensitive, delta), of_setting) in enumerate(settings[:_MOST_SETTINGS]):
        name = f"{data_name(of_setting.iloc[0])}, class {sensitive} sensitive, δ = {delta:g}"
        block = numbered("net_bounds", index)
        means = (
            of_setting.groupby(["model", "K", "L", "n", "bound"])[["value", "test_error"]]
            .mean()
            .reset_index()
        )
        caption = (
            f"{name}. Solid lines are bounds, and dotted ones the test errors of the same nets, as means "
            "over seeds. The shade lies above the error of a random guess. The axis is logarithmic above 1."
        )
        blocks += [
            FigureBlock(block, caption, partial(_net_bound_figure, means, name)),
            _net_bound_table(means, name, block),
        ]
        summary = summary or _net_bound_table(means, name, block, _MOST_IN_TERMINAL)
    if cut := cut_note(_MOST_SETTINGS, len(settings), "settings", "bounds.csv holds all"):
        blocks.append(cut.strip())
    if settings:
        sections.append(Section("Bounds for trained nets", blocks, summary))
    return sections + absence_sections(study, "bounds", "Nets without a bound")


def _net_bound_table(means: pd.DataFrame, name: str, block: str, most: int = MOST_ROWS) -> TableBlock:
    wide = means.pivot(index=["model", "K", "L", "n"], columns="bound").tail(most)
    keys = wide.index.to_frame()
    cells = point_keys(keys)
    cells.insert(0, "Model", keys["model"].tolist())
    for bound in NET_BOUNDS:
        pairs = zip(wide["value", bound], wide["test_error", bound], strict=True)
        texts = [f"{number(value)} ({error:.3f})" for value, error in pairs]
        cells[bound.replace("-learned", "-\nlearned")] = texts
    caption = f"{name}. Each bound, with its net's test error in brackets; means over seeds."
    return TableBlock(block, caption, cells, keys=4)


def _height(values: pd.Series) -> pd.Series:
    return values.clip(upper=1) + _DECADE * np.log10(values.clip(lower=1))


def _net_bound_figure(means: pd.DataFrame, name: str) -> Figure:
    designs = means[["K", "L"]].drop_duplicates().sort_values(["K", "L"], ascending=[False, True])
    designs, models = designs.to_numpy()[:_MOST_DESIGNS], means["model"].unique()
    columns = len(designs) if len(designs) > 1 else len(models)
    figure, panels = panel_figure(len(models) * len(designs), columns=columns, panel_height=2.4, sharey=True)
    decades = int(np.ceil(np.log10(max(means["value"].max(), 10))))
    ticks = pd.Series([0, 0.25, 0.5, 0.75, 1, *10.0 ** np.arange(2, decades + 1, 2)])
    top = 1 + _DECADE * (decades + 0.3)
    for axes, (model, K, L) in zip(panels, [(m, *design) for m in models for design in designs], strict=True):
        in_panel = means[(means["model"] == model) & (means["K"] == K) & (means["L"] == L)]
        log_axes(axes, in_panel["n"] if len(in_panel) else means["n"], ticks=3)
        axes.set(yscale="linear", ylim=(0, top), title=f"{model}, K = {K}, L = {L}", xlabel="rows n")
        axes.set_yticks(_height(ticks), [f"{tick:g}" if tick <= 1 else size(tick) for tick in ticks])
        axes.axhspan(K / (K + 1), top, color="0.93", linewidth=0, zorder=0)
        for bound, (label, colour, marker) in _LOOKS.items():
            curve = in_panel[in_panel["bound"] == bound]
            look: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 3}
            axes.plot(curve["n"], _height(curve["value"]), label=label, **look)
            axes.plot(curve["n"], curve["test_error"], linestyle=":", markerfacecolor="white", **look)
    panels[-1].plot(
        [], [], "o:", color="0.4", markerfacecolor="white", markersize=3, label="its net's test error"
    )
    for axes in panels[::columns]:
        axes.set_ylabel("misclassification rate")
    marks.add_title(figure, name)
    legend_below(figure)
    return figure


def rank_correlation(rows: pd.DataFrame, column: str) -> float:
    """Return Spearman's correlation of a column with the gap."""
    if min(rows[column].nunique(), rows["gap"].nunique()) < 2 or len(rows) < 3:
        return math.nan
    return float(rows[column].rank().corr(rows["gap"].rank()))


def trained_section(trained: TrainedNets) -> Section:
    rows, cells, delta = trained
    if rows.empty:
        return Section(
            _TRAINED_TITLE,
            [
                "No run has a finite bound: it needs a one-vs-rest method, linear or mlp, the paper's design "
                "and no empty group."
            ],
        )
    caption = (
        f"A diagnostic, not a bound: the norms are read after training. Each mark is one selected model. Its "
        f"gap is the distance between P + N on its training rows and the one-vs-rest risk on the test rows. "
        f"Theorem 5 is as printed, under the mean reading, at δ = {delta:g}. {len(rows):,} of "
        f"{cells:,} cells have both; a softmax method has no such risk. The legend gives each method's rank "
        "correlation."
    )
    return Section(
        _TRAINED_TITLE,
        [FigureBlock("trained_nets", caption, lambda: _trained_figure(rows)), _trained_table(rows)],
    )


def _trained_table(rows: pd.DataFrame) -> TableBlock:
    alike = list(rows.groupby(["data", "model", "method", "risk_phi"], sort=False))[:_MOST_TRAINED_ROWS]
    cells = [
        {
            **dict(zip(("Data", "Model", "Method", "φ"), key, strict=True)),
            "Runs": f"{len(runs):,}",
            "Rank correlation\nwith the bound": signed(rank_correlation(runs, "bound")),
            "Rank correlation\nwith K/(L·n)": signed(rank_correlation(runs, "scarcity")),
            "Median\nbound ÷ gap": number((runs["bound"] / runs["gap"]).median()),
        }
        for key, runs in alike
    ]
    caption = (
        "Does the bound order the runs as their gaps do? Spearman's correlation across K, L, n and seeds. "
        "K/(L·n) needs no norms, so it is the figure to beat."
    )
    return TableBlock("trained_nets", caption, pd.DataFrame(cells), keys=4)


def _trained_figure(rows: pd.DataFrame) -> Figure:
    figure, axes = column_figure(2.7)
    axes.set(
        xscale="log", yscale="log", xlabel="Theorem 5 at the trained norms", ylabel="|test − training| risk"
    )
    for place, (method, runs) in enumerate(list(rows.groupby("method", sort=False))[:_MOST_METHODS]):
        label = f"{figure_text(str(method)[:24])} ({signed(rank_correlation(runs, 'bound'))})"
        dots = runs.iloc[:: math.ceil(len(rows) / _MOST_DOTS)]
        style: dict[str, Any] = series_style(method, place=place) | {
            "linestyle": "",
            "markersize": 2.6,
            "markeredgewidth": 0.5,
        }
        axes.plot(dots["bound"], dots["gap"], label=label, alpha=0.8, **style)
    log_y_ticks(axes)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    # Out to whole powers of ten, so that even a narrow range has labelled ticks.
    low, high = map(math.log10, axes.get_xlim())
    axes.set_xlim(10.0 ** math.floor(low), 10.0 ** math.ceil(high))
    axes.set_title("A diagnostic, not a bound")
    legend_below(figure)
    return figure
