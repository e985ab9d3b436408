"""What sets a cell's training apart from the others in its stack."""

from functools import lru_cache
from typing import NamedTuple

from cllbench.design import Design
from cllbench.methods.registry import METHODS
from cllbench.study.columns import departures
from cllbench.study.store import Record

_DESIGN_COLUMNS = ("K", "L", "spread", "skew", "evasive", "careless")


class Concealment(NamedTuple):
    """How labels are drawn, and whether whoever uses them knows the error rates."""

    design: Design
    told: bool = True

    @classmethod
    def of_cell(cls, cell: Record) -> "Concealment":
        return cls(_design(*(cell[name] for name in _DESIGN_COLUMNS)), "told" not in departures(cell))

    @classmethod
    def none(cls, K: int) -> "Concealment":
        """With every label shown and no error, the answers are the true labels."""
        return cls(Design(K, K))


class Learner(NamedTuple):
    """A method, and the rows and labels that it learns from. Cells with equal ones share their trials."""

    method: str
    phi: str
    concealment: Concealment
    seed: int = 0

    @classmethod
    def of_cell(cls, cell: Record) -> "Learner":
        sees_truth = METHODS[cell["method"]].needs == "true labels"
        concealment = Concealment.none(cell["K"]) if sees_truth else Concealment.of_cell(cell)
        return cls(cell["method"], cell["phi"], concealment, cell["seed"])


@lru_cache(maxsize=1024)
def _design(*values: float) -> Design:
    return Design.of_cell(dict(zip(_DESIGN_COLUMNS, values, strict=True)))
