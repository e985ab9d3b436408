"""A theorist's own bounds, registered by a plug-in."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TypeVar

from cllbench.errors import InputError, describe
from cllbench.methods.fingerprint import fingerprint
from cllbench.methods.plugins import claim_name, needs_fingerprint, source_version
from theory.claims import RESERVED_CLAIMS
from theory.methods import require_measurable


@dataclass(frozen=True)
class BoundInputs:
    """What a bound may depend on, for one sample at one grid point. docs/theory.md says what each is."""

    model: str
    B: float
    phi: str
    C_phi: float
    L_phi: float
    K: int
    L: int
    rho: float
    n: int
    n_answered: int
    delta: float
    rank: int
    population_rows: int
    best_risk: float
    rademacher: float
    rademacher_upper: float


Formula = TypeVar("Formula", bound=Callable[[BoundInputs], float | None])


@dataclass(frozen=True)
class RegisteredBound:
    name: str
    formula: Callable[[BoundInputs], float | None]
    method: str
    source: str

    @property
    def version(self) -> str:
        """Its file's hash, or else that of its code and of the values that it reads now."""
        return fingerprint((self.formula, self.method)) if needs_fingerprint(self.source) else self.source

    def evaluate(self, inputs: BoundInputs) -> float | None:
        try:
            value = self.formula(inputs)
        except Exception as error:
            raise InputError(f"the bound {self.name!r} raised {describe(error)}") from None
        if value is not None and (not isinstance(value, Real) or math.isnan(value) or value < 0):
            raise InputError(
                f"the bound {self.name!r} must give a number of 0 or more, or None; got {value!r}"
            )
        return None if value is None else float(value)


REGISTERED_BOUNDS: dict[str, RegisteredBound] = {}


def register_bound(name: str, *, method: str = "cl") -> Callable[[Formula], Formula]:
    """Give `bound(point)` a curve and a verdict in `cllbench theory --plugin FILE`.

    The function is called for each sample. It returns what the estimation error stays under with probability
    1 − point.delta, or None where it does not apply.

    Args:
        name: what the report calls it.
        method: the estimator whose error it bounds. If that is your own, register it first.
    """
    key = claim_name("bound", name, RESERVED_CLAIMS)
    method = str(method).strip().casefold()
    require_measurable(method)

    def register(formula: Formula) -> Formula:
        REGISTERED_BOUNDS[key] = RegisteredBound(key, formula, method, source_version())
        return formula

    return register
