"""A user's loss function as an objective: called on many trials at once by vmap, or else on each in turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.design import Design
from cllbench.devices import full_float32, is_out_of_memory, seed_generators
from cllbench.errors import describe
from cllbench.labels import ConcealedLabels, unchecked_labels
from cllbench.methods.objective import Batch, Context, Member, Objective


@dataclass(frozen=True)
class UserBatch:
    """What a user's functions are given. Its attributes are public: see docs/adding-a-method.md."""

    answers: Tensor
    shown: Tensor | None
    indices: Tensor
    K: int
    L: float
    design: Design
    epoch: int
    epochs: int
    state: dict[str, Tensor]
    _copy_features: Callable[[], Tensor]

    @cached_property
    def features(self) -> Tensor:
        """Copied only on demand, as they are by far the largest part."""
        return self._copy_features()


UserLoss = Callable[[Tensor, UserBatch], Tensor]
Prepare = Callable[[Tensor, ConcealedLabels], Mapping[str, Tensor]]
Inputs = Callable[[UserBatch], Tensor]


class UserFunctions(NamedTuple):
    loss: UserLoss
    prepare: Prepare | None
    inputs: Inputs | None


class NotBatchableError(Exception):
    """vmap could not run a user's function, which may still run on one trial at a time."""


class _Group(NamedTuple):
    """Trials that one call can serve: they have one design, and states of one shape."""

    design: Design
    size: int
    state: dict[str, Tensor]


