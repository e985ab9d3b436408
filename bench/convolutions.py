"""`cnn` on 28 × 28 noise, against the same net in a plain loop that also scores the test rows each epoch."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from bench.baselines import train_one
from bench.timing import medians, table
from cllbench import Design, augment
from cllbench.data.datasets.splits import scaled_split
from cllbench.data.features.scaling import ScalingRule
from cllbench.devices import computing_on
from cllbench.grid.rows import Concealment, LoadedSplit, TrainingSetup, train_setups
from cllbench.models.convolutional import cnn
from cllbench.models.registry import Architecture
from cllbench.training.recipe import Recipe

_SHAPE, _K, _WIDTH, _RATE = (1, 28, 28), 9, 128, 1e-3


class _PlainNet(nn.Sequential):
    """`cnn` as it is usually written. It is evaluated a batch at a time, as a data loader would give."""

    def __init__(self) -> None:
        layers: list[nn.Module] = [nn.Unflatten(1, _SHAPE)]
        for before, after in ((1, 16), (16, 32)):
            convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
            layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(after), nn.ReLU()]
        hidden = nn.Linear(32 * 7 * 7, _WIDTH, bias=False), nn.BatchNorm1d(_WIDTH), nn.ReLU()
        super().__init__(*layers, nn.Flatten(), *hidden, nn.Linear(_WIDTH, _K + 1))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.cat(list(map(super().forward, rows.split(Recipe.batch_size))))


def convolution_table(device: torch.device) -> str:
    # The parts have the proportions of the reference run: 12,000, 3,000 and 10,000 rows.
    unit, rounds = (1024, 2) if device.type == "cuda" else (128, 4)
    generator = np.random.default_rng(0)
    parts = [
        (
            generator.random((rows, 28 * 28), np.float32),
            generator.integers(_K + 1, size=rows),
            np.arange(rows),
        )
        for rows in (12 * unit, 3 * unit, 10 * unit)
    ]
    split = scaled_split(parts, ScalingRule(channels=1), K=_K, seed=0, image_shape=_SHAPE)
    loaded, recipe = LoadedSplit(split, device), Recipe(1, (_RATE,))
    setups = [TrainingSetup("likelihood", "cross-entropy", Concealment(Design(_K, L))) for L in (1, 2, 3, 4)]
    train = partial(train_setups, {0: loaded}, architecture=Architecture("cnn", _SHAPE, _K + 1, _WIDTH))
    truth = torch.from_numpy(split.test.y).to(device)

    def loop() -> None:
        def score(model: nn.Module) -> None:
            (model(loaded.test).argmax(1) == truth).float().mean().item()

        train_one(split, "likelihood", 1, _RATE, None, 1, device, model=_PlainNet(), on_epoch=score)

    cases = {
        "the plain loop": loop,
        "`run`": partial(train, setups[:1], recipe=recipe),
        "`run --augment`": partial(train, setups[:1], recipe=replace(recipe, augment=True)),
        "`run --augment --no-oracle`": partial(
            train, setups[:1], recipe=replace(recipe, augment=True, oracle=False)
        ),
    }
    stacked = f"a stack of {len(setups)}"
    if device.type == "cuda":
        cases[stacked] = partial(train, setups, recipe=recipe)
    with computing_on(device, deterministic=False):
        times = medians(cases, device, rounds)
        shares = _augmentation_shares(device)
    speeds = {
        name: times["the plain loop"] / time * (len(setups) if name == stacked else 1)
        for name, time in times.items()
    }
    return "\n".join(
        [
            table(
                ("`cnn`", "speed ÷ the loop's"), [(name, f"{speed:.2f}") for name, speed in speeds.items()]
            ),
            table(("Policy", "time ÷ a step's"), [(name, f"{share:.1%}") for name, share in shares.items()]),
        ]
    )


def _augmentation_shares(device: torch.device) -> dict[str, float]:
    """Each policy's time on a batch, over that of the net's forward and backward pass."""
    images, net = (
        torch.rand(Recipe.batch_size, *_SHAPE, device=device),
        cnn(_SHAPE, _K + 1, _WIDTH).to(device),
    )
    cases = {policy: partial(augment, images, policy) for policy in ("weak", "strong")}
    times = medians(cases | {"step": lambda: net(images).sum().backward()}, device)
    return {policy: times[policy] / times["step"] for policy in cases}
