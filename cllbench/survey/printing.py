"""What the survey commands print."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product

import numpy as np
import pandas as pd

from cllbench.mechanism.certificate import Certificate
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import ConcealedLabels
from cllbench.mechanism.leakage import leakage
from cllbench.messages import one_line, progress_bar, show
from cllbench.report.blocks import TableBlock, terminal_lines
from cllbench.report.text import number
from cllbench.survey.classes import Classes
from cllbench.survey.planning import ASSURANCE, SampleSizes
from cllbench.survey.quality import Quality
from cllbench.survey.sampling import Estimate

_SIZE_HEADINGS = (
    "L",
    "P(cl | none)",
    "answered",
    "rows for\nthe share",
    "rows to\ncertify",
    "rows to certify\nwithout shown sets",
)
_PRIVACY_HEADINGS = (
    "design",
    "P(cl | none)\non average",
    "P(cl | none)\nat worst",
    "rows for\nthe share",
    "forced response:\nany class",
    "forced response:\nyes or no",
)


def show_lines(lines: Sequence[str]) -> None:
    show("".join(f"{one_line(line)}\n" for line in lines))


@contextmanager
def training_bar(name: str) -> Iterator[Callable[[float], None]]:
    """Give a function that takes the share of the work that is done."""
    bar = progress_bar()
    task = bar.add_task(name, total=1)

    def advance(share_done: float) -> None:
        bar.start()  # only now, so that a bad option leaves its message and no bar
        bar.update(task, completed=share_done)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def plan_lines(
    plans: Sequence[SampleSizes],
    shares: np.ndarray,
    rates: tuple[float, float],
    *,
    precision: float,
    error: float,
    delta: float,
) -> list[str]:
    sizes, privacy = [], []
    for plan in plans:
        average, rows = percent(plan.sensitive_given_none), f"{plan.rows_for_share:,}"
        certified = (
            f"{n:,}" if n else "-" for n in (plan.rows_to_certify, plan.rows_to_certify_without_shown)
        )
        sizes.append([str(plan.L), average, percent(plan.answered), rows, *certified])
        forced = (f"{coin.rows_for_share:,} ({coin.forced:.0%})" for coin in plan.alternatives)
        privacy.append([f"L = {plan.L}", average, percent(plan.worst_posterior), rows, *forced])
    lines = [
        f"K = {len(shares) - 1}, and {_as_given(shares[-1])} of people are in the sensitive class (cl)"
        f"{assuming(rates)}.",
        "",
        *_table(_SIZE_HEADINGS, sizes),
        "",
        "P(cl | none) is the chance that someone who answers `none` is in the sensitive class.",
        f"With these rows a {level(delta)} interval lies within {100 * precision:g} points of its "
        f"estimate, in {ASSURANCE:.0%} of surveys or more.",
        f"Rows to certify are for a model that errs on at most {_as_given(error)} (--error), and come on top",
        "of its training rows. They are planned only for true answers. Non-responses do not count.",
        "",
        *_table(_PRIVACY_HEADINGS, privacy),
        "",
        "The worst case is a `none` to the commonest labels, for someone who holds the sheet.",
        "The last columns are the rows that the share needs if a coin gives the same worst case, with how",
        "often it forces the answer: to a random class, or to a yes when asked only about the sensitive one.",
        "They assume that everyone obeys the coin.",
    ]
    if len(shares) > 2 and np.ptp(shares[:-1]) == 0:
        lines.append(
            "The other classes are taken as equally common, which flatters the worst case: give --shares."
        )
    return lines


def privacy_lines(designs: Sequence[Design], probabilities: np.ndarray | None) -> list[str]:
    """Give the guarantees and, with an observer's probabilities, the audit."""
    # Other people's errors protect nobody who is known to answer truly.
    obeyed = [design.with_errors(*design.coin_rates) for design in designs]
    lines = _guarantee_lines(obeyed) + ([] if probabilities is None else _audit_lines(obeyed, probabilities))
    if not designs[0].is_truthful:
        lines += ["", "These figures are for people who answer truly. At L = K, the larger rate is a coin's."]
    return lines


def _guarantee_lines(designs: Sequence[Design]) -> list[str]:
    """Say what each design promises every respondent, whatever an observer knows of them."""
    rows = [
        [
            f"L = {design.L}",
            *(_factor(design.odds_limit(recorded=recorded), "no limit") for recorded in (False, True)),
            percent(1 - design.shown_share) if design.L < design.K else "",
        ]
        for design in designs
    ]
    K = designs[0].K
    return [
        "",
        "How many times one answer can raise anyone's odds of being in the sensitive class:",
        *_table(["design", "from the\nanswer alone", "with the\nshown labels", "own coin:\nsay none"], rows),
        "",
        "The first limit holds whatever else is known about a person, if they answer once and nobody can",
        "find out which labels they saw. A named label still discloses that harmless class.",
        "Whoever sees the shown labels, as a survey platform does, is in the second case. There, a `none` to",
        "the one label that fits a person can give them away.",
        f"To avoid that, show all {K} labels, and have each respondent's own coin or die force `none` with",
        "the last column's chance. That keeps the first limit, and with true answers the share needs the",
        "same rows. Give --evasive that chance, or 1 − (1 − chance)(1 − e) if a share e also evade.",
    ]


