"""A survey's page for a client."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cllbench.data.tables.writer import csv_text
from cllbench.errors import InputError
from cllbench.limits import FEWEST_IN_A_GROUP
from cllbench.report.blocks import PAGE, Block, Section, TableBlock
from cllbench.report.survey import figures
from cllbench.report.survey.estimates import (
    Groups,
    Odds,
    Shares,
    group_blocks,
    odds_blocks,
    share_blocks,
    untrue_odds_blocks,
    untrue_share_blocks,
)
from cllbench.report.survey.models import Screened, screened_blocks, training_blocks
from cllbench.report.survey.words import (
    MAIN_ASSUMPTION,
    Blocks,
    as_given,
    assumed,
    assuming,
    count,
    factor,
    interval,
    level,
    percent,
    table,
)
from cllbench.report.text import joined
from cllbench.version import VERSION

if TYPE_CHECKING:
    from cllbench.survey.modelling import Training
    from cllbench.survey.sheets import Sheet

_TABLES = ("shares.csv", "differences.csv", "odds_ratios.csv")


def check_folder(folder: Path, sheet: Path | None) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file; name a folder for the report")
    if (folder / "provenance.json").exists():
        raise InputError(f"{folder} holds the report on a benchmark; name another folder")
    if sheet and sheet.resolve() in [(folder / name).resolve() for name in _TABLES]:
        raise InputError(f"the report would overwrite the input {sheet}; name another folder")


def write(
    folder: Path,
    shares: Shares,
    differences: pd.DataFrame,
    odds: Odds | None,
    model: "Training | Screened | None",
    warnings: Sequence[str],
    title: str | None,
) -> Path:
    # Matplotlib is slow to load, and most commands draw nothing.
    from cllbench.report.folder import ReportFolder
    from cllbench.report.page import report_files

    sheet, sensitive = shares.sheet, shares.sheet.classes.sensitive
    untrue = [figures.untrue_figure(shares), *untrue_share_blocks(shares)]
    parts = {
        f"The share of {sensitive}": _headline(shares),
        "Groups": shares.groups.rows and [*figures.if_it_fits(shares), *group_blocks(shares, differences)],
        "Odds ratios": odds and [*figures.if_it_fits(odds), *odds_blocks(odds)],
        f"Screening for {sensitive}": model and _model_blocks(model),
        "If some answers are untrue": untrue + (untrue_odds_blocks(odds) if odds else []),
        "The design, and what it protects": _design_blocks(sheet),
        "Who responded": _response_blocks(sheet),
        "Checks": _check_blocks(sheet, bool(shares.groups.rows or odds), warnings),
        "Methods": [_methods(shares, odds, screened=model is not None)],
    }
    sections = [Section(title, list(map(_for_page, blocks))) for title, blocks in parts.items() if blocks]
    frames = shares.frame(), differences, odds.frame() if odds else pd.DataFrame()
    tables = {name: csv_text(frame) for name, frame in zip(_TABLES, frames, strict=True) if len(frame)}
    files = ReportFolder(folder)
    files.write(report_files(title or f"Survey report: {sensitive}", sections) | tables)
    files.remove_stale()
    return folder / PAGE


def _for_page(block: str | list[str] | Block) -> str | Block:
    """In a terminal a caption leads into its table with a colon, and a line needs no full stop."""
    if isinstance(block, list):
        return " ".join(f"{line.removesuffix('.')}." for line in block)
    if isinstance(block, TableBlock) and block.caption.endswith(":"):
        return replace(block, caption=f"{block.caption[:-1]}.")
    return block


def _headline(shares: Shares) -> Blocks:
    sheet = shares.sheet
    value, lower, upper = (part[-1] for part in sheet.shares)
    ends = pd.concat(map(shares.sensitive, shares.results.values())).query("group == ''")["share"]
    return [
        f"An estimated {percent(value)} are in the class {sheet.classes.sensitive} ({level(sheet)} interval "
        f"{interval(lower, upper)}){assuming(sheet.options.rates[0])}. At the rates of untrue answers "
        f"that are tried below, the estimate runs from {percent(ends.min())} to {percent(ends.max())}.",
        *share_blocks(sheet),
        *figures.if_it_fits(replace(shares, groups=Groups([], {}, ""))),
        MAIN_ASSUMPTION,
    ]


def _model_blocks(model: "Training | Screened") -> Blocks:
    groups = {name: part for name, part in model.screening.groups.items() if part.n >= FEWEST_IN_A_GROUP}
    screening = replace(model.screening, groups=groups)
    figure = figures.screening_figure(model.sheet, screening)
    if isinstance(model, Screened):
        return screened_blocks(model._replace(screening=screening), figure)
    return training_blocks(model, figure)


def _design_blocks(sheet: "Sheet") -> Blocks:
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
        columns[f"largest rise in the odds,\n{seen}"] = list(map(factor, factors))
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


def _question(sheet: "Sheet") -> str:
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
            f"{as_given(evasive or careless)}, and such answers count as "
            f"{'evasive' if evasive else 'careless'}."
        )
    return said


def _response_blocks(sheet: "Sheet") -> Blocks:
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


def _check_blocks(sheet: "Sheet", uses_columns: bool, warnings: Sequence[str]) -> Blocks:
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


def _methods(shares: Shares, odds: Odds | None, *, screened: bool) -> str:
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
        f"We also assumed that {assumed(sheet)}.",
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
    if screened:
        said.append(
            "We judged the screening score on the same weighted answers. Its AUC has a linearised interval, "
            "and its recall, precision and specificity have Fieller's."
        )
    return " ".join([*said, f"We used cllbench {VERSION}."])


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
