"""What is kept between steps for a method on the public interface: its state, and copies of its model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from cllbench.errors import InputError
from cllbench.mechanism.design import Design
from cllbench.methods.interface import UserFunctions
from cllbench.methods.objective import Context
from cllbench.methods.params import Params
from cllbench.models.stack import padded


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
