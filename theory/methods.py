"""Which methods `theory` can measure, on which risk, and on how many rows."""

import math
from collections.abc import Iterable

from cllbench.errors import InputError
from cllbench.methods.interface import UserFunctions
from cllbench.methods.objective import Loss, Method
from cllbench.methods.one_vs_rest import Area, RiskOptions
from cllbench.methods.params import ParamGrid, Params, combinations, searched_grids
from cllbench.methods.registry import method_named
from cllbench.methods.softmax import AnsweredSoftmax, WeightedSoftmax

# `theory` has forms of these two of its own, on the one-vs-rest loss.
GUIDED, SUPERVISED = "cl-guided", "supervised"
# Rows × classes, where each row's response is drawn by itself. A plug-in's loss meets every row at each step.
_MOST_WITH_SHOWN_SETS, _MOST_FOR_A_PLUG_IN = 10**7, 10**6


def first_loss(method: Method) -> Loss:
    return next(iter(method.losses.values()))


def has_own_risk(name: str) -> bool:
    """Return whether the method is judged by its own loss at L = K, rather than by the one-vs-rest risk."""
    return name not in (GUIDED, SUPERVISED) and not isinstance(
        first_loss(method_named(name)).options, RiskOptions
    )


def require_measurable(name: str) -> None:
    if has_own_risk(name) and (cause := _state_of(method_named(name))):
        raise InputError(f"theory measures only a loss that keeps no state, and {name} {cause}")


def _state_of(method: Method) -> str:
    loss = first_loss(method)
    if not isinstance(loss.options, UserFunctions):
        is_plain = loss.objective in (WeightedSoftmax, AnsweredSoftmax, Area)
        return "" if is_plain else "changes its targets as it trains"
    hooks = [h for h in ("prepare", "inputs", "on_epoch", "average") if getattr(loss.options, h) is not None]
    if method.stages > 1:
        hooks.append("stages")
    return f"is registered with {', '.join(hooks)}" if hooks else ""


def most_rows(name: str, K: int) -> float:
    """Return the largest n at which the method is measured."""
    method = method_named(name)
    if not has_own_risk(name) or not (method.is_plug_in or method.needs == "shown"):
        return math.inf
    return (_MOST_FOR_A_PLUG_IN if method.is_plug_in else _MOST_WITH_SHOWN_SETS) // (K + 1)


def chosen_params(names: Iterable[str], flags: ParamGrid) -> dict[str, Params]:
    """Return one value of each method's parameters, since `theory` has no rows to search them on."""
    grids = searched_grids({name: method_named(name).params for name in names}, flags)
    for name, grid in grids.items():
        for parameter, values in grid.items():
            if len(values) > 1:
                raise InputError(
                    f"theory searches nothing, and {name} has {len(values)} values of {parameter}: "
                    f"choose one, as in --param {parameter}={values[0]}"
                )
    return {name: combinations(grid)[0] for name, grid in grids.items()}
