"""The training loop: every learning rate of every cell that shares its rows, as one batched model."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from cllbench.identity import derived_seed
from cllbench.methods.objective import Batch, Member, Objective, Rows
from cllbench.models.registry import Architecture, build_stack
from cllbench.models.stack import StackSpec
from cllbench.recipe import Recipe
from cllbench.training.augmentation import draw_crops, flip_and_crop
from cllbench.training.checkpoint import Checkpoint
from cllbench.training.optimiser import StackedAdamW
from cllbench.training.selection import Evaluator, Trial

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}
# Often enough that a moment cannot decay from negligible to denormal in between.
_STEPS_BETWEEN_DROPS = 128


class Training:
    """One stack in training. Nothing in `run_epoch` waits for the device, unless a checkpoint falls due."""

    def __init__(
        self,
        architecture: Architecture,
        members: Sequence[Member],
        features: Tensor,
        validation: Evaluator,
        recipe: Recipe,
        seed: int,
        monitor: Evaluator | None = None,
    ) -> None:
        self.recipe, self.seed, self.features = recipe, seed, features
        self.device, self.input_shape = features.device, architecture.input_shape
        trials = len(recipe.rates), len(members)
        self.stack = build_stack(
            architecture, StackSpec(*trials, self.device, PRECISIONS[recipe.precision]), seed
        )
        self.optimiser = StackedAdamW(self.stack, recipe.rates, recipe.weight_decay)
        self._seed_generators("prepare")
        self.objectives = _objectives(members, features, self.input_shape, len(recipe.rates))
        self.evaluators = {"validation_error": validation} | ({"monitored_error": monitor} if monitor else {})
        self.steps_per_epoch = math.ceil(len(features) / recipe.batch_size)
        self.steps_done = 0

        self.sums = features.new_zeros(2, *trials)  # of the objective and N, over this epoch's steps
        self.curves = {
            name: features.new_zeros(recipe.epochs, *trials, dtype=torch.float64)
            for name in ("objective", "N", *self.evaluators)
        }
        self.best_error = features.new_full(trials, math.inf, dtype=torch.float64)
        self.best_epoch = features.new_ones(trials, dtype=torch.int64)
        self.best = {
            name: tensor.clone() for name, tensor in (self.stack.weights | self.stack.buffers).items()
        }
        self._differentiate = self._compiled() if recipe.compile else self._gradients

    def run_epoch(self, checkpoint: Checkpoint | None = None) -> None:
        """Finish the current epoch, then evaluate every trial and keep its weights if they are its best."""
        epoch, first_step = divmod(self.steps_done, self.steps_per_epoch)
        if first_step == 0:
            self._seed_generators(epoch)
            self.sums.zero_()
            for objective, _ in self.objectives:
                objective.begin_epoch(epoch, self.recipe.epochs, self.stack)
        for indices, crops in self._batches(epoch)[first_step:]:
            if checkpoint and self.steps_done % self.steps_per_epoch and checkpoint.is_due():
                self.save(checkpoint)
            self._step(indices, crops)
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

    def _batches(self, epoch: int) -> list[tuple[Tensor, Tensor | None]]:
        """Drawn on the CPU, so that every device sees the same order, and sent without waiting."""
        generator, n = (
            torch.Generator().manual_seed(derived_seed("batches", self.seed, epoch)),
            len(self.features),
        )

        def batched(values: Tensor) -> tuple[Tensor, ...]:
            staged = values.pin_memory() if self.device.type == "cuda" else values
            return staged.to(self.device, non_blocking=True).split(self.recipe.batch_size)

        order = batched(torch.randperm(n, generator=generator))
        if not self.recipe.augment:
            return [(indices, None) for indices in order]
        return list(zip(order, batched(draw_crops(n, self.input_shape, generator)), strict=True))

    def _step(self, indices: Tensor, crops: Tensor | None) -> None:
        features = self.features.index_select(0, indices)
        if crops is not None:
            features = flip_and_crop(features, self.input_shape, crops)
        self._differentiate(
            Batch(indices, features, self.steps_done // self.steps_per_epoch, self.recipe.epochs)
        )
        progress = self.steps_done / (self.steps_per_epoch * self.recipe.epochs)
        self.optimiser.step(schedule=(1 + math.cos(math.pi * progress)) / 2)
        self.steps_done += 1
        if self.steps_done % _STEPS_BETWEEN_DROPS == 0:
            self.optimiser.drop_negligible_moments()

    def _gradients(self, batch: Batch) -> None:
        outputs, backward = self.stack.forward(self.objectives[0][0].inputs(batch))
        gradients = []
        for objective, cells in self.objectives:
            step = objective.step(outputs[:, cells], batch)
            self.sums[0, :, cells].add_(step.value)
            if step.N is not None:
                self.sums[1, :, cells].add_(step.N)
            gradients.append(step.gradient)
        backward(torch.cat(gradients, dim=1) if len(gradients) > 1 else gradients[0].contiguous())

    def _compiled(self) -> Callable[[Batch], None]:
        # Each stack has its own shapes; old graphs would only use up the limit on recompilations.
        torch.compiler.reset()
        # A CUDA graph copies each input, and may not write to one, unless its address is declared fixed.
        owners = [self.stack, *(objective for objective, _ in self.objectives)]
        for held in tree_leaves([self.sums, *map(vars, owners)]):
            if isinstance(held, Tensor):
                torch._dynamo.mark_static_address(held)
        mode = "reduce-overhead" if self.device.type == "cuda" else None
        compiled = torch.compile(self._gradients, mode=mode, dynamic=False)

        def differentiate(batch: Batch) -> None:
            torch.compiler.cudagraph_mark_step_begin()
            compiled(batch)

        return differentiate

    def _evaluate(self, epoch: int) -> None:
        self.curves["objective"][epoch], self.curves["N"][epoch] = self.sums / self.steps_per_epoch
        for name, evaluator in self.evaluators.items():
            self.curves[name][epoch] = evaluator.errors(self.stack)
        error = self.curves["validation_error"][epoch]
        improved = error <= self.best_error
        torch.where(improved, error, self.best_error, out=self.best_error)
        self.best_epoch.masked_fill_(improved, epoch + 1)
        for name, tensor in (self.stack.weights | self.stack.buffers).items():
            torch.where(improved[..., None], tensor, self.best[name], out=self.best[name])

    def _seed_generators(self, stage: int | str) -> None:
        seed = derived_seed("noise", self.seed, stage)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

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


def _objectives(
    members: Sequence[Member], features: Tensor, input_shape: tuple[int, ...], rates: int
) -> list[tuple[Objective, slice]]:
    image_shape = (input_shape[0], input_shape[1], input_shape[2]) if len(input_shape) == 3 else None
    rows, objectives, start = Rows(features, image_shape, rates), [], 0
    for build, adjacent in groupby(members, key=lambda member: member.loss.objective):
        run = list(adjacent)
        objectives.append((build(run, rows), slice(start, start + len(run))))
        start += len(run)
    return objectives


def train_stack(
    architecture: Architecture,
    members: Sequence[Member],
    features: Tensor,
    validation: Evaluator,
    recipe: Recipe,
    seed: int,
    *,
    monitor: Evaluator | None = None,
    checkpoint: Checkpoint | None = None,
    keep_finished: bool = False,
    on_epoch: Callable[[int], None] = lambda epochs_done: None,
) -> list[list[Trial]]:
    """Train on `features`, (n, d) on the device to use, and return each member's trials, one a rate.

    `validation` chooses each trial's epoch. `monitor` is logged beside it and chooses nothing.
    With `keep_finished`, the last state is checkpointed too.
    """
    generators = [features.device] if features.is_cuda else []
    with torch.random.fork_rng(devices=generators), torch.no_grad():
        training = Training(architecture, members, features, validation, recipe, seed, monitor)
        if checkpoint:
            training.resume(checkpoint)
        for done in range(training.steps_done // training.steps_per_epoch + 1, recipe.epochs + 1):
            training.run_epoch(checkpoint)
            if checkpoint and (keep_finished if done == recipe.epochs else checkpoint.is_due()):
                training.save(checkpoint)
            on_epoch(done)
        return training.trials()
