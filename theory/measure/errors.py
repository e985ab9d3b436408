"""One method's estimation error over the repeats of a grid point, and how far it can be trusted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cllbench.study.store import Record
from theory.claims import ESTIMATE, EXACT, finite, standard_error
from theory.classes.base import Problem
from theory.measure.estimators import fit_other
from theory.measure.own_risk import OwnRisk
from theory.population import Sampler

# An error counts as exact only if every fit settles it to this share of the mean.
_SETTLED = 0.05
_UNSETTLED = "the solver did not settle it to 5%"


@dataclass(frozen=True, eq=False)
class Errors:
    values: np.ndarray
    # How far each fit may be from minimising its objective. It is NaN where that is not known.
    gaps: np.ndarray
    kind: str
    # What defines the risk.
    problem: Problem | OwnRisk
    remarks: Sequence[str] = ()
    more_columns: Record = field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem, values: np.ndarray, gaps: np.ndarray, doubts: np.ndarray) -> Self:
        """Hold the errors of fits to the one-vs-rest risk."""
        if problem.error_kind == ESTIMATE or _is_settled(values, doubts, problem.resolution):
            return cls(values, gaps, problem.error_kind, problem)
        return cls(values, gaps, ESTIMATE, problem, [f"the error is an estimate, as {_UNSETTLED}"])

    def columns(self) -> Record:
        return {
            "error_mean": float(self.values.mean()),
            "error_se": finite(standard_error(self.values)),
            "error_q95": float(np.quantile(self.values, 0.95)),
            "error_kind": self.kind,
            "errors": self.values.tolist(),
            "optimisation_gap": finite(self.gaps.max()),
            **self.more_columns,
        }

    def notes(self) -> list[str]:
        if self.values.mean() < self.problem.resolution:
            return [
                *self.remarks,
                f"the error is under the solver's resolution of {self.problem.resolution:.0e}",
            ]
        return list(self.remarks)


def measure_other(problem: Problem, sampler: Sampler, repeats: int, method: str) -> Errors:
    """Measure an estimator of the one-vs-rest risk."""
    fits = (fit_other(problem, sampler, index, method) for index in range(repeats))
    return Errors.of(problem, *np.array([(fit.error, fit.gap, fit.doubt) for fit in fits]).T)


def measure_own_risk(problem: OwnRisk, sampler: Sampler, repeats: int, tick: Callable[[], None]) -> Errors:
    found, best = [], problem.least.best
    for index in range(repeats):
        found.append((*problem.measure(sampler, index), problem.true_label_error(sampler, index)))
        tick()
    values, gaps, doubts, seems_convex, true_label_errors = np.array(found).T
    if not problem.least.space.is_linear:
        cause = "the class is not known to be convex"
    elif not problem.method.is_convex:
        cause = "the loss is not known to be convex"
    elif not (best.seems_convex and seems_convex.all()):
        cause = "the loss is registered as convex, but fell below one of its tangents"
    else:
        cause = "" if _is_settled(values, doubts + best.gap, problem.resolution) else _UNSETTLED
    remarks = ["its risk is its own loss at L = K, whatever phi is"]
    if cause:
        remarks.append(f"the error is an estimate, as {cause}")
    columns = {
        "true_label_error_mean": float(true_label_errors.mean()),
        "best_risk": problem.best_risk,
        "trivial_error": problem.trivial_error(),
        "resolution": problem.resolution,
        "largest_error": None,
    }
    return Errors(values, gaps, ESTIMATE if cause else EXACT, problem, remarks, columns)


def _is_settled(values: np.ndarray, doubts: np.ndarray, resolution: float) -> bool:
    return bool(doubts.max() <= max(_SETTLED * values.mean(), resolution))
