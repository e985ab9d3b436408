"""One claim at one grid point: the evidence that is stored, and the verdict that follows from it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import bdtrc, stdtr

from theory.names import ESTIMATE, EXACT

HOLDS, VACUOUS, FAILS, UNDECIDED = "holds", "holds but vacuous", "fails", "undecided"
# The chance that a true claim is said to fail somewhere among the checks of its row.
LEVEL = 0.01


def finite(value: Any) -> float | None:
    """A float that JSON can hold."""
    return float(value) if value is not None and math.isfinite(value) else None


def evidence(
    measured: np.ndarray, bound: Any, *, estimated: Any = None, ceiling: float = math.inf, kind: str = EXACT
) -> dict[str, Any]:
    """Set each repeat's measurement beside its bound.

    `bound` is fed proved upper bounds on the complexity, so only it can refute a claim. `estimated` is fed
    the estimates, so only it can support one. A bound that reaches `ceiling` is vacuous.
    """
    bound = np.broadcast_to(bound, measured.shape)
    estimated = bound if estimated is None else np.broadcast_to(estimated, measured.shape)
    least = np.minimum(bound, estimated)
    return {
        "kind": kind,
        "trials": len(measured),
        "mean": float(measured.mean()),
        "q95": float(np.quantile(measured, 0.95)),
        "bound": finite(bound.mean()),
        "bound_estimated": finite(estimated.mean()),
        "exceeded": int((measured > bound).sum()),
        "exceeded_estimated": int((measured > least).sum()),
        "vacuous": bool((least >= ceiling).all()),
    }


def mean_evidence(measured: np.ndarray, bound: float, bound_se: float, **more: Any) -> dict[str, Any]:
    """For a bound on the expectation: the mean of the repeats is one trial, judged by a t-test."""
    chance, mean = 1.0, measured.mean(keepdims=True)
    if len(measured) > 1 and mean[0] > bound:
        spread = math.hypot(standard_error(measured), bound_se)
        chance = float(stdtr(len(measured) - 1, (bound - mean[0]) / spread)) if spread else 0.0
    return evidence(mean, bound, **more) | {"chance": chance}


def standard_error(values: np.ndarray) -> float:
    """Of the mean; NaN for one value."""
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan


def chance_of_so_many(check: Mapping[str, Any]) -> float:
    """The one-sided binomial test that the bound is exceeded at a rate of δ at most.

    A check that needs another test brings its own `chance`.
    """
    if (own := finite(check.get("chance"))) is not None:
        return own
    return float(bdtrc(check["exceeded"] - 1, int(check["trials"]), check["delta"]))


def verdict(check: Mapping[str, Any], level: float = LEVEL) -> str:
    if check["kind"] != ESTIMATE and chance_of_so_many(check) <= level:
        return FAILS
    if check["exceeded_estimated"] > check["delta"] * check["trials"]:
        return UNDECIDED
    return VACUOUS if check["vacuous"] else HOLDS if check["kind"] == EXACT else UNDECIDED


def overall(verdicts: list[str]) -> str:
    """One failure refutes a claim, and it is vacuous only if it is so at every point."""
    return next(found for found in (FAILS, UNDECIDED, HOLDS, VACUOUS) if found in verdicts)
