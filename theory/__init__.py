"""Checks of the theory of learning from concealed labels. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import cllbench  # noqa: F401  It keeps the old module paths that pickles name.

if TYPE_CHECKING:
    from theory.bounds.cost import concealment_cost
    from theory.bounds.registered import register_bound
    from theory.classes.registered import register_class
    from theory.measure.estimates import estimate_error, estimate_rademacher

__all__ = ["concealment_cost", "estimate_error", "estimate_rademacher", "register_bound", "register_class"]

# Loaded on first use, so that a report need not wait for torch.
_HOMES = {
    "concealment_cost": "bounds.cost",
    "estimate_error": "measure.estimates",
    "estimate_rademacher": "measure.estimates",
    "register_bound": "bounds.registered",
    "register_class": "classes.registered",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'theory' has no attribute {name!r}")
    return getattr(import_module(f"theory.{_HOMES[name]}"), name)
