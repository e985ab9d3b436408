"""The public interface of a method. docs/adding-a-method.md says what each name holds."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cllbench.design import Design
from cllbench.losses.likelihood import likelihoods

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
    _logged: dict[str, Tensor] = field(default_factory=dict)

    @property
    def K(self) -> int:
        return self.design.K

    @property
    def L(self) -> float:
        return self.design.L

    @cached_property
    def features(self) -> Tensor:
        """Copied only on demand, as they are by far the largest part."""
        return self._copy_features()

    @cached_property
    def candidates(self) -> Tensor:
        if self.shown is None:
            raise TypeError('batch.candidates needs the shown sets: register the method with needs="shown"')
        return likelihoods(self.answers, self.shown, None, torch.bool)

    def model(self, features: Tensor, *, hidden: bool = False) -> Any:
        """The outputs of the model in training or, with `hidden`, those and its last hidden layer."""
        return self._apply("model", features, hidden)

    def average(self, features: Tensor, *, hidden: bool = False) -> Any:
        """The same for the moving average of its weights."""
        return self._apply("average", features, hidden)

    def previous(self, features: Tensor, *, hidden: bool = False) -> Any:
        """The same for the model that the stage before this one selected."""
        return self._apply("previous", features, hidden)

    def log(self, name: str, value: Tensor | float) -> None:
        """Add a number to the curve `name`, which shows each epoch's mean."""
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= _LONGEST_NAME:
            raise TypeError(f"batch.log needs a name of 1 to {_LONGEST_NAME} characters, got {name!r}")
        number = torch.as_tensor(value).detach()
        if number.numel() != 1:
            raise TypeError(f"batch.log({name!r}) takes one number, got shape {tuple(number.shape)}")
        self._logged[name] = number.reshape(()).to(self.answers.device, torch.float32)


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
    """An nn.Parameter, or any tensor made to be one."""
    return tensor.requires_grad and tensor.is_leaf
