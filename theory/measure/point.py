"""Everything that is measured at one grid point, down to the steps of the proof, as one stored record."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cllbench.study.store import Record
from theory.bounds.offset import measure_offset
from theory.bounds.registered import REGISTERED_BOUNDS, BoundInputs
from theory.bounds.theorem5 import Bounds, margin_constants
from theory.claims import COMPLEXITIES, ESTIMATE, EXACT, GROUPS, TERMS, evidence, finite, standard_error
from theory.classes.base import Problem
from theory.classes.complexity import Complexity, upper_bounds
from theory.classes.linear import LinearSquare
from theory.measure import identities
from theory.measure.estimators import fit_other
from theory.names import METHODS
from theory.population import Sampler, group_weights, true_weights

# How many samples measure the proof's steps, whose suprema vary little from one to the next.
SAMPLES = 10


class Point:
    """The repeats of one problem on one sampler, and the bounds that go with each."""

    def __init__(
        self,
        problem: Problem,
        sampler: Sampler,
        complexity: Complexity,
        repeats: int,
        delta: float,
        others: Sequence[str] = (),
        registered_bounds: Sequence[str] = (),
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        self.problem, self.sampler, self.complexity, self.delta = problem, sampler, complexity, delta
        population = problem.population
        self.bounds = Bounds(population.K, sampler.rho, *margin_constants(problem.phi, problem.B), delta)
        self.rate = problem.rate(sampler.rho) if isinstance(problem, LinearSquare) else None
        self.trivial_error, self.registered_bounds = problem.trivial_error(), registered_bounds
        self.methods = (*METHODS, *others)
        measured = []
        for index in range(repeats):
            sample = sampler.sample(index)
            uppers = upper_bounds(problem.function_class, population, sample)
            found = problem.measure(sampler, index)
            fits = [fit_other(problem, sampler, index, method) for method in others]
            errors, gaps = [*found.errors, *(f.error for f in fits)], [*found.gaps, *(f.gap for f in fits)]
            measured.append((errors, found.deviations, gaps, found.refit, sample.sizes, uppers))
            tick()
        self.errors, self.deviations, self.gaps, self.refits, self.sizes, self.uppers = map(
            np.array, zip(*measured, strict=True)
        )
        if not (np.isfinite(self.errors).all() and np.isfinite(self.deviations).all()):
            raise FloatingPointError("a measurement is not finite")
        # A group that no draw of signs met: its complexity has a proved bound only in the repeats.
        self.upper = np.where(np.isnan(complexity.upper), np.nan_to_num(self.uppers).max(0), complexity.upper)
        self.estimate = np.nan_to_num(complexity.estimate)
        self.offset = measure_offset(problem, sampler, repeats, delta)

    def record(self) -> Record:
        problem = self.problem
        cells, share = identities.lemma2(self.sampler, self.delta)
        checks = [{"claim": "lemma2", **evidence(cells.distance, cells.half_width)}]
        checks += self._lemma4()
        methods = {method: self._errors(index) for index, method in enumerate(self.methods)}
        for index, method in enumerate(METHODS):
            risk = identities.theorem3(self.sampler, problem.best_losses, method, self.delta)
            bounds = self._error_bounds(index)
            checks.append({"claim": "theorem3", "method": method, **evidence(risk.distance, risk.half_width)})
            checks += [{"claim": claim, "method": method, **found} for claim, found in bounds.items()]
            methods[method] |= _first_interval("risk", risk)
        checks += self.offset.checks(self.errors[:, 0], self.gaps[:, 0], problem)
        checks += filter(None, map(self._registered_check, self.registered_bounds))
        methods["cl"] |= self.offset.columns() | {
            "refit_estimate": finite(self.refits.mean()),
            "refit_se": finite(standard_error(self.refits)),
            "proof_steps": self._proof_steps(),
        }
        terms = self.bounds.theorem5_terms(self.upper[:3], self.sizes).mean(0)
        return {
            "population_rows": problem.population.rows,
            "rank": len(problem.population.spectrum),
            "best_risk": problem.best_risk,
            "largest_error": problem.largest_error(),
            "trivial_error": self.trivial_error,
            "resolution": problem.resolution,
            **self._complexities(),
            **dict(zip(TERMS, map(finite, terms), strict=True)),
            "sensitive_share": share.truth[0],
            **_first_interval("sensitive_share", share),
            "n_answered": self.sizes[:, 0].astype(int).tolist(),
            "methods": methods,
            "checks": checks,
        }

    def _complexities(self) -> Record:
        parts = {
            "": self.complexity.estimate,
            "_se": self.complexity.standard_error,
            "_upper": self.complexity.upper,
        }
        return {
            column + suffix: finite(values[index])
            for index, column in enumerate(COMPLEXITIES.values())
            for suffix, values in parts.items()
        }

    def _lemma4(self) -> list[Record]:
        outputs, bounds = self.bounds.K + 1, self.bounds
        upper, estimate = self.upper[:3], self.estimate[:3]
        readings = {
            "lemma4": (bounds.lemma4, upper, estimate),
            "lemma4_sum": (bounds.lemma4, outputs * upper, outputs * estimate),
            "lemma4_repaired": (bounds.lemma4_repaired, self.uppers[:, :3], estimate),
        }
        checks = []
        for claim, (formula, *complexities) in readings.items():
            bound, estimated = (formula(complexity, self.sizes) for complexity in complexities)
            for g, weight in enumerate(group_weights(self.sampler.rho)):
                if weight > 0:  # at L = K the third term is 0, and there is nothing to bound
                    found = evidence(
                        self.deviations[:, g],
                        bound[:, g],
                        estimated=estimated[:, g],
                        ceiling=weight * bounds.largest,
                        kind=self.problem.supremum_kind,
                    )
                    checks.append({"claim": claim, "group": GROUPS[g], **found})
        return checks

    def _error_bounds(self, index: int) -> dict[str, Record]:
        outputs, bounds, n = self.bounds.K + 1, self.bounds, self.sampler.n
        gaps = np.nan_to_num(self.gaps[:, 0])
        pairs: dict[str, list[Any]] = {
            "theorem5": [bounds.theorem5(c[:3], self.sizes) for c in (self.upper, self.estimate)],
            "theorem5_sum": [
                bounds.theorem5(outputs * c[:3], self.sizes) for c in (self.upper, self.estimate)
            ],
            "theorem5_repaired": [
                bounds.theorem5_repaired(c, n, gaps) for c in (self.uppers[:, 3], self.estimate[3])
            ],
        }
        fast_rate = self.rate.bound(n, self.delta) if self.rate else None
        if fast_rate is not None:
            # The allowance is for rounding, where the population is fitted exactly and the bound is 0.
            pairs["fast_rate"] = [fast_rate + self.problem.resolution, None]
        errors, kind = self.errors[:, index], self.problem.error_kind
        return {
            claim: evidence(errors, bound, estimated=estimated, ceiling=self.trivial_error, kind=kind)
            for claim, (bound, estimated) in pairs.items()
        }

    def _registered_check(self, name: str) -> Record | None:
        """Check a plug-in's bound, or return None where it does not apply."""
        registered, problem, bounds = REGISTERED_BOUNDS[name], self.problem, self.bounds
        population, values = problem.population, []
        for sizes, uppers in zip(self.sizes, self.uppers, strict=True):
            inputs = BoundInputs(
                model=problem.function_class.name, B=problem.B, phi=problem.phi,
                C_phi=bounds.largest, L_phi=bounds.lipschitz,
                K=population.K, L=int(self.sampler.design.L), rho=bounds.rho,
                n=self.sampler.n, n_answered=int(sizes[0]), delta=self.delta,
                rank=len(population.spectrum), population_rows=population.rows, best_risk=problem.best_risk,
                rademacher=float(self.estimate[2]), rademacher_upper=float(uppers[2]),
            )  # fmt: skip
            values.append(registered.evaluate(inputs))
        if all(value is None for value in values):
            return None
        index = self.methods.index(registered.method)
        bound = [np.inf if value is None else value for value in values]
        found = evidence(self.errors[:, index], bound, ceiling=self.trivial_error, kind=self._kind(index))
        return {"claim": name, "method": registered.method, **found}

    def _proof_steps(self) -> dict[str, float] | None:
        if self.problem.supremum_kind != EXACT or not self.sizes.all():
            return None
        complexities = self.estimate[:3], self.upper[:3]
        return measure_steps(
            self.problem, self.sampler, self.bounds, self.deviations, self.sizes, *complexities
        )

    def _kind(self, index: int) -> str:
        """Say if an error is exact. A corrected risk that is not convex may stop far from its minimum."""
        if self.methods[index] == "cl-relu" and self._stopped_short(index):
            return ESTIMATE
        return self.problem.error_kind

    def _stopped_short(self, index: int) -> bool:
        return bool(self.gaps[:, index].max() > 0.01 * self.errors[:, index].mean() > 0)

    def _errors(self, index: int) -> Record:
        errors, rate, n = self.errors[:, index], self.rate if index == 0 else None, self.sampler.n
        costs_rows = rate and rate.scaled_error_supervised > 1e-12
        return {
            "error_mean": float(errors.mean()),
            "error_se": finite(standard_error(errors)),
            "error_q95": float(np.quantile(errors, 0.95)),
            "error_kind": self._kind(index),
            "errors": errors.tolist(),
            "optimisation_gap": finite(self.gaps[:, index].max()),
            "predicted": rate.scaled_error / n if rate else None,
            "rows_factor": rate.scaled_error / rate.scaled_error_supervised if rate and costs_rows else None,
            "note": "; ".join(self._notes(index)),
        }

    def _notes(self, index: int) -> list[str]:
        """Say why a figure is empty, or is less than it seems."""
        notes, error = [], self.errors[:, index].mean()
        if empty := int((self.sizes == 0).any(1).sum()):
            groups = " or ".join(group for g, group in enumerate(GROUPS) if (self.sizes[:, g] == 0).any())
            share = f"{empty} of {len(self.sizes)} repeats"
            notes.append(f"the group {groups} is empty in {share}, so Theorem 5 as printed is infinite")
        if len(self.sizes) == 1:
            notes.append("one repeat gives no standard error")
        if self.problem.error_kind == ESTIMATE:
            notes.append(
                "the error is an estimate, rademacher a lower estimate, the optimisation gap unknown"
            )
        if error < self.problem.resolution:
            notes.append(f"the error is under the solver's resolution of {self.problem.resolution:.0e}")
        elif self._stopped_short(index):
            notes.append("the solver stopped with a duality gap over 1% of the error")
        if index > 0:
            alone = "predicted, fast_rate, theorem5_repaired, offset and refit are derived for cl alone"
            return [*notes, alone]
        notes += self.offset.notes()
        if self.rate is None:
            notes.append("predicted, fast_rate and refit_estimate need linear with square phi")
        elif self.sampler.n <= (least := self.rate.least_n(self.delta)):
            notes.append(f"fast_rate needs n over {least:,.0f}")
        return notes


