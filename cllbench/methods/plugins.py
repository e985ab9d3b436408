"""A user's own methods and models, and the Python files that register them."""

import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple, TypeVar

from torch import Tensor

from cllbench import limits
from cllbench.errors import InputError, cause_of, unknown
from cllbench.identity import content_key
from cllbench.methods.custom import USER_LOSS, defined_method, summary_of
from cllbench.methods.fingerprint import fingerprint
from cllbench.methods.interface import UserBatch, UserLoss
from cllbench.methods.registry import METHODS
from cllbench.models.registry import MODELS, Model

LossFunction = TypeVar("LossFunction", bound=UserLoss)
Builder = TypeVar("Builder", bound=Callable[..., Any])

MODULE_PREFIX = "cllbench_plugin_"
# A plug-in may take the name of a method that does not run by default, and then stands in for it.
_RESERVED = {"method": {"all", *(n for n, m in METHODS.items() if m.runs_by_default)}, "model": set(MODELS)}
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
) -> Callable[[LossFunction], LossFunction]:
    """Make `loss(outputs, batch)` available as `--method NAME`.

    Args:
        name: what `--method` and the report call it.
        citation: shown by `cllbench list`.
        needs: "shown" if the loss reads `batch.shown`, which is otherwise None.
        params: each parameter's values to search. `batch.params` holds one of each.
        prepare: from the training rows' features and concealed labels to the tensors of `batch.state`. If it
            takes a third argument, that is a batch of all those rows. An `nn.Parameter` is trained.
        inputs: from a batch to the (rows, d) features to call the model on, in place of the batch's own; or
            to a pair of those and a value for `batch.passed`.
        on_epoch: called before each epoch, with a batch of all training rows.
        average: the decay of the moving average behind `batch.average`, or the parameter that holds it.
        evaluate_average: whether that average is what is selected, scored and saved.
        stages: how often a model is trained afresh. The last is scored; `batch.previous` is the one before.
    """
    key = claim_name("method", name, _RESERVED["method"])
    if needs not in ("answers", "shown"):
        raise unknown("needs", needs, ["answers", "shown"])
    hooks = {"prepare": prepare, "inputs": inputs, "on_epoch": on_epoch}
    averaging = {"average": average, "evaluate_average": evaluate_average}

    def register(loss: LossFunction) -> LossFunction:
        method = defined_method(
            key, loss, citation=citation, needs=needs, params=params, stages=stages, **hooks, **averaging
        )
        METHODS[key] = replace(method, version=source_version())
        return loss

    return register


def register_model(name: str) -> Callable[[Builder], Builder]:
    """Make `build(input_shape, outputs) -> nn.Module` available as `--model NAME`.

    `input_shape` is (d,), or (channels, height, width) for images. The module maps a batch of such rows to
    (rows, outputs) scores.
    """
    key = claim_name("model", name, _RESERVED["model"])

    def register(build: Builder) -> Builder:
        MODELS[key] = Model(summary_of(build), build, is_plug_in=True, version=source_version())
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


def is_in_memory(version: str) -> bool:
    """Return whether no file defines it, so that only this process and its forks can run it."""
    return version.startswith(_IN_MEMORY)


def stamp_definitions_in_memory() -> None:
    """Version each by its code and by the values that it reads, which may change after it is registered."""
    for name, method in METHODS.items():
        if is_in_memory(method.version):
            parts = method.losses[USER_LOSS].options, method.params, method.stages, method.needs
            METHODS[name] = replace(method, version=_IN_MEMORY + fingerprint(parts)[:12])
    for name, model in MODELS.items():
        if is_in_memory(model.version):
            MODELS[name] = replace(model, version=_IN_MEMORY + fingerprint(model.module)[:12])
