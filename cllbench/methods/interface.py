"""What a plug-in's functions are given, and what is kept for them between steps.

docs/adding-a-method.md says what each public name holds.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cllbench.data.features.images import PixelScale
from cllbench.errors import InputError
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import possible_classes
from cllbench.methods.objective import Context
from cllbench.methods.params import Params
from cllbench.models.stack import padded

_LONGEST_NAME = 40


@dataclass(frozen=True)
class UserBatch:
    """What a method's functions are given: some rows, and the trial that they train."""

    answers: Tensor
    shown: Tensor | None
    indices: Tensor
    design: Design
    epoch: int
    epochs: int
    stage: int
    params: Mapping[str, Any]
    state: dict[str, Tensor]
    passed: Any
    _copy_features: Callable[[], Tensor]
    # From which model, the features, and whether the hidden layer is wanted too.
    _apply: Callable[[str, Tensor, bool], Any]
    # (channels, height, width), or None unless the rows are images.
    image_shape: tuple[int, ...] | None = None
    # The rows as the stack takes them, before any augmentation; and their black and white.
    _copy_rows: Callable[[], Tensor] | None = None
    _pixel_scale: Callable[[], PixelScale] | None = None
    _is_tuned: bool = False
    # Which of `features` and `images` the method has asked for so far, in any batch.
    _asked: set[str] = field(default_factory=set)
    _logged: dict[str, Tensor] = field(default_factory=dict)

    @property
    def K(self) -> int:
        return self.design.K

    @property
    def L(self) -> float:
        return self.design.L

    @cached_property
    def features(self) -> Tensor:
        """The rows' features. They are copied only on demand, as they are by far the largest part."""
        self._asked.add("features")
        return self._copy_features()

    @cached_property
    def images(self) -> Tensor:
        """The rows' pixels as they are stored: (rows, channels, height, width), from 0 to 1."""
        if not (self.image_shape and self._copy_rows and self._pixel_scale):
            raise TypeError("batch.images needs pictures, as pixels with no --encoder, and the data has none")
        self._asked.add("images")
        return self._pixel_scale().images(self._copy_rows()[:, : math.prod(self.image_shape)])

    @cached_property
    def candidates(self) -> Tensor:
        if self.shown is None:
            raise TypeError('batch.candidates needs the shown sets: register the method with needs="shown"')
        return possible_classes(self.answers, self.shown)

    def model(self, features: Tensor, *, hidden: bool = False) -> Any:
        """Return the outputs of the model in training or, with `hidden`, those and its last hidden layer.

        It takes flat, scaled features, or images such as `batch.images`.
        """
        return self._apply("model", self._as_inputs(features), hidden)

    def average(self, features: Tensor, *, hidden: bool = False) -> Any:
        """Do as `model` does, with the moving average of its weights."""
        return self._apply("average", self._as_inputs(features), hidden)

    def previous(self, features: Tensor, *, hidden: bool = False) -> Any:
        """Do as `model` does, with the model that the stage before this one selected."""
        return self._apply("previous", self._as_inputs(features), hidden)

    def log(self, name: str, value: Tensor | float) -> None:
        """Add a number to the curve `name`, which shows each epoch's mean."""
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= _LONGEST_NAME:
            raise TypeError(f"batch.log needs a name of 1 to {_LONGEST_NAME} characters, got {name!r}")
        number = torch.as_tensor(value).detach()
        if number.numel() != 1:
            raise TypeError(f"batch.log({name!r}) takes one number, got shape {tuple(number.shape)}")
        self._logged[name] = number.reshape(()).to(self.answers.device, torch.float32)

    def _as_inputs(self, rows: Tensor) -> Tensor:
        if self._is_tuned and self._copy_rows:
            if rows is not self.features:
                raise TypeError(
                    "with --fine-tune the encoder reads the rows, so pass batch.features unchanged"
                )
            return self._copy_rows()
        if rows.ndim != 4 or not (self.image_shape and self._pixel_scale):
            return rows
        # A method that never asks for images has reshaped the features, which are scaled already.
        if self._asked == {"features"}:
            return rows.flatten(1)
        if rows.shape[1:] != self.image_shape:
            raise TypeError(
                f"the model takes images of shape {self.image_shape}, got {tuple(rows.shape[1:])}"
            )
        return self._pixel_scale().features(rows)


UserLoss = Callable[[Tensor, UserBatch], Tensor]


class UserFunctions(NamedTuple):
    loss: UserLoss
    prepare: Callable[..., Mapping[str, Tensor]] | None = None
    inputs: Callable[[UserBatch], Any] | None = None
    on_epoch: Callable[[UserBatch], object] | None = None
    # The moving average's decay, or the name of the parameter that holds it.
    average: float | str | None = None
    evaluate_average: bool = False

    @property
    def prepare_takes_batch(self) -> bool:
        if self.prepare is None:
            return False
        third = list(inspect.signature(self.prepare).parameters.values())[2:3]
        return any(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in third)


