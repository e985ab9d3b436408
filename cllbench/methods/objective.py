"""What a method is, and what the trainer asks of it.

A stack's outputs have shape (rates, cells, K+1, rows). One objective serves a run of adjacent cells.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from cllbench.buffers import Buffers
from cllbench.labels import ConcealedLabels, unchecked_labels
from cllbench.models.stack import CellRows, Stack
from cllbench.recipe import Recipe

Options = TypeVar("Options")


@dataclass(frozen=True)
class Context:
    """What an objective may know beside its members. There is no true label here."""

    stack: Stack
    rows: CellRows  # the training rows of all the stack's cells
    recipe: Recipe

    def on_device(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(np.asarray(values)).to(self.stack.spec.device, dtype)


class Batch(NamedTuple):
    # (cells, rows), into each cell's own training rows.
    indices: Tensor
    # (1 or cells, rows, columns), for the whole stack; augmented if the recipe says so.
    inputs: Tensor
    epoch: int = 0


class Objective:
    """Its constructor prepares what it needs from the training rows.

    No hook may read a value back from the device or make a shape that depends on one. `inputs` and `step` may
    be replayed as a CUDA graph, so whatever changes between steps must lie in tensors.
    """

    def __init__(self, members: Sequence["Member"], context: Context) -> None:
        # All that changes in training. Checkpoints hold these tensors, so update them in place.
        self.state: dict[str, Tensor] = {}
        self.scratch = Buffers(context.stack.spec.device)

    def begin_epoch(self, epoch: int) -> None:
        """Called before an epoch's first step, and not again on resuming: keep its effects in `state`."""

    def inputs(self, batch: Batch) -> Tensor:
        """The batch's inputs or, for an `exclusive` method, its own buffer (trials, any rows, columns)."""
        return batch.inputs

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        """Fill `gradient`, which the step descends, and `totals` (2, rates, cells): the value, and any N."""
        raise NotImplementedError


@dataclass(frozen=True)
class Loss(Generic[Options]):
    """Cells with the same `objective` share one instance of it, which reads each cell's `options`."""

    objective: Callable[[Sequence["Member[Options]"], Context], Objective]
    options: Options


@dataclass(frozen=True)
class Member(Generic[Options]):
    """One cell of a stack. The labels are arrays, and lack `shown` unless the method needs it."""

    loss: Loss[Options]
    features: Tensor  # (n, d), scaled, on the device; the same tensor for all members of one seed
    labels: ConcealedLabels
    seed: int


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    citation: str
    # By the name that the `phi` column shows; the first is the default.
    losses: Mapping[str, Loss]
    needs: Literal["answers", "shown", "true labels"] = "answers"
    # Whether it shares a stack with no other method, as it must if it chooses the model's inputs.
    exclusive: bool = False
    # Whether each step runs a user's Python, which only vmap can batch and no CUDA graph can replay.
    is_plug_in: bool = False
    # Part of each result's key: change it with anything that changes a result.
    version: str = "1"

    def member(
        self, features: Tensor, labels: ConcealedLabels, phi: str | None = None, seed: int = 0
    ) -> Member:
        visible = unchecked_labels(
            labels.answers, labels.shown if self.needs == "shown" else None, labels.design
        )
        return Member(self.losses[phi or next(iter(self.losses))], features, visible, seed)