def _audit_lines(designs: Sequence[Design], probabilities: np.ndarray) -> list[str]:
    """Give the leak of each design to an observer with these class probabilities."""
    rows = []
    for design, (recorded, seen) in product(designs, ((False, "answer alone"), (True, "shown labels too"))):
        found = leakage(design, probabilities, recorded=recorded)
        advantage = f"{100 * found.advantage:.2f}"
        rows.append([f"L = {design.L}", seen, advantage, _factor(found.odds, "∞"), percent(found.exposed)])
    return [
        "",
        "The audit: what a model of the trial table's features would learn from one response.",
        *_table(["design", "it sees the", "advantage,\npoints", "rise in\nthe odds", "exposed"], rows),
        "",
        "The advantage is how much more often it guesses rightly whether someone is in the sensitive class.",
        "At least one sensitive person in twenty has their odds multiplied by the rise, or by more.",
        "Exposed are the sensitive people whom it would give a chance of over 90%. The features alone expose",
        f"{percent(found.exposed_before)} of them. These are estimates, and a better model may learn more.",
    ]


def _factor(value: float, if_infinite: str) -> str:
    return if_infinite if math.isinf(value) else number(value)


def certificate_lines(
    certificate: Certificate, labels: ConcealedLabels, delta: float, rows: str
) -> list[str]:
    design, basis = labels.design, "answers alone" if labels.shown is None else "answers and shown labels"
    lines = [
        f"Misclassification rate: {percent(certificate.error)} ({level(delta)} interval "
        f"{interval(certificate.lower, certificate.upper)})",
        f"From the {basis} of {len(labels):,} {rows} (K = {labels.K}, L = {round(labels.L, 2)})"
        f"{assuming((design.evasive, design.careless))}.",
    ]
    if design.has_counted_chances:
        lines.append("Every interval is approximate, as the labels' chances were counted.")
    return lines


def quality_lines(found: Quality, shares: Estimate, classes: Classes) -> list[str]:
    def stated(estimate: Estimate, kind: str = "") -> str:
        return f"{percent(estimate.value)} ({kind}{interval(estimate.lower, estimate.upper)})"

    commonest = int(shares.value.argmax())
    recall = (
        stated(found.recall, "approximately ") if found.recall else "unknown, as its estimated share is 0"
    )
    precision = stated(found.precision) if found.precision else "undefined, as it is never predicted"
    return [
        f"The best constant guess, {classes.names[commonest]}, errs on an estimated "
        f"{percent(1 - shares.clipped().value[commonest])}. "
        + ("The model beats it." if found.beats_constant else "The model is not shown to beat it."),
        f"Recall of {classes.sensitive}: {recall}",
        f"Precision of {classes.sensitive}: {precision}",
    ]


def exposure_line(posteriors: np.ndarray, classes: Classes) -> str:
    return (
        f"Privacy: the sheet and the model together single out {np.sum(posteriors > 0.9):,} respondents as "
        f"{classes.sensitive} with an estimated chance over 90%, and {np.sum(posteriors > 0.5):,} over 50%."
    )


def share_lines(shares: Estimate, classes: Classes, delta: float) -> list[str]:
    names = [*classes.labels, f"{classes.sensitive} (never shown)"]
    rows = [
        [name, percent(value), interval(*ends)]
        for name, value, *ends in zip(names, *shares.clipped(), strict=True)
    ]
    lines = _table(["class", "share", f"{level(delta)} interval"], rows)
    if (total := percent(shares.clipped().value.sum())) != percent(1):
        lines.append(f"These sum to {total}, as an estimate outside 0% to 100% was cut to that range.")
    return lines


def odds_lines(terms: Sequence[str], odds: Estimate, vague: np.ndarray, delta: float) -> list[str]:
    headings = ["term", "odds ratio", f"{level(delta)} interval"]
    rows = [
        [term, ratio(value), ratio_interval(*ends)] for term, value, *ends in zip(terms, *odds, strict=True)
    ]
    if vague.any():
        headings.append("note")
        rows = [
            [*row, "not pinned down" if is_vague else ""] for row, is_vague in zip(rows, vague, strict=True)
        ]
    return _table(headings, rows)


def rate_lines(
    names: Sequence[str],
    results: Mapping[tuple[float, float], Estimate],
    text_of: Callable[[float], str],
    between: Callable[[float, float], str],
) -> list[str]:
    """Lay out a row for each name, and a column for each pair of an evasive and a careless rate."""
    values, lowers, uppers = np.array(list(results.values())).transpose(1, 2, 0)
    pairs = [f"{_as_given(evasive)}\n{_as_given(careless)}" for evasive, careless in results]
    rows = [
        [name, *map(text_of, estimates), between(lower.min(), upper.max())]
        for name, estimates, lower, upper in zip(names, values, lowers, uppers, strict=True)
    ]
    return _table(["evasive\ncareless", *pairs, "the intervals\ntogether"], rows)


def assuming(rates: tuple[float, float]) -> str:
    evasive, careless = (_as_given(rate) for rate in rates)
    return f", if {evasive} are evasive and {careless} careless" if any(rates) else ""


def level(delta: float) -> str:
    return _as_given(1 - delta)


def _as_given(fraction: float) -> str:
    return f"{100 * fraction:.10g}%"


def percent(fraction: float) -> str:
    return f"{fraction:.1%}"


def interval(lower: float, upper: float) -> str:
    """Round the ends outwards, so that the printed interval holds the computed one."""
    return f"{math.floor(1000 * lower) / 10:.1f}% to {math.ceil(1000 * upper) / 10:.1f}%"


def ratio(value: float) -> str:
    """Write a ratio with three digits, and more near 1, where the ratio for a small unit lies."""
    if math.isnan(value):
        return "-"
    more = 0 if not 0 < abs(value - 1) < 0.1 else min(6, int(-math.log10(abs(value - 1))))
    return f"{value:#.{3 + more}g}".removesuffix(".") if value else "0"


def ratio_interval(lower: float, upper: float) -> str:
    return f"{ratio(lower)} to {ratio(upper)}"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return terminal_lines(TableBlock("", "", pd.DataFrame(rows, columns=headings)))
