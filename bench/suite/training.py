"""Training: one cell, a grid's stacks, the operator calls of an epoch, and the loss of many trials."""

import io
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import cllbench
from cllbench import ConcealedLabelClassifier, ConcealedLabels, conceal, concealed_risk, likelihood_loss

from .measuring import DEVICES, Sampled, skip_without, wait_for

_K, _L, _WIDTH = 9, 3, 32
_TRIALS, _BATCH_SIZE = 48, 256
# These are stated so that a new default does not look like a change of speed.
_RECIPE = {"L": _L, "lr": (1e-3, 1e-2), "batch_size": _BATCH_SIZE, "width": _WIDTH}
_GRID = {"data": "digits", "n": 1024, "select": "caught"}
_GRID_REPEATS = 3


class OperatorCalls(TorchDispatchMode):
    """Counts every call of a torch operator, views included."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **(kwargs or {}))


@cache
def _survey(rows: int) -> tuple[np.ndarray, ConcealedLabels]:
    generator = np.random.default_rng(0)
    features = generator.standard_normal((rows, 16), np.float32)
    classes = generator.integers(_K + 1, size=rows)
    return features, conceal(classes, K=_K, L=_L, seed=0)


class Classifier(Sampled):
    """One cell at two rates, for enough epochs to outweigh the checks of its input."""

    param_names = ("model", "device")
    params = (["linear", "mlp"], DEVICES)
    repeat = 8

    def setup(self, model: str, device: str) -> None:
        self.features, self.labels = _survey(1280)

    def time_fit(self, model: str, device: str) -> None:
        classifier = ConcealedLabelClassifier(
            K=_K, method="likelihood", model=model, epochs=120, device=device, **_RECIPE
        )
        classifier.fit(self.features, self.labels)


def _training_seconds(**flags: object) -> float:
    """The grid's own record of its stacks' time. Timing the call would mostly time its report."""
    unread = io.StringIO()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(unread), redirect_stderr(unread):
        # A limit on memory keeps the work in this process, where its operator calls can be counted.
        results = cllbench.run(out=folder, max_memory="4GB", **_RECIPE, **_GRID, **flags)
    if failures := set(results["status"]) - {"ok"}:
        raise RuntimeError(f"a cell did not train: {failures}")
    return float(results["seconds"].sum())


def _least_training_seconds(**flags: object) -> float:
    """asv takes a tracked value only once, and a process's first grid also loads the kernel."""
    return min(_training_seconds(**flags) for _ in range(_GRID_REPEATS))


def _operator_calls(**flags: object) -> int:
    with OperatorCalls() as calls:
        _training_seconds(**flags)
    return calls.count


class Stack:
    """Three methods on one seed, at two rates."""

    param_names = ("model", "device")
    params = (["linear", "mlp"], DEVICES)

    def setup(self, model: str, device: str) -> None:
        skip_without("run")

    def track_training_time(self, model: str, device: str) -> float:
        methods = ["cl", "cl-abs", "likelihood"]
        return _least_training_seconds(method=methods, model=model, seeds=1, epochs=100, device=device)

    track_training_time.unit = "seconds"


class Seeds:
    """One method on eight seeds, at two rates."""

    param_names = ("method", "device")
    params = (["cl", "likelihood", "cllbench"], DEVICES)

    def setup(self, method: str, device: str) -> None:
        skip_without("run")
        self.flags = {"method": method, "model": "mlp", "seeds": 8, "device": device}

    def track_training_time(self, method: str, device: str) -> float:
        return _least_training_seconds(epochs=60, **self.flags)

    track_training_time.unit = "seconds"

    def track_operator_calls(self, method: str, device: str) -> float:
        """The difference of two trainings leaves out what happens once, such as splitting and scoring."""
        # The first grid in a process makes calls that later ones do not.
        _training_seconds(epochs=1, **self.flags)
        short = _operator_calls(epochs=10, **self.flags)
        long = _operator_calls(epochs=20, **self.flags)
        return (long - short) / 10

    track_operator_calls.unit = "calls an epoch"


@cache
def _trials(rows: int, device: str) -> tuple[Tensor, Tensor, Tensor]:
    _, labels = _survey(_TRIALS * rows)
    outputs = torch.randn(_TRIALS, _K + 1, rows, generator=torch.Generator().manual_seed(0))
    answers = torch.as_tensor(labels.answers).reshape(_TRIALS, rows)
    shown = torch.as_tensor(labels.shown).reshape(_TRIALS, rows, _K)
    return outputs.to(device).mT.requires_grad_(), answers.to(device), shown.to(device)


class Kernel(Sampled):
    """The loss and its gradient for 48 trials under vmap, with rows innermost as a stack has them."""

    param_names = ("loss", "device")
    params = (["square", "logistic", "hinge", "sigmoid", "likelihood"], DEVICES)

    def setup(self, loss: str, device: str) -> None:
        # With a single batch of rows, vmap itself would take most of the time.
        self.outputs, self.answers, self.shown = _trials(16 * _BATCH_SIZE, device)

    def time_step(self, loss: str, device: str) -> None:
        if loss == "likelihood":
            values = torch.vmap(likelihood_loss)(self.outputs, self.answers, self.shown)
        else:
            values = torch.vmap(concealed_risk)(self.outputs, self.answers, L=_L, phi=loss, correction="abs")
        torch.autograd.grad(values.sum(), self.outputs)
        wait_for(device)
