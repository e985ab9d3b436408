"""A user's own methods, models and callbacks, and the Python files that register them."""

import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Literal, NamedTuple, TypeVar

from torch import Tensor

from cllbench import limits
from cllbench.errors import InputError, cause_of, unknown
from cllbench.identity import content_key
from cllbench.methods.definition import USER_LOSS, defined_method, summary_of
from cllbench.methods.fingerprint import fingerprint
from cllbench.methods.interface import UserBatch, UserLoss
from cllbench.methods.registry import METHODS
from cllbench.models.registry import MODELS, Model

LossFunction = TypeVar("LossFunction", bound=UserLoss)
Builder = TypeVar("Builder", bound=Callable[..., Any])

Callback = Callable[[dict[str, Any], int, dict[str, float]], object]
CallbackFunction = TypeVar("CallbackFunction", bound=Callback)

CALLBACKS: dict[object, Callback] = {}
MODULE_PREFIX = "cllbench_plugin_"
# A plug-in may take the name of a method that does not run by default, and then stands in for it.
_RESERVED = {
    "method": {"all", *(n for n, m in METHODS.items() if m.runs_by_default)},
    "model": {name for name, model in MODELS.items() if not model.is_boosted},
}
_BUILT_IN_METHODS = dict(METHODS)
# While plug-ins run: the files, the last being the current one, and the names that they have taken.
_running: list["PluginFile"] = []
_taken: set[tuple[str, str]] = set()
# How the version begins of what a notebook or a program registered itself.
_IN_MEMORY = "code-"


class PluginFile(NamedTuple):
    path: str
    source: bytes


def register_method(
    name: str,
    *,
    citation: str = "",
    needs: Literal["answers", "shown"] = "answers",
    params: Mapping[str, Any] | None = None,
    prepare: Callable[..., Mapping[str, Tensor]] | None = None,
    inputs: Callable[[UserBatch], Any] | None = None,
    on_epoch: Callable[[UserBatch], object] | None = None,
    average: float | str | None = None,
    evaluate_average: bool = False,
    stages: int = 1,
    version: str | int | None = None,
    convex: bool = False,
) -> Callable[[LossFunction], LossFunction]:
    """Make `loss(outputs, batch)` available as `--method NAME`.

    Args:
        name: what `--method` and the report call it.
        citation: shown by `cllbench list`.
        needs: "shown" if the loss reads `batch.shown`, which is otherwise None.
        params: each parameter's values to search. `batch.params` holds one of each.
        prepare: from the training rows' features and concealed labels to the tensors of `batch.state`. If it
            takes a third argument, that is a batch of all those rows. An `nn.Parameter` is trained.
        inputs: from a batch to the (rows, d) features or the images to call the model on, in place of the
            batch's own; or to a pair of those and a value for `batch.passed`.
        on_epoch: called before each epoch, with a batch of all training rows.
        average: the decay of the moving average behind `batch.average`, or the parameter that holds it.
        evaluate_average: whether that average is what is selected, scored and saved.
        stages: how often a model is trained afresh. The last is scored; `batch.previous` is the one before.
        version: with one, edits to the code keep the method's stored cells. Change it when results change.
        convex: whether the loss is convex in the outputs. If so, `theory` can measure its error exactly.
    """
    key = claim_name("method", name, _RESERVED["method"])
    if needs not in ("answers", "shown"):
        raise unknown("needs", needs, ["answers", "shown"])
    versioned = _versioned(version)
    hooks: dict[str, Any] = {"prepare": prepare, "inputs": inputs, "on_epoch": on_epoch}
    others: dict[str, Any] = {
        "average": average,
        "evaluate_average": evaluate_average,
        "convex": bool(convex),
    }

    def register(loss: LossFunction) -> LossFunction:
        method = defined_method(
            key, loss, citation=citation, needs=needs, params=params, stages=stages, **hooks, **others
        )
        METHODS[key] = replace(method, has_stated_version=version is not None, **versioned)
        return loss

    return register


def register_model(name: str, *, version: str | int | None = None) -> Callable[[Builder], Builder]:
    """Make `build(input_shape, outputs) -> nn.Module` available as `--model NAME`.

    `input_shape` is (d,), or (channels, height, width) for images. The module maps a batch of such rows to
    (rows, outputs) scores, or to a pair of those and its last hidden layer. `version` is as a method's.
    """
    key = claim_name("model", name, _RESERVED["model"])
    versioned = _versioned(version)

    def register(build: Builder) -> Builder:
        MODELS[key] = Model(summary_of(build), build, is_plug_in=True, **versioned)
        return build

    return register


def register_callback(callback: CallbackFunction) -> CallbackFunction:
    """Have `callback(settings, epoch, scores)` called after each epoch of each trial.

    `settings` is a dictionary of the trial's settings, and `scores` one of numbers. `epoch` counts from 1,
    through all stages. The callback runs in the process that started the training, and cannot change it.
    """
    if not callable(callback):
        raise InputError("register_callback takes no arguments: write @register_callback above the function")
    name = getattr(callback, "__qualname__", "<unnamed>")
    # A function that is defined again, as in a notebook's cell, replaces itself.
    is_named = isinstance(callback, FunctionType) and "<" not in name
    CALLBACKS[(callback.__module__, name) if is_named else id(callback)] = callback
    return callback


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


def restore_built_in_methods() -> None:
    METHODS.update(_BUILT_IN_METHODS)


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
        raise InputError(f"plug-in {where}: {cause_of(error)}") from None


def claim_name(kind: str, name: object, reserved: Collection[str]) -> str:
    """Return the key of a name that is free to register."""
    if not isinstance(name, str) or not re.fullmatch(r"[^,]*[^,\s][^,]*", name):
        raise InputError(f'register_{kind} needs a name without a comma, as in @register_{kind}("mine")')
    key = name.strip().casefold()
    if key in reserved or (kind, key) in _taken:
        raise InputError(f"there is already a {kind} called {key!r}; choose another name")
    if _running:
        _taken.add((kind, key))
    return key


def source_version() -> str:
    """Return a hash of the file that defines it, so that an edit is never served an old result."""
    return content_key(repr(_running[-1].source.splitlines()))[:12] if _running else _IN_MEMORY


def needs_fingerprint(version: str) -> bool:
    """Return whether it is the version of what no file defines, and whose author stated none."""
    return version.startswith(_IN_MEMORY)


def _versioned(version: str | int | None) -> dict[str, Any]:
    """Return the fields of a method or model that say which code it is, and where that lives."""
    if version is not None and not (
        isinstance(version, str | int) and re.fullmatch(r"\w[\w.]*", str(version))
    ):
        raise InputError(f'version must be letters, digits and points, such as "3" or "1.2", got {version!r}')
    return {"version": source_version() if version is None else str(version), "is_in_memory": not _running}


def stamp_definitions_in_memory() -> None:
    """Version each by its code and by the values that it reads, which may change after it is registered."""
    for name, method in METHODS.items():
        if needs_fingerprint(method.version):
            parts = method.losses[USER_LOSS].options, method.params, method.stages, method.needs
            METHODS[name] = replace(method, version=_IN_MEMORY + fingerprint(parts)[:12])
    for name, model in MODELS.items():
        if needs_fingerprint(model.version):
            MODELS[name] = replace(model, version=_IN_MEMORY + fingerprint(model.module)[:12])
