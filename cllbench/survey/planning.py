"""What each L costs in rows and buys in privacy, before any row is collected."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from cllbench.design import Design
from cllbench.errors import InputError
from cllbench.intervals import bernstein_half_width, clopper_pearson

# An interval's width is itself random. The planned rows give the precision in this share of surveys.
ASSURANCE = 0.95
_TAIL = (1 - ASSURANCE) / 2
_FINEST_PRECISION = 1e-4
_COUNTS_TRIED = 33


@dataclass(frozen=True)
class SampleSizes:
    L: float
    sensitive_given_none: float
    answered: float
    rows_for_share: int
    rows_to_certify: int
    rows_to_certify_without_shown: int


def require_fraction(flag: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{flag} must lie strictly between 0 and 1 (0.05 is 5%), got {value:g}")


def plan(design: Design, *, share: float, precision: float, error: float, delta: float) -> SampleSizes:
    """Rows for which both ends of an interval lie within `precision` of its estimate.

    The design is uniform and truthful. `share` is the expected sensitive share, and `error` the highest
    misclassification rate expected.
    """
    for flag, value in (("--share", share), ("--precision", precision), ("--delta", delta)):
        require_fraction(flag, value)
    if not 0 <= error <= 1:
        raise InputError(f"--error must lie between 0 and 1 (0.2 is 20%), got {error:g}")
    if precision < _FINEST_PRECISION:
        raise InputError(f"--precision {precision:g} is past the limit of {_FINEST_PRECISION:g}")
    if delta < 1e-12:
        raise InputError(f"--delta {delta:g} is past the limit of 1e-12")
    rho, answered = design.rho, design.answer_rate(share)
    return SampleSizes(
        design.L,
        design.sensitive_given_none(share),
        answered,
        _fewest_rows(lambda n: rho * _binomial_reach(n, answered, answered, delta), precision),
        _fewest_rows(lambda n: rho * _binomial_reach(n, 0, error / rho, delta), precision),
        _fewest_rows(lambda n: _bernstein_reach(n, design, error, delta), precision),
    )


def _binomial_reach(n: int, lowest_rate: float, highest_rate: float, delta: float) -> float:
    """How far a Clopper–Pearson interval reaches from its estimate, over the counts that are likely."""
    fewest, most = binom.ppf([_TAIL, 1 - _TAIL], n, [lowest_rate, highest_rate])
    # The reach grows towards a rate of one half, so only a range that comes near it has a peak inside.
    tried = _COUNTS_TRIED if most > 0.25 * n and fewest < 0.75 * n else 2
    reach = 0.0
    for count in np.unique(np.linspace(fewest, most, tried).round()):
        lower, upper = clopper_pearson(int(count), n, delta)
        reach = max(reach, upper - count / n, count / n - lower)
    return reach


def _bernstein_reach(n: int, design: Design, error: float, delta: float) -> float:
    """For the model whose terms vary most."""
    variance, (low, high) = design.largest_error_variance(error), design.error_range(with_shown=False)
    # A term lies within `high` of the mean, so the sample variance has a standard error of at most this.
    standard_error = high * math.sqrt(variance / n)
    return bernstein_half_width((variance + 2 * standard_error) * n / (n - 1), n, high - low, delta)


def _fewest_rows(reach: Callable[[int], float], precision: float) -> int:
    too_few, enough = 1, 2
    while reach(enough) > precision:
        too_few, enough = enough, 2 * enough
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (middle, enough) if reach(middle) > precision else (too_few, middle)
    return enough
