"""Checks of the theory of learning from concealed labels. Only `estimate_rademacher` is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from theory.rademacher import estimate_rademacher

__all__ = ["estimate_rademacher"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a report need not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'theory' has no attribute {name!r}")
    return getattr(import_module("theory.rademacher"), name)
