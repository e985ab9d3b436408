"""Estimators side by side: each one's price in rows, and the one-sample estimate of cl's error."""

from functools import partial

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
from cllbench.report.text import number
from theory.report import marks
from theory.report.frames import TheoryResults, resolved
from theory.report.prices import has_true_labels, priced
from theory.report.text_tables import MOST_ROWS, point_keys

_MOST_DESIGNS = 3
_FAIRNESS = (
    "From answers alone, the paper's P + N is the only unbiased estimate of the risk. cl-guided gains "
    "because it also reads the shown sets: it fits label vectors whose guide model was trained on some of "
    "the n rows. cl-relu minimises P + max(0, N), and supervised sees the true labels. A method with another "
    "loss, such as likelihood, has its error measured in that loss, and is priced against the same loss on "
    "true labels. So prices compare across losses, and errors do not."
)


def price_sections(measured: TheoryResults) -> list[Section]:
    settings = [s for s in measured.leading() if has_true_labels(measured.all_methods(s))]
    blocks: list[str | Block] = [_FAIRNESS]
    for index, setting in enumerate(settings):
        rows, name = priced(measured.all_methods(setting)), measured.names[setting]
        caption = (
            f"{name}. Above, each estimator's mean error. Below, its price: n over the rows with which "
            "true labels give the same error. It is read between the grid's sizes, and never beyond."
        )
        block = numbered("estimators", index)
        blocks += [FigureBlock(block, caption, partial(_price_figure, rows, name)), _table(rows, name, block)]
    return [Section("Is the paper's estimator the best possible?", blocks)] if settings else []


def one_sample_blocks(measured: TheoryResults) -> list[FigureBlock]:
    for setting in range(len(measured.names)):
        cl = measured.of(setting)
        cl = cl[cl["refit_estimate"].notna() & resolved(cl, "error_mean").notna()]
        if len(cl):
            caption = (
                "The estimate of cl's error from one sample, with no true label, over the mean error. "
                "It is a bootstrap, not a bound. Marks are means over the repeats, ± two standard errors of "
                "the estimate."
            )
            return [FigureBlock("one_sample", caption, partial(_one_sample, cl, measured.names[setting]))]
    return []


def _largest_K(rows: pd.DataFrame) -> list[tuple[tuple[int, int], pd.DataFrame]]:
    return list(rows[rows["K"] == rows["K"].max()].groupby(["K", "L"]))[:_MOST_DESIGNS]


def _price_figure(rows: pd.DataFrame, name: str) -> Figure:
    designs = _largest_K(rows)
    figure, panels = panel_figure(2 * len(designs), columns=len(designs), panel_height=1.9, sharex=True)
    for top, bottom, ((K, L), design) in zip(panels, panels[len(designs) :], designs, strict=False):
        for axes, column in ((top, "error"), (bottom, "price")):
            log_axes(axes, rows["n"])
            for place, (method, curve) in enumerate(design.groupby("method", sort=False)):
                axes.plot(
                    curve["n"], curve[column], label=figure_text(method), **series_style(method, place=place)
                )
            known = rows.loc[rows["K"] == K, column].dropna()
            axes.set_ylim(*((known.min() / 1.5, known.max() * 1.5) if len(known) else (1, 10)))
            log_y_ticks(axes)
        top.set_title(f"K = {K}, L = {L}")
        bottom.set_xlabel("training rows n")
    panels[0].set_ylabel(marks.error_label(rows, "\n"))
    panels[len(designs)].set_ylabel("rows ÷ rows\nwith true labels")
    marks.add_title(figure, name)
    legend_below(figure)
    return figure


def _table(rows: pd.DataFrame, name: str, block: str) -> TableBlock:
    wide = rows.pivot(index=["K", "L", "n"], columns="method", values=["error", "price"]).tail(MOST_ROWS)
    methods = rows["method"].unique()
    columns = {f"Error of\n{method}": wide["error", method] for method in methods}
    columns |= {f"Price of\n{method}": wide["price", method] for method in methods if method != "supervised"}
    cells = {label: list(map(number, values)) for label, values in columns.items()}
    caption = (
        f"{name}. Mean errors, and prices in rows against true labels. A price is missing where true labels "
        "reach that error outside the grid's sizes, so add a smaller n."
    )
    return TableBlock(block, caption, point_keys(wide.index.to_frame()).assign(**cells), keys=3)


def _one_sample(cl: pd.DataFrame, name: str) -> Figure:
    figure, axes = column_figure(2.0)
    log_axes(axes, cl["n"])
    axes.set(
        yscale="linear", xlabel="training rows n", ylabel="estimate ÷ mean error", title=marks.title(name)
    )
    axes.axhline(1, **marks.TRIVIAL)
    for ((K, L), design), marker in zip(_largest_K(cl), "os^", strict=False):
        ratio, spread = (design[column] / design["error_mean"] for column in ("refit_estimate", "refit_se"))
        axes.errorbar(
            design["n"], ratio, 2 * spread.fillna(0), marker=marker, linewidth=0.8, label=f"K = {K}, L = {L}"
        )
    axes.set_ylim(0, max(1.5, axes.get_ylim()[1]))
    axes.legend(loc="lower right")
    return figure
