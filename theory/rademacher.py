"""The empirical Rademacher complexity of a named class, or of a user's own module, on given rows."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cllbench import limits
from cllbench.devices import resolve_device
from cllbench.errors import InputError, unknown
from theory.arguments import finite_array, require_whole
from theory.ascent import FLOATS_AT_ONCE, Parameters, Schedule, ascend, correlation_with
from theory.checks import standard_error
from theory.complexity import Family
from theory.names import CLASSES

_MOST_SIGNS = 100_000_000  # draws x outputs x rows
# A guess at the activations that a module keeps for each row, to size a batch of draws.
_FLOATS_A_ROW = 256


@dataclass(frozen=True)
class RademacherEstimate:
    """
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
        """(draws, outputs, m), weighted."""
        if len(factors) not in (1, outputs):
            raise InputError(f"weights has {len(factors)} columns, but the model has {outputs} outputs")
        limits.require_at_most("draws x outputs x rows", draws * outputs * len(rows), _MOST_SIGNS)
        return generator.choice([-1.0, 1.0], size=(draws, outputs, len(rows))) * factors

    if isinstance(model, nn.Module):
        if project is None or B is not None:
            raise InputError("a module's class is set by project, not by B: pass project alone")
        modules = _Modules(model, project, rows, where)
        suprema, upper = modules.suprema(signs_for(modules.outputs), Schedule(steps)), None
    else:
        _check_named(model, rows, B, project)
        assert B is not None
        family = Family(model, rows.astype(float), float(B), where, steps)
        suprema, total = _named_suprema(family, signs_for(len(factors)), generator)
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
    family: Family, signs: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, float]:
    """(draws, outputs) estimates of the supremum, and the bound on their mean."""
    flat = signs.reshape(-1, signs.shape[-1])
    copies = flat**2
    if family.name == "table":
        # Equal rows must get equal values, so they pool their signs.
        row = np.unique(family.x, axis=0, return_inverse=True)[1].ravel()
        flat, copies = (np.array([np.bincount(row, each) for each in part]) for part in (flat, copies))
    upper = family.upper_from(family.row_terms(copies).sum(1)).mean()
    return family.estimates(flat, copies, generator).reshape(signs.shape[:2]), float(upper)


class _Modules:
    """Copies of one module, as stacked weights."""

    def __init__(
        self, module: nn.Module, project: Callable[[Any], object], x: np.ndarray, device: torch.device
    ) -> None:
        self.module, self.project_module = copy.deepcopy(module).to(device).eval(), project
        self.free = {name: part for name, part in self.module.named_parameters() if part.requires_grad}
        if not self.free:
            raise InputError("the module has no weight that requires a gradient")
        self.start = [part.detach().clone() for part in self.free.values()]
        self.x = torch.tensor(x, device=device, dtype=self.start[0].dtype if x.dtype.kind == "f" else None)
        with torch.no_grad():
            shape = tuple(self.module(self.x).shape)
        if shape[:1] != (len(x),) or len(shape) > 2:
            raise InputError(f"the module must return ({len(x)},) or ({len(x)}, outputs), got {shape}")
        self.outputs = math.prod(shape[1:])

    def suprema(self, signs: np.ndarray, schedule: Schedule) -> np.ndarray:
        """One member for each draw and output, since each output has a supremum of its own."""
        flat = torch.as_tensor(signs, dtype=self.start[0].dtype, device=self.x.device).flatten(0, 1)
        own = torch.arange(len(flat), device=flat.device) % self.outputs
        size = len(self.x) * max(_FLOATS_A_ROW, self.x[0].numel()) + sum(p.numel() for p in self.start)
        step, found = max(1, FLOATS_AT_ONCE // size), []
        for part, output in zip(flat.split(step), own.split(step), strict=True):
            spread = nn.functional.one_hot(output, self.outputs)[..., None] * part[:, None]
            start = [weight.expand(len(part), *weight.shape) for weight in self.start]
            found.append(ascend(start, self._forward, self._project, correlation_with(spread), schedule)[0])
        return torch.cat(found).double().cpu().numpy().reshape(signs.shape[:2])

    def _forward(self, members: Parameters) -> Tensor:
        def one(*weights: Tensor) -> Tensor:
            named = dict(zip(self.free, weights, strict=True))
            return torch.func.functional_call(self.module, named, self.x).reshape(len(self.x), -1).T

        return torch.vmap(one)(*members)

    @torch.no_grad()
    def _project(self, members: Parameters) -> Parameters:
        projected = []
        for weights in zip(*members, strict=True):
            for name, weight in zip(self.free, weights, strict=True):
                self.module.get_parameter(name).copy_(weight)
            self.project_module(self.module)
            projected.append([self.module.get_parameter(name).clone() for name in self.free])
        return [torch.stack(parts) for parts in zip(*projected, strict=True)]