class Custom(Objective):
    """Everything that the user's code gets is a copy, so nothing that it overwrites reaches another cell."""

    def __init__(self, members: Sequence[Member[UserFunctions]], context: Context) -> None:
        super().__init__(members, context)
        self._context, self._functions = context, members[0].loss.options
        self._answers = context.on_device([member.labels.answers for member in members])
        has_shown, rates = members[0].labels.shown is not None, context.stack.spec.rates
        self._shown = (
            context.on_device([m.labels.shown for m in members]).flatten(0, 1) if has_shown else None
        )
        states = [self._prepared(member) for member in members]

        def kind(cell: int) -> tuple[Design, dict[str, Any]]:
            return members[cell].labels.design, {name: (t.shape, t.dtype) for name, t in states[cell].items()}

        # The calls take the trials group by group, with repeats to fill each group up.
        self._groups, slots = list[_Group](), list[int]()
        for (design, shapes), run in groupby(range(len(members)), kind):
            cells = list(run)
            trials = [rate * len(members) + cell for rate in range(rates) for cell in cells]
            trials += trials[:1] * (-len(trials) % self._multiple())
            state = {name: torch.stack([states[t % len(members)][name] for t in trials]) for name in shapes}
            self.state |= {name + f" {cells[0]}" * bool(cells[0]): tensor for name, tensor in state.items()}
            self._groups.append(_Group(design, len(trials), state))
            slots += trials
        self._trial_of_slot = context.on_device(slots)
        self._cell_of_slot = self._trial_of_slot % len(members)
        self._slot_of_trial = context.on_device(np.unique(slots, return_index=True)[1])
        self._starts = self._cell_of_slot[:, None] * len(context.rows)

    def inputs(self, batch: Batch) -> Tensor:
        if (inputs := self._functions.inputs) is None:
            return batch.inputs
        features = self._for_each_slot(batch, lambda _, own: inputs(own), self._cell_of_slot)
        chosen = self._context.stack.as_inputs(features.index_select(0, self._slot_of_trial))
        return self.scratch.get("inputs", chosen.shape).copy_(chosen)

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        def value(scores: Tensor, own: UserBatch) -> Tensor:
            loss = self._functions.loss(scores if self._context.recipe.vmap else scores.clone(), own)
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                got = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
                raise TypeError(f"the loss must return a scalar tensor, got {got}")
            return loss.reshape(()) if loss.ndim else loss

        leaf = outputs.flatten(0, 1).mT.index_select(0, self._trial_of_slot).requires_grad_()
        with torch.enable_grad():
            values = self._for_each_slot(batch, value, leaf)
        (computed,) = self._guarded(torch.autograd.grad, values, leaf, torch.ones_like(values))
        torch.index_select(computed.mT, 0, self._slot_of_trial, out=gradient.flatten(0, 1))
        totals[0] = values.detach().index_select(0, self._slot_of_trial).view(totals.shape[1:])

    def _prepared(self, member: Member[UserFunctions]) -> Mapping[str, Tensor]:
        if self._functions.prepare is None:
            return {}
        device, labels = member.features.device, member.labels
        answers, shown = (
            None if a is None else torch.tensor(a, device=device) for a in (labels.answers, labels.shown)
        )
        seed_generators(device, member.seed, "prepare")
        with torch.enable_grad():
            prepared = self._functions.prepare(
                member.features.clone(), unchecked_labels(answers, shown, labels.design)
            )
        if not isinstance(prepared, Mapping) or not all(isinstance(t, Tensor) for t in prepared.values()):
            raise TypeError("prepare must return a dictionary of tensors")
        return {name: tensor.detach().to(device) for name, tensor in prepared.items()}

    def _multiple(self) -> int:
        """A CPU rounds a tensor's last, partial block differently. With this many trials, there is none."""
        if not (self._context.recipe.vmap and self._answers.is_cpu):
            return 1
        return 32 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 16

    @full_float32()  # a user's code may switch TF32 on
    def _for_each_slot(
        self, batch: Batch, function: Callable[[Tensor, UserBatch], Tensor], first: Tensor
    ) -> Tensor:
        """`function` of each slot's entry of `first` and of its batch, stacked."""
        indices = batch.indices.index_select(0, self._cell_of_slot)
        lines = indices + self._starts
        tensors = [first, self._cell_of_slot, indices, self._answers.take(lines)]
        if self._shown is not None:
            tensors.append(self._shown.index_select(0, lines.flatten()).unflatten(0, lines.shape))
        d, sizes = self._context.rows.features.shape[2], [group.size for group in self._groups]

        def call(
            design: Design, state: dict[str, Tensor], own: Sequence[Tensor]
        ) -> tuple[Tensor, dict[str, Tensor]]:
            first, cell, indices, answers, *shown = own
            given = UserBatch(
                *(answers, shown[0] if shown else None, indices, design.K, design.L, design),
                *(batch.epoch, self._context.recipe.epochs, dict(state)),
                lambda: batch.inputs[..., :d].index_select(0, cell[None] % len(batch.inputs))[0],
            )
            result = function(first, given)
            if given.state.keys() != state.keys():
                raise KeyError("batch.state may hold only the names that prepare returned")
            return result, {name: tensor for name, tensor in given.state.items() if tensor is not state[name]}

        results = []
        by_group = zip(*(t.split(sizes) if len(sizes) > 1 else [t] for t in tensors), strict=True)
        for (design, _, state), own in zip(self._groups, by_group, strict=True):
            if self._context.recipe.vmap:
                batched = torch.func.vmap(call, (None, 0, 0), randomness="error")
                result, replaced = self._guarded(
                    batched, design, {name: t.data for name, t in state.items()}, own
                )
                _store(state, replaced, slice(None))
            else:
                result = self._in_turn(partial(call, design), state, own)
            results.append(result)
        return torch.cat(results) if len(results) > 1 else results[0]

    def _in_turn(
        self, call: Callable[..., Any], state: dict[str, Tensor], tensors: Sequence[Tensor]
    ) -> Tensor:
        device, count, results = self._answers.device, len(tensors[0]), []
        for slot in range(count):
            # Every trial draws the same random numbers: only the last moves the generators on.
            with torch.random.fork_rng([device] * (device.type == "cuda"), enabled=slot < count - 1):
                own = [tensors[0][slot], *(tensor[slot].clone() for tensor in tensors[1:])]
                result, replaced = call({name: tensor[slot].data for name, tensor in state.items()}, own)
            _store(state, replaced, slot)
            results.append(result)
        return torch.stack(results)

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            if not self._context.recipe.vmap or is_out_of_memory(error):
                raise
            is_random = "called random operation" in str(error)
            raise NotBatchableError(
                "it draws random numbers" if is_random else f"vmap cannot batch it ({describe(error)})"
            ) from None


def _store(state: dict[str, Tensor], replaced: dict[str, Tensor], slots: int | slice) -> None:
    for name, tensor in replaced.items():
        state[name][slots].data.copy_(tensor.detach())
