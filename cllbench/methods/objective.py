"""What a method is, and what the trainer asks of it.

A stack's outputs have shape (rates, cells, K+1, rows). One objective serves a run of adjacent cells.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from cllbench import limits
from cllbench.mechanism.labels import ConcealedLabels, unchecked_labels
from cllbench.methods.params import ParamGrid, Params, combinations
from cllbench.models.stack import Buffers, CellRows, Stack

if TYPE_CHECKING:
    from cllbench.training.recipe import Recipe

Options = TypeVar("Options")


@dataclass(frozen=True)
class Context:
    """What an objective may know beside its members. There is no true label here."""

    stack: Stack
    rows: CellRows  # the training rows of all the stack's cells
    recipe: "Recipe"
    # The weights and buffers that the stage before this one selected, laid out as the stack's.
    previous: dict[str, Tensor] = field(default_factory=dict)
    # If the rows are images, each cell's `PixelScale`: (cells, 2, channels, height, width).
    black_and_white: Tensor | None = None
    # The method's own curves, each (2, epochs, trials): the sum of what it logged, and how often.
    logs: dict[str, Tensor] = field(default_factory=dict)

    def log(self, name: str) -> Tensor:
        if name not in self.logs:
            limits.require_at_most("logged curves", len(self.logs) + 1, limits.CURVES)
            self.logs[name] = self.rows.tables.new_zeros(2, self.recipe.epochs, self.stack.trials)
        return self.logs[name]

    def on_device(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(np.asarray(values)).to(self.stack.spec.device, dtype)


class Batch(NamedTuple):
    # (cells, rows), into each cell's own training rows.
    indices: Tensor
    # (1 or cells, rows, columns), for the whole stack; augmented if the recipe says so.
    inputs: Tensor
    epoch: int = 0
    stage: int = 0


class Objective:
    """Its constructor prepares what it needs from the training rows.

    No hook may read a value back from the device or make a shape that depends on one. `inputs` and `step` may
    be replayed as a CUDA graph, so whatever changes between steps must lie in tensors.
    """

    def __init__(self, members: Sequence["Member"], context: Context) -> None:
        # All that changes in training. Checkpoints hold these tensors, so update them in place.
        self.state: dict[str, Tensor] = {}
        self.scratch = Buffers(context.stack.spec.device)
        # The rest is for an `exclusive` method. Tensors (rates, any, padded size) that the optimiser trains
        # beside the model, and their gradients; and weights to evaluate in place of the model's own.
        self.trained: dict[str, Tensor] = {}
        self.trained_gradients: dict[str, Tensor] = {}
        self.evaluated: dict[str, Tensor] = {}
        # Whether the last step left the outputs unused, and so filled no gradient in them.
        self.ignored_outputs = False
        # By how much the validation rows' log-likelihood must favour the start of training over its end.
        self.early_handicap = 0.0

    def begin_epoch(self, epoch: int, stage: int = 0) -> None:
        """Run before an epoch's first step, and not again on resuming: keep its effects in `state`."""

    def inputs(self, batch: Batch) -> Tensor:
        """Return the batch's inputs. An `exclusive` method may give a buffer (trials, any rows, columns)."""
        return batch.inputs

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        """Fill `gradient`, which the step descends, and `totals` (2, rates, cells): the value, and any N."""
        raise NotImplementedError

    def before_update(self) -> None:
        """An `exclusive` method may add to the stack's gradients here."""

    def after_update(self, steps: int) -> None:
        """An `exclusive` method is told how many steps this stage has taken."""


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
    params: Params = field(default_factory=dict)
    stages: int = 1
    black_and_white: np.ndarray | None = None  # the features of such images, if the rows are images


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    citation: str
    # By the name that the `phi` column shows; the first is the default.
    losses: Mapping[str, Loss]
    needs: Literal["answers", "shown", "true labels"] = "answers"
    # Whether it uses the shown sets only for the likelihood weights, which the answers alone give too.
    manages_without_shown: bool = False
    # Whether it shares a stack with no other method, as it must if it chooses the model's inputs.
    exclusive: bool = False
    # Whether it is written on the public interface, which only vmap can batch and no CUDA graph can replay.
    is_plug_in: bool = False
    # Part of each result's key: change it with anything that changes a result.
    version: str = "1"
    # The values to search, by name, and how often a model is trained afresh. Both need `exclusive`.
    params: ParamGrid = field(default_factory=dict)
    stages: int = 1
    runs_by_default: bool = True
    # Whether it makes the model's inputs from features or pixels, which a fine-tuned encoder cannot read.
    makes_inputs: bool = False
    # Whether its author gave the version, and whether no file defines it, so that Dask cannot run it.
    has_stated_version: bool = False
    is_in_memory: bool = False
    # Whether its first loss is convex in the outputs, so that `theory` can call a fit of it exact.
    is_convex: bool = False

    @property
    def requires_shown(self) -> bool:
        return self.needs == "shown" and not self.manages_without_shown

    @property
    def refusal_to_fine_tune(self) -> str:
        """Why it cannot train an encoder. It is empty if it can."""
        cause = "makes the model's inputs from fixed features, so it cannot --fine-tune"
        return f"{self.name} {cause}" if self.makes_inputs else ""

    def member(
        self,
        features: Tensor,
        labels: ConcealedLabels,
        phi: str | None = None,
        seed: int = 0,
        params: Params | None = None,
        black_and_white: np.ndarray | None = None,
    ) -> Member:
        visible = unchecked_labels(
            labels.answers, labels.shown if self.needs == "shown" else None, labels.design
        )
        chosen = params or combinations(self.params)[0]
        loss = self.losses[phi or next(iter(self.losses))]
        return Member(loss, features, visible, seed, chosen, self.stages, black_and_white)
