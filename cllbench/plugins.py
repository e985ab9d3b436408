"""A user's own methods and models, and the Python files that register them."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple, TypeVar

from cllbench import limits
from cllbench.errors import InputError, describe, unknown
from cllbench.identity import content_key
from cllbench.methods.custom import Custom, Inputs, Prepare, UserFunctions, UserLoss
from cllbench.methods.objective import Loss, Method
from cllbench.methods.registry import METHODS
from cllbench.models.registry import MODELS, Model

LossFunction = TypeVar("LossFunction", bound=UserLoss)
Builder = TypeVar("Builder", bound=Callable[..., Any])

MODULE_PREFIX = "cllbench_plugin_"
_BUILT_IN = {"method": {*METHODS, "all"}, "model": set(MODELS)}
# While plug-ins run: the files, the last being the current one, and the names that they have taken.
_running: list["PluginFile"] = []
_taken: set[tuple[str, str]] = set()


class PluginFile(NamedTuple):
    path: str
    source: bytes


def register_method(
    name: str,
    *,
    citation: str = "",
    needs: Literal["answers", "shown"] = "answers",
    prepare: Prepare | None = None,
    inputs: Inputs | None = None,
) -> Callable[[LossFunction], LossFunction]:
    """Make `loss(outputs, batch)` available as `--method NAME`.

    Args:
        name: what `--method` and the report call it.
        citation: shown by `cllbench list`.
        needs: "shown" if the loss reads `batch.shown`, which is otherwise None.
        prepare: from the training rows' features and concealed labels to the tensors of `batch.state`.
        inputs: from a batch to the (rows, d) features to call the model on, in place of the batch's own.
    """
    key = _claim("method", name)
    if needs not in ("answers", "shown"):
        raise unknown("needs", needs, ["answers", "shown"])

    def register(loss: LossFunction) -> LossFunction:
        losses = {"own": Loss(Custom, UserFunctions(loss, prepare, inputs))}
        METHODS[key] = Method(
            key,
            _summary(loss),
            citation,
            losses,
            needs,
            exclusive=True,
            is_plug_in=True,
            version=_version(loss),
        )
        return loss

    return register


def register_model(name: str) -> Callable[[Builder], Builder]:
    """Make `build(input_shape, outputs) -> nn.Module` available as `--model NAME`.

    `input_shape` is (d,), or (channels, height, width) for images. The module maps a batch of such rows to
    (rows, outputs) scores.
    """
    key = _claim("model", name)

    def register(build: Builder) -> Builder:
        MODELS[key] = Model(_summary(build), build, is_plug_in=True, version=_version(build))
        return build

    return register


def load_plugins(paths: Iterable[str]) -> list[PluginFile]:
    """Run each file once, and return them for other processes to run."""
    files = []
    for path in {Path(spec).expanduser().resolve(): Path(spec).expanduser() for spec in paths}.values():
        if not path.is_file():
            raise InputError(f"plug-in file not found: {path}")
        limits.require_at_most(f"bytes in {path}", path.stat().st_size, limits.CONFIG_BYTES)
        files.append(PluginFile(str(path), path.read_bytes()))
    run_plugins(files)
    return files


def run_plugins(files: Sequence[PluginFile]) -> None:
    try:
        for file in files:
            _running.append(file)
            _run(file)
    finally:
        _running.clear()
        _taken.clear()


def _run(file: PluginFile) -> None:
    module = ModuleType(MODULE_PREFIX + content_key(file.path))
    module.__file__ = file.path
    sys.modules[module.__name__] = module
    if (folder := str(Path(file.path).absolute().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        exec(compile(file.source, file.path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file.path
        ]
        where = f"{file.path}, line {lines[-1]}" if lines else file.path
        raise InputError(
            f"plug-in {where}: {error if isinstance(error, InputError) else describe(error)}"
        ) from None


def _claim(kind: str, name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[^,]*[^,\s][^,]*", name):
        raise InputError(f'register_{kind} needs a name without a comma, as in @register_{kind}("mine")')
    key = name.strip().casefold()
    if key in _BUILT_IN[kind] or (kind, key) in _taken:
        raise InputError(f"there is already a {kind} called {key!r}; choose another name")
    if _running:
        _taken.add((kind, key))
    return key


def _summary(function: object) -> str:
    return (inspect.getdoc(function) or "from a plug-in").partition("\n")[0]


def _version(function: Any) -> str:
    """A hash of the file that defines it, so that an edit is never served an old result."""
    source = _running[-1].source if _running else inspect.getsource(inspect.getmodule(function) or function)
    return content_key(repr(source.splitlines()))[:12]
