"""What the survey commands print."""

import math
from collections.abc import Sequence

from rich.cells import cell_len

from cllbench.certificate import Certificate
from cllbench.labels import ConcealedLabels
from cllbench.messages import one_line, show
from cllbench.survey.classes import Classes
from cllbench.survey.planning import ASSURANCE, SampleSizes
from cllbench.survey.shares import class_shares


def show_lines(lines: Sequence[str]) -> None:
    show("".join(f"{one_line(line)}\n" for line in lines))


def plan_lines(
    plans: Sequence[SampleSizes], *, K: int, share: float, precision: float, error: float, delta: float
) -> list[str]:
    headings = [
        ["", "", "", "rows for", "rows to", "rows to certify"],
        ["L", "P(cl | none)", "answered", "the share", "certify", "without shown sets"],
    ]
    rows = [
        [
            str(plan.L),
            f"{plan.sensitive_given_none:.1%}",
            f"{plan.answered:.1%}",
            f"{plan.rows_for_share:,}",
            f"{plan.rows_to_certify:,}",
            f"{plan.rows_to_certify_without_shown:,}",
        ]
        for plan in plans
    ]
    return [
        f"K = {K}, and {_percent(share)} of people are in the sensitive class (cl).",
        "",
        *_aligned(headings + rows),
        "",
        "P(cl | none) is the chance that someone who answers `none` is in the sensitive class.",
        f"With these rows a {_percent(1 - delta)} interval lies within {100 * precision:g} points of its "
        f"estimate, in {ASSURANCE:.0%} of surveys or more.",
        f"Rows to certify are for a model that errs on at most {_percent(error)} (--error), and come on top",
        "of its training rows. Non-responses do not count.",
    ]


def certificate_lines(
    certificate: Certificate, labels: ConcealedLabels, delta: float, rows: str
) -> list[str]:
    basis = "answers alone" if labels.shown is None else "answers and shown labels"
    return [
        f"Misclassification rate: {certificate.error:.1%} ({_percent(1 - delta)} interval "
        f"{_interval(certificate.lower, certificate.upper)})",
        f"From the {basis} of {len(labels):,} {rows} (K = {labels.K}, L = {labels.L}).",
    ]


def share_lines(labels: ConcealedLabels, classes: Classes, delta: float) -> list[str]:
    names = [*classes.labels, f"{classes.sensitive} (never shown)"]
    rows = [
        [name, f"{share.estimate:.1%}", _interval(share.lower, share.upper)]
        for name, share in zip(names, class_shares(labels, delta), strict=True)
    ]
    table = _aligned([["class", "share", f"{_percent(1 - delta)} interval"], *rows])
    return [f"Estimated shares, from all {len(labels):,} responses:", *table]


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.10g}%"


def _interval(lower: float, upper: float) -> str:
    """Rounded outwards, so that the printed interval holds the computed one."""
    return f"{math.floor(1000 * lower) / 10:.1f}% to {math.ceil(1000 * upper) / 10:.1f}%"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left and the others to the right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        rest = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        lines.append("   ".join([row[0] + gaps[0], *rest]))
    return lines
