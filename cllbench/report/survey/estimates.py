"""Shares, differences and odds ratios, and what untrue answers would do to them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from cllbench.data.tables.options import listed
from cllbench.report.blocks import ABSENT, TableBlock
from cllbench.report.survey.words import (
    Blocks,
    as_given,
    basis,
    count,
    interval,
    level,
    p_value,
    percent,
    table,
)

if TYPE_CHECKING:
    from cllbench.survey.options import Rates
    from cllbench.survey.regression import Fitting
    from cllbench.survey.sheets import Sheet

_UNTRUE = (
    "Evasive people say none although their label is shown. Careless ones answer at random. Skipped is the "
    "share of those who would say none who give no answer instead."
)
_LARGEST_RATIO = 10_000
# The rates of evasive and of careless answers that are tried unasked.
USUAL_RATES = (0.0, 0.02, 0.05, 0.1)


class Groups(NamedTuple):
    columns: list[str]
    rows: dict[str, np.ndarray]  # a mask of each group's responses
    reference: str

    def name(self, group: str) -> str:
        """Return `sex=male, age=old` for a group, and `all` for the whole sample."""
        values = listed(group) if len(self.columns) > 1 else [group]
        return ", ".join(map("=".join, zip(self.columns, values, strict=False))) if group else "all"


class _AtEachRate:
    sheet: "Sheet"
    results: Mapping["Rates", pd.DataFrame]

    @property
    def assumed(self) -> pd.DataFrame:
        return self.results[self.sheet.options.rates[0]]

    def frame(self) -> pd.DataFrame:
        """Return the results at the rates that were given."""
        return pd.concat([self.results[rates] for rates in self.sheet.options.rates], ignore_index=True)


@dataclass(frozen=True, eq=False)
class Shares(_AtEachRate):
    sheet: "Sheet"
    groups: Groups
    results: Mapping["Rates", pd.DataFrame]

    def sensitive(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame[frame["class"] == self.sheet.classes.sensitive]


@dataclass(frozen=True, eq=False)
class Odds(_AtEachRate):
    sheet: "Sheet"
    references: Mapping[str, str]
    fitting: "Fitting"
    results: Mapping["Rates", pd.DataFrame]
    notes: list[str]  # on the fit at the assumed rates


def share_blocks(sheet: "Sheet") -> Blocks:
    """Show the whole sample's shares, with the sensitive one first."""
    classes, (values, lowers, uppers) = sheet.classes, np.roll(sheet.shares, 1, axis=1)
    columns = {
        "class": [f"{classes.sensitive} (never shown)", *classes.labels],
        "share": map(percent, values),
        f"{level(sheet)} interval": map(interval, lowers, uppers),
    }
    kind = "exact" if sheet.sample.has_exact_shares else "approximate"
    remark = f"The intervals are {kind}."
    if (total := percent(values.sum())) != percent(1):
        remark += f" The shares sum to {total}, as an estimate outside 0% to 100% was cut to that range."
    return [
        table("shares", f"Estimated shares, from {basis(sheet)}:", columns),
        remark,
        *_decoy_blocks(sheet),
    ]


def _decoy_blocks(sheet: "Sheet") -> Blocks:
    sample, lines = sheet.sample, []
    if sample.decoys is None:
        return []
    for wave, rate, *ends in zip(sample.waves, *sample.careless_rates(sheet.options.delta), strict=True):
        lines.append(
            f"{f'In wave {wave.name}, ' if wave.name else ''}{sample.decoys[wave.rows].sum():,} of "
            f"{len(wave.rows):,} picked the decoy, so an estimated {percent(rate)} answer at random "
            f"({interval(*ends)})."
        )
    return [" ".join([*lines, "Every interval allows for that. A decoy says nothing of evasion."])]


def group_blocks(shares: Shares, differences: pd.DataFrame) -> Blocks:
    sheet, groups = shares.sheet, shares.groups
    if not groups.rows:
        return []
    frame, sensitive = shares.assumed.query("group != ''"), sheet.classes.sensitive

    def columns(part: pd.DataFrame, *more: str) -> dict[str, Iterable[str]]:
        return {
            "group": map(groups.name, part["group"]),
            **{name: part[name] for name in more},
            "responses": map(count, part["n"]),
            "share": map(percent, part["share"]),
            f"{level(sheet)} interval": map(interval, part["lower"], part["upper"]),
        }

    blocks: Blocks = [
        table("groups", f"The share of {sensitive} in each group:", columns(shares.sensitive(frame)))
    ]
    if len(gaps := shares.sensitive(differences)):
        compared = {
            "group": map(groups.name, gaps["group"]),
            "difference": map(_points, gaps["difference"]),
            f"{level(sheet)} interval": map(partial(interval, text=_points), gaps["lower"], gaps["upper"]),
            "p-value": map(p_value, gaps["p_value"]),
        }
        caption = f"Each group less {groups.name(groups.reference)}, in percentage points:"
        blocks += [
            table("differences", caption, compared),
            "These intervals are approximate, and each comparison stands on its own. A difference is taken "
            "before the shares are cut to 0% to 100%.",
        ]
    others = columns(frame[frame["class"] != sensitive], "class")
    return [*blocks, table("other_classes", "The other classes:", others, keys=2, folded="The other classes")]


