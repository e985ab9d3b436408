"""One method's estimation error over the repeats of a grid point, and how far it can be trusted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cllbench.study.store import Record
from theory.claims import ESTIMATE, EXACT, finite, standard_error
from theory.classes.base import Problem
from theory.measure.estimators import fit_other
from theory.measure.own_risk import OwnRisk
from theory.methods import GUIDED, SUPERVISED
from theory.population import Sampler

# A fit counts as solved if its gap is under this share of the mean error.
_SOLVED = 0.01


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
        if _stopped_short(self.values, self.gaps):
            return [*self.remarks, "the solver stopped with a duality gap over 1% of the error"]
        return list(self.remarks)


def measure_other(problem: Problem, sampler: Sampler, repeats: int, method: str) -> Errors:
    """Measure an estimator of the one-vs-rest risk."""
    fits = (fit_other(problem, sampler, index, method) for index in range(repeats))
    values, gaps = np.array([(fit.error, fit.gap) for fit in fits]).T
    # A corrected risk need not be convex, and then it may stop far from its minimum.
    is_doubtful = method not in (GUIDED, SUPERVISED) and (
        np.isnan(gaps).any() or _stopped_short(values, gaps)
    )
    return Errors(values, gaps, ESTIMATE if is_doubtful else problem.error_kind, problem)


def measure_own_risk(problem: OwnRisk, sampler: Sampler, repeats: int, tick: Callable[[], None]) -> Errors:
    found, best = [], problem.least.best
    for index in range(repeats):
        fit, with_true_labels = problem.fit(sampler, index), problem.fit_to_true_labels(sampler, index)
        found.append((problem.error_of(fit), fit.gap, fit.seems_convex, problem.error_of(with_true_labels)))
        tick()
    values, gaps, seems_convex, true_label_errors = np.array(found).T
    gaps = gaps + best.gap
    if not problem.least.space.is_linear:
        doubt = "the class is not convex"
    elif not problem.method.is_convex:
        doubt = "the loss is not known to be convex"
    elif not (best.seems_convex and seems_convex.all()):
        doubt = "the loss is registered as convex, but fell below one of its tangents"
    else:
        doubt = "a fit is not solved" if _stopped_short(values, gaps) else ""
    remarks = ["its risk is its own loss at L = K, whatever phi is"]
    if doubt:
        remarks.append(f"the error is an estimate, as {doubt}")
    columns = {
        "true_label_error_mean": float(true_label_errors.mean()),
        "best_risk": problem.best_risk,
        "trivial_error": problem.trivial_error(),
        "resolution": problem.resolution,
        "largest_error": None,
    }
    return Errors(values, gaps, ESTIMATE if doubt else EXACT, problem, remarks, columns)


def _stopped_short(values: np.ndarray, gaps: np.ndarray) -> bool:
    return bool(gaps.max() > _SOLVED * values.mean() > 0)
