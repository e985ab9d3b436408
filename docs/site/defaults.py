"""Has the Python reference show a default's value, where the source gives it by a constant's name."""

import inspect
import pkgutil
import sys
from typing import Any

import griffe


class DefaultValues(griffe.Extension):
    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        named = [p for p in func.parameters if isinstance(p.default, griffe.Expr)]
        # The public names are imported by now. Another module may need an extra that is not installed.
        if named and func.module.path in sys.modules:
            actual = inspect.signature(pkgutil.resolve_name(func.path)).parameters
            for parameter in named:
                parameter.default = repr(actual[parameter.name].default)
