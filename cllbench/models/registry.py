"""Every model, by name, and the way from an architecture to a stack of it."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from cllbench.errors import unknown
from cllbench.identity import derived_seed
from cllbench.messages import warn
from cllbench.models import modules
from cllbench.models.dense import DenseStack, initial_weights
from cllbench.models.modules import ModuleStack
from cllbench.models.stack import Stack, StackSpec


@dataclass(frozen=True)
class Architecture:
    model: str
    input_shape: tuple[int, ...]  # (d,), or (channels, height, width) for pixels
    outputs: int
    width: int | None = None
    depth: int | None = None
    layers: int | None = 1


@dataclass(frozen=True)
class Model:
    summary: str
    # From the input shape, the number of outputs and `options`; None for the dense models.
    module: Callable[..., nn.Module] | None = None
    # Which of `width`, `depth` and `layers` it takes.
    options: tuple[str, ...] = ()
    # The least height and width that it needs, if it needs images.
    smallest_image: int | None = None
    augments: bool = False
    # Whether it is a user's Python, which no CUDA graph can replay.
    is_plug_in: bool = False
    version: str = "1"


MODELS: dict[str, Model] = {
    "linear": Model("one linear layer"),
    "mlp": Model("--layers hidden ReLU layers of --width units", options=("width", "layers")),
    "cnn": Model("two convolutions and a hidden layer, for images", modules.cnn, ("width",), 4),
    "resnet": Model("a CIFAR-style residual network of --depth 6k+2", modules.resnet, ("depth",), 8, True),
}


def model_named(name: str) -> Model:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]


def warn_of_idle_options(models: Sequence[str], given: Collection[str]) -> None:
    for option in ("width", "depth", "layers"):
        if option in given and not any(option in model_named(name).options for name in models):
            takers = " and ".join(name for name, model in MODELS.items() if option in model.options)
            warn(f"--{option} has no effect on {', '.join(dict.fromkeys(models))}: it is for {takers}")


def build_stack(architecture: Architecture, spec: StackSpec, seeds: Sequence[int]) -> Stack:
    """Build a stack with a seed for each cell. Weights are drawn on the CPU, so all devices start alike."""
    model, shape = model_named(architecture.model), architecture.input_shape
    options = [getattr(architecture, option) for option in model.options]
    with torch.random.fork_rng(devices=[]):
        if model.module is None:
            drawn = {}
            for seed in dict.fromkeys(seeds):
                torch.default_generator.manual_seed(derived_seed("weights", seed))
                drawn[seed] = initial_weights(math.prod(shape), architecture.outputs, *options)
            return DenseStack(
                {name: torch.stack([drawn[s][name] for s in seeds]) for name in drawn[seeds[0]]}, spec
            )
        # A module may draw numbers that it keeps outside its weights, so it serves one seed.
        (seed,) = set(seeds)
        torch.default_generator.manual_seed(derived_seed("weights", seed))
        return ModuleStack(
            model.module(shape, architecture.outputs, *options), shape, architecture.outputs, spec
        )
