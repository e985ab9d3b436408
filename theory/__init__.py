"""Checks of the theory of learning from concealed labels. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from theory.own_bounds import register_bound
    from theory.rademacher import estimate_rademacher
    from theory.refit import estimate_error

__all__ = ["estimate_error", "estimate_rademacher", "register_bound"]

# Loaded on first use, so that a report need not wait for torch.
_HOMES = {"estimate_error": "refit", "estimate_rademacher": "rademacher", "register_bound": "own_bounds"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'theory' has no attribute {name!r}")
    return getattr(import_module(f"theory.{_HOMES[name]}"), name)
