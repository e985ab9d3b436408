"""The claims that are tested, the evidence stored for a claim, and the verdict that follows from it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc, stdtr

GROUPS = ("answered", "none", "all")
# The complexity is measured on each group, and on all rows with the repaired theorem's weights.
FORMS = (*GROUPS, "weighted")
TERMS = tuple(f"term_{kind}_{group}" for kind in ("complexity", "deviation") for group in GROUPS)
# The column of each form's estimate. Its standard error adds `_se`, and its proved bound `_upper`.
COMPLEXITIES = {form: "rademacher" if form == "all" else f"rademacher_{form}" for form in FORMS}

RESERVED_CLAIMS = {
    "lemma2": "Lemma 2",
    "theorem3": "Theorem 3",
    "lemma4": "Lemma 4 printed, mean",
    "lemma4_sum": "Lemma 4 printed, sum",
    "lemma4_repaired": "Lemma 4 repaired",
    "theorem5": "Theorem 5 printed, mean",
    "theorem5_sum": "Theorem 5 printed, sum",
    "theorem5_repaired": "Theorem 5 repaired",
    "fast_rate": "Fast-rate bound",
    "offset_mean": "Offset bound, mean",
    "offset_tail": "Offset bound, tail",
}
# A plug-in's bound may take one of these other names, and then replaces that claim.
CLAIMS = RESERVED_CLAIMS | {
    "paired_mean": "Paired bound, mean",
    "paired_tail": "Paired bound, tail",
    "cost_mean_bound": "Cost bound, mean",
    "cost_bound": "Cost bound, tail",
}

# The levels between the mean error of cl and Theorem 5, each named for the step of the proof that reaches it.
PROOF_STEPS = {
    "uniform": "uniform convergence",
    "groups": "splitting into groups",
    "symmetrised": "symmetrisation",
    "contracted": "contraction",
    "unweighted": "groups' weights left out",
    "norm": "the norm bound",
    "deviation": "the deviation terms",
}

NET_BOUNDS = ("paper", "pac-bayes", "pac-bayes-learned", "held-out")

# How a measured quantity relates to the true one.
EXACT, LOWER_ESTIMATE, ESTIMATE = "exact", "lower estimate", "estimate"
HOLDS, VACUOUS, FAILS, UNDECIDED = "holds", "holds but vacuous", "fails", "undecided"
# The chance that a true claim is said to fail somewhere among the checks of its row.
LEVEL = 0.01


def finite(value: Any) -> float | None:
    """Return a float that JSON can hold, or None."""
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
    """Check a bound on the expectation. The mean of the repeats is one trial, judged by a t-test."""
    chance, mean = 1.0, measured.mean(keepdims=True)
    if len(measured) > 1 and mean[0] > bound:
        spread = math.hypot(standard_error(measured), bound_se)
        chance = float(stdtr(len(measured) - 1, (bound - mean[0]) / spread)) if spread else 0.0
    return evidence(mean, bound, **more) | {"chance": chance}


def standard_error(values: np.ndarray) -> float:
    """Return the standard error of the mean, or NaN for one value."""
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.nan


def chance_of_so_many(check: Mapping[str, Any]) -> float:
    """Return the p-value of a one-sided binomial test that the bound is exceeded at a rate of δ at most.

    A check that needs another test brings its own `chance`.
    """
    if (chance := finite(check.get("chance"))) is not None:
        return chance
    return float(bdtrc(check["exceeded"] - 1, int(check["trials"]), check["delta"]))


def verdict(check: Mapping[str, Any], level: float = LEVEL) -> str:
    if check["kind"] != ESTIMATE and chance_of_so_many(check) <= level:
        return FAILS
    if check["exceeded_estimated"] > check["delta"] * check["trials"]:
        return UNDECIDED
    if check["vacuous"]:
        return VACUOUS
    return HOLDS if check["kind"] == EXACT else UNDECIDED


def overall(verdicts: list[str]) -> str:
    """Combine verdicts. One failure refutes a claim, and it is vacuous only if it is so at every point."""
    return next(found for found in (FAILS, UNDECIDED, HOLDS, VACUOUS) if found in verdicts)


class TrainedNets(NamedTuple):
    """Theorem 5 on the models of a `run` study."""

    # There is a row for each one-vs-rest model of the paper's design that has a finite bound and a gap.
    rows: pd.DataFrame
    cells: int
    delta: float
