"""A survey's page for a client, and its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.tables.writer import csv_text
from cllbench.errors import InputError
from cllbench.files import atomic_file
from cllbench.report.blocks import PAGE, FigureBlock, Section, TableBlock
from cllbench.survey import views
from cllbench.survey.estimates import Estimate
from cllbench.survey.sheets import Sheet
from cllbench.survey.views import Blocks, Odds, Shares, count, interval, joined, level, percent, table
from cllbench.version import VERSION

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS, _MOST_PANELS, _LONGEST_NAME = 120, 6, 48
_TABLES = ("shares.csv", "differences.csv", "odds_ratios.csv")
_SHARE, _RATIO = ["share", "lower", "upper"], ["odds_ratio", "lower", "upper"]


def check_folder(folder: Path, sheet: Path | None) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file; name a folder for the report")
    if (folder / "provenance.json").exists():
        raise InputError(f"{folder} holds the report on a benchmark; name another folder")
    if sheet and sheet.resolve() in [(folder / name).resolve() for name in _TABLES]:
        raise InputError(f"the report would overwrite the input {sheet}; name another folder")


def write(
    folder: Path, shares: Shares, differences: pd.DataFrame, odds: Odds | None, warnings: Sequence[str]
) -> Path:
    # Matplotlib is slow to load, and most commands draw nothing.
    from cllbench.report.page import report_files
    from cllbench.report.publishing import ReportFolder

    sheet, sensitive = shares.sheet, shares.sheet.classes.sensitive
    untrue = [_untrue_figure(shares), *views.untrue_share_blocks(shares)]
    parts = {
        f"The share of {sensitive}": _headline(shares),
        "Groups": shares.groups.rows and [*_if_it_fits(shares), *views.group_blocks(shares, differences)],
        "Odds ratios": odds and [*_if_it_fits(odds), *views.odds_blocks(odds)],
        "If some answers are untrue": untrue + (views.untrue_odds_blocks(odds) if odds else []),
        "The design, and what it protects": _design_blocks(sheet),
        "Who responded": _response_blocks(sheet),
        "Checks": _check_blocks(sheet, bool(shares.groups.rows or odds), warnings),
        "Methods": [_methods(shares, odds)],
    }
    sections = [Section(title, list(map(_for_page, blocks))) for title, blocks in parts.items() if blocks]
    frames = shares.frame(), differences, odds.frame() if odds else pd.DataFrame()
    tables = {name: csv_text(frame) for name, frame in zip(_TABLES, frames, strict=True) if len(frame)}
    files = ReportFolder(folder)
    files.write(report_files(f"Survey report: {sensitive}", sections) | tables)
    files.remove_stale()
    return folder / PAGE


def _for_page(block: str | TableBlock | FigureBlock) -> str | TableBlock | FigureBlock:
    """In a terminal a caption leads into its table with a colon."""
    if isinstance(block, TableBlock) and block.caption.endswith(":"):
        return replace(block, caption=f"{block.caption[:-1]}.")
    return block


def _headline(shares: Shares) -> Blocks:
    sheet = shares.sheet
    value, lower, upper = (part[-1] for part in sheet.shares)
    ends = pd.concat(map(shares.sensitive, shares.results.values())).query("group == ''")["share"]
    return [
        f"An estimated {percent(value)} are in the class {sheet.classes.sensitive} ({level(sheet)} interval "
        f"{interval(lower, upper)}){views.assuming(sheet.options.rates[0])}. At the rates of untrue answers "
        f"that are tried below, the estimate runs from {percent(ends.min())} to {percent(ends.max())}.",
        *views.share_blocks(sheet),
        *_if_it_fits(replace(shares, groups=views.Groups([], {}, ""))),
        views.MAIN_ASSUMPTION,
    ]


def _design_blocks(sheet: Sheet) -> Blocks:
    waves, classes = sheet.sample.waves, sheet.classes
    # Other people's errors protect nobody who is known to answer truly.
    designs = [design.with_errors(*sheet.coin_rates) for design in waves.designs.values()]
    columns = {"wave": list(waves.designs)} if "wave" in sheet.sampled_by else {}
    columns["labels shown"] = [f"{design.L:.3g} of {classes.K}" for design in designs]
    columns["chance after none,\non average"] = [
        percent(design.worst_posterior(sheet.shares.value, recorded=False)) for design in designs
    ]
    for recorded, seen in ((False, "from the answer alone"), (True, "with the shown labels")):
        factors = (design.odds_limit(recorded=recorded) for design in designs)
        columns[f"largest rise in the odds,\n{seen}"] = list(map(views.factor, factors))
    if any(sheet.coin_rates):
        caveat = (
            "That is so only if a coin did force answers at the stated rate. Whatever part of that rate is "
            "evasion or carelessness protects nobody, and the true limit is then higher."
        )
    elif any(design.sizes == (classes.K,) for design in designs):
        caveat = "Where every label was shown, nothing is concealed: none identifies the sensitive class."
    elif waves.shown is None:
        caveat = (
            "This sheet does not say which labels each person saw. The first limit therefore holds against "
            "whoever has only the sheet. A platform that drew the labels has no limit."
        )
    else:
        caveat = (
            "This sheet says which labels each person saw, so it has no limit. None to the one label that "
            "fits a person can give them away."
        )
    return [
        f"{_question(sheet)} The labels were {joined([f'“{name}”' for name in classes.labels])}.",
        table("protection", "What one answer says about a person's being in the sensitive class.", columns),
        f"A limit holds whatever else is known about a person, if they answered once. {caveat}",
        "A named label discloses that harmless class, and the other columns of a sheet can say much by "
        "themselves.",
    ]


def _question(sheet: Sheet) -> str:
    sizes = sorted({size for design in sheet.sample.designs for size in design.sizes})
    shown = " or ".join(map(str, sizes)) if len(sizes) <= 3 else f"{sizes[0]} to {sizes[-1]}"
    drawn = "" if sizes == [sheet.classes.K] else ", drawn at random"
    decoy = "" if sheet.sample.decoys is None else f" the decoy “{sheet.options.decoy}”,"
    said = (
        f"Each respondent was shown {shown} of {sheet.classes.K} harmless labels{drawn},{decoy} and the "
        "option “none”. They were to pick their own label if it was shown, and otherwise none. The "
        f"sensitive class, {sheet.classes.sensitive}, was never shown."
    )
    evasive, careless = sheet.coin_rates
    if evasive or careless:
        forced = "the answer none" if evasive else "a random answer"
        said += (
            f" A private coin is taken to have forced {forced} with a chance of "
            f"{views.as_given(evasive or careless)}, and such answers count as "
            f"{'evasive' if evasive else 'careless'}."
        )
    return said


def _response_blocks(sheet: Sheet) -> Blocks:
    listed, responses = len(sheet.table), len(sheet.rows)
    blocks: Blocks = [
        f"The sheet lists {listed:,} people, and {responses:,} of them gave a usable answer. That is a "
        f"response rate of {percent(responses / listed)}. It does not count anyone who was invited but is "
        "not listed.",
        "The estimates describe those who responded, unless the weights adjust for the others.",
    ]
    if heading := sheet.sampled_by.get("wave"):
        waves, cells = list(sheet.sample.waves), sheet.table.names(heading)
        people = [int(np.sum(cells == wave.name)) for wave in waves]
        columns = {
            "wave": (wave.name for wave in waves),
            "listed": map(count, people),
            "responses": (count(len(wave.rows)) for wave in waves),
            "response rate": (percent(len(wave.rows) / n) for wave, n in zip(waves, people, strict=True)),
        }
        blocks.append(table("responses", "The response in each wave.", columns))
    return blocks


def _check_blocks(sheet: Sheet, uses_columns: bool, warnings: Sequence[str]) -> Blocks:
    # A sheet that fails one of these is refused.
    checks = (
        {"Every answer is one that the person was offered": True} if sheet.labels.shown is not None else {}
    )
    checks |= {**sheet.checks, "No share lies further below 0 than chance allows": True}
    if uses_columns or sheet.sampled_by:
        checks["No column of the estimates gives a response away"] = True
    columns = {"check": checks, "result": ("passed" if passed else "failed" for passed in checks.values())}
    # The page is for handing on, so it names no folder of this machine.
    source = sheet.table.source
    return [
        table("checks", "The checks that ran.", columns),
        "Passing does not prove that people answered truly. No check can tell evasive answers from sensitive "
        "people, or find out that some sensitive people named a label.",
        *(f"Warning: {warning.replace(source, Path(source).name).rstrip('.')}." for warning in warnings),
    ]


def _methods(shares: Shares, odds: Odds | None) -> str:
    sheet = shares.sheet
    sample, (strata, clusters) = sheet.sample, sheet.sample.sampling.counts()
    parts = {
        "weight": "sampling weights",
        "stratum": f"{strata:,} strata",
        "cluster": f"{clusters:,} clusters",
    }
    said = [
        f"We used concealed labels (Li et al. 2024). {_question(sheet)}",
        "We assumed that each person has exactly one class, and that the sensitive class takes precedence.",
        f"We also assumed that {_assumed(sheet)}.",
        f"We analysed {sheet.used.sum():,} responses from {len(sheet.table):,} people.",
    ]
    if len(sample.designs) > 1:
        said.append(f"Each of the {len(sample.designs)} waves had its own design, and we pooled them.")
    said.append("Shares are means of inverse-probability weighted answers, cut to the range from 0 to 1.")
    if sample.guide is not None:
        said.append(
            f"We augmented them with a guide model's ({sheet.options.model}) cross-fitted predictions from "
            "the other columns (Robins, Rotnitzky and Zhao 1994)."
        )
    if sampled := [text for role, text in parts.items() if role in sheet.sampled_by]:
        said.append(f"The estimates allow for {joined(sampled)}.")
    if sample.has_exact_shares:
        kind = "exact, by the method of Clopper and Pearson"
    elif sample.is_simple and sample.guide is None:
        kind = "approximate, as each label's chance of being shown was counted"
    else:
        kind = "approximate, by Taylor linearisation and Student's t"
    said.append(f"The shares' {level(sheet)} intervals are {kind}.")
    if sample.decoys is not None:
        said.append("Every interval includes the uncertainty of the decoy's rate.")
    if shares.groups.rows:
        said.append("Differences between groups have t intervals, with no correction for their number.")
    if odds:
        said.append(_regression_methods(odds))
    return " ".join([*said, f"We used cllbench {VERSION}."])


def _assumed(sheet: Sheet) -> str:
    parts = [views.stated_rates(rates)] if any(rates := sheet.options.rates[0]) else []
    if sheet.sample.decoys is not None:
        parts.append("a decoy label that nobody holds measures how many answer at random")
    return ", and that ".join([*parts, "other answers are true" if parts else "the answers are true"])


def _regression_methods(odds: Odds) -> str:
    first = odds.assumed.iloc[0]
    weights = ", with weights that allow for the noise of concealment" if odds.fitting.efficient else ""
    said = (
        f"Odds ratios come from logistic estimating equations on the weighted answers of {first['n']:,} "
        f"people{weights}. They have sandwich standard errors, t intervals and Wald tests, on at most "
        f"{odds.assumed['df'].max():,} degrees of freedom."
    )
    if odds.fitting.corrects(odds.sheet.sample):
        said += " We corrected them for few clusters (Kauermann and Carroll 2001; Korn and Graubard 1990)."
    return said


# Figures.


def check_rows(count: int) -> None:
    limits.require_at_most("rows in --figure", count, _MOST_ROWS)


def save_figure(path: Path, result: Shares | Odds) -> None:
    from cllbench.report.style import paper_style

    with paper_style(), atomic_file(path) as file:
        _figure_of(result)[1].draw().savefig(file, format=path.suffix[1:].lower())


def _if_it_fits(result: Shares | Odds) -> Blocks:
    rows, figure = _figure_of(result)
    return [figure] if rows <= _MOST_ROWS else []


def _figure_of(result: Shares | Odds) -> tuple[int, FigureBlock]:
    """Return the figure, and how many rows it has."""
    sheet, frame, classes = result.sheet, result.assumed, result.sheet.classes
    if isinstance(result, Odds):
        ratios = Estimate(*frame[_RATIO].where(frame["pinned_down"]).to_numpy().T)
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
        names, panels = (
            [classes.sensitive, *classes.labels],
            {"": Estimate(*100 * np.roll(sheet.shares, 1, axis=1))},
        )
        name, caption = "shares", "The share of each class."
    draw = partial(_draw, names, panels, axis, _footnote(sheet, frame["n"].iloc[0]))
    return len(names), FigureBlock(name, caption, draw)


def _untrue_figure(shares: Shares) -> FigureBlock:
    sheet = shares.sheet
    whole = pd.concat([shares.sensitive(frame).iloc[:1] for frame in shares.results.values()])
    assumed = sheet.options.rates[0]
    names = [
        ", ".join(
            f"{views.as_given(round(rate, 4))} {name}" for name, rate in rates._asdict().items() if rate
        )
        or "as answered"
        for rates in shares.results
    ]
    names[0] += " (assumed)" if any(assumed) else ""
    axis = f"share of {sheet.classes.sensitive} (%), with its {level(sheet)} interval"
    footnote = f"n = {whole['n'].iloc[0]:,}. Assumes one class a person, and each row's rates."
    caption = "Each row corrects the estimate for its rates."
    if (whole["upper"] == 0).any():
        caption += " A row at 0 with no interval has rates that the answers speak against."
    return FigureBlock(
        "untrue_answers", caption, partial(_draw, names, {"": _percents(whole)}, axis, footnote)
    )


def _percents(frame: pd.DataFrame) -> Estimate:
    return Estimate(*100 * frame[_SHARE].to_numpy().T)


def _footnote(sheet: Sheet, n: int) -> str:
    return f"n = {n:,}. Assumes one class a person, and that {_assumed(sheet)}."


def _draw(
    names: Sequence[str], panels: Mapping[str, Estimate], axis: str, footnote: str, *, ratios: bool = False
) -> "Figure":
    """Draw a panel for each title, with a row for each name. NaN is marked as not pinned down."""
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
