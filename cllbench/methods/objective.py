"""What a method is, and what the trainer asks of it.

A stack's outputs have shape (rates, cells, K+1, rows). One objective serves a run of adjacent cells.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from cllbench.labels import ConcealedLabels, unchecked_labels
from cllbench.models.stack import Stack

Options = TypeVar("Options")


@dataclass(frozen=True)
class Rows:
    """The training rows, as an objective may know them. There is no true label here."""

    features: Tensor  # (n, d), scaled, on the device
    image_shape: tuple[int, int, int] | None
    rates: int

    def on_device(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(np.asarray(values)).to(self.features.device, dtype)


class Batch(NamedTuple):
    indices: Tensor  # (rows,) into the training rows
    features: Tensor  # (rows, d), augmented if the recipe says so
    epoch: int = 0
    epochs: int = 1


class Step(NamedTuple):
    value: Tensor  # (rates, cells)
    gradient: Tensor  # what the step descends, in the outputs' shape
    N: Tensor | None = None  # (rates, cells), for the methods that have one


class Objective:
    """Its constructor prepares what it needs from the training rows.

    No hook may read a value back from the device or make a shape that depends on one. Torch's global
    generators are seeded before the constructor and before each epoch, so hooks may draw from them.
    """

    def __init__(self, members: Sequence["Member"], rows: Rows) -> None:
        # All that changes in training. Checkpoints hold these tensors, so update them in place.
        self.state: dict[str, Tensor] = {}

    def begin_epoch(self, epoch: int, epochs: int, stack: Stack) -> None:
        """Called before an epoch's first step, and not again on resuming: keep its effects in `state`."""

    def inputs(self, batch: Batch) -> Tensor:
        """The model's inputs: (rows, d), or (rates, cells, rows, d). Only a method `alone` may set them."""
        return batch.features

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        """Must leave `outputs` unchanged."""
        raise NotImplementedError


@dataclass(frozen=True)
class Loss(Generic[Options]):
    """Cells with the same `objective` share one instance of it, which reads each cell's `options`."""

    objective: Callable[[Sequence["Member[Options]"], Rows], Objective]
    options: Options


@dataclass(frozen=True)
class Member(Generic[Options]):
    """One cell of a stack. The labels are arrays, and lack `shown` unless the method needs it."""

    loss: Loss[Options]
    labels: ConcealedLabels


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    citation: str
    # By the name that the `phi` column shows; the first is the default.
    losses: Mapping[str, Loss]
    needs: Literal["answers", "shown", "true labels"] = "answers"
    # Whether its stack holds one cell only, as it must if it has inputs of its own or draws random numbers.
    alone: bool = False
    # Part of each result's key: change it with anything that changes a result.
    version: str = "1"

    def member(self, labels: ConcealedLabels, phi: str | None = None) -> Member:
        shown = labels.shown if self.needs == "shown" else None
        visible = unchecked_labels(labels.answers, shown, labels.design)
        return Member(self.losses[phi or next(iter(self.losses))], visible)
