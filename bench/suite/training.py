"""One epoch of a stack, validation included: three methods at two rates."""

from functools import cache

import numpy as np
import torch

from cllbench import conceal
from cllbench.methods.registry import method_named
from cllbench.models.registry import Architecture
from cllbench.recipe import Recipe
from cllbench.training.selection import Evaluator
from cllbench.training.trainer import Training

from .measuring import DEVICES, Sampled, wait_for

_ROWS, _VALIDATION_ROWS, _FEATURES, _K = 1024, 256, 16, 9


@cache
def _training(model: str, device: str) -> Training:
    generator, rows = np.random.default_rng(0), _ROWS + _VALIDATION_ROWS
    features = torch.from_numpy(generator.standard_normal((rows, _FEATURES), np.float32)).to(device)
    labels = conceal(generator.integers(_K + 1, size=rows), K=_K, L=3, seed=0)
    members = [method_named(name).member(labels[:_ROWS]) for name in ("cl", "cl-abs", "likelihood")]
    architecture = Architecture(model, (_FEATURES,), _K + 1, width=32 if model == "mlp" else None)
    evaluator = Evaluator(features[_ROWS:], [labels[_ROWS:]])
    with torch.no_grad():
        # More epochs than any timing takes.
        return Training(architecture, members, features[:_ROWS], evaluator, Recipe(epochs=20_000), seed=0)


class Stack(Sampled):
    param_names = ("model", "device")
    params = (["linear", "mlp"], DEVICES)

    def setup(self, model: str, device: str) -> None:
        self.training = _training(model, device)

    def time_epoch(self, model: str, device: str) -> None:
        with torch.no_grad():
            self.training.run_epoch()
        wait_for(device)
