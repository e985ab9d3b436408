"""Scoring every trial of a stack on held-out rows, at its best temperature, and choosing among trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.losses.kernel import LikelihoodKernel
from cllbench.mechanism.labels import ConcealedLabels, recorded_arrays
from cllbench.methods.softmax import answer_likelihoods
from cllbench.models.stack import CellRows, Stack

_LARGEST_COST = 1 << 28
# Temperatures run from 2^-8 to 2^8.
_OCTAVES = 8.0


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
        distinct = {id(cell.labels): cell.labels for cell in cells}
        tables = {key: _fixed_point_costs(labels) for key, labels in distinct.items()}
        costs, scales = zip(*(tables[id(cell.labels)] for cell in cells), strict=True)
        self._rows, self._scratch = CellRows(stack, [cell.features for cell in cells]), stack.scratch
        device, classes = stack.spec.device, len(costs[0])
        # The last class comes first, to suit `_countdown`.
        reversed_costs = torch.from_numpy(np.stack([table[::-1] for table in costs]))
        self._costs = reversed_costs.to(device).expand(stack.spec.rates, -1, -1, -1)
        self._countdown = torch.arange(classes - 1, -1, -1, dtype=torch.float32, device=device)[:, None]
        self._scale = torch.tensor(scales, dtype=torch.float64).to(device)

    def errors(self, keep: Tensor | None = None) -> Tensor:
        """Return (rates, cells) errors, with NaN where an output is not finite. `keep` gets the outputs."""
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


def _fixed_point_costs(labels: ConcealedLabels) -> tuple[np.ndarray, float]:
    """Return the (K+1, n) error terms of each prediction, and what turns a sum of them into an error rate.

    They are in fixed point, so that equal errors tie exactly in whatever order they are summed.
    """
    design = labels.design
    largest = max(map(abs, design.error_range(with_shown=labels.shown is not None)))
    # In the paper's design every term is a multiple of 1/L, so nothing is rounded.
    unit = design.L * 2.0 ** math.floor(math.log2(_LARGEST_COST / (largest * design.L)))
    terms = design.error_terms(np.arange(labels.K + 1)[None], *recorded_arrays(labels))
    return np.rint(terms.T * unit).astype(np.int32, order="C"), unit * len(labels)


class TemperatureSearch:
    """Bisects on the derivative in the temperature's logarithm, for every trial of a stack at once."""

    def __init__(
        self, labels: Sequence[ConcealedLabels], rates: int, device: torch.device, steps: int = 8
    ) -> None:
        """`labels` has one entry a cell. A step costs one pass of the loss, and eight come within 5%."""
        weights = torch.stack([answer_likelihoods(cell, torch.device("cpu")) for cell in labels]).to(device)
        cells, n, classes = weights.shape
        self._kernel, self._steps = LikelihoodKernel(weights.expand(rates, -1, -1, -1)), steps
        self._rows = torch.arange(n, device=device).expand(cells, n)
        self._scales = weights.new_full((cells,), 1 / n)
        self._scaled, self._gradient = (weights.new_empty(rates, cells, classes, n) for _ in range(2))
        self._totals = weights.new_zeros(2, rates, cells)

    @torch.no_grad()
    def __call__(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least mean of −ln P(answer), and its temperature, for (rates, cells, K+1, n) outputs."""
        exponent = outputs.new_zeros(outputs.shape[:2], dtype=torch.float64)
        least, best = torch.full_like(exponent, torch.inf), torch.ones_like(exponent)
        for step in range(1, self._steps + 1):
            temperature = exponent.exp2().float()
            torch.div(outputs, temperature[..., None, None], out=self._scaled)
            self._kernel(self._scaled, self._rows, self._scales, self._gradient, self._totals)
            is_better = self._totals[0] < least
            least = torch.where(is_better, self._totals[0], least)
            best = torch.where(is_better, temperature, best)
            exponent += self._gradient.mul_(self._scaled).sum(3).sum(2).sign() * (_OCTAVES / 2**step)
        return least, best


def best_temperatures(outputs: Tensor, labels: Sequence[ConcealedLabels]) -> list[float]:
    """Find the temperatures for the (cells, K+1, n) outputs of finished models, to within 0.3%."""
    return TemperatureSearch(labels, 1, outputs.device, steps=12)(outputs[None])[1][0].tolist()
