"""What every method must do to be compared fairly. Each check trains it briefly on a small mixture."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from cllbench.data.gaussian import Gaussian
from cllbench.data.splits import Part, Problem, Split
from cllbench.errors import describe
from cllbench.grid.rows import LoadedSplit
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture
from cllbench.plugins import MODULE_PREFIX
from cllbench.training.selection import Trial
from cllbench.training.trainer import Recipe

_K, _L, _ROWS = 4, 2, 90
_RECIPE = Recipe(epochs=3, rates=(1e-3, 1e-2), batch_size=32)

Training = tuple[str, str, int]


def finite_on_one_sided_batches(training: Training) -> str | None:
    split = _split()
    first_shown = np.asarray(split.training.concealed(training[2]).shown).argmax(1)
    for side, y in (("says none", np.full(_ROWS, _K)), ("is answered", first_shown)):
        (trials,) = _train([training], split._replace(training=replace(split.training, y=y)))
        if any(trial.diverged for trial in trials):
            return f"the loss or its gradient is not finite when every row {side}"
    return None


def deterministic(training: Training) -> str | None:
    first, second = (_train([training], _split())[0] for _ in range(2))
    return None if _same(first, second) else "two runs differ; draw random numbers from torch alone"


def blind_to_true_labels(training: Training) -> str | None:
    split = _split()
    other = Split(*(_with_the_same_answers(part) for part in split))
    first, second = (_train([training], rows)[0] for rows in (split, other))
    return None if _same(first, second) else "it changes with true labels that leave every answer as it was"


def stack_equals_solo(training: Training) -> str | None:
    company = [] if METHODS[training[0]].alone else [("cl-abs", "square", 1), (*training[:2], _K - 1)]
    stacked = _train([*company, training], _split())[-1]
    solo = [_train([training], _split(), replace(_RECIPE, rates=(rate,)))[0][0] for rate in _RECIPE.rates]
    return (
        None
        if _same(stacked, solo)
        else "a trial differs when others train beside it; keep state in batch.state"
    )


CHECKS: dict[str, Callable[[Training], str | None]] = {
    "finite on one-sided batches": finite_on_one_sided_batches,
    "deterministic": deterministic,
    "no access to true labels": blind_to_true_labels,
    "stack equals solo": stack_equals_solo,
}


def faults(name: str) -> Iterator[str]:
    """Each way in which a registered method falls short, for each of its φ."""
    method = METHODS[name]
    is_supervised = method.needs == "true labels"
    for phi in method.losses:
        for title, check in CHECKS.items():
            if is_supervised and check is blind_to_true_labels:
                continue
            try:
                fault = check((name, phi, _K if is_supervised else _L))
            except Exception as error:
                yield f"it raises {describe(error)}{_own_line(error)}"
                break
            if fault:
                yield f"{title}{f' ({phi})' if len(method.losses) > 1 else ''}: {fault}"
            # The later checks compare two runs.
            if fault and check is deterministic:
                break


def _own_line(error: Exception) -> str:
    frames = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals["__name__"].startswith(MODULE_PREFIX)
    ]
    return frames[-1] if frames else ""


def _split() -> Split:
    parts = Gaussian().split(Problem(_K, "sensitive"), _ROWS, seed=0)
    return Split(*(replace(part, features=part.features[:_ROWS], y=part.y[:_ROWS]) for part in parts))


def _with_the_same_answers(part: Part) -> Part:
    """Every row that says none becomes a sensitive one."""
    return replace(part, y=part.concealed(_L).answers)


def _train(trainings: Sequence[Training], split: Split, recipe: Recipe = _RECIPE) -> list[list[Trial]]:
    architecture = Architecture("mlp", split.training.features.shape[1:], _K + 1, width=16)
    return LoadedSplit(split, torch.device("cpu")).train(trainings, architecture, recipe, seed=0)


def _same(first: Sequence[Trial], second: Sequence[Trial]) -> bool:
    return all(
        np.array_equal(a.curves["objective"], b.curves["objective"], equal_nan=True)
        and all(np.array_equal(a.weights[name], b.weights[name], equal_nan=True) for name in a.weights)
        for a, b in zip(first, second, strict=True)
    )