def odds_blocks(odds: Odds) -> Blocks:
    sheet, frame = odds.sheet, odds.assumed
    ratio = _ratio_format(frame)
    errors = frame["se"][frame["se"] > 0]
    decimals = max(2, min(8, 1 - math.floor(math.log10(errors.min())))) if len(errors) else 2
    columns = {
        "term": frame["term"],
        "odds ratio": map(ratio, frame["odds_ratio"]),
        f"{level(sheet)} interval": map(_between(ratio), frame["lower"], frame["upper"]),
        "standard error\nof its logarithm": (
            ABSENT if math.isnan(se) else f"{se:.{decimals}f}" for se in frame["se"]
        ),
        "p-value": map(p_value, frame["p_value"]),
    }
    said = [
        "Each is adjusted for the others, and a number's is for one unit more. The intervals are approximate."
    ]
    if odds.references:
        said.append(f"Categories are against {', '.join(map('='.join, odds.references.items()))}.")
    if odds.fitting.efficient:
        said.append("The rows have efficient weights.")
    if not frame["pinned_down"].all():
        columns["note"] = np.where(frame["pinned_down"], "", "not pinned down")
        said.append("The data cannot pin down the marked terms. Merge rare categories, or ask more people.")
    caption = f"Odds ratios for {sheet.classes.sensitive}, from {basis(sheet, frame['n'].iloc[0])}:"
    blocks: Blocks = [table("odds_ratios", caption, columns), " ".join(said), *odds.notes]
    if len(several := frame[frame["variable"].duplicated(keep=False)]):
        parts = several.groupby("variable", sort=False).agg(
            terms=("se", "count"), p=("joint_p_value", "first")
        )
        tests = {"variable": parts.index, "terms": parts["terms"], "p-value": map(p_value, parts["p"])}
        blocks.append(table("joint_tests", "Joint tests that all of a variable's odds ratios are 1:", tests))
    return blocks


def untrue_share_blocks(shares: Shares) -> Blocks:
    results = {rates: shares.sensitive(frame) for rates, frame in shares.results.items()}
    names = map(shares.groups.name, shares.sensitive(shares.assumed)["group"])
    caption = f"The share of {shares.sheet.classes.sensitive}, if some answers are untrue:"
    blocks = [_rate_table("untrue_shares", caption, names, results, "share", percent, interval)]
    return blocks + untrue_remarks(shares.sheet)


def untrue_odds_blocks(odds: Odds) -> Blocks:
    ratio, caption = _ratio_format(odds.assumed), "The odds ratios, if some answers are untrue:"
    blocks: Blocks = [
        _rate_table(
            "untrue_odds", caption, odds.assumed["term"], odds.results, "odds_ratio", ratio, _between(ratio)
        )
    ]
    frames = odds.results.values()
    if any(frame["odds_ratio"].isna().any() for frame in frames):
        blocks.append(f"{ABSENT} marks a case with no estimate. The last column leaves such cases out.")
    if len({frame["n"].iloc[0] for frame in frames}) > 1:
        blocks.append("Each column leaves out the categories whose estimated share is then outside 0 to 1.")
    return blocks


def untrue_remarks(sheet: "Sheet") -> Blocks:
    if len(sheet.options.rates) > 1 or not any(sheet.coin_rates):
        return [_UNTRUE]
    *lower, highest = map(as_given, USUAL_RATES)
    return [
        _UNTRUE,
        "Every label is shown, so the larger rate that you gave is taken as a coin's. The columns add "
        f"{', '.join(lower)} or {highest} of people who evade, or who ignore the coin and answer at random.",
    ]


def _rate_table(
    name: str,
    caption: str,
    names: Iterable[str],
    results: Mapping["Rates", pd.DataFrame],
    column: str,
    text: Callable[[float], str],
    between: Callable[[float, float], str],
) -> TableBlock:
    """Lay out a row for each name, and a column for each set of rates."""
    columns: dict[str, Iterable[str]] = {"evasive\ncareless\nskipped": names}
    for rates, frame in results.items():
        is_measured = frame["careless"].iloc[0] != rates.careless
        evasive, careless, skipped = (as_given(round(rate, 4)) for rate in rates)
        columns[f"{evasive}\n{'decoy' if is_measured else careless}\n{skipped}"] = map(text, frame[column])
    known = [frame[["lower", "upper"]].where(frame[column].notna()) for frame in results.values()]
    lowest, highest = np.fmin.reduce(known)[:, 0], np.fmax.reduce(known)[:, 1]
    return table(name, caption, columns | {"the intervals\ntogether": map(between, lowest, highest)})


def _ratio_format(frame: pd.DataFrame) -> Callable[[float], str]:
    """Give all of a table's ratios two decimals, or as many as its narrowest interval needs."""
    width = np.fmin.reduce((frame["upper"] - frame["lower"])[frame["pinned_down"]].tolist(), initial=1)
    decimals = max(2, 1 - math.floor(math.log10(max(width, 1e-7))))

    def text(value: float) -> str:
        if not 0 < value < math.inf:
            return ABSENT if math.isnan(value) else "∞" if value else "0"
        if value < 10**-decimals:
            return f"<{10**-decimals:.{decimals}f}"
        return f"{value:,.{decimals}f}" if value < _LARGEST_RATIO else f">{_LARGEST_RATIO:,}"

    return text


def _between(text: Callable[[float], str]) -> Callable[[float, float], str]:
    return lambda lower, upper: ABSENT if math.isnan(lower) else f"{text(lower)} to {text(upper)}"


def _points(fraction: float) -> str:
    return f"{100 * fraction:+z.1f}".replace("-", "−")
