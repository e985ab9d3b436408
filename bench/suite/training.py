"""Training: an epoch of a stack with its validation, the kernel alone, and the operator calls of a step."""

from functools import cache

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cllbench import Design, conceal
from cllbench.losses.kernel import LikelihoodKernel, RiskKernel
from cllbench.losses.weights import ABS, UNBIASED, RiskWeights
from cllbench.methods.registry import method_named
from cllbench.models.registry import Architecture
from cllbench.training.recipe import Recipe
from cllbench.training.selection import HeldOut
from cllbench.training.trainer import Training

from .measuring import DEVICES, Sampled, wait_for

_ROWS, _VALIDATION_ROWS, _FEATURES, _K = 1024, 256, 16, 9


class OperatorCalls(TorchDispatchMode):
    """Counts every call of a torch operator, views included."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **(kwargs or {}))


@cache
def _training(model: str, methods: tuple[str, ...], seeds: int, device: str) -> Training:
    members, validation, rows = [], [], _ROWS + _VALIDATION_ROWS
    for seed in range(seeds):
        generator = np.random.default_rng(seed)
        features = torch.from_numpy(generator.standard_normal((rows, _FEATURES), np.float32)).to(device)
        labels = conceal(generator.integers(_K + 1, size=rows), K=_K, L=3, seed=seed)
        training, held_out = features[:_ROWS], HeldOut(features[_ROWS:], labels[_ROWS:])
        members += [method_named(name).member(training, labels[:_ROWS], seed=seed) for name in methods]
        validation += [held_out] * len(methods)
    architecture = Architecture(model, (_FEATURES,), _K + 1, width=32 if model == "mlp" else None)
    with torch.no_grad():
        # More epochs than any timing takes.
        return Training(architecture, members, validation, Recipe(epochs=20_000, select="caught"))


def _epoch(training: Training) -> None:
    with torch.no_grad():
        training.run_epoch()
    wait_for(training.device.type)


class Stack(Sampled):
    """Three methods on one seed, at two rates."""

    param_names = ("model", "device")
    params = (["linear", "mlp"], DEVICES)

    def setup(self, model: str, device: str) -> None:
        self.training = _training(model, ("cl", "cl-abs", "likelihood"), 1, device)

    def time_epoch(self, model: str, device: str) -> None:
        _epoch(self.training)


class Seeds(Sampled):
    """One method on eight seeds, at two rates."""

    param_names = ("method", "device")
    params = (["cl", "likelihood", "cllbench"], DEVICES)

    def setup(self, method: str, device: str) -> None:
        self.training = _training("mlp", (method,), 8, device)

    def time_epoch(self, method: str, device: str) -> None:
        _epoch(self.training)

    def track_operator_calls(self, method: str, device: str) -> float:
        _epoch(self.training)  # the first also makes the buffers
        with OperatorCalls() as calls:
            _epoch(self.training)
        return calls.count / self.training.steps_per_epoch

    track_operator_calls.unit = "calls a step"


@cache
def _kernel_step(loss: str, device: str):
    shape, generator = (2, 24, _K + 1, 256), torch.Generator().manual_seed(0)
    outputs = torch.randn(shape, generator=generator).to(device)
    picks = torch.randint(_K + 1, (24, 256), generator=generator).to(device)
    buffers = torch.empty_like(outputs), outputs.new_zeros(2, *shape[:2])
    if loss == "likelihood":
        kernel = LikelihoodKernel(torch.rand(*shape[:3], _K + 1, generator=generator).to(device))
        arguments = outputs, picks, outputs.new_full((24,), 1 / 256), *buffers
    else:
        kernel = RiskKernel(RiskWeights.of([(Design(_K, 3), UNBIASED, ABS)] * 24), loss, outputs.device)
        arguments = outputs, picks, *buffers
    return lambda: kernel(*arguments)


class Kernel(Sampled):
    """The loss and its gradient for 48 trials, with rows innermost as a stack has them."""

    param_names = ("loss", "device")
    params = (["square", "logistic", "hinge", "sigmoid", "likelihood"], DEVICES)

    def setup(self, loss: str, device: str) -> None:
        self.step = _kernel_step(loss, device)

    def time_step(self, loss: str, device: str) -> None:
        self.step()
        wait_for(device)
