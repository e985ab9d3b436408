"""The public interface of a method: its functions, and the batch that they are given.

docs/adding-a-method.md says what each public name holds.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cllbench.data.features.images import PixelScale
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import possible_classes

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
