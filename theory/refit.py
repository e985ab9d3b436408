"""The estimation error of `cl`, estimated from one sample."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from cllbench import limits
from cllbench.errors import InputError
from cllbench.labels import ConcealedLabels, recorded_arrays
from theory.arguments import finite_array, require_whole
from theory.ball import square_loss
from theory.checks import standard_error
from theory.config import LEAST_B, MOST_B, POPULATION_RANK, REPEATS, check_population

_LARGEST_VALUE = 1e100  # so that no square overflows


@dataclass(frozen=True)
class ErrorEstimate:
    """
    Attributes:
        estimate: of the mean of R(f̂) − min R over samples of this size. It is not a bound.
        standard_error: from the draws of signs alone. Another sample would move the estimate by more.
    """

    estimate: float
    standard_error: float


def estimate_error(
    x: Any, labels: ConcealedLabels, *, B: float, draws: int = 32, seed: int = 0
) -> ErrorEstimate:
    """Estimate the estimation error of `cl` for the class `linear` with square φ, from no true label.

    It is a bootstrap: refit with row weights 1 + σ for random signs σ, and see how much worse the refit does
    on the whole sample than the fit itself.

    Args:
        x: (n, d) rows, taken as they are: nothing is scaled, and no constant is appended.
        labels: the rows' concealed labels, of any design. Only the answers are read.
        B: the limit on the norm of each output's weights.
        draws: how many refits to average over.
    """
    require_whole(draws=(draws, 2), seed=(seed, 0))
    limits.require_at_most("draws", draws, REPEATS)
    if not isinstance(B, Real) or not LEAST_B <= float(B) <= MOST_B:
        raise InputError(f"B must be a number from {LEAST_B:g} to {MOST_B:g}, got {B!r}")
    answers, rows = recorded_arrays(labels)[0], finite_array(x, "x")
    if rows.ndim != 2 or len(rows) != len(answers):
        raise InputError(f"x must have shape (n, d) with n = {len(answers)} labels, got {rows.shape}")
    check_population(*rows.shape, labels.K)
    limits.require_at_most("columns in x", rows.shape[1], POPULATION_RANK)
    rows, generator = rows.astype(float, copy=False), np.random.default_rng(seed)
    if max(rows.max(), -rows.min()) > _LARGEST_VALUE:
        raise InputError(f"x holds a value past the limit of {_LARGEST_VALUE:g}")

    by_class = labels.design.label_vectors(answers, None) / len(rows)
    objective = square_loss(rows, by_class)
    fit, excesses = objective.minimiser(B), np.empty(draws)
    for draw in range(draws):
        refit = square_loss(rows, by_class * 2 * generator.integers(2, size=(len(rows), 1))).minimiser(B)
        excesses[draw] = objective.excess(refit, fit, B)
    return ErrorEstimate(float(excesses.mean()), standard_error(excesses))
