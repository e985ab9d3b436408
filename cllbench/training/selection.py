"""Evaluating every trial of a stack on held-out rows, and choosing among trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.labels import ConcealedLabels, recorded_arrays
from cllbench.models.stack import CellRows, Stack

_LARGEST_COST = 1 << 28


@dataclass(frozen=True)
class Trial:
    """One cell at one learning rate, and at one value of whatever else is searched."""

    rate: float
    # The latest epoch that is best on the validation rows, from 1, and the weights after it (on the CPU).
    epoch: int
    weights: dict[str, Tensor]
    # One value an epoch: objective, validation_error and, where they apply, N, validation_loss,
    # monitored_error and the method's own, as log.NAME.
    curves: dict[str, list[float]]
    diverged: bool
    # The values that it was trained at, by column: width, weight_decay and params.
    choices: dict[str, Any] = field(default_factory=dict)

    @property
    def validation_error(self) -> float:
        return self.curves["validation_error"][self.epoch - 1]

    @property
    def criterion(self) -> float:
        """What selection minimises."""
        return self.curves.get("validation_loss", self.curves["validation_error"])[self.epoch - 1]


def best_trial(trials: Sequence[Trial]) -> Trial | None:
    """Ties go to the later epoch, then the lower rate, then the first. None if every trial diverged."""
    finite = [trial for trial in trials if not trial.diverged]
    return min(finite, key=lambda trial: (trial.criterion, -trial.epoch, trial.rate), default=None)


class HeldOut(NamedTuple):
    """One cell's rows to evaluate on. Cells that share features or labels are given the same objects."""

    features: Tensor
    labels: ConcealedLabels


class Evaluator:
    """Estimates each trial's misclassification rate as the certificate does: with the shown sets, if any."""

    def __init__(self, stack: Stack, cells: Sequence[HeldOut]) -> None:
        tables = {id(own): _whole_costs(own) for own in {id(c.labels): c.labels for c in cells}.values()}
        costs, scales = zip(*(tables[id(cell.labels)] for cell in cells), strict=True)
        self._rows, self._scratch = CellRows(stack, [cell.features for cell in cells]), stack.scratch
        device, classes = stack.spec.device, len(costs[0])
        # The last class comes first, to suit `_countdown`.
        reversed_costs = torch.from_numpy(np.stack([own[::-1] for own in costs]))
        self._costs = reversed_costs.to(device).expand(stack.spec.rates, -1, -1, -1)
        self._countdown = torch.arange(classes - 1, -1, -1, dtype=torch.float32, device=device)[:, None]
        self._scale = torch.tensor(scales, dtype=torch.float64).to(device)

    def errors(self, keep: Tensor | None = None) -> Tensor:
        """(rates, cells), and NaN for a trial with an output that is not finite. `keep` gets the outputs."""
        total = self._scale.new_zeros(self._costs.shape[:2])
        for rows, outputs in self._rows.outputs_by_chunk():
            if keep is not None:
                keep[..., rows] = outputs
            shape = *outputs.shape[:2], 1, outputs.shape[3]
            highest = torch.amax(outputs, 2, keepdim=True, out=self._scratch.get("highest", shape))
            # 0 for a finite sum, and NaN for any other.
            total += highest.sum((2, 3)).mul_(0)
            # As `argmax`, which is not vectorised on a CPU. Among equal outputs the first class wins.
            torch.amax(outputs.ge_(highest).mul_(self._countdown), 2, keepdim=True, out=highest)
            predicted = self._scratch.get("predicted", shape, torch.int64).copy_(highest)
            costs = torch.gather(
                self._costs[..., rows], 2, predicted, out=self._scratch.get("costs", shape, torch.int32)
            )
            total += costs.sum((2, 3))
        return total / self._scale


def _whole_costs(labels: ConcealedLabels) -> tuple[np.ndarray, float]:
    """(K+1, n): the error term of each prediction; and what turns a sum of them into an error rate.

    They are in fixed point, so that equal errors tie exactly in whatever order they are summed.
    """
    design = labels.design
    largest = max(map(abs, design.error_range(with_shown=labels.shown is not None)))
    # In the paper's design every term is a multiple of 1/L, so nothing is rounded.
    unit = design.L * 2.0 ** math.floor(math.log2(_LARGEST_COST / (largest * design.L)))
    terms = design.error_terms(np.arange(labels.K + 1)[None], *recorded_arrays(labels))
    return np.rint(terms.T * unit).astype(np.int32, order="C"), unit * len(labels)
