"""The objective that runs the functions of a method on the public interface.

They run on many trials at once by vmap, or else on each in turn.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cllbench.data.features.images import PixelScale
from cllbench.devices import forked_generators, full_float32, is_out_of_memory, seed_generators
from cllbench.errors import describe
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import ConcealedLabels, unchecked_labels
from cllbench.methods.interface import UserBatch, UserFunctions
from cllbench.methods.objective import Batch, Context, Member, Objective
from cllbench.methods.trial_state import ModelCopies, TrialGroup, is_trained

# From a slot's first argument and its batch, to a tensor and any values to pass on.
_Function = Callable[[Tensor, UserBatch], tuple[Tensor, Any]]
# By the words of vmap's error.
_CAUSES = {
    "called random operation": "it draws random numbers",
    "setup_context": "it draws from torch.distributions, or uses an autograd.Function that vmap cannot batch",
}


class NotBatchableError(Exception):
    """vmap could not run a user's function, which may still run on one trial at a time."""


def prepared_state(
    functions: UserFunctions, features: Tensor, labels: ConcealedLabels, seed: int, *more: UserBatch
) -> Mapping[str, Tensor]:
    if functions.prepare is None:
        return {}
    answers, shown = (
        None if a is None else torch.tensor(a, device=features.device) for a in (labels.answers, labels.shown)
    )
    seed_generators(features.device, seed, "prepare")
    with torch.enable_grad():
        state = functions.prepare(features.clone(), unchecked_labels(answers, shown, labels.design), *more)
    if not isinstance(state, Mapping) or not all(isinstance(t, Tensor) for t in state.values()):
        raise TypeError("prepare must return a dictionary of tensors")
    return {name: t.detach().to(features.device).requires_grad_(is_trained(t)) for name, t in state.items()}


