"""The training loop: every learning rate of many cells of one shape, as one batched model."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from cllbench.devices import full_float32, seed_generators
from cllbench.methods.objective import Batch, Context, Member, Objective
from cllbench.models.registry import Architecture, build_stack
from cllbench.models.stack import CellRows, Pass, StackSpec
from cllbench.recipe import Recipe
from cllbench.training.batches import Batches, plan_epoch
from cllbench.training.checkpoint import Checkpoint
from cllbench.training.graphs import Graphed
from cllbench.training.optimiser import StackedAdamW
from cllbench.training.selection import Evaluator, HeldOut, Trial

_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}
# Often enough that a moment cannot decay from negligible to denormal in between.
_STEPS_BETWEEN_DROPS = 128


def stack_spec(recipe: Recipe, cells: int, device: torch.device) -> StackSpec:
    return StackSpec(
        len(recipe.rates), cells, device, _PRECISIONS[recipe.precision], recipe.compile, recipe.chunk_rows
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
        self.optimiser = StackedAdamW(self.stack, recipe.weight_decay)
        self.rows = CellRows(self.stack, [member.features for member in members])
        context = Context(self.stack, self.rows, recipe)
        self.objectives = _objectives(members, context)
        held_out = {"validation_error": validation} | ({"monitored_error": monitor} if monitor else {})
        self.evaluators = {name: Evaluator(self.stack, cells) for name, cells in held_out.items()}
        self.steps_per_epoch = math.ceil(len(features) / recipe.batch_size)
        self.steps_done = 0

        # Of the objective and N: in this step, and over this epoch's steps.
        self.totals, self.sums = features.new_zeros(2, *trials), features.new_zeros(2, *trials)
        self.curves = {
            name: features.new_zeros(recipe.epochs, *trials, dtype=torch.float64)
            for name in ("objective", "N", *self.evaluators)
        }
        self.best_error = features.new_full(trials, math.inf, dtype=torch.float64)
        self.best_epoch = features.new_ones(trials, dtype=torch.int64)
        self.best = {
            name: tensor.clone() for name, tensor in (self.stack.weights | self.stack.buffers).items()
        }
        # By the inputs' shape: a pass, and each objective's part of its tensors.
        self._bound: dict[torch.Size, tuple[Pass, list[tuple[Tensor, ...]]]] = {}
        self._steps = self._steps_by_size(context)

    def run_epoch(self, checkpoint: Checkpoint | None = None) -> None:
        """Finish the current epoch, then evaluate every trial and keep its weights if they are its best."""
        epoch, first_step = divmod(self.steps_done, self.steps_per_epoch)
        if first_step == 0:
            # Only a stack of one seed may draw random numbers.
            seed_generators(self.device, self.seeds[0], epoch)
            self.sums.zero_()
            for objective, _ in self.objectives:
                objective.begin_epoch(epoch)
        plan = plan_epoch(epoch, self.seeds, len(self.rows), self.recipe, self.input_shape)
        for batches, step in self._steps:
            batches.load(plan, first_step)
            for index in range(max(first_step, batches.steps.start), batches.steps.stop):
                if checkpoint and index and checkpoint.is_due():
                    self.save(checkpoint)
                self._step(step)
        self._evaluate(epoch)

    def trials(self) -> list[list[Trial]]:
        """For each cell, one trial a rate."""
        best = self.stack.shaped({name: tensor.cpu() for name, tensor in self.best.items()})
        curves = {name: curve.permute(1, 2, 0).tolist() for name, curve in self.curves.items()}
        diverged = (~(self.curves["objective"] + self.curves["validation_error"]).isfinite().all(0)).tolist()
        epochs, cells = self.best_epoch.tolist(), self.stack.spec.cells

        def trial(r: int, cell: int) -> Trial:
            own = {name: curve[r][cell] for name, curve in curves.items()}
            if not any(own["N"]):
                del own["N"]
            weights = {name: tensor[r * cells + cell].clone() for name, tensor in best.items()}
            return Trial(self.recipe.rates[r], epochs[r][cell], weights, own, diverged[r][cell])

        return [[trial(r, cell) for r in range(len(self.recipe.rates))] for cell in range(cells)]

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self._state() | self._position())

    def resume(self, checkpoint: Checkpoint) -> None:
        position = self._position()
        if checkpoint.restore(self._state() | position):
            self.steps_done = int(position["steps"])
            torch.set_rng_state(position["cpu_generator"])
            if self.device.type == "cuda":
                torch.cuda.set_rng_state(position["cuda_generator"], self.device)

    def _steps_by_size(self, context: Context) -> list[tuple[Batches, Callable[[], None]]]:
        (full, rest), found = divmod(len(self.rows), self.recipe.batch_size), []
        for steps, size in ((range(full), self.recipe.batch_size), (range(full, self.steps_per_epoch), rest)):
            if steps:
                batches = Batches(steps, size, self.seeds, context, self.input_shape, self.optimiser.rates)
                indices = [batches.indices[cells] for _, cells in self.objectives]
                step: Callable[[], None] = partial(self._update, batches, indices)
                found.append((batches, Graphed(step) if self.recipe.graphs else step))
        return found

    def _step(self, update: Callable[[], None]) -> None:
        update()
        self.steps_done += 1
        if self.steps_done % _STEPS_BETWEEN_DROPS == 0:
            self.optimiser.drop_negligible_moments()

    def _update(self, batches: Batches, indices: Sequence[Tensor]) -> None:
        batches.advance()
        epoch = self.steps_done // self.steps_per_epoch
        inputs = self.objectives[0][0].inputs(Batch(batches.indices, batches.inputs, epoch))
        bound, parts = self._bound.get(inputs.shape) or self._bind(inputs)
        bound.forward()
        for (objective, _), own, (outputs, gradient, totals) in zip(
            self.objectives, indices, parts, strict=True
        ):
            objective.step(outputs, Batch(own, batches.inputs, epoch), gradient, totals)
        self.sums += self.totals
        bound.backward()
        self.optimiser.step()

    def _bind(self, inputs: Tensor) -> tuple[Pass, list[tuple[Tensor, ...]]]:
        bound = self.stack.bind(inputs, training=True)
        parts = [(bound.outputs[:, c], bound.gradient[:, c], self.totals[..., c]) for _, c in self.objectives]
        return self._bound.setdefault(inputs.shape, (bound, [*parts]))

    def _evaluate(self, epoch: int) -> None:
        self.curves["objective"][epoch], self.curves["N"][epoch] = self.sums / self.steps_per_epoch
        for name, evaluator in self.evaluators.items():
            self.curves[name][epoch] = evaluator.errors()
        error = self.curves["validation_error"][epoch]
        improved = error <= self.best_error
        torch.where(improved, error, self.best_error, out=self.best_error)
        self.best_epoch.masked_fill_(improved, epoch + 1)
        for name, tensor in (self.stack.weights | self.stack.buffers).items():
            torch.where(improved[..., None], tensor, self.best[name], out=self.best[name])

    def _state(self) -> dict[str, Tensor]:
        groups = {
            "model": self.stack.weights | self.stack.buffers,
            "best": self.best,
            "optimiser": self.optimiser.state,
            "curve": self.curves,
            "tally": {"sums": self.sums, "best_error": self.best_error, "best_epoch": self.best_epoch},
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
) -> list[list[Trial]]:
    """Train on the device that holds the members' features, and return each member's trials, one a rate.

    A member's `validation` rows choose its trials' epochs. Its `monitor` is logged beside them and chooses
    nothing. With `keep_finished`, the last state is checkpointed too.
    """
    device = members[0].features.device
    if recipe.compile:
        # Each stack has its own shapes; old graphs would only use up the limit on recompilations.
        torch.compiler.reset()
    with torch.random.fork_rng(devices=[device] * (device.type == "cuda")), torch.no_grad(), full_float32():
        training = Training(architecture, members, validation, recipe, monitor)
        if checkpoint:
            training.resume(checkpoint)
        for done in range(training.steps_done // training.steps_per_epoch + 1, recipe.epochs + 1):
            # Again, as a plug-in's code may have run since.
            with full_float32():
                training.run_epoch(checkpoint)
            if checkpoint and (keep_finished if done == recipe.epochs else checkpoint.is_due()):
                training.save(checkpoint)
            on_epoch(done)
        return training.trials()
