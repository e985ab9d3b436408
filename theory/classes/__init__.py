"""The learning problems: a hypothesis class and a margin function on one population."""

from cllbench.errors import unknown
from theory.classes.base import Problem
from theory.classes.linear import LinearLogistic, LinearSquare
from theory.classes.mlp import Mlp
from theory.classes.registered import REGISTERED_CLASSES, ModuleProblem
from theory.classes.table import LookupTable
from theory.names import CLASSES


def problem_type(name: str, phi: str) -> type[Problem] | None:
    """Return the problem for a class and φ, or None if the class promises an exact minimiser and has none."""
    if name in REGISTERED_CLASSES:
        return ModuleProblem
    if name not in CLASSES:
        raise unknown("class", name, [*CLASSES, *REGISTERED_CLASSES])
    if name == "linear":
        return {"square": LinearSquare, "logistic": LinearLogistic}.get(phi)
    return LookupTable if name == "table" else Mlp
