"""What every method must do to be compared fairly. Each check trains it briefly on a few rows."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from cllbench.data.datasets.sources import Source
from cllbench.data.datasets.splits import Split, Task
from cllbench.errors import InputError, describe
from cllbench.grid.rows import Concealment, LoadedSplit, TrainingSetup, architecture_of, train_setups
from cllbench.grid.sizing import is_convolutional
from cllbench.mechanism.design import Design
from cllbench.methods.plugins import MODULE_PREFIX
from cllbench.methods.registry import METHODS
from cllbench.models.registry import model_named
from cllbench.training.recipe import Recipe
from cllbench.training.selection import Trial

_MOST_K, _ROWS = 4, 90
_SMALL_MODEL = {"widths": [16], "depth": 8, "layers": 1}
_RATES = (1e-3, 1e-2)


class Conformance:
    def __init__(self, source: Source, model: str) -> None:
        self._K = min(_MOST_K, source.most_K)
        if model_named(model).is_boosted:
            raise InputError("trees serve no method of your own, so check it on another --model")
        if need := model_named(model).unmet_need(model, source.image_shape, source.name):
            raise InputError(need)
        self._architecture = architecture_of({"model": model, "K": self._K, **_SMALL_MODEL}, source)
        task = Task(self._K, source.sensitive_named(None))
        if not (n := min(_ROWS, source.most_rows(task))):
            raise InputError(f"{source.name} has too few rows to train, validate and test on")
        parts = source.split(task, n, seed=0, by_channel=is_convolutional(self._architecture))
        self._split = Split(*(part.first(_ROWS) for part in parts))
        self.checks: dict[str, Callable[[TrainingSetup], str | None]] = {
            "finite on one-sided batches": self._finite_on_one_sided_batches,
            "deterministic": self._deterministic,
        }
        # On a CPU only dense models share a stack.
        is_dense = model_named(model).is_dense
        self._recipe = Recipe(epochs=3, rates=_RATES if is_dense else _RATES[:1], batch_size=32, oracle=False)
        if is_dense:
            self.checks["stack equals solo"] = self._stack_equals_solo

    def faults(self, name: str) -> Iterator[str]:
        """Yield each way in which a registered method falls short, for each of its φ."""
        method, concealment = METHODS[name], Concealment(Design(self._K, min(2, self._K)))
        if method.needs == "true labels":
            concealment = Concealment.none(self._K)
        for phi in method.losses:
            for title, check in self.checks.items():
                try:
                    fault = check(TrainingSetup(name, phi, concealment))
                except Exception as error:
                    yield f"it raises {describe(error)}{_plug_in_line(error)}"
                    break
                if fault:
                    yield f"{title}{f' ({phi})' if len(method.losses) > 1 else ''}: {fault}"
                # The later checks compare two runs.
                if fault and title == "deterministic":
                    break

    def _finite_on_one_sided_batches(self, setup: TrainingSetup) -> str | None:
        training = self._split.training
        first_shown = np.asarray(training.concealed(setup.concealment.design).shown).argmax(1)
        for side, y in (("says none", np.full_like(first_shown, self._K)), ("is answered", first_shown)):
            (trials,) = self._train([setup], self._split._replace(training=replace(training, y=y)))
            if any(trial.diverged for trial in trials):
                return f"the loss or its gradient is not finite when every row {side}"
        return None

    def _deterministic(self, setup: TrainingSetup) -> str | None:
        first, second = (self._train([setup], self._split)[0] for _ in range(2))
        return None if _same(first, second) else "two runs differ; draw random numbers from torch alone"

    def _stack_equals_solo(self, setup: TrainingSetup) -> str | None:
        others = [
            TrainingSetup("cl-abs", "square", Concealment(Design(self._K, 1))),
            setup._replace(concealment=Concealment(Design(self._K, max(1, self._K - 1), careless=0.1))),
        ]
        method = METHODS[setup.method]
        company = [] if method.is_plug_in else others[1:] if method.exclusive else others
        stacked = self._train([*company, setup], self._split)[-1]
        solo = [self._train([setup], self._split, rate)[0][0] for rate in _RATES]
        if _same(stacked, solo):
            return None
        return "a trial differs when others train beside it; keep state in batch.state"

    def _train(self, setups: Sequence[TrainingSetup], split: Split, *rates: float) -> list[list[Trial]]:
        recipe = replace(self._recipe, rates=rates or self._recipe.rates)
        return train_setups({0: LoadedSplit(split, torch.device("cpu"))}, setups, self._architecture, recipe)


def _plug_in_line(error: Exception) -> str:
    frames = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
    ]
    return frames[-1] if frames else ""


def _same(first: Sequence[Trial], second: Sequence[Trial]) -> bool:
    return all(
        np.array_equal(a.curves["objective"], b.curves["objective"], equal_nan=True)
        and all(np.array_equal(a.weights[name], b.weights[name], equal_nan=True) for name in a.weights)
        for a, b in zip(first, second, strict=True)
    )
