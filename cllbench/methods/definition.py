"""Checking the definition of a method on the public interface, and making a `Method` of it."""

import inspect
from numbers import Integral
from typing import Any, Literal

from cllbench import limits
from cllbench.errors import InputError
from cllbench.methods.custom import Custom
from cllbench.methods.interface import UserFunctions, UserLoss
from cllbench.methods.objective import Loss, Method
from cllbench.methods.params import ParamGrid, checked_grid, combination_count

# The `phi` column shows this for such a method, and it is part of the cells' keys.
USER_LOSS = "own"


def summary_of(function: object) -> str:
    return (inspect.getdoc(function) or "from a plug-in").partition("\n")[0]


def defined_method(
    name: str,
    loss: UserLoss,
    *,
    citation: str = "",
    needs: Literal["answers", "shown"] = "answers",
    params: ParamGrid | None = None,
    stages: int = 1,
    convex: bool = False,
    **others: Any,
) -> Method:
    """Check a definition and make it a `Method`. `others` are the rest of `UserFunctions`."""
    functions, grid = UserFunctions(loss, **others), checked_grid({} if params is None else params)
    if not isinstance(stages, Integral) or not 1 <= stages <= limits.STAGES:
        raise InputError(f"stages must be a whole number from 1 to {limits.STAGES}, got {stages!r}")
    for parameter in grid:
        if set(parameter) & set(".,="):
            raise InputError(f"--param could not name {parameter!r}: leave out any point, comma or =")
    if isinstance(functions.average, str) and functions.average not in grid:
        raise InputError(f"average={functions.average!r} must be a decay, or the name of one of params")
    if functions.evaluate_average and functions.average is None:
        raise InputError("evaluate_average needs a decay: add average=0.99, say")
    limits.require_at_most("combinations of params", combination_count(grid), limits.TRIALS)
    losses = {USER_LOSS: Loss(Custom, functions)}
    return Method(
        name,
        summary_of(loss),
        citation,
        losses,
        needs,
        exclusive=True,
        is_plug_in=True,
        params=grid,
        stages=stages,
        makes_inputs=functions.inputs is not None,
        is_convex=convex,
    )
