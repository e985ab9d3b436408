"""What every method must do to be compared fairly. Each check trains it briefly on a small mixture."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from cllbench.data.datasets.sources import Gaussian
from cllbench.data.datasets.splits import Split, Task
from cllbench.errors import describe
from cllbench.grid.rows import Concealment, LoadedSplit, TrainingSetup, train_setups
from cllbench.mechanism.design import Design
from cllbench.methods.plugins import MODULE_PREFIX
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture
from cllbench.training.recipe import Recipe
from cllbench.training.selection import Trial

_K, _ROWS = 4, 90
_DESIGN = Design(_K, 2)
_RECIPE = Recipe(epochs=3, rates=(1e-3, 1e-2), batch_size=32)


def finite_on_one_sided_batches(setup: TrainingSetup) -> str | None:
    split = _split()
    first_shown = np.asarray(split.training.concealed(setup.concealment.design).shown).argmax(1)
    for side, y in (("says none", np.full(_ROWS, _K)), ("is answered", first_shown)):
        (trials,) = _train([setup], split._replace(training=replace(split.training, y=y)))
        if any(trial.diverged for trial in trials):
            return f"the loss or its gradient is not finite when every row {side}"
    return None


def deterministic(setup: TrainingSetup) -> str | None:
    first, second = (_train([setup], _split())[0] for _ in range(2))
    return None if _same(first, second) else "two runs differ; draw random numbers from torch alone"


def stack_equals_solo(setup: TrainingSetup) -> str | None:
    others = [
        TrainingSetup("cl-abs", "square", Concealment(Design(_K, 1))),
        setup._replace(concealment=Concealment(Design(_K, _K - 1, careless=0.1))),
    ]
    method = METHODS[setup.method]
    company = [] if method.is_plug_in else others[1:] if method.exclusive else others
    stacked = _train([*company, setup], _split())[-1]
    solo = [_train([setup], _split(), replace(_RECIPE, rates=(rate,)))[0][0] for rate in _RECIPE.rates]
    if _same(stacked, solo):
        return None
    return "a trial differs when others train beside it; keep state in batch.state"


CHECKS: dict[str, Callable[[TrainingSetup], str | None]] = {
    "finite on one-sided batches": finite_on_one_sided_batches,
    "deterministic": deterministic,
    "stack equals solo": stack_equals_solo,
}


def faults(name: str) -> Iterator[str]:
    """Yield each way in which a registered method falls short, for each of its φ."""
    method = METHODS[name]
    concealment = Concealment.none(_K) if method.needs == "true labels" else Concealment(_DESIGN)
    for phi in method.losses:
        for title, check in CHECKS.items():
            try:
                fault = check(TrainingSetup(name, phi, concealment))
            except Exception as error:
                yield f"it raises {describe(error)}{_plug_in_line(error)}"
                break
            if fault:
                yield f"{title}{f' ({phi})' if len(method.losses) > 1 else ''}: {fault}"
            # The later checks compare two runs.
            if fault and check is deterministic:
                break


def _plug_in_line(error: Exception) -> str:
    frames = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
    ]
    return frames[-1] if frames else ""


def _split() -> Split:
    parts = Gaussian().split(Task(_K, "sensitive"), _ROWS, seed=0)
    return Split(*(replace(part, features=part.features[:_ROWS], y=part.y[:_ROWS]) for part in parts))


def _train(setups: Sequence[TrainingSetup], split: Split, recipe: Recipe = _RECIPE) -> list[list[Trial]]:
    architecture = Architecture("mlp", split.training.features.shape[1:], _K + 1, width=16)
    return train_setups({0: LoadedSplit(split, torch.device("cpu"))}, setups, architecture, recipe)


def _same(first: Sequence[Trial], second: Sequence[Trial]) -> bool:
    return all(
        np.array_equal(a.curves["objective"], b.curves["objective"], equal_nan=True)
        and all(np.array_equal(a.weights[name], b.weights[name], equal_nan=True) for name in a.weights)
        for a, b in zip(first, second, strict=True)
    )
