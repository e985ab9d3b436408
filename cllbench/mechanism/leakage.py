"""How much a response tells an observer who knows a row's features. docs/privacy.md has the formulas."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from cllbench import limits
from cllbench.errors import InputError
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import as_array

# A row is exposed if its chance of being sensitive lies above this.
EXPOSED_ABOVE = 0.9
ODDS_QUANTILE = 0.95
# The most rows x shown sets to enumerate, and the most rows x sets x labels to draw.
_MOST_ENUMERATED, _MOST_DRAWN = 4_000_000, 20_000_000
_MOST_DRAWS_PER_ROW = 20_000
_SUM_TOLERANCE = 1e-3
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Leakage:
    """What `leakage` returns.

    Attributes:
        advantage: how much more often the observer guesses "sensitive or not" rightly, as a fraction.
        odds: the factor by which a response raises a sensitive row's odds, at its 95% quantile, or inf.
        exposed: the share of sensitive rows whose chance of being so lies above 90% after their response.
        exposed_before: the same from the features alone.
    """

    advantage: float
    odds: float
    exposed: float
    exposed_before: float


class _Outcomes(NamedTuple):
    """The chance of some responses in each row, as (n, responses) or what broadcasts to it."""

    if_sensitive: np.ndarray
    if_harmless: np.ndarray


def leakage(design: Design, probabilities: Any, *, recorded: bool = True) -> Leakage:
    """Measure what responses reveal about the sensitive class (after Busa-Fekete et al., NeurIPS 2024).

    The figures are exact for an observer whose probabilities are right, unless there are too many shown sets
    to enumerate or their chances are unequal. The sets are then drawn, with a fixed seed.

    Args:
        design: how labels are shown and answered.
        probabilities: (n, K+1), each row's class probabilities given its features, with the sensitive class
            last. Take them from a calibrated model that has not seen these rows.
        recorded: whether the observer sees each row's shown set, or only its answer.
    """
    eta = _checked(design, probabilities)
    if recorded and len(design.sizes) > 1 and not design.has_equal_chances:
        raise InputError("with unequal chances and sizes, a design does not say how likely each shown set is")
    # Summing the others keeps its precision where the sensitive class is nearly certain.
    sensitive, harmless = eta[:, -1:], eta[:, :-1].sum(1, keepdims=True)
    # A row that is surely sensitive has no odds left to raise.
    is_certain = harmless == 0
    among_harmless = np.divide(eta[:, :-1], harmless, out=np.zeros_like(eta[:, :-1]), where=~is_certain)
    outcomes = _with_sets(design, among_harmless) if recorded else _of_answers(design, among_harmless)

    gain, exposed, factors, weights = 0.0, 0.0, [], []
    for if_sensitive, if_harmless in outcomes:
        as_sensitive, as_harmless = np.broadcast_arrays(sensitive * if_sensitive, harmless * if_harmless)
        # Only a response that changes the guess gains anything, so drawn sets add no noise elsewhere.
        gain += (np.where(sensitive > harmless, -1, 1) * (as_sensitive - as_harmless)).clip(min=0).sum()
        exposed += as_sensitive[_is_exposed(as_sensitive, as_harmless)].sum()
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            factors.append(np.where(is_certain, 1, if_sensitive / if_harmless)[as_sensitive > 0])
        weights.append(as_sensitive[as_sensitive > 0])
    return Leakage(
        advantage=float(gain / len(eta)),
        odds=_quantile(np.concatenate(factors), np.concatenate(weights)),
        exposed=min(1.0, float(exposed / sensitive.sum())),
        exposed_before=float(sensitive[_is_exposed(sensitive, harmless)].sum() / sensitive.sum()),
    )


def _checked(design: Design, probabilities: Any) -> np.ndarray:
    if not isinstance(design, Design):
        raise InputError(f"design must be a cllbench.Design, got {type(design).__name__}")
    eta = as_array(probabilities)
    if eta.ndim != 2 or eta.shape[1] != design.K + 1 or not len(eta):
        raise InputError(f"probabilities must have shape (n, K+1) = (n, {design.K + 1}), got {eta.shape}")
    limits.require_at_most("rows x classes", eta.size, limits.VALUES)
    if eta.dtype.kind not in "iufb" or not (eta >= 0).all():
        raise InputError("probabilities must be numbers from 0 to 1")
    totals = eta.sum(1, keepdims=True, dtype=np.float64)
    if (wrong := np.abs(totals - 1) > _SUM_TOLERANCE).any():
        row = int(wrong.argmax())
        raise InputError(f"probabilities must sum to 1 in each row, but row {row} sums to {totals[row, 0]:g}")
    if not eta[:, -1].any():
        raise InputError("the probabilities give no row a chance of the sensitive class, which is the last")
    return eta / totals


def _is_exposed(sensitive: np.ndarray, harmless: np.ndarray) -> np.ndarray:
    return sensitive > (EXPOSED_ABOVE + _ROUNDING) * (sensitive + harmless)


def _quantile(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    return float(values[order[np.searchsorted(shares, ODDS_QUANTILE - _ROUNDING)]])


def _of_answers(design: Design, among_harmless: np.ndarray) -> Iterator[_Outcomes]:
    transition = design.transition(np.arange(design.K + 1))
    yield _Outcomes(transition[None, :, -1], among_harmless @ transition[:, :-1].T)


def _with_sets(design: Design, among_harmless: np.ndarray) -> Iterator[_Outcomes]:
    """Yield the responses to sets of each size: `none` to each set, and then each label, whatever its set."""
    for size, share in design.size_shares.items():
        possible, ruled_out = design.likelihood_weights(0.0, size)
        chances, shown, unshown = _sets(design, size, among_harmless)
        yield _Outcomes(
            share * chances * possible, share * chances * (possible * unshown + ruled_out * shown)
        )
        named, guessed = design.likelihood_weights(1.0, size)
        is_shown = share * design.chances[None] * (size / design.L)
        yield _Outcomes(is_shown * guessed, is_shown * (guessed + (named - guessed) * among_harmless))


def _sets(design: Design, size: int, among_harmless: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each set's chance, and each row's (n, sets) chance of a label inside it and outside it."""
    n, K = among_harmless.shape
    count = math.comb(K, size)
    if size == 1 or (design.has_equal_chances and max(n, K) * count <= _MOST_ENUMERATED) or size == K:
        sets = np.zeros((count, K))
        np.put_along_axis(sets, np.array(list(combinations(range(K), size))), 1, axis=1)
        chances = np.full(count, 1 / count) if design.has_equal_chances else design.chances
        return chances[None], among_harmless @ sets.T, among_harmless @ (1 - sets).T
    draws = min(_MOST_DRAWS_PER_ROW, max(1, _MOST_DRAWN // (n * K)))
    of_size = Design(K, size) if design.has_equal_chances else design
    drawn = of_size.draw_shown(n * draws, seed=0).reshape(n, draws, K)
    inside, outside = (np.einsum("isj,ij->is", part, among_harmless) for part in (drawn, ~drawn))
    return np.full((1, draws), 1 / draws), inside, outside
