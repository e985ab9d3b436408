"""An epoch's batches, their flips and shifts, and its learning rates.

All are held on the device, so that every step makes the same calls.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.data.features.images import PixelScale, draw_moves, flip_and_shift
from cllbench.devices import staged, to_device
from cllbench.identity import derived_seed
from cllbench.methods.objective import Context
from cllbench.training.recipe import Recipe

# As in the authors' code.
_EPOCHS_PER_HALVING = 10
# The share of the steps over which the rates rise when an encoder is fine-tuned.
_WARM_UP = 0.1


class EpochPlan(NamedTuple):
    order: Tensor  # (seeds, n)
    moves: Tensor | None  # (seeds, n, 3)
    rates: Tensor  # (steps, rates)


def plan_epoch(
    epoch: int, seeds: Sequence[int], n: int, recipe: Recipe, input_shape: tuple[int, ...]
) -> EpochPlan:
    """Draw an epoch's plan for each distinct seed, on the CPU, so that every device sees the same."""
    orders, moves = [], []
    for seed in dict.fromkeys(seeds):
        generator = torch.Generator().manual_seed(derived_seed("batches", seed, epoch))
        orders.append(torch.randperm(n, generator=generator))
        if recipe.augment:
            moves.append(draw_moves(n, input_shape, generator))
    steps = math.ceil(n / recipe.batch_size)
    rates = torch.from_numpy(np.outer(_rate_factors(epoch, steps, recipe), recipe.rates))
    return EpochPlan(torch.stack(orders), torch.stack(moves) if moves else None, rates)


def _rate_factors(epoch: int, steps: int, recipe: Recipe) -> np.ndarray:
    done, total = epoch * steps + np.arange(steps), steps * recipe.epochs
    if recipe.schedule == "cosine":
        factors = (1 + np.cos(np.pi * (done / total))) / 2
    else:
        factors = np.full(steps, 0.5 ** (epoch // _EPOCHS_PER_HALVING) if recipe.schedule == "step" else 1.0)
    return factors * np.minimum(1, (done + 1) / (_WARM_UP * total)) if recipe.fine_tune else factors


class Batches:
    """The batches of one size: an epoch has many full ones, and perhaps a smaller last.

    Each `advance` fills `indices` (cells, size), `inputs` (1 or cells, size, columns) and `rates`.
    """

    def __init__(
        self,
        steps: range,
        size: int,
        seeds: Sequence[int],
        context: Context,
        rates: Tensor,
    ) -> None:
        """`steps` are their places in an epoch, and `seeds` has one for each cell."""
        self.steps, self._rates, self._black_and_white = steps, rates, context.black_and_white
        rows, first = context.rows, steps.start * context.recipe.batch_size
        self._rows, self._lines = slice(first, first + len(steps) * size), rows.tables.flatten(0, 1)
        places = {seed: place for place, seed in enumerate(dict.fromkeys(seeds))}
        # Cells that all have the same rows in the same order share one batch.
        groups = 1 if len(places) == len(rows.tables) == 1 else len(seeds)
        layout = torch.tensor([[places[seed] for seed in seeds], rows.table_of_cell])[:, :groups]
        self._seed_of_group, tables = to_device(layout.contiguous(), self._lines.device)
        self._starts, self._position = tables[:, None] * len(rows), tables.new_zeros(1)

        self._orders = tables.new_zeros(len(steps), len(places), size)
        self._moves = tables.new_zeros(*self._orders.shape, 3) if context.recipe.augment else None
        self._schedule = rates.new_zeros(len(steps), rates.shape[1])
        self._by_seed = tables.new_zeros(1, len(places), size)
        self._by_group = tables.new_zeros(1, groups, size)
        self._picked = tables.new_zeros(groups * size)
        self.indices = self._by_group[0].expand(len(seeds), size)
        self.inputs = context.stack.scratch.get("inputs", (groups, size, self._lines.shape[1]))
        self._flat_inputs = self.inputs.flatten(0, 1)
        self._picked_by_group = self._picked.view_as(self._by_group)

    def load(self, plan: EpochPlan, next_step: int) -> None:
        """Send an epoch's plan to the device, without waiting for it."""
        self._schedule.copy_(staged(plan.rates[self.steps.start : self.steps.stop], self._schedule), True)
        for buffer, values in ((self._orders, plan.order), (self._moves, plan.moves)):
            if buffer is not None and values is not None:
                by_step = values[:, self._rows].unflatten(1, (len(self.steps), -1)).transpose(0, 1)
                buffer.copy_(staged(by_step, buffer), non_blocking=True)
        self._position.fill_(max(0, next_step - self.steps.start))

    def advance(self) -> None:
        torch.index_select(self._schedule, 0, self._position, out=self._rates)
        torch.index_select(self._orders, 0, self._position, out=self._by_seed)
        torch.index_select(self._by_seed, 1, self._seed_of_group, out=self._by_group)
        torch.add(self._by_group, self._starts, out=self._picked_by_group)
        torch.index_select(self._lines, 0, self._picked, out=self._flat_inputs)
        if self._moves is not None:
            self._augment(self._moves.index_select(0, self._position).index_select(1, self._seed_of_group))
        self._position += 1

    def _augment(self, moves: Tensor) -> None:
        """Move the pixels as they are stored. Moving scaled ones would move the mean picture too."""
        assert self._black_and_white is not None
        scale = PixelScale(*self._black_and_white[: len(self.inputs), :, None].unbind(1))
        features = self.inputs[..., : scale.black[0].numel()]
        images = scale.images(features)
        features.copy_(
            scale.features(flip_and_shift(images.flatten(0, 1), moves.flatten(0, 2)).view_as(images))
        )