class Custom(Objective):
    """Everything that the user's code gets is a copy, so nothing that it overwrites reaches another cell."""

    def __init__(self, members: Sequence[Member[UserFunctions]], context: Context) -> None:
        super().__init__(members, context)
        self._members, self._context, self._functions = members, context, members[0].loss.options
        self._answers = context.on_device([member.labels.answers for member in members])
        has_shown = members[0].labels.shown is not None
        self._shown = context.on_device([m.labels.shown for m in members]) if has_shown else None
        self._asked: set[str] = set()
        self._table_of_cell = context.on_device(context.rows.table_of_cell)
        self._models = ModelCopies(context, self._functions, members[0].params)
        self._groups = self._grouped()
        self.state |= {f"average of {name}": tensor for name, tensor in self._models.average.items()}
        if self._functions.evaluate_average:
            self.evaluated = self._models.average

        slots = [trial for group in self._groups for trial in group.slots]
        firsts = np.unique(slots, return_index=True)[1]
        self._trial_of_slot, self._slot_of_trial = context.on_device(slots), context.on_device(firsts)
        self._cell_of_slot = self._trial_of_slot % len(members)
        self._starts = self._cell_of_slot[:, None] * len(context.rows)
        # A repeat must add nothing to its trial's gradient.
        self._counted = context.on_device(np.isin(np.arange(len(slots)), firsts), torch.float32)
        # Within a step: what `inputs` passed on, by group; its rows, if they have a gradient; and the
        # gradients in the weights and in the state.
        self._passed: list[Any] = [None] * len(self._groups)
        self._differentiable_inputs: Tensor | None = None
        self._gradients: list[Tensor | None] = []

    def begin_epoch(self, epoch: int, stage: int = 0) -> None:
        if epoch == 0:
            for name, average in self._models.average.items():
                average.copy_(self._context.stack.weights[name])
        if (hook := self._functions.on_epoch) is None:
            return
        device = self._answers.device
        with forked_generators(device), full_float32():
            for group in self._groups:
                for slot, trial in enumerate(group.slots[: group.count]):
                    member = self._members[trial % len(self._members)]
                    seed_generators(device, member.seed, f"{stage} {epoch}")
                    state = {name: tensor[slot].data for name, tensor in group.state.items()}
                    given = self._all_rows(trial, state, epoch, stage)
                    hook(given)
                    group.store(_replaced(given, state), slot)
                    self._log(given._logged, epoch, trial)
                group.fill_repeats()

    def inputs(self, batch: Batch) -> Tensor:
        if (inputs := self._functions.inputs) is None:
            return batch.inputs

        def rows_and_more(_: Tensor, given: UserBatch) -> tuple[Tensor, Any]:
            result = inputs(given)
            rows, *more = result if isinstance(result, tuple) else (result,)
            if not isinstance(rows, Tensor) or len(more) > 1:
                raise TypeError(
                    "inputs must return features or images, or a pair of them and what to pass on"
                )
            return given._as_inputs(rows), tuple(more)

        self._passed = [None] * len(self._groups)
        with torch.enable_grad():
            features, self._passed = self._for_each_slot(batch, rows_and_more, self._cell_of_slot)
        self._differentiable_inputs = features if features.requires_grad else None
        chosen = self._context.stack.as_inputs(features.index_select(0, self._slot_of_trial))
        return self.scratch.get("inputs", chosen.shape).copy_(chosen)

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        def value(first: Tensor, given: UserBatch) -> tuple[Tensor, Any]:
            # The stack's own pass gives no gradient in its inputs.
            scores = first if features is None else given.model(first)
            loss = self._functions.loss(scores if self._context.recipe.vmap else scores.clone(), given)
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                got = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
                raise TypeError(f"the loss must return a scalar tensor, got {got}")
            return loss.reshape(()) if loss.ndim else loss, ()

        features = self._differentiable_inputs
        leaf = outputs.flatten(0, 1).mT.index_select(0, self._trial_of_slot).requires_grad_()
        with torch.enable_grad():
            values, _ = self._for_each_slot(batch, value, leaf if features is None else features)
        leaves = [leaf, *self._models.leaves.values(), *(t for g in self._groups for t in g.leaves.values())]
        differentiate = partial(torch.autograd.grad, allow_unused=True)
        computed, *self._gradients = self._guarded(differentiate, values, leaves, self._counted)
        self.ignored_outputs = computed is None
        if computed is not None:
            torch.index_select(computed.mT, 0, self._slot_of_trial, out=gradient.flatten(0, 1))
        totals[0] = values.detach().index_select(0, self._slot_of_trial).view(totals.shape[1:])

    def before_update(self) -> None:
        gradients = iter(self._gradients)
        self._models.add_gradients(list(islice(gradients, len(self._models.leaves))))
        for group in self._groups:
            group.before_update(list(islice(gradients, len(group.leaves))))

    def after_update(self, steps: int) -> None:
        self._models.update_average(steps)
        for group in self._groups:
            group.after_update()

    def _grouped(self) -> list[TrialGroup]:
        members, rates, states = self._members, self._context.stack.spec.rates, []
        for cell, member in enumerate(members):
            more = [self._all_rows(cell, {}, 0, 0)] if self._functions.prepare_takes_batch else []
            states.append(
                prepared_state(self._functions, self._features(cell), member.labels, member.seed, *more)
            )

        def kind(cell: int) -> tuple[Design, dict[str, Any]]:
            shapes = {name: (t.shape, t.dtype, t.requires_grad) for name, t in states[cell].items()}
            return members[cell].labels.design, shapes

        groups = []
        for (design, _), run in groupby(range(len(members)), kind):
            cells = list(run)
            trials = [rate * len(members) + cell for rate in range(rates) for cell in cells]
            group = TrialGroup(design, trials, [states[c] for c in cells], rates, self._multiple())
            groups.append(group)
            suffix = f" {cells[0]}" if cells[0] else ""
            self.state |= {name + suffix: tensor for name, tensor in group.state.items()}
            self.trained |= {name + suffix: tensor for name, tensor in group.trained.items()}
            self.trained_gradients |= {name + suffix: tensor for name, tensor in group.gradients.items()}
        return groups

    def _multiple(self) -> int:
        """Return a number of trials that fills whole blocks, as a CPU rounds a partial one differently."""
        if not (self._context.recipe.vmap and self._answers.is_cpu):
            return 1
        return 32 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 16

    def _all_rows(self, trial: int, state: dict[str, Tensor], epoch: int, stage: int) -> UserBatch:
        cell = trial % len(self._members)
        member, answers = self._members[cell], self._answers[cell].clone()
        indices, place = torch.arange(len(answers), device=answers.device), answers.new_full((), trial)
        return UserBatch(
            answers=answers,
            shown=None if self._shown is None else self._shown[cell].clone(),
            indices=indices.clone(),
            design=member.labels.design,
            epoch=epoch,
            epochs=self._context.recipe.epochs,
            stage=stage,
            params=dict(member.params),
            state=dict(state),
            passed=None,
            _copy_features=lambda: self._features(cell).clone(memory_format=torch.contiguous_format),
            _apply=partial(self._models.apply, place, stage, False),
            **self._stored_rows(place, indices),
        )

    def _features(self, cell: int) -> Tensor:
        return self._context.rows.features[self._context.rows.table_of_cell[cell]]

    def _stored_rows(self, trial: Tensor, indices: Tensor) -> dict[str, Any]:
        """Return the fields by which a batch finds its rows as they are stored, if it asks for them."""
        rows, scales = self._context.rows, self._context.black_and_white

        def of_cell(values: Tensor) -> Tensor:
            return values.index_select(0, trial[None] % len(self._members))[0]

        def copy_rows() -> Tensor:
            return rows.tables.flatten(0, 1).index_select(
                0, indices + len(rows) * of_cell(self._table_of_cell)
            )

        fields: dict[str, Any] = {"_copy_rows": copy_rows, "_is_tuned": self._context.stack.is_tuned}
        if scales is not None:
            fields["_asked"] = self._asked
            fields["image_shape"] = tuple(scales.shape[2:])
            fields["_pixel_scale"] = lambda: PixelScale(*of_cell(scales))
        return fields

    @full_float32()  # a user's code may switch TF32 on
    def _for_each_slot(self, batch: Batch, function: _Function, first: Tensor) -> tuple[Tensor, list[Any]]:
        """Call `function` on each slot's entry of `first` and its batch. Stack the results; list the rest."""
        indices = batch.indices.index_select(0, self._cell_of_slot)
        lines = indices + self._starts
        tensors = [first, self._trial_of_slot, indices, self._answers.take(lines)]
        if self._shown is not None:
            tensors.append(
                self._shown.flatten(0, 1).index_select(0, lines.flatten()).unflatten(0, lines.shape)
            )
        features = batch.inputs[..., : self._context.rows.features.shape[2]]
        sizes = [len(group.slots) for group in self._groups]

        def call(design: Design, state: dict[str, Tensor], entries: Sequence[Tensor], passed: Any) -> tuple:
            first, trial, indices, answers, *shown = entries
            given = UserBatch(
                answers=answers,
                shown=shown[0] if shown else None,
                indices=indices,
                design=design,
                epoch=batch.epoch,
                epochs=self._context.recipe.epochs,
                stage=batch.stage,
                params=dict(self._members[0].params),
                state=dict(state),
                passed=passed[0] if passed else None,
                _copy_features=lambda: features.index_select(0, trial[None] % len(features))[0],
                _apply=partial(self._models.apply, trial, batch.stage, True),
                **self._stored_rows(trial, indices),
            )
            return *function(first, given), _replaced(given, state), given._logged

        run, results = self._at_once if self._context.recipe.vmap else self._in_turn, []
        by_group = zip(*(t.split(sizes) if len(sizes) > 1 else [t] for t in tensors), strict=True)
        for group, entries, passed in zip(self._groups, by_group, self._passed, strict=True):
            # Copies of the parameters, which unlike leaves may be changed in place.
            live = {name: leaf.clone() for name, leaf in group.leaves.items()}
            results.append(run(partial(call, group.design), group, live, entries, passed, batch.epoch))
        values, passed_on = zip(*results, strict=True)
        return torch.cat(values) if len(values) > 1 else values[0], list(passed_on)

    def _at_once(
        self,
        call: Callable,
        group: TrialGroup,
        live: dict,
        tensors: Sequence[Tensor],
        passed: Any,
        epoch: int,
    ) -> tuple[Tensor, Any]:
        state = {name: tensor.data for name, tensor in group.state.items()} | live
        batched = torch.func.vmap(call, randomness="error")
        result, passed, replaced, logged = self._guarded(batched, state, tensors, passed or ())
        group.store(live | replaced, slice(None))
        if logged:
            self._log(
                {name: t[: group.count] for name, t in logged.items()}, epoch, tensors[1][: group.count]
            )
        return result, passed

    def _in_turn(
        self,
        call: Callable,
        group: TrialGroup,
        live: dict,
        tensors: Sequence[Tensor],
        passed: Any,
        epoch: int,
    ) -> tuple[Tensor, Any]:
        device, results = self._answers.device, []
        for slot, trial in enumerate(group.slots):
            parameters = {name: tensor[slot].clone() for name, tensor in live.items()}
            state = {name: tensor[slot].data for name, tensor in group.state.items()} | parameters
            # Every trial draws the same random numbers: only the last moves the generators on.
            with forked_generators(device, enabled=slot < group.count - 1):
                entries = [tensors[0][slot], *(tensor[slot].clone() for tensor in tensors[1:])]
                *result, replaced, logged = call(state, entries, passed and passed[slot])
            group.store(parameters | replaced, slot)
            self._log(logged, epoch, trial)
            results.append(result)
        values, passed = zip(*results, strict=True)
        return torch.stack(values), passed

    def _log(self, logged: Mapping[str, Tensor], epoch: int, trials: Tensor | int) -> None:
        for name, values in logged.items():
            sums, counts = self._context.log(name)[:, epoch]
            sums[trials] += values
            counts[trials] += 1

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            if not self._context.recipe.vmap or is_out_of_memory(error):
                raise
            known = (cause for sign, cause in _CAUSES.items() if sign in str(error))
            raise NotBatchableError(next(known, f"vmap cannot batch it ({describe(error)})")) from None


def _replaced(given: UserBatch, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return what a function put in place of the state's tensors."""
    if given.state.keys() != state.keys():
        raise KeyError("batch.state may hold only the names that prepare returned")
    return {name: tensor for name, tensor in given.state.items() if tensor is not state[name]}