def is_trained(tensor: Tensor) -> bool:
    """Return whether it is an nn.Parameter, or any tensor made to be one."""
    return tensor.requires_grad and tensor.is_leaf


class TrialGroup:
    """Trials that one call can serve: they have one design, and states of one shape.

    A call runs on *slots*: the trials, rate by rate, and then repeats of the first to fill the group up.
    """

    def __init__(
        self,
        design: Design,
        trials: list[int],
        states: Sequence[Mapping[str, Tensor]],
        rates: int,
        multiple: int,
    ) -> None:
        """`states` has one entry for each of the group's cells."""
        self.design, self.count, self._rates = design, len(trials), rates
        self.slots = trials + trials[:1] * (-len(trials) % multiple)
        by_slot = [*states] * rates + [states[0]] * (len(self.slots) - self.count)
        self.state = {name: torch.stack([state[name].detach() for state in by_slot]) for name in states[0]}
        names = [name for name, tensor in states[0].items() if is_trained(tensor)]
        self.leaves = {name: self.state[name].data.requires_grad_() for name in names}
        # The optimiser's layout of the parameters and of their gradients.
        self.trained = {name: padded(self._by_rate(self.state[name])).clone() for name in names}
        self.gradients = {name: torch.zeros_like(tensor) for name, tensor in self.trained.items()}

    def store(self, replaced: Mapping[str, Tensor], slots: int | slice) -> None:
        for name, tensor in replaced.items():
            self.state[name][slots].data.copy_(tensor.detach())

    def fill_repeats(self) -> None:
        for tensor in self.state.values():
            tensor[self.count :] = tensor[0]

    def before_update(self, gradients: Sequence[Tensor | None]) -> None:
        """The method may have changed a parameter itself, so the optimiser starts from the state's."""
        for name, gradient in zip(self.leaves, gradients, strict=True):
            values = self._by_rate(self.state[name])
            self.trained[name][..., : values.shape[2]] = values
            self.gradients[name][..., : values.shape[2]] = 0 if gradient is None else self._by_rate(gradient)

    def after_update(self) -> None:
        for name, tensor in self.trained.items():
            values = self._by_rate(self.state[name])
            values.copy_(tensor[..., : values.shape[2]])
            self.state[name][self.count :] = self.state[name][0]

    def _by_rate(self, by_slot: Tensor) -> Tensor:
        return by_slot[: self.count].reshape(self._rates, self.count // self._rates, -1)


class ModelCopies:
    """Each trial's model, its moving average, and the model of its previous stage."""

    def __init__(self, context: Context, functions: UserFunctions, params: Params) -> None:
        self._stack = stack = context.stack
        self.decay = _decay(functions.average, params)
        self.average = {} if self.decay is None else {name: w.clone() for name, w in stack.weights.items()}
        # They share the weights' memory.
        self.leaves = {name: w.data.requires_grad_() for name, w in stack.shaped(stack.weights).items()}
        buffers = stack.shaped(stack.buffers)
        self._tensors = {
            "model": self.leaves | buffers,
            "average": self.average and stack.shaped(self.average) | buffers,
            "previous": stack.shaped(context.previous),
        }

    def apply(
        self, trial: Tensor, stage: int, in_step: bool, which: str, features: Tensor, hidden: bool
    ) -> Any:
        if which == "average" and not self.average:
            raise TypeError("batch.average needs a decay: register the method with average=0.99, say")
        if which == "previous" and not stage:
            raise TypeError("batch.previous needs an earlier stage, and this is stage 0")
        # Copies, so a further call leaves batch norm's running statistics alone.
        weights = {name: tensor[trial[None]][0] for name, tensor in self._tensors[which].items()}
        chunks = [features] if in_step else features.split(self._stack.chunk_rows)
        training = in_step and which == "model"
        parts = [self._stack.apply(weights, chunk, training=training, hidden=hidden) for chunk in chunks]
        if hidden and parts[0][1] is None:
            raise TypeError(
                "hidden=True needs the model to end in an nn.Linear, or to return (outputs, hidden)"
            )
        if in_step:
            return parts[0]
        return tuple(map(torch.cat, zip(*parts, strict=True))) if hidden else torch.cat(parts)

    def add_gradients(self, gradients: Sequence[Tensor | None]) -> None:
        if any(gradient is not None for gradient in gradients):
            totals = self._stack.shaped(self._stack.gradients).values()
            for total, gradient in zip(totals, gradients, strict=True):
                if gradient is not None:
                    total += gradient

    def update_average(self, steps: int) -> None:
        """Keep a plain mean until that would decay more slowly, as in Tarvainen and Valpola (2017)."""
        for name, average in self.average.items():
            average.lerp_(self._stack.weights[name], max(1 - (self.decay or 0), 1 / (steps + 1)))


def _decay(average: float | str | None, params: Params) -> float | None:
    decay = params.get(average, average) if isinstance(average, str) else average
    if decay is not None and not (isinstance(decay, int | float) and 0 <= decay < 1):
        raise InputError(
            f"average must be a decay in [0, 1), or name a parameter that holds one; got {decay!r}"
        )
    return decay
