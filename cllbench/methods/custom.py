"""A user's loss function as an objective: called once for each trial, and differentiated by autograd."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cllbench.design import Design
from cllbench.labels import ConcealedLabels
from cllbench.methods.objective import Batch, Member, Objective, Rows, Step


@dataclass(frozen=True)
class UserBatch:
    """What a user's functions are given. Its attributes are public: see docs/adding-a-method.md."""

    features: Tensor
    answers: Tensor
    shown: Tensor | None
    indices: Tensor
    K: int
    L: float
    design: Design
    epoch: int
    epochs: int
    state: dict[str, Tensor]


UserLoss = Callable[[Tensor, UserBatch], Tensor]
Prepare = Callable[[Tensor, ConcealedLabels], Mapping[str, Tensor]]
Inputs = Callable[[UserBatch], Tensor]


class UserFunctions(NamedTuple):
    loss: UserLoss
    prepare: Prepare | None
    inputs: Inputs | None


class Custom(Objective):
    def __init__(self, members: Sequence[Member[UserFunctions]], rows: Rows) -> None:
        super().__init__(members, rows)
        (member,) = members
        self._loss, prepare, self._inputs = member.loss.options
        # Copies throughout, so that nothing a user's code overwrites reaches another cell.
        self._labels = labels = copy.copy(member.labels)
        labels.answers = rows.on_device(labels.answers).clone()
        labels.shown = None if labels.shown is None else rows.on_device(labels.shown).clone()
        with torch.enable_grad():
            prepared = prepare(rows.features.clone(), labels) if prepare else {}
        if not isinstance(prepared, Mapping) or not all(isinstance(t, Tensor) for t in prepared.values()):
            raise TypeError("prepare must return a dictionary of tensors")
        for name, tensor in prepared.items():
            self.state[name] = torch.stack([tensor.to(rows.features.device)] * rows.rates)
        self._rates = rows.rates

    def inputs(self, batch: Batch) -> Tensor:
        if (inputs := self._inputs) is None:
            return batch.features
        return torch.stack(self._for_each_trial(batch, lambda _, own: inputs(own)))[:, None]

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        def value(trial: int, own: UserBatch) -> Tensor:
            loss = self._loss(leaf[trial, 0].T.contiguous(), own)
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                got = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
                raise TypeError(f"the loss must return a scalar tensor, got {got}")
            return loss.reshape(1)

        with torch.enable_grad():
            leaf = outputs.detach().requires_grad_()
            values = torch.stack(self._for_each_trial(batch, value))
            (gradient,) = torch.autograd.grad(values.sum(), leaf)
        return Step(values.detach(), gradient)

    def _for_each_trial(self, batch: Batch, call: Callable[[int, UserBatch], Tensor]) -> list[Tensor]:
        device, results = batch.features.device, []
        for trial in range(self._rates):
            own = self._batch(trial, batch)
            given = dict(own.state)
            # Every trial draws the same random numbers: only the last moves the generators on.
            with torch.random.fork_rng([device] * (device.type == "cuda"), enabled=trial < self._rates - 1):
                results.append(call(trial, own))
            if own.state.keys() != given.keys():
                raise KeyError("batch.state may hold only the names that prepare returned")
            for name, tensor in own.state.items():
                if tensor is not given[name]:
                    self.state[name][trial].data.copy_(tensor.detach())
        return results

    def _batch(self, trial: int, batch: Batch) -> UserBatch:
        labels, indices = self._labels, batch.indices
        return UserBatch(
            features=batch.features.clone(),
            answers=labels.answers.index_select(0, indices),
            shown=None if labels.shown is None else labels.shown.index_select(0, indices),
            indices=indices.clone(),
            K=labels.K,
            L=labels.L,
            design=labels.design,
            epoch=batch.epoch,
            epochs=batch.epochs,
            state={name: tensor[trial].data for name, tensor in self.state.items()},
        )
