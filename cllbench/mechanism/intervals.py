"""Confidence intervals for a mean, and a test of counts against their rates."""

import math
from typing import Any

import numpy as np
from scipy.special import bdtr, bdtrc, betaincinv, logsumexp

# The chance, at most, that a test finds fault with a survey that was run correctly.
FALSE_ALARM = 0.001
_LARGEST_STAKE = 0.95
_BISECTIONS = 40


def clopper_pearson(successes: int, n: int, delta: float) -> tuple[float, float]:
    """Return the exact two-sided interval for a binomial rate."""
    lower = betaincinv(successes, n - successes + 1, delta / 2) if successes > 0 else 0.0
    upper = betaincinv(successes + 1, n - successes, 1 - delta / 2) if successes < n else 1.0
    return float(lower), float(upper)


def bernstein_half_width(variance: float, n: int, width: float, delta: float) -> float:
    """Return the empirical Bernstein half-width for n terms within `width` (Maurer and Pontil 2009)."""
    log_term = math.log(4 / delta)
    return math.sqrt(2 * variance * log_term / n) + 7 * width * log_term / (3 * (n - 1))


def betting_interval(terms: np.ndarray, low: float, high: float, delta: float) -> tuple[float, float]:
    """Return an interval for the mean of independent terms in [low, high] (Waudby-Smith and Ramdas 2024).

    A candidate mean is ruled out if betting against it would have multiplied one's wealth by 2/delta. The
    wealth is split among constant stakes, so the order of the terms does not matter.
    """
    values, counts = np.unique(((terms - low) / (high - low)).clip(0, 1), return_counts=True)
    above, below = (_least_mean(side, counts, delta / 2) for side in (values, 1 - values))
    return low + (high - low) * above, high - (high - low) * below


def _least_mean(values: np.ndarray, counts: np.ndarray, delta: float) -> float:
    """Return a lower confidence bound on the mean of values in [0, 1].

    A mean m is too low if Π(1 + b·(x/m − 1)), averaged over stakes b, reaches 1/delta. Its expectation at the
    true mean is 1, so Markov's inequality applies.
    """
    n = counts.sum()
    # The best stake falls as 1/√n.
    stakes = _LARGEST_STAKE * 0.5 ** np.arange(math.ceil(math.log2(4 * math.sqrt(n))))
    ruled_out, kept = 0.0, float(values @ counts / n)
    if kept == 0:
        return 0.0
    for _ in range(_BISECTIONS):
        mean = (ruled_out + kept) / 2
        by_stake = np.log1p(stakes[:, None] * (values / mean - 1)) @ counts
        log_wealth = logsumexp(by_stake) - math.log(len(stakes))
        if log_wealth >= -math.log(delta):
            ruled_out = mean
        else:
            kept = mean
    return ruled_out


def binomial_outlier(counts: np.ndarray, n: int, rates: Any) -> int | None:
    """Return which count, if any, lies further from its rate than chance allows.

    The tails are exact, with Bonferroni's correction for both tails of two such tests.
    """
    counts = counts.astype(np.int64)
    tails = np.minimum(bdtr(counts, n, rates), bdtrc(counts - 1, n, rates))
    if 4 * len(counts) * tails.min() >= FALSE_ALARM:
        return None
    return int(np.where(tails == tails.min(), np.abs(counts - n * rates), -1).argmax())
