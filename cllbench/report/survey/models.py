"""How well a model screens and classifies."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from cllbench.mechanism.leakage import EXPOSED_ABOVE
from cllbench.report.blocks import ABSENT, FigureBlock
from cllbench.report.survey.estimates import Groups
from cllbench.report.survey.words import Blocks, as_given, basis, count, interval, level, percent, table

if TYPE_CHECKING:
    from cllbench.survey.certifying import Assessment
    from cllbench.survey.intervals import Estimate
    from cllbench.survey.modelling import Training
    from cllbench.survey.screening import Screening
    from cllbench.survey.sheets import Sheet

FLAGS_EVERYONE = "no threshold was shown to reach the recall, so the model flags everyone"
ONLY_IF_UNSEEN = "These figures hold only if the rows played no part in training or choosing the model."


class Screened(NamedTuple):
    sheet: "Sheet"
    screening: "Screening"
    groups: Groups


def assessment_blocks(sheet: "Sheet", found: "Assessment", rows: str) -> Blocks:
    def stated(estimate: "Estimate", kind: str = "") -> str:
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


def screening_blocks(sheet: "Sheet", found: "Screening", rows: str, figures: Sequence[FigureBlock]) -> Blocks:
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
        *(f"Warning: {warning}." for warning in found.warnings),
        lead,
        *figures,
        table(
            "thresholds", f"Thresholds, for a wanted recall of {recall}:", _point_columns(found.points, score)
        ),
        f"Whoever scores at least the threshold is flagged. Recall is the share of {sensitive} that is "
        f"flagged, and precision the share of the flagged who are {sensitive}. Specificity is the share of "
        "the others who are not flagged. The estimated threshold may fall short of its recall in half of "
        f"surveys. The assured one reaches it in about {level(sheet)} of them, or more. The table's "
        "intervals are stricter than that, so the assured one's can reach below the wanted recall.",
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


def screened_blocks(screened: Screened, *figures: FigureBlock) -> Blocks:
    sheet, found, groups = screened
    blocks = screening_blocks(sheet, found, "responses", figures)
    return [*blocks, *(_group_blocks(sheet, found, groups) if found.groups else []), ONLY_IF_UNSEEN]


def _group_blocks(sheet: "Sheet", found: "Screening", groups: Groups) -> Blocks:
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


def training_blocks(training: "Training", *figures: FigureBlock) -> Blocks:
    sheet, fitted, posteriors, model = training.sheet, training.fitted, training.posteriors, training.model
    stored = []
    if model.threshold:
        rule = "assured" if model.about["assured"] else "estimated"
        stored.append(f"The model flags rows by the {rule} threshold.")
    elif model.threshold is not None:
        stored.append(f"Warning: {FLAGS_EVERYONE}.")
    if training.screening.warnings or model.threshold == 0:
        share = training.screening.n / sheet.used.sum()
        stored.append(f"Only the held-out rows count here, and they are {share:.0%} of the responses.")
    return [
        *screening_blocks(sheet, training.screening, "held-out rows", figures),
        *stored,
        f"Trained {fitted.model} by the method {fitted.method} on {fitted.training_rows:,} rows; "
        f"{fitted.validation_rows:,} more chose the learning rate ({fitted.lr:g}) and the epoch "
        f"({fitted.epoch}). The next figures are for its likeliest class.",
        *assessment_blocks(sheet, training.assessment, "held-out rows"),
        f"Privacy: the sheet and the model together single out {np.sum(posteriors > EXPOSED_ABOVE):,} "
        f"respondents as {sheet.classes.sensitive} with an estimated chance over {EXPOSED_ABOVE:.0%}, and "
        f"{np.sum(posteriors > 0.5):,} over 50%.",
    ]
