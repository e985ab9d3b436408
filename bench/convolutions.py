"""`cnn` on 28 × 28 noise: one at a time as `cllbench run` trains it, stacked, and in the plain loop."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from bench.baselines import train_one
from bench.timing import seconds, table
from cllbench import Design
from cllbench.data.datasets.splits import scaled_split
from cllbench.data.features.scaling import ScalingRule
from cllbench.devices import computing_on
from cllbench.grid.rows import Concealment, LoadedSplit, TrainingSetup, train_setups
from cllbench.models.convolutional import cnn
from cllbench.models.registry import Architecture
from cllbench.training.recipe import Recipe

_SHAPE, _K, _WIDTH = (1, 28, 28), 9, 128


def convolution_table(device: torch.device) -> str:
    n, epochs = (8_192, 3) if device.type == "cuda" else (256, 1)
    generator = np.random.default_rng(0)
    parts = [
        (generator.random((rows, 28 * 28), np.float32), generator.integers(_K + 1, size=rows))
        for rows in (n, n // 4, n // 4)
    ]
    split, recipe = scaled_split(parts, ScalingRule(shared=True), K=_K, seed=0), Recipe(epochs)
    setups = [TrainingSetup("cl", "square", Concealment(Design(_K, L)), 0) for L in (1, 2, 3, 4)]
    trials = [(setup, rate) for setup in setups for rate in recipe.rates]
    train = partial(train_setups, {0: LoadedSplit(split, device)})
    architecture = Architecture("cnn", _SHAPE, _K + 1, _WIDTH)

    def loop() -> None:
        for L, (_, rate) in enumerate(trials, 1):
            model = torch.nn.Sequential(torch.nn.Unflatten(1, _SHAPE), cnn(_SHAPE, _K + 1, _WIDTH))
            train_one(split, "cl", L, rate, None, epochs, device, model=model)

    cases = {
        "the plain loop": loop,
        "one at a time": lambda: [
            train([own], architecture, replace(recipe, rates=(r,))) for own, r in trials
        ],
        f"{len(trials)} in a stack": lambda: train(setups, architecture, recipe),
    }
    with computing_on(device, deterministic=False):
        # The first of each lets cuDNN choose its algorithms.
        times = {name: [seconds(case, device) for _ in range(2)][1] for name, case in cases.items()}
    rows = [(name, f"{times['the plain loop'] / time:.2f}") for name, time in times.items()]
    return table(("`cnn`", "speed ÷ the loop's"), rows)
