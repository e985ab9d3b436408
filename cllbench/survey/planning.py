"""What each L costs in rows and buys in privacy, before any row is collected."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from cllbench.errors import InputError
from cllbench.limits import require_fraction
from cllbench.mechanism.design import Design
from cllbench.mechanism.intervals import bernstein_half_width, clopper_pearson

# An interval's width is itself random. The planned rows give the precision in this share of surveys.
ASSURANCE = 0.95
_TAIL = (1 - ASSURANCE) / 2
_FINEST_PRECISION = 1e-4
_COUNTS_TRIED = 33
_ROUNDING_IN_SHARES = 0.0101


class ForcedResponse(NamedTuple):
    forced: float  # the share of answers that the coin decides
    rows_for_share: int


@dataclass(frozen=True)
class SampleSizes:
    L: float
    sensitive_given_none: float
    worst_posterior: float
    answered: float
    rows_for_share: int
    # None where respondents err.
    rows_to_certify: int | None
    rows_to_certify_without_shown: int | None
    # With the same worst posterior: asking for the class, and asking only about the sensitive one.
    alternatives: tuple[ForcedResponse, ...]


def expected_shares(K: int | None, share: float | None, shares: Sequence[float] | None) -> np.ndarray:
    """Return K+1 shares, the sensitive one last. Without `shares` the others are equally common."""
    if shares is None:
        K, share = Design(9 if K is None else K, 1).K, 0.1 if share is None else share
        require_fraction("--share", share)
        return np.append(np.full(K, (1 - share) / K), share)
    for value in shares:
        require_fraction("each of --shares", value)
    if len(shares) < 2 or abs(sum(shares) - 1) > _ROUNDING_IN_SHARES:
        raise InputError(
            f"--shares sum to {sum(shares):g}, not 1: list every class, with the sensitive one last"
        )
    if K not in (None, len(shares) - 1) or share not in (None, shares[-1]):
        raise InputError(f"--shares means --K {len(shares) - 1} and --share {shares[-1]:g}; leave those out")
    return np.array(shares) / sum(shares)


def plan(design: Design, shares: np.ndarray, *, precision: float, error: float, delta: float) -> SampleSizes:
    """Rows for which both ends of an interval lie within `precision` of its estimate.

    The design has equal chances. `error` is the highest misclassification rate expected.
    """
    require_fraction("--precision", precision)
    require_fraction("--delta", delta)
    if not 0 <= error <= 1:
        raise InputError(f"--error must lie between 0 and 1 (0.2 is 20%), got {error:g}")
    if precision < _FINEST_PRECISION:
        raise InputError(f"--precision {precision:g} is past the limit of {_FINEST_PRECISION:g}")
    if delta < 1e-12:
        raise InputError(f"--delta {delta:g} is past the limit of 1e-12")
    share, rho, with_shown, without = shares[-1], design.rho, None, None

    def rows_for_share(asked: Design) -> int:
        answered = asked.answer_rate(share)
        return _fewest_rows(
            lambda n: asked.largest_weight * _binomial_reach(n, answered, answered, delta), precision
        )

    if design.is_truthful:
        with_shown = _fewest_rows(lambda n: rho * _binomial_reach(n, 0, error / rho, delta), precision)
        without = _fewest_rows(lambda n: _bernstein_reach(n, design, error, delta), precision)
    return SampleSizes(
        design.L,
        design.sensitive_given_none(share),
        design.worst_posterior(shares),
        design.answer_rate(share),
        rows_for_share(design),
        with_shown,
        without,
        # Each of the two has just one of these rates.
        tuple(
            ForcedResponse(coin.careless + coin.evasive, rows_for_share(coin))
            for coin in design.forced_responses(shares)
        ),
    )


def _binomial_reach(n: int, lowest_rate: float, highest_rate: float, delta: float) -> float:
    """Return how far a Clopper–Pearson interval reaches from its estimate, over the likely counts."""
    fewest, most = binom.ppf([_TAIL, 1 - _TAIL], n, [lowest_rate, highest_rate])
    # The reach grows towards a rate of one half, so only a range that comes near it has a peak inside.
    tried = _COUNTS_TRIED if most > 0.25 * n and fewest < 0.75 * n else 2
    reach = 0.0
    for count in np.unique(np.linspace(fewest, most, tried).round()):
        lower, upper = clopper_pearson(int(count), n, delta)
        reach = max(reach, upper - count / n, count / n - lower)
    return reach


def _bernstein_reach(n: int, design: Design, error: float, delta: float) -> float:
    """Return that reach for the certificate of the model whose terms vary most."""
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
