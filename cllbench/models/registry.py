"""Every model, by name, and the way from an architecture to a stack of it."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from cllbench.data.features.encoding import Tunable
from cllbench.errors import unknown
from cllbench.identity import derived_seed
from cllbench.messages import warn
from cllbench.models import convolutional
from cllbench.models.dense import DenseModule, DenseStack, initial_weights
from cllbench.models.modules import ModuleStack
from cllbench.models.stack import Stack, StackSpec
from cllbench.models.trees import Spans
from cllbench.models.tuned import TunedStack

BOOSTED_METHODS = ("likelihood", "forward", "supervised")
NOT_FOR_TREES = ("batch_size", "optimizer", "schedule", "precision", "weight_decay")
# What trees search, unless rates are given.
BOOSTED_LEAVES, BOOSTED_RATES = (4, 16), (0.1,)


@dataclass(frozen=True)
class Architecture:
    model: str
    input_shape: tuple[int, ...]  # (d,), or (channels, height, width) for pixels
    outputs: int
    width: int | None = None
    depth: int | None = None
    layers: int | None = 1
    # The encoder that trains with the model, if one does.
    tunable: Tunable | None = None
    # Only trees tell categories from numbers.
    categories: Spans = ()


@dataclass(frozen=True)
class Model:
    summary: str
    # From the input shape, the number of outputs and `options`; None for the dense models and trees.
    module: Callable[..., nn.Module] | None = None
    # Which of `width`, `depth` and `layers` it takes.
    options: tuple[str, ...] = ()
    # The least height and width that it needs, if it needs images.
    smallest_image: int | None = None
    augments: bool = False
    # Whether it bears the usual learning rates on large images too, where others get lower ones.
    bears_high_rates: bool = False
    # Whether it is a user's Python, which no CUDA graph can replay.
    is_plug_in: bool = False
    version: str = "1"
    # Whether no file defines it, so that only this process and its forks can run it.
    is_in_memory: bool = False
    # Whether it is boosted trees, which read unscaled features on the CPU. Their width is their leaves.
    is_boosted: bool = False

    @property
    def is_dense(self) -> bool:
        return self.module is None and not self.is_boosted

    def refusal_of(
        self, method: str, phi: str, *, fine_tune: bool | None, augment: bool | None = None
    ) -> str:
        """Say why it cannot be trained in this way. The text is empty if it can."""
        if not self.is_boosted:
            return ""
        if fine_tune or augment:
            return f"trees read fixed features, so they cannot --{'fine-tune' if fine_tune else 'augment'}"
        if method in BOOSTED_METHODS and phi == "cross-entropy":
            return ""
        return f"trees serve only these methods, with cross-entropy: {', '.join(BOOSTED_METHODS)}"

    def unmet_need(self, name: str, image_shape: tuple[int, ...] | None, data: str) -> str | None:
        side = self.smallest_image
        if side and (image_shape is None or min(image_shape[1:]) < side):
            return f"{name} needs images of at least {side} x {side}, which {data} does not hold"
        return None


MODELS: dict[str, Model] = {
    "linear": Model("one linear layer"),
    "mlp": Model("--layers hidden ReLU layers of --width units", options=("width", "layers")),
    "cnn": Model(
        "two convolutions and a hidden layer, for images",
        convolutional.cnn,
        options=("width",),
        smallest_image=4,
        bears_high_rates=True,
        version="2",
    ),
    "resnet": Model(
        "a CIFAR-style residual network of --depth 6k+2",
        convolutional.resnet,
        options=("depth",),
        smallest_image=8,
        augments=True,
    ),
    "trees": Model("boosted trees, for tables; needs the extra trees", is_boosted=True),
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
    for option in NOT_FOR_TREES:
        if option in given and all(model_named(name).is_boosted for name in models):
            warn(f"--{option.replace('_', '-')} has no effect on trees")


def build_stack(
    architecture: Architecture, spec: StackSpec, seeds: Sequence[int], model: Model | None = None
) -> Stack:
    """Build a stack with a seed for each cell. Weights are drawn on the CPU, so all devices start alike.

    `model` stands in for the one that the architecture names.
    """
    model = model or model_named(architecture.model)
    shape, outputs, tunable = architecture.input_shape, architecture.outputs, architecture.tunable
    options = [getattr(architecture, option) for option in model.options]

    def drawn(seed: int) -> Any:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derived_seed("weights", seed))
            if model.module is None:
                return initial_weights(math.prod(shape), outputs, *options)
            return model.module(shape, outputs, *options)

    if model.module is None and tunable is None:
        weights = {seed: drawn(seed) for seed in dict.fromkeys(seeds)}
        return DenseStack(
            {name: torch.stack([weights[s][name] for s in seeds]) for name in weights[seeds[0]]}, spec
        )
    # A module may draw numbers that it keeps outside its weights, so it serves one seed.
    (seed,) = set(seeds)
    module = drawn(seed) if model.module else DenseModule(drawn(seed))
    if tunable:
        return TunedStack(module, tunable, shape, outputs, spec)
    return ModuleStack(module, shape, outputs, spec)
