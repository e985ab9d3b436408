"""Judging every trial of a stack on held-out rows, and choosing among trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cllbench.certificate import scaled_error_terms
from cllbench.labels import ConcealedLabels
from cllbench.models.stack import Stack


@dataclass(frozen=True)
class Trial:
    """One cell at one learning rate."""

    rate: float
    # The latest epoch of least validation error, from 1, and the weights after it (on the CPU).
    epoch: int
    weights: dict[str, Tensor]
    # One value an epoch: objective, validation_error and, where they apply, N and monitored_error.
    curves: dict[str, list[float]]
    diverged: bool

    @property
    def validation_error(self) -> float:
        return self.curves["validation_error"][self.epoch - 1]


def best_trial(trials: Sequence[Trial]) -> Trial | None:
    """Ties go to the later epoch, then the lower rate. None if every trial diverged."""
    finite = [trial for trial in trials if not trial.diverged]
    return min(finite, key=lambda trial: (trial.validation_error, -trial.epoch, trial.rate), default=None)


class Judge:
    """Estimates each trial's misclassification rate from one set of labels a cell, or one for all.

    The estimate is the certificate's: by the caught rate where the labels have shown sets, else by answers.
    """

    def __init__(self, features: Tensor, labels: Sequence[ConcealedLabels]) -> None:
        n, classes = len(features), range(labels[0].K + 1)
        tables = {
            id(cell): np.array([scaled_error_terms(np.full(n, j), cell) for j in classes], dtype=np.int32)
            for cell in {id(cell): cell for cell in labels}.values()
        }
        self._features = features
        # (cells, K+1, n): what each prediction would cost. Whole numbers, so that ties are exact.
        self._costs = torch.from_numpy(np.stack([tables[id(cell)] for cell in labels])).to(features.device)
        self._scale = torch.tensor([cell.L * n for cell in labels], dtype=torch.float64).to(features.device)

    def errors(self, stack: Stack) -> Tensor:
        """(rates, cells), and NaN for a trial with an output that is not finite."""
        rates, cells, rows = stack.layout.rates, stack.layout.cells, stack.chunk_rows
        total = self._scale.new_zeros(rates, cells)
        for features, costs in zip(self._features.split(rows), self._costs.split(rows, dim=2), strict=True):
            predicted, highest = _first_argmax(stack.evaluate(features))
            total += costs.expand(rates, cells, -1, -1).gather(2, predicted).sum((2, 3))
            total.masked_fill_(~highest.sum((2, 3)).isfinite(), math.nan)
        return total / self._scale


def _first_argmax(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """As `outputs.max(2, keepdim=True)`, which is not vectorised on the CPU. Overwrites `outputs`."""
    last = outputs.shape[2] - 1
    highest = outputs.amax(2, keepdim=True)
    countdown = torch.arange(last, -1, -1, dtype=outputs.dtype, device=outputs.device)[:, None]
    return last - outputs.ge_(highest).mul_(countdown).amax(2, keepdim=True).long(), highest