def _first_interval(name: str, intervals: identities.Intervals) -> Record:
    return {
        f"{name}_estimate": float(intervals.estimate[0]),
        f"{name}_half_width": finite(intervals.half_width[0]),
    }


def measure_steps(
    problem: Problem,
    sampler: Sampler,
    bounds: Bounds,
    deviations: np.ndarray,
    sizes: np.ndarray,
    estimate: np.ndarray,
    upper: np.ndarray,
) -> dict[str, float]:
    """Return a level for each of `PROOF_STEPS`, from each repeat's groups and the groups' complexities."""
    uniform, symmetrised = [], []
    for index in range(min(len(sizes), SAMPLES)):
        sample = sampler.sample(index)
        uniform.append(np.abs(problem.extremes(true_weights(problem.population) - sample.unbiased())).max())
        signs = sample.signed(sampler.generator("symmetrisation", index))
        # Signs and their negatives are equally likely, so half the range has the mean of the supremum.
        ranges = [np.ptp(problem.extremes(signs.row_weights(sample.group_mean(group)))) for group in GROUPS]
        symmetrised.append(sum(ranges) / 2)
    printed = 4 * bounds.lipschitz
    levels = {
        "uniform": 2 * np.mean(uniform),
        "groups": 2 * deviations.sum(1).mean(),
        "symmetrised": 4 * np.mean(symmetrised),
        "contracted": printed * group_weights(sampler.rho) @ estimate,
        "unweighted": printed * estimate.sum(),
        "norm": printed * upper.sum(),
        "deviation": bounds.theorem5(upper, sizes).mean(),
    }
    return {step: float(level) for step, level in levels.items()}
