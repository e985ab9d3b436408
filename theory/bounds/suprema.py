"""The offset bound and the paired bound on the error of `cl`. docs/proofs.md proves both.

Each is a random supremum Z that exceeds the error in convex order, so each has a mean form and a tail form.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cllbench.study.store import Record
from theory.claims import EXACT, evidence, finite, mean_evidence, standard_error
from theory.population import Sampler

if TYPE_CHECKING:
    from theory.classes.base import Problem

# The offset that is least in the limit of large n.
C = math.sqrt(2)
DRAWS = 100
# A tail mean needs this many draws in the tail.
TAIL_DRAWS = 5
# A small δ raises the number of draws this far unasked.
_MOST_UNASKED = 1000
_WEIGHTS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class SupremumDraws:
    """Independent draws of the supremum Z."""

    # "offset" or "paired", which starts the names of its claims and columns.
    name: str
    values: np.ndarray
    kind: str
    delta: float

    def __post_init__(self) -> None:
        if not np.isfinite(self.values).all():
            raise FloatingPointError(f"a supremum of the {self.name} bound is not finite")

    def tail(self) -> tuple[float, float]:
        """Return the mean of the top share δ and its standard error, which are NaN with too few draws."""
        if len(self.values) < _needed(self.delta):
            return math.nan, math.nan
        quantile = float(np.quantile(self.values, 1 - self.delta, method="inverted_cdf"))
        beyond = (self.values - quantile).clip(min=0) / self.delta
        return quantile + float(beyond.mean()), standard_error(beyond)

    def columns(self) -> Record:
        return {
            f"{self.name}_se": standard_error(self.values),
            f"{self.name}_tail_se": finite(self.tail()[1]),
        }

    def checks(self, errors: np.ndarray, gaps: np.ndarray, problem: "Problem", kind: str) -> list[Record]:
        """Check both forms against errors of that `kind`, from fits within `gaps` of their minimum."""
        # Only the offset bound has a term for the gap. The resolution allows for rounding.
        for_gaps = (1 + C) * gaps if self.name == "offset" else np.zeros(1)
        allowance = for_gaps + problem.resolution if problem.error_kind == EXACT else np.zeros(1)
        terms: Record = {"ceiling": problem.trivial_error(), "kind": kind}
        mean = float(self.values.mean() + allowance.mean())
        found = {f"{self.name}_mean": mean_evidence(errors, mean, standard_error(self.values), **terms)}
        tail, _ = self.tail()
        if not math.isnan(tail):
            found[f"{self.name}_tail"] = evidence(errors, tail + allowance, **terms)
        # An error above a lower estimate of the bound refutes nothing.
        doubt = {} if self.kind == EXACT else {"chance": 1.0}
        return [{"claim": claim, "method": "cl", **check, **doubt} for claim, check in found.items()]

    def notes(self) -> list[str]:
        notes = [] if self.kind == EXACT else [f"the {self.name} bound is a lower estimate"]
        needed = _needed(self.delta)
        if len(self.values) < needed:
            notes.append(f"{self.name}_tail needs {needed:,} repeats at this delta")
        return notes


def offset_weights(sampler: Sampler, index: int) -> np.ndarray:
    """Return the row weights of the mean of (c − (2+c)·σ)·ℓ̃, on a fresh sample with fresh signs."""
    generator = sampler.generator("offset", index)
    sample = sampler.draw(sampler.n, generator)
    return C * sample.unbiased() - (2 + C) * sample.signed(generator).row_weights(sample.estimator("cl"))


def measure_offset(problem: "Problem", sampler: Sampler, repeats: int, delta: float) -> SupremumDraws:
    draws = _draws(repeats, delta)
    step = max(1, _WEIGHTS_AT_ONCE // (2 * problem.population.rows))
    parts = (range(start, min(start + step, draws)) for start in range(0, draws, step))
    batches = (np.stack([offset_weights(sampler, index) for index in part]) for part in parts)
    values = np.concatenate([problem.gains(weights, sampler.n) for weights in batches])
    return SupremumDraws("offset", values, problem.supremum_kind, delta)


def measure_paired(problem: "Problem", sampler: Sampler, repeats: int, delta: float) -> SupremumDraws:
    values = []
    for index in range(_draws(repeats, delta)):
        generator = sampler.generator("paired", index)
        first, second = (sampler.draw(sampler.n, generator).unbiased() for _ in range(2))
        values.append(problem.paired_supremum(first, second, sampler.n))
    # The error is never negative, so a draw below 0 may be raised to it.
    return SupremumDraws("paired", np.maximum(values, 0), EXACT, delta)


def _draws(repeats: int, delta: float) -> int:
    return max(repeats, DRAWS, _needed(delta) if _needed(delta) <= _MOST_UNASKED else 0)


def _needed(delta: float) -> int:
    return round(TAIL_DRAWS / delta)
