"""A hash of Python values, functions among them, that is the same in another process or notebook cell."""

import dis
import hashlib
import io
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
)
_BOOKKEEPING = ("__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl")


def fingerprint(value: object) -> str:
    """Hash a value. It follows the user's functions and classes to all they name, and libraries by name."""
    file = io.BytesIO()
    _Describer(file).dump(value)
    return hashlib.sha256(file.getvalue()).hexdigest()


class _Describer(pickle.Pickler):
    """Pickle walks any object. What it writes here is only hashed, and could not be loaded."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        # Without the memo, equal values give equal bytes whether or not they are one object.
        self.fast = True
        self._seen: dict[int, tuple[int, object]] = {}

    def persistent_id(self, value: Any) -> object:
        if type(value) in (set, frozenset):
            return "set " + " ".join(sorted(map(fingerprint, value)))
        if type(value) in (str, bytes, int, float, bool, tuple, type(None)):
            return None
        # A library's inner function may be a wrapper, which holds the user's.
        is_named = isinstance(value, type) or (isinstance(value, FunctionType) and not value.__closure__)
        if is_named and not _is_users(value.__module__):
            return f"{value.__module__}.{value.__qualname__}"
        if id(value) in self._seen:
            return f"object {self._seen[id(value)][0]} again"
        # The value is held, so that no later one gets its id.
        self._seen[id(value)] = len(self._seen), value
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            dense = value.detach().cpu().to_dense().contiguous()
            parts: Any = (
                str(value.dtype),
                tuple(value.shape),
                dense.view(-1).view(torch.uint8).numpy().tobytes(),
            )
        elif isinstance(value, ModuleType):
            path = getattr(value, "__file__", None) if _is_users(value.__name__) else None
            parts = value.__name__, path and Path(path).read_bytes()
        elif isinstance(value, CodeType):
            parts = value.co_code, value.co_consts, value.co_names
        elif isinstance(value, FunctionType):
            names = _names(value.__code__) if _is_users(value.__module__) else ()
            read = {name: value.__globals__[name] for name in names if name in value.__globals__}
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, read
        elif isinstance(value, type):
            parts = value.__bases__, {k: v for k, v in vars(value).items() if k not in _BOOKKEEPING}
        elif isinstance(value, property):
            parts = (value.fget,)
        elif hasattr(value, "__wrapped__"):  # such as a cached function, or a static method
            parts = (value.__wrapped__,)
        else:
            try:
                reduced = value.__reduce_ex__(4)
            except (TypeError, pickle.PicklingError):
                # Such as an open file or a lock, which holds no value that a result could depend on.
                reduced = type(value).__qualname__
            if not isinstance(reduced, str):
                return reduced
            parts = (reduced,)
        return tuple, parts


def _is_users(module: str | None) -> bool:
    path = getattr(sys.modules.get(module or ""), "__file__", None)
    return module == "__main__" or (not path.startswith(_LIBRARIES) if path else module not in sys.modules)


def _names(code: CodeType) -> Iterator[str]:
    """Yield the global names that the code reads, and not those of attributes."""
    yield from (
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
