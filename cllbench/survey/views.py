"""A survey's results as sentences and tables, for the terminal and the report alike."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from cllbench.data.tables.options import listed
from cllbench.report.blocks import ABSENT, TableBlock
from cllbench.survey.estimates import Estimate
from cllbench.survey.options import Rates

if TYPE_CHECKING:
    from cllbench.survey.certifying import Assessment
    from cllbench.survey.modelling import Training
    from cllbench.survey.planning import Plan
    from cllbench.survey.regression import Fitting
    from cllbench.survey.screening import Screening
    from cllbench.survey.sheets import Sheet

Blocks = list[Any]  # paragraphs and tables

MAIN_ASSUMPTION = (
    "The main assumption is that each person has exactly one class, and that the sensitive one takes "
    "precedence. Someone in the sensitive class must answer none, even if a shown label fits them too. The "
    "question has to tell them so. Otherwise the sensitive share comes out too low, and may be 0."
)
_UNTRUE = (
    "Evasive people say none although their label is shown. Careless ones answer at random. Skipped is the "
    "share of those who would say none who give no answer instead."
)
FLAGS_EVERYONE = "no threshold was shown to reach the recall, so the model flags everyone"
_LARGEST_RATIO = 10_000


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
    results: Mapping[Rates, pd.DataFrame]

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
    results: Mapping[Rates, pd.DataFrame]

    def sensitive(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame[frame["class"] == self.sheet.classes.sensitive]


@dataclass(frozen=True, eq=False)
class Odds(_AtEachRate):
    sheet: "Sheet"
    references: Mapping[str, str]
    fitting: "Fitting"
    results: Mapping[Rates, pd.DataFrame]
    notes: list[str]  # on the fit at the assumed rates


class Screened(NamedTuple):
    sheet: "Sheet"
    screening: "Screening"
    groups: Groups


# Shares and odds ratios.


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
    return [
        _UNTRUE,
        "Every label is shown, so the larger rate that you gave is taken as a coin's. The columns add 0%, "
        "2%, 5% or 10% of people who evade, or who ignore the coin and answer at random.",
    ]


def _rate_table(
    name: str,
    caption: str,
    names: Iterable[str],
    results: Mapping[Rates, pd.DataFrame],
    column: str,
    text: Callable[[float], str],
    between: Callable[[float, float], str],
) -> TableBlock:
    """Lay out a row for each name, and a column for each set of rates."""
    columns: dict[str, Iterable[str]] = {"\n".join(Rates._fields): names}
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


# Models.


def assessment_blocks(sheet: "Sheet", found: "Assessment", rows: str) -> Blocks:
    def stated(estimate: Estimate, kind: str = "") -> str:
        return f"{percent(estimate.value)} ({kind}{interval(estimate.lower, estimate.upper)})"

    labels, classes, sample = sheet.labels, sheet.classes, sheet.sample
    commonest = int(sheet.shares.value.argmax())
    recall = (
        stated(found.recall, "approximately ") if found.recall else "unknown, as its estimated share is 0"
    )
    precision = stated(found.precision) if found.precision else "undefined, as it is never predicted"
    lines = [
        f"Misclassification rate: {stated(found.error, f'{level(sheet)} interval ')}",
        f"From the {'answers alone' if labels.shown is None else 'answers and shown labels'} of "
        f"{basis(sheet, found.rows, f'{rows} (K = {labels.K}, L = {round(labels.L, 2)})')}.",
        *([] if sample.has_exact_shares else ["Every interval is approximate."]),
        f"The best constant guess, {classes.names[commonest]}, errs on an estimated "
        f"{percent(1 - sheet.shares.value[commonest])}. "
        + ("The model beats it." if found.beats_constant else "The model is not shown to beat it."),
        f"Recall of {classes.sensitive}: {recall}",
        f"Precision of {classes.sensitive}: {precision}",
    ]
    return [lines]


def screening_blocks(sheet: "Sheet", found: "Screening", rows: str = "responses") -> Blocks:
    sensitive, recall = sheet.classes.sensitive, as_given(found.wanted_recall)
    known = "" if found.known_share is None else f", and a known share of {as_given(found.known_share)}"
    lead = [
        f"AUC for {sensitive}: {_auc(found.auc)} (approximate {level(sheet)} interval "
        f"{interval(found.auc_lower, found.auc_upper, _auc)})",
        f"From {basis(sheet, found.n, rows)}{known}.",
    ]
    if found.auc in (0, 1):
        lead.append("An estimate beyond 0 or 1 is cut to that range, so go by the interval.")
    if found.share > 0:
        lead.append(
            f"Average precision: {_auc(found.average_precision)}, against {found.share:.3f} by chance. With "
            "few rows it is too high."
        )
    score = _score_format(found)
    blocks: Blocks = [
        lead,
        *(f"Warning: {warning}." for warning in found.warnings),
        table(
            "thresholds", f"Thresholds, for a wanted recall of {recall}:", _point_columns(found.points, score)
        ),
        f"Whoever scores at least the threshold is flagged. Recall is the share of {sensitive} that is "
        f"flagged, and precision the share of the flagged who are {sensitive}. Specificity is the share of "
        "the others who are not flagged. The estimated threshold may fall short of its recall in half of "
        f"surveys. The assured one reaches it in about {level(sheet)} of them, or more.",
    ]
    if len(bins := found.calibration):
        columns = {
            "scores from": map(score, bins["lowest"]),
            "responses": map(count, bins["n"]),
            "mean score": map(percent, bins["score"]),
            f"share of {sensitive}": map(percent, bins["share"]),
            f"{level(sheet)} interval": map(interval, bins["lower"], bins["upper"]),
        }
        blocks.append(table("calibration", "Calibration, if the scores are meant as chances:", columns))
    return blocks


def screened_blocks(screened: Screened) -> Blocks:
    sheet, found, groups = screened
    if not found.groups:
        return screening_blocks(sheet, found)
    points = found.table.query("group != ''")
    firsts = points.drop_duplicates("group")
    aucs = {
        "group": map(groups.name, firsts["group"]),
        "responses": map(count, firsts["n"]),
        "AUC": map(_auc, firsts["auc"]),
        f"{level(sheet)} interval": map(
            partial(interval, text=_auc), firsts["auc_lower"], firsts["auc_upper"]
        ),
    }
    columns = {"group": map(groups.name, points["group"]), **_point_columns(points, _score_format(found))}
    return [
        *screening_blocks(sheet, found),
        table("group_auc", "The AUC in each group:", aucs),
        *(
            f"Warning: in {groups.name(name)}, {text}."
            for name, part in found.groups.items()
            for text in part.warnings
        ),
        table("group_thresholds", "The thresholds in each group:", columns, keys=2),
    ]


def _score_format(found: "Screening") -> Callable[[float], str]:
    """Round scores down, to as many decimals as leave each threshold flagging the same rows."""
    levels = np.sort(found.curve["threshold"].to_numpy())
    thresholds = found.table["threshold"].to_numpy()
    below = np.append(levels, -math.inf)[levels.searchsorted(thresholds) - 1]
    for decimals in range(0 if (levels % 1 == 0).all() else 3, 16):

        def text(value: float, decimals: int = decimals) -> str:
            return f"{np.floor(round(value * 10**decimals, 3)) / 10**decimals:.{decimals}f}"

        rounded = np.array([float(text(value)) for value in thresholds])
        if ((below < rounded) & (rounded <= thresholds)).all():
            return text
    return "{:.17g}".format


def _point_columns(points: pd.DataFrame, score: Callable[[float], str]) -> dict[str, Iterable[str]]:
    columns: dict[str, Iterable[str]] = {
        "rule": points["rule"],
        "threshold": map(score, points["threshold"]),
        "flagged": map(percent, points["flagged"]),
    }
    for name in ("recall", "precision", "specificity"):
        estimates = points[[name, f"{name}_lower", f"{name}_upper"]].to_numpy()
        columns[name] = [f"{percent(value)} ({interval(lower, upper)})" for value, lower, upper in estimates]
    return columns


def _auc(value: float) -> str:
    return ABSENT if math.isnan(value) else f"{value:.3f}"


def training_blocks(training: "Training") -> Blocks:
    sheet, fitted, posteriors, model = training.sheet, training.fitted, training.posteriors, training.model
    stored = []
    if model.threshold:
        rule = "assured" if model.about["assured"] else "estimated"
        stored.append(f"The model stores the {rule} threshold, and `cllbench predict` flags rows by it.")
    elif model.threshold is not None:
        stored.append(f"Warning: {FLAGS_EVERYONE}.")
    if training.screening.warnings or model.threshold == 0:
        share = training.screening.n / sheet.used.sum()
        stored.append(
            f"Only the held-out rows count here, and they are {share:.0%} of the responses (--holdout)."
        )
    return [
        *screening_blocks(sheet, training.screening, "held-out rows"),
        *stored,
        f"Trained `{fitted.model}` with `{fitted.method}` on {fitted.training_rows:,} rows; "
        f"{fitted.validation_rows:,} more chose the learning rate ({fitted.lr:g}) and the epoch "
        f"({fitted.epoch}). The next figures are for its likeliest class.",
        *assessment_blocks(sheet, training.assessment, "held-out rows"),
        f"Privacy: the sheet and the model together single out {np.sum(posteriors > 0.9):,} respondents as "
        f"{sheet.classes.sensitive} with an estimated chance over 90%, and {np.sum(posteriors > 0.5):,} "
        "over 50%.",
    ]


# Plans.


def plan_blocks(plan: "Plan", assurance: float) -> Blocks:
    options, shares, frame = plan
    K, shown = len(shares) - 1, {"labels\nshown": frame["L"]}
    invited = {"people\nto invite": map(count, frame["invitations"])} if options.response_rate < 1 else {}
    sizes = {
        "will name\na label": map(percent, frame["answered"]),
        "answers to measure\nthe sensitive share": map(count, frame["rows_for_share"]),
        **invited,
        "answers to\ntest a model": map(count, frame["rows_to_certify"]),
        "the same, if the shown\nlabels are not kept": map(count, frame["rows_to_certify_without_shown"]),
    }
    points = f"{100 * options.precision:.10g} percentage point{'' if options.precision == 0.01 else 's'}"
    needs = [
        f"With that many answers, the {as_given(1 - options.delta)} interval reaches at most {points} to "
        f"either side of its estimate. That holds in {assurance:.0%} of surveys or more."
    ]
    if options.design_effect != 1:
        needs.append(f"The numbers allow for a design effect of {options.design_effect:g}.")
    needs.append(
        f"They count answers, and {as_given(options.response_rate)} of those invited are taken to answer."
        if invited
        else "They count answers, so invite more people (--response-rate)."
    )
    needs.append(
        f"The last two columns matter only if you train a model. They are for one that errs on at most "
        f"{as_given(options.error)} (--error), are planned only for true answers, and come on top of the "
        "answers that train it."
    )
    chances = {
        "before\nanswering": [percent(shares[-1])] * len(frame),
        "after none,\non average": map(percent, frame["sensitive_given_none"]),
        "after none,\nat worst": map(percent, frame["worst_posterior"]),
    }
    worst = "This is if nothing else is known about them. The worst case is none to the commonest labels."
    if K > 1 and np.ptp(shares[:-1]) == 0:
        worst += (
            " The other classes are taken as equally common, which flatters the worst case: give --shares."
        )
    rates = Rates(options.evasive, options.careless)
    return [
        f'Each person is shown some of {K} harmless labels, drawn at random, and "none". They pick their own '
        "label if it is shown, and otherwise none. The sensitive class is never shown.",
        f"This plan is for a sensitive share of {100 * shares[-1]:.4g}%{assuming(rates)}.",
        MAIN_ASSUMPTION,
        table("sizes", "How many answers are needed:", shown | sizes),
        " ".join(needs),
        table("chances", "A person's chance of being in the sensitive class:", shown | chances),
        worst,
        *_guarantee_blocks(frame, K),
        *_audit_blocks(frame),
        *(
            [
                "The limits and the audit are for people who answer truly. At L = K, the larger rate is a "
                "coin's."
            ]
            if any(rates)
            else []
        ),
        *_forced_response_blocks(frame),
    ]


def _guarantee_blocks(frame: pd.DataFrame, K: int) -> Blocks:
    limits = {
        "labels\nshown": frame["L"],
        "from the\nanswer alone": map(factor, frame["odds_limit"]),
        "with the\nshown labels": map(factor, frame["odds_limit_with_shown"]),
        "own coin:\nsay none": (percent(chance) if chance else "" for chance in frame["own_coin"]),
    }
    return [
        table(
            "limits",
            "How many times one answer can raise anyone's odds of being in the sensitive class:",
            limits,
        ),
        "The first limit holds whatever else is known about a person, if they answer once and nobody can "
        "find out which labels they saw. A named label still discloses that harmless class.",
        "Whoever sees the shown labels, as a survey platform does, is in the second case. There, none to "
        "the one label that fits a person can give them away.",
        f"To avoid that, show all {K} labels, and have each respondent's own coin or die force none with "
        "the last column's chance. That keeps the first limit, and with true answers the share needs as "
        "many answers. Give --evasive that chance, or 1 − (1 − chance)(1 − e) if a share e also evade.",
    ]


def _audit_blocks(frame: pd.DataFrame) -> Blocks:
    if "exposed_before" not in frame:
        return []
    rows = [
        (plan["L"], seen, *(plan[f"leak_{name}{ending}"] for name in ("advantage", "odds", "exposed")))
        for plan in frame.to_dict("records")
        for ending, seen in (("", "answer alone"), ("_with_shown", "shown labels too"))
    ]
    sizes, seen, advantages, odds, exposed = zip(*rows, strict=True)
    columns = {
        "labels\nshown": sizes,
        "it sees the": seen,
        "advantage,\npoints": (f"{100 * advantage:.2f}" for advantage in advantages),
        "rise in\nthe odds": map(factor, odds),
        "exposed": map(percent, exposed),
    }
    caption = "The audit: what a model of the trial table's features would learn from one response."
    return [
        table("audit", caption, columns, keys=2),
        "The advantage is how much more often it guesses rightly whether someone is in the sensitive "
        "class. At least one sensitive person in twenty has their odds multiplied by the rise, or by more. "
        "Exposed are the sensitive people whom it would give a chance of over 90%. The features alone "
        f"expose {percent(frame['exposed_before'].iloc[0])} of them. These are estimates, and a better "
        "model may learn more.",
    ]


def _forced_response_blocks(frame: pd.DataFrame) -> Blocks:
    columns = {
        "labels\nshown": frame["L"],
        "answers\nneeded here": map(count, frame["rows_for_share"]),
        "a random class:\nhow often": map(percent, frame["forced_class"]),
        "a random class:\nanswers needed": map(count, frame["forced_class_rows"]),
        "a yes:\nhow often": map(percent, frame["forced_yes"]),
        "a yes:\nanswers needed": map(count, frame["forced_yes_rows"]),
    }
    return [
        table("forced_response", "Other ways to ask, in which a secret coin forces some answers:", columns),
        "The first way asks for a person's class, and the coin forces a random one. The second asks only "
        "whether they are in the sensitive class, and the coin forces a yes. Each has the same worst case "
        "as the row's design, and assumes that everyone obeys the coin.",
    ]


# Words and numbers.


def table(name: str, caption: str, columns: Mapping[str, Iterable[Any]], **layout: Any) -> TableBlock:
    cells = pd.DataFrame({heading: list(map(str, cells)) for heading, cells in columns.items()})
    return TableBlock(name, caption, cells, **layout)


def basis(sheet: "Sheet", used: int | None = None, rows: str = "responses") -> str:
    """Say what an estimate rests on: the rows that it used, their sampling, and the assumed rates."""
    used = int(sheet.used.sum()) if used is None else used
    parts = [f'{role} "{heading}"' for role, heading in sheet.sampled_by.items()]
    parts += [] if sheet.sample.guide is None else ["a guide model"]
    return f"{used:,} {rows}{f', with {joined(parts)}' if parts else ''}{assuming(sheet.options.rates[0])}"


def joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def stated_rates(rates: Rates) -> str:
    words = "{} are evasive", "{} are careless", "{} of those who would say none skip"
    parts = [text.format(as_given(rate)) for text, rate in zip(words, rates, strict=True) if rate]
    return joined(parts) if parts else ""


def assumed(sheet: "Sheet") -> str:
    parts = [stated_rates(rates)] if any(rates := sheet.options.rates[0]) else []
    if sheet.sample.decoys is not None:
        parts.append("a decoy label that nobody holds measures how many answer at random")
    return ", and that ".join([*parts, "other answers are true" if parts else "the answers are true"])


def assuming(rates: Rates) -> str:
    return f", if {stated_rates(rates)}" if any(rates) else ""


def level(sheet: "Sheet") -> str:
    return as_given(1 - sheet.options.delta)


def as_given(fraction: float) -> str:
    return f"{100 * fraction:.10g}%"


def percent(fraction: float) -> str:
    return ABSENT if math.isnan(fraction) else f"{fraction:z.1%}"


def _points(fraction: float) -> str:
    return f"{100 * fraction:+z.1f}".replace("-", "−")


def interval(lower: float, upper: float, text: Callable[[float], str] = percent) -> str:
    """Round the ends outwards, so that the printed interval holds the computed one."""
    return f"{text(math.floor(1000 * lower) / 1000)} to {text(math.ceil(1000 * upper) / 1000)}"


def count(value: float) -> str:
    return ABSENT if math.isnan(value) else f"{value:,.0f}"


def factor(value: float) -> str:
    return "no limit" if math.isinf(value) else f"{value:,.2f}"


def p_value(value: float) -> str:
    return ABSENT if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"
