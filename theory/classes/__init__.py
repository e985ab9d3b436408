"""The learning problems: a hypothesis class and a margin function on one population."""

from theory.classes.base import Problem
from theory.classes.linear import LinearLogistic, LinearSquare
from theory.classes.mlp import Mlp
from theory.classes.table import LookupTable


def problem_type(name: str, phi: str) -> type[Problem] | None:
    """None where the minimiser cannot be found exactly, although the class promises it."""
    if name == "linear":
        return {"square": LinearSquare, "logistic": LinearLogistic}.get(phi)
    return LookupTable if name == "table" else Mlp
