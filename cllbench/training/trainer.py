"""The training loop: every learning rate of many cells of one shape, as one batched model.

On a GPU each step may be captured once as a CUDA graph, and then replayed.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from cllbench.devices import forked_generators, full_float32, seed_generators
from cllbench.methods.objective import Batch, Context, Member, Objective
from cllbench.models.registry import Architecture, build_stack, model_named
from cllbench.models.stack import CellRows, Pass, StackSpec
from cllbench.models.tuned import head_and_encoder
from cllbench.training.batches import Batches, plan_epoch
from cllbench.training.boosting import boost
from cllbench.training.callbacks import Scores, epoch_scores
from cllbench.training.checkpoint import Checkpoint
from cllbench.training.graphs import StepGraph
from cllbench.training.optimiser import STACKED, StackedOptimiser, clip_gradients
from cllbench.training.recipe import LOGGED, Recipe
from cllbench.training.selection import Evaluator, HeldOut, TemperatureSearch, Trial

_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}
# Often enough that a moment cannot decay from negligible to denormal in between.
_STEPS_BETWEEN_DROPS = 128


def stack_spec(recipe: Recipe, cells: int, device: torch.device) -> StackSpec:
    dtype = _PRECISIONS[recipe.precision]
    return StackSpec(
        len(recipe.rates), cells, device, dtype, recipe.compile, recipe.chunk_rows, recipe.memory
    )


class Training:
    """One stack in training. Nothing in `run_epoch` waits for the device, unless a checkpoint falls due."""

    def __init__(
        self,
        architecture: Architecture,
        members: Sequence[Member],
        validation: Sequence[HeldOut],
        recipe: Recipe,
        monitor: Sequence[HeldOut] | None = None,
    ) -> None:
        self.recipe, self.seeds, features = recipe, [member.seed for member in members], members[0].features
        self.device, self.input_shape = features.device, architecture.input_shape
        trials = len(recipe.rates), len(members)
        self.stack = build_stack(architecture, stack_spec(recipe, len(members), self.device), self.seeds)
        self.model, self.stages = self.stack.weights | self.stack.buffers, members[0].stages
        self.initial, self.previous = (_copied(self.model) if self.stages > 1 else {} for _ in range(2))
        self.rows = CellRows(self.stack, [member.features for member in members])
        self.context = Context(self.stack, self.rows, recipe, self.previous, _black_and_white(members))
        self.objectives = _objectives(members, self.context)
        # Only an exclusive method uses the hooks that concern the whole stack, and it is then the only one.
        self.lead = self.objectives[0][0]

        # CUDA takes learning rates only in float32.
        rate_type = torch.float64 if self.device.type == "cpu" else None
        self.rates = features.new_zeros(1, trials[0], dtype=rate_type)
        self.encoder_rates = torch.zeros_like(self.rates)
        self.optimisers = self._optimisers()
        held_out = {"validation_error": validation} | ({"monitored_error": monitor} if monitor else {})
        self.evaluators = {name: Evaluator(self.stack, cells) for name, cells in held_out.items()}
        self.criterion, self.validation_outputs = "validation_error", None
        if recipe.select == "likelihood":
            labels = [cell.labels for cell in validation]
            self.criterion = "validation_loss"
            self.validation_outputs = features.new_empty(*trials, architecture.outputs, len(labels[0]))
            self.temperatures = TemperatureSearch(labels, trials[0], self.device)
        self.steps_per_epoch = math.ceil(len(features) / recipe.batch_size)
        self.steps_done = 0

        # Of the objective and N: in this step, and over this epoch's steps.
        self.totals, self.sums = features.new_zeros(2, *trials), features.new_zeros(2, *trials)
        self.curves = {
            name: features.new_zeros(recipe.epochs, *trials, dtype=torch.float64)
            for name in ("objective", "N", self.criterion, *self.evaluators)
        }
        self.best_criterion = features.new_full(trials, math.inf, dtype=torch.float64)
        self.best_epoch = features.new_ones(trials, dtype=torch.int64)
        self.best = _copied(self.model)
        # By the inputs' shape: a pass, and each objective's part of its tensors.
        self._bound: dict[torch.Size, tuple[Pass, list[tuple[Tensor, ...]]]] = {}
        # Nothing here may refer back to the training, or its memory would wait for the garbage collector.
        self._batches = self._batches_by_size()

    def run_epoch(self, checkpoint: Checkpoint | None = None) -> None:
        """Finish the current epoch, then evaluate every trial and keep its weights if they are its best."""
        (stage, epoch), first_step = self._stage_and_epoch(), self.steps_done % self.steps_per_epoch
        if first_step == 0:
            if stage and epoch == 0:
                self._begin_stage()
            # Only a stack of one seed may draw random numbers.
            seed_generators(self.device, self.seeds[0], stage * self.recipe.epochs + epoch)
            self.sums.zero_()
            for objective, _ in self.objectives:
                objective.begin_epoch(epoch, stage)
        plan = plan_epoch(epoch, self.seeds, len(self.rows), self.recipe, self.input_shape)
        for batches, graph in self._batches:
            batches.load(plan, first_step)
            update = partial(self._update, batches, [batches.indices[cells] for _, cells in self.objectives])
            for index in range(max(first_step, batches.steps.start), batches.steps.stop):
                if checkpoint and index and checkpoint.is_due():
                    self.save(checkpoint)
                self._step(partial(graph.run, update) if graph else update)
        self._evaluate(epoch)

    def trials(self) -> list[list[Trial]]:
        """Return each cell's trials, one a rate."""
        best = self.stack.shaped({name: tensor.cpu() for name, tensor in self.best.items()})
        curves = self._all_curves(slice(None))
        diverged = (~(self.curves["objective"] + self.curves["validation_error"]).isfinite().all(0)).tolist()
        epochs, cells = self.best_epoch.tolist(), self.stack.spec.cells

        def trial(r: int, cell: int) -> Trial:
            weights = {name: tensor[r * cells + cell].clone() for name, tensor in best.items()}
            return Trial(self.recipe.rates[r], epochs[r][cell], weights, curves[cell][r], diverged[r][cell])

        return [[trial(r, cell) for r in range(len(self.recipe.rates))] for cell in range(cells)]

    def latest_scores(self) -> list[list[Scores]]:
        """Return each cell's scores in the epoch that has just ended, by rate. This waits for the device."""
        epoch = (self.steps_done // self.steps_per_epoch - 1) % self.recipe.epochs
        return [list(map(epoch_scores, by_rate)) for by_rate in self._all_curves(slice(epoch, epoch + 1))]

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self._state() | self._position())

    def resume(self, checkpoint: Checkpoint) -> None:
        position = self._position()
        for name in checkpoint.names():
            if name.startswith(LOGGED):
                self.context.log(name.removeprefix(LOGGED))
        if checkpoint.restore(self._state() | position):
            self.steps_done = int(position["steps"])
            torch.set_rng_state(position["cpu_generator"])
            if self.device.type == "cuda":
                torch.cuda.set_rng_state(position["cuda_generator"], self.device)

    def _optimisers(self) -> dict[str, StackedOptimiser]:
        stack, kind, decay = self.stack, STACKED[self.recipe.optimizer], self.recipe.weight_decay
        (head, encoder), gradients = head_and_encoder(stack.weights), head_and_encoder(stack.gradients)
        optimisers = {"optimiser": kind(head, gradients[0], self.rates, decay)}
        if encoder:
            optimisers["encoder optimiser"] = kind(encoder, gradients[1], self.encoder_rates, decay)
        if self.lead.trained:
            optimisers["state optimiser"] = kind(
                self.lead.trained, self.lead.trained_gradients, self.rates, 0
            )
        return optimisers

    def _all_curves(self, epochs: slice) -> list[list[dict[str, list[float]]]]:
        """Return each cell's curves over these epochs, by rate."""
        logged = {
            LOGGED + name: (sums / counts).unflatten(1, self.best_epoch.shape)
            for name, (sums, counts) in self.context.logs.items()
        }
        curves = {
            name: curve[epochs].permute(2, 1, 0).tolist() for name, curve in (self.curves | logged).items()
        }
        has_N = self.curves["N"].any(0).T.tolist()
        return [
            [
                {
                    name: curve[cell][rate]
                    for name, curve in curves.items()
                    if name != "N" or has_N[cell][rate]
                }
                for rate in range(self.stack.spec.rates)
            ]
            for cell in range(self.stack.spec.cells)
        ]

    def _stage_and_epoch(self) -> tuple[int, int]:
        return divmod(self.steps_done // self.steps_per_epoch, self.recipe.epochs)

    def _begin_stage(self) -> None:
        """Set the selected model aside, and start again from the first weights."""
        for name, tensor in self.model.items():
            self.previous[name].copy_(self.best[name])
            tensor.copy_(self.initial[name])
        for tensors in (self.context.logs, *(optimiser.state for optimiser in self.optimisers.values())):
            for tensor in tensors.values():
                tensor.zero_()
        self.best_criterion.fill_(math.inf)

    def _batches_by_size(self) -> list[tuple[Batches, StepGraph | None]]:
        (full, rest), found = divmod(len(self.rows), self.recipe.batch_size), []
        for steps, size in ((range(full), self.recipe.batch_size), (range(full, self.steps_per_epoch), rest)):
            if steps:
                batches = Batches(steps, size, self.seeds, self.context, self.rates)
                found.append((batches, StepGraph() if self.recipe.graphs else None))
        return found

    def _step(self, update: Callable[[], None]) -> None:
        update()
        self.steps_done += 1
        if self.steps_done % _STEPS_BETWEEN_DROPS == 0:
            for name in self.optimisers.keys() - {"state optimiser"}:
                self.optimisers[name].drop_negligible_moments()

    def _update(self, batches: Batches, indices: Sequence[Tensor]) -> None:
        batches.advance()
        stage, epoch = self._stage_and_epoch()
        inputs = self.lead.inputs(Batch(batches.indices, batches.inputs, epoch, stage))
        bound, parts = self._bound.get(inputs.shape) or self._bind(inputs)
        bound.forward()
        for (objective, _), rows, part in zip(self.objectives, indices, parts, strict=True):
            outputs, gradient, totals = part
            objective.step(outputs, Batch(rows, batches.inputs, epoch, stage), gradient, totals)
        self.sums += self.totals
        if self.lead.ignored_outputs:
            for gradient in self.stack.gradients.values():
                gradient.zero_()
        else:
            bound.backward()
        self.lead.before_update()
        if self.stack.is_tuned:
            clip_gradients(list(self.stack.gradients.values()))
            torch.mul(self.rates, self.recipe.encoder_lr_factor, out=self.encoder_rates)
        for optimiser in self.optimisers.values():
            optimiser.step()
        self.lead.after_update(self.steps_done % (self.steps_per_epoch * self.recipe.epochs) + 1)

    def _bind(self, inputs: Tensor) -> tuple[Pass, list[tuple[Tensor, ...]]]:
        bound = self.stack.bind(inputs, training=True)
        parts = [(bound.outputs[:, c], bound.gradient[:, c], self.totals[..., c]) for _, c in self.objectives]
        return self._bound.setdefault(inputs.shape, (bound, [*parts]))

    def _evaluate(self, epoch: int) -> None:
        self.curves["objective"][epoch], self.curves["N"][epoch] = self.sums / self.steps_per_epoch
        self._swap_evaluated()
        for name, evaluator in self.evaluators.items():
            keep = self.validation_outputs if name == "validation_error" else None
            self.curves[name][epoch] = evaluator.errors(keep)
        if self.validation_outputs is not None:
            self.curves[self.criterion][epoch] = self.temperatures(self.validation_outputs)[0]
        error = self.curves[self.criterion][epoch]
        if self.validation_outputs is not None and self.lead.early_handicap:
            share_left, rows = 1 - (epoch + 1) / self.recipe.epochs, self.validation_outputs.shape[-1]
            error = error + self.lead.early_handicap * share_left / rows
        improved = error <= self.best_criterion
        torch.where(improved, error, self.best_criterion, out=self.best_criterion)
        self.best_epoch.masked_fill_(improved, epoch + 1)
        for name, tensor in self.model.items():
            torch.where(improved[..., None], tensor, self.best[name], out=self.best[name])
        self._swap_evaluated()

    def _swap_evaluated(self) -> None:
        for name, other in self.lead.evaluated.items():
            trained = self.model[name].clone()
            self.model[name].copy_(other)
            other.copy_(trained)

    def _state(self) -> dict[str, Tensor]:
        groups = {
            "model": self.model,
            "best": self.best,
            "previous": self.previous,
            **{name: optimiser.state for name, optimiser in self.optimisers.items()},
            LOGGED.removesuffix("."): self.context.logs,
            "curve": self.curves,
            "tally": {"sums": self.sums, "best_error": self.best_criterion, "best_epoch": self.best_epoch},
            **{f"objective{index}": objective.state for index, (objective, _) in enumerate(self.objectives)},
        }
        return {
            f"{group}.{name}": tensor for group, named in groups.items() for name, tensor in named.items()
        }

    def _position(self) -> dict[str, Tensor]:
        position = {"steps": torch.tensor(self.steps_done), "cpu_generator": torch.get_rng_state()}
        if self.device.type == "cuda":
            position["cuda_generator"] = torch.cuda.get_rng_state(self.device)
        return position


def _copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _black_and_white(members: Sequence[Member]) -> Tensor | None:
    scales = [member.black_and_white for member in members if member.black_and_white is not None]
    return torch.from_numpy(np.stack(scales)).to(members[0].features.device) if scales else None


def _objectives(members: Sequence[Member], context: Context) -> list[tuple[Objective, slice]]:
    objectives, start = [], 0
    for build, adjacent in groupby(members, key=lambda member: member.loss.objective):
        run = list(adjacent)
        objectives.append((build(run, context), slice(start, start + len(run))))
        start += len(run)
    return objectives


def train_stack(
    architecture: Architecture,
    members: Sequence[Member],
    validation: Sequence[HeldOut],
    recipe: Recipe,
    *,
    monitor: Sequence[HeldOut] | None = None,
    checkpoint: Checkpoint | None = None,
    keep_finished: bool = False,
    on_epoch: Callable[[int], None] = lambda epochs_done: None,
    on_scores: Callable[[int, list[list[Scores]]], None] | None = None,
) -> list[list[Trial]]:
    """Train on the device that holds the members' features, and return each member's trials, one a rate.

    A member's `validation` rows choose its trials' epochs. Its `monitor` is logged beside them and chooses
    nothing. With `keep_finished`, the last state is checkpointed too. `on_scores` gets each epoch's
    scores, by member and rate.
    """
    if model_named(architecture.model).is_boosted:
        return boost(architecture, members, validation, recipe, monitor, on_epoch, on_scores)
    device = members[0].features.device
    if recipe.compile:
        # Each stack has its own shapes; old graphs would only use up the limit on recompilations.
        torch.compiler.reset()
    with forked_generators(device), torch.no_grad(), full_float32():
        training = Training(architecture, members, validation, recipe, monitor)
        if checkpoint:
            training.resume(checkpoint)
        epochs = recipe.epochs * training.stages
        for done in range(training.steps_done // training.steps_per_epoch + 1, epochs + 1):
            # Again, as a plug-in's code may have run since.
            with full_float32():
                training.run_epoch(checkpoint)
            if checkpoint and (keep_finished if done == epochs else checkpoint.is_due()):
                training.save(checkpoint)
            on_epoch(done)
            if on_scores:
                on_scores(done, training.latest_scores())
        return training.trials()
