"""Everything that is measured at one grid point, as one stored record."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cllbench.study.store import Record
from theory.bounds.cost import Leverages
from theory.bounds.registered import REGISTERED_BOUNDS, BoundInputs
from theory.bounds.suprema import measure_offset, measure_paired
from theory.bounds.theorem5 import Bounds, margin_constants
from theory.claims import (
    COMPLEXITIES,
    ESTIMATE,
    EXACT,
    GROUPS,
    TERMS,
    evidence,
    finite,
    mean_evidence,
    standard_error,
)
from theory.classes.base import Problem
from theory.classes.complexity import Complexity, upper_bounds
from theory.classes.linear import LinearSquare
from theory.measure import identities
from theory.measure.errors import Errors
from theory.measure.steps import measure_steps
from theory.methods import most_rows
from theory.names import CLASSES, METHODS
from theory.population import Sampler, group_weights

_OF_A_RISK = ("best_risk", "largest_error", "trivial_error", "resolution")


class Point:
    """The repeats of one problem on one sampler, and the bounds that go with each."""

    def __init__(
        self,
        problem: Problem,
        sampler: Sampler,
        complexity: Complexity,
        repeats: int,
        delta: float,
        others: Mapping[str, Errors | None],
        registered_bounds: Sequence[str],
        tick: Callable[[], None],
    ) -> None:
        """`others` holds the other methods' errors, and None for one whose limit on n is passed."""
        self.problem, self.sampler, self.complexity, self.delta = problem, sampler, complexity, delta
        population, function_class = problem.population, problem.function_class
        constants = margin_constants(problem.phi, function_class.output_limit)
        self.bounds = Bounds(population.K, sampler.rho, *constants, delta)
        self.rate = problem.rate(sampler.rho) if isinstance(problem, LinearSquare) else None
        self.trivial_error, self.registered_bounds = problem.trivial_error(), registered_bounds
        measured = []
        for index in range(repeats):
            sample = sampler.sample(index)
            uppers = upper_bounds(function_class, population, sample)
            measured.append((*problem.measure(sampler, index), sample.sizes, uppers))
            tick()
        errors, self.deviations, gaps, self.refits, doubts, self.sizes, self.uppers = map(
            np.array, zip(*measured, strict=True)
        )
        self.errors = {
            m: Errors.of(problem, errors[:, i], gaps[:, i], doubts[:, i]) for i, m in enumerate(METHODS)
        }
        self.errors |= {method: found for method, found in others.items() if found}
        self.unmeasured = [method for method, found in others.items() if found is None]
        if not all(
            np.isfinite(v).all() for v in (self.deviations, *(e.values for e in self.errors.values()))
        ):
            raise FloatingPointError("a measurement is not finite")
        # A group that no draw of signs met: its complexity has a proved bound only in the repeats.
        in_repeats = np.nan_to_num(self.uppers, posinf=np.inf).max(0)
        self.upper = np.where(np.isnan(complexity.upper), in_repeats, complexity.upper)
        self.estimate = np.nan_to_num(complexity.estimate)
        self.suprema = [measure_offset(problem, sampler, repeats, delta)]
        if problem.has_paired_bound:
            self.suprema.append(measure_paired(problem, sampler, repeats, delta))

    def record(self) -> Record:
        problem, cl = self.problem, self.errors["cl"]
        cells, share = identities.lemma2(self.sampler, self.delta)
        checks = [{"claim": "lemma2", **evidence(cells.distance, cells.half_width)}]
        checks += self._lemma4()
        methods = {
            m: found.columns() | {"note": "; ".join(self._notes(m))} for m, found in self.errors.items()
        }
        for method in self.unmeasured:
            note = f"{method} is measured up to n = {most_rows(method, problem.population.K):,}"
            methods[method] = dict.fromkeys(_OF_A_RISK) | {"errors": [], "note": note}
        for method in METHODS:
            risk = identities.theorem3(self.sampler, problem.best_losses, method, self.delta)
            bounds = self._error_bounds(self.errors[method])
            checks.append({"claim": "theorem3", "method": method, **evidence(risk.distance, risk.half_width)})
            checks += [{"claim": claim, "method": method, **found} for claim, found in bounds.items()]
            methods[method] |= _first_interval("risk", risk)
        for draws in self.suprema:
            checks += draws.checks(cl.values, cl.gaps, problem, cl.kind)
            methods["cl"] |= draws.columns()
        if isinstance(problem, LinearSquare):
            cost_checks = self._cost_checks(problem)
            checks += cost_checks
            methods["cl"] |= {"cost_mean": cost_checks[-1]["mean"], "cost_q95": cost_checks[-1]["q95"]}
        checks = [check for check in checks if check["claim"] not in self.registered_bounds]
        checks += filter(None, map(self._registered_check, self.registered_bounds))
        methods["cl"] |= self._prediction() | {
            "offset_kind": problem.supremum_kind,
            "refit_estimate": finite(self.refits.mean()),
            "refit_se": finite(standard_error(self.refits)),
            "proof_steps": self._proof_steps(),
        }
        terms = self.bounds.theorem5_terms(self.upper[:3], self.sizes).mean(0)
        return {
            "population_rows": problem.population.rows,
            "rank": len(problem.population.spectrum),
            "best_risk": problem.best_risk,
            "largest_error": finite(problem.largest_error()),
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

    def _error_bounds(self, errors: Errors) -> dict[str, Record]:
        outputs, bounds, n = self.bounds.K + 1, self.bounds, self.sampler.n
        gaps = np.nan_to_num(self.errors["cl"].gaps)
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
        return {
            claim: evidence(
                errors.values, bound, estimated=estimated, ceiling=self.trivial_error, kind=errors.kind
            )
            for claim, (bound, estimated) in pairs.items()
        }

    def _cost_checks(self, problem: LinearSquare) -> list[Record]:
        """Check both forms of the cost's bound, which each repeat computes from its own rows' features."""
        found = []
        for sample in map(self.sampler.sample, range(len(self.sizes))):
            leverages = Leverages(problem.population.x, sample.answered + sample.none, problem.B)
            bounds = leverages.cost(self.sampler.design, self.sampler.n, self.delta)
            found.append((problem.cost(sample), bounds.mean, bounds.bound))
        costs, means, tails = np.array(found).T
        # The allowance is for rounding at L = K, where the cost and its bound are 0.
        allowance, ceiling = problem.resolution, self.trivial_error
        checks = {
            "cost_mean_bound": mean_evidence(costs, means.mean() + allowance, 0.0, ceiling=ceiling),
            "cost_bound": evidence(costs, tails + allowance, ceiling=ceiling),
        }
        return [{"claim": claim, "method": "cl", **check} for claim, check in checks.items()]

    def _registered_check(self, name: str) -> Record | None:
        """Check a plug-in's bound, or return None where it does not apply."""
        registered, problem, bounds = REGISTERED_BOUNDS[name], self.problem, self.bounds
        population, errors, values = problem.population, self.errors.get(registered.method), []
        if errors is None:
            return None
        for sizes, uppers in zip(self.sizes, self.uppers, strict=True):
            inputs = BoundInputs(
                model=problem.function_class.name, B=problem.B, phi=problem.phi,
                C_phi=bounds.largest, L_phi=bounds.lipschitz,
                K=population.K, L=int(self.sampler.design.L), rho=bounds.rho,
                n=self.sampler.n, n_answered=int(sizes[0]), delta=self.delta,
                rank=len(population.spectrum), population_rows=population.rows,
                best_risk=errors.problem.best_risk,
                rademacher=float(self.estimate[2]), rademacher_upper=float(uppers[2]),
            )  # fmt: skip
            values.append(registered.evaluate(inputs))
        if all(value is None for value in values):
            return None
        bound = [np.inf if value is None else value for value in values]
        found = evidence(errors.values, bound, ceiling=errors.problem.trivial_error(), kind=errors.kind)
        return {"claim": name, "method": registered.method, "resolution": errors.problem.resolution, **found}

    def _proof_steps(self) -> dict[str, float] | None:
        if self.problem.supremum_kind != EXACT or not self.sizes.all():
            return None
        complexities = self.estimate[:3], self.upper[:3]
        return measure_steps(
            self.problem, self.sampler, self.bounds, self.deviations, self.sizes, *complexities
        )

    def _prediction(self) -> Record:
        if (rate := self.rate) is None:
            return {}
        costs_rows = rate.scaled_error_supervised > 1e-12
        return {
            "predicted": rate.scaled_error / self.sampler.n,
            "rows_factor": rate.scaled_error / rate.scaled_error_supervised if costs_rows else None,
        }

    def _notes(self, method: str) -> list[str]:
        """Say why a figure is empty, or is less than it seems."""
        notes = []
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
        if self.problem.function_class.name not in CLASSES:
            notes.append("a registered class has no proved complexity, so Theorem 5 is fed only estimates")
        notes += self.errors[method].notes()
        if method != "cl":
            return [*notes, "the bounds beyond the paper's, predicted and refit are derived for cl alone"]
        for draws in self.suprema:
            notes += draws.notes()
        if not self.problem.has_paired_bound:
            notes.append("the paired bound needs linear, or table with square phi")
        if self.rate is None:
            notes.append("predicted, fast_rate, refit_estimate and the cost need linear with square phi")
        elif self.sampler.n <= (least := self.rate.least_n(self.delta)):
            notes.append(f"fast_rate needs n over {least:,.0f}")
        return notes


def _first_interval(name: str, intervals: identities.Intervals) -> Record:
    return {
        f"{name}_estimate": float(intervals.estimate[0]),
        f"{name}_half_width": finite(intervals.half_width[0]),
    }
