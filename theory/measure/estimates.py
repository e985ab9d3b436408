"""The public estimates from a user's own rows: a Rademacher complexity, and the estimation error of `cl`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from torch import nn

from cllbench import limits
from cllbench.devices import resolve_device
from cllbench.errors import InputError, unknown
from cllbench.mechanism.labels import ConcealedLabels, recorded_arrays
from theory.checks import finite_array, require_norm_limit, require_whole
from theory.claims import standard_error
from theory.classes.ascent import Schedule
from theory.classes.ball import square_loss
from theory.classes.complexity import FunctionClass
from theory.classes.modules import Modules
from theory.config import POPULATION_RANK, REPEATS, check_population
from theory.names import CLASSES

_MOST_SIGNS = 100_000_000  # draws x outputs x rows


@dataclass(frozen=True)
class RademacherEstimate:
    """What `estimate_rademacher` returns.

    Attributes:
        estimate: the mean over draws of the signs, and over outputs, of the supremum.
        standard_error: of that mean, from the draws.
        upper: the proved bound on the complexity; None for a module.
        exact: whether each supremum is exact. If not, `estimate` errs on the low side.
    """

    estimate: float
    standard_error: float
    upper: float | None
    exact: bool


def estimate_rademacher(
    model: str | nn.Module,
    x: Any,
    *,
    B: float | None = None,
    project: Callable[[Any], object] | None = None,
    weights: Any = None,
    draws: int = 32,
    steps: int = 100,
    seed: int = 0,
    device: str = "auto",
) -> RademacherEstimate:
    """Estimate the mean over outputs j of E_σ sup_f (1/m)·Σ_i σ_i·c_ij·f_j(x_i), on the m rows of `x`.

    Args:
        model: "linear", "table" or "mlp", with the norm limit `B`. Or a module that maps `x` to (m,) or
            (m, outputs), with `project`. The module is copied and put in evaluation mode; the ascent starts
            from its weights, and moves those that require a gradient.
        x: an array or tensor, taken as it is: nothing is scaled or appended. (m, d) for a named class.
        project: changes a module's weights in place so that it lies in the class.
        weights: the c_ij as (m,) or (m, outputs); 1 by default.
        draws: how many sign vectors to average over.
        steps: of projected ascent, for "mlp" and for a module.
    """
    require_whole(draws=(draws, 2), steps=(steps, 1), seed=(seed, 0))
    rows = finite_array(x, "x")
    factors = np.ones(len(rows)) if weights is None else finite_array(weights, "weights")
    if len(factors) != len(rows) or factors.ndim > 2:
        raise InputError(f"weights must be ({len(rows)},) or ({len(rows)}, outputs), got {factors.shape}")
    factors = factors.reshape(len(rows), -1).T.astype(float)
    where, generator = resolve_device(str(device)), np.random.default_rng(seed)

    def signs_for(outputs: int) -> np.ndarray:
        """Draw weighted signs of shape (draws, outputs, m)."""
        if len(factors) not in (1, outputs):
            raise InputError(f"weights has {len(factors)} columns, but the model has {outputs} outputs")
        limits.require_at_most("draws x outputs x rows", draws * outputs * len(rows), _MOST_SIGNS)
        return generator.choice([-1.0, 1.0], size=(draws, outputs, len(rows))) * factors

    if isinstance(model, nn.Module):
        if project is None or B is not None:
            raise InputError("a module's class is set by project, not by B: pass project alone")
        modules = Modules(model, project, rows, where)
        signs, outputs = signs_for(modules.outputs), np.tile(np.arange(modules.outputs), draws)
        suprema = modules.suprema(signs.reshape(-1, len(rows)), outputs, Schedule(steps)).reshape(draws, -1)
        upper = None
    else:
        _check_named(model, rows, B, project)
        assert B is not None
        function_class = FunctionClass(model, rows.astype(float), float(B), where, steps)
        suprema, total = _named_suprema(function_class, signs_for(len(factors)), generator)
        upper = total / len(rows)
    values = suprema.mean(1) / len(rows)
    if not np.isfinite(values).all():
        raise InputError("the supremum is not finite: the class must be bounded on these rows")
    exact = model in ("linear", "table")
    return RademacherEstimate(float(values.mean()), standard_error(values), upper, exact)


def _check_named(name: object, rows: np.ndarray, B: object, project: object) -> None:
    if name not in CLASSES:
        raise unknown("class", name, CLASSES)
    if project is not None or not isinstance(B, Real) or not 0 < float(B) < math.inf:
        raise InputError(f"the class {name} takes a norm limit B above 0, and no project; got B = {B!r}")
    if rows.ndim != 2:
        raise InputError(f"x must have shape (m, d) for the class {name}, got {rows.shape}")


def _named_suprema(
    function_class: FunctionClass, signs: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Return (draws, outputs) estimates of the supremum, and the bound on their mean."""
    flat = signs.reshape(-1, signs.shape[-1])
    copies = flat**2
    if function_class.name == "table":
        # Equal rows must get equal values, so they pool their signs.
        row = np.unique(function_class.x, axis=0, return_inverse=True)[1].ravel()
        flat, copies = (np.array([np.bincount(row, each) for each in part]) for part in (flat, copies))
    upper = function_class.upper_from(function_class.row_terms(copies).sum(1)).mean()
    return function_class.estimates(flat, copies, generator).reshape(signs.shape[:2]), float(upper)


@dataclass(frozen=True)
class ErrorEstimate:
    """What `estimate_error` returns.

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
    require_norm_limit(B)
    answers, rows = recorded_arrays(labels)[0], finite_array(x, "x")
    if rows.ndim != 2 or len(rows) != len(answers):
        raise InputError(f"x must have shape (n, d) with n = {len(answers)} labels, got {rows.shape}")
    check_population(len(rows), rows.shape[1], labels.K)
    limits.require_at_most("columns in x", rows.shape[1], POPULATION_RANK)
    rows, generator = rows.astype(float, copy=False), np.random.default_rng(seed)

    by_class = labels.design.label_vectors(answers, None) / len(rows)
    objective = square_loss(rows, by_class)
    fit, excesses = objective.minimiser(B), np.empty(draws)
    for draw in range(draws):
        refit = square_loss(rows, by_class * 2 * generator.integers(2, size=(len(rows), 1))).minimiser(B)
        excesses[draw] = objective.excess(refit, fit, B)
    return ErrorEstimate(float(excesses.mean()), standard_error(excesses))
