"""Evaluating every trial of a stack on held-out rows, and choosing among trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cllbench.labels import ConcealedLabels, recorded_arrays
from cllbench.models.stack import Stack

_LARGEST_COST = 1 << 28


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


class Evaluator:
    """Estimates each trial's misclassification rate from one set of labels a cell, or one for all.

    The estimate is the certificate's, so it uses the shown sets where the labels have them.
    """

    def __init__(self, features: Tensor, labels: Sequence[ConcealedLabels]) -> None:
        tables = {id(cell): _whole_costs(cell) for cell in {id(cell): cell for cell in labels}.values()}
        costs, scales = zip(*(tables[id(cell)] for cell in labels), strict=True)
        self._features = features
        self._costs = torch.from_numpy(np.stack(costs)).to(features.device)
        self._scale = torch.tensor(scales, dtype=torch.float64).to(features.device)

    def errors(self, stack: Stack) -> Tensor:
        """(rates, cells), and NaN for a trial with an output that is not finite."""
        rates, cells, rows = stack.spec.rates, stack.spec.cells, stack.chunk_rows
        total = self._scale.new_zeros(rates, cells)
        for features, costs in zip(self._features.split(rows), self._costs.split(rows, dim=2), strict=True):
            predicted, highest = _first_argmax(stack.evaluate(features))
            total += costs.expand(rates, cells, -1, -1).gather(2, predicted).sum((2, 3))
            total.masked_fill_(~highest.sum((2, 3)).isfinite(), math.nan)
        return total / self._scale


def _whole_costs(labels: ConcealedLabels) -> tuple[np.ndarray, float]:
    """(K+1, n): the error term of each prediction; and what turns a sum of them into an error rate.

    They are in fixed point, so that equal errors tie exactly in whatever order they are summed.
    """
    design, largest = (
        labels.design,
        max(map(abs, labels.design.error_range(with_shown=labels.shown is not None))),
    )
    # In the paper's design every term is a multiple of 1/L, so nothing is rounded.
    unit = design.L * 2.0 ** math.floor(math.log2(_LARGEST_COST / (largest * design.L)))
    terms = design.error_terms(np.arange(labels.K + 1)[None], *recorded_arrays(labels))
    return np.rint(terms.T * unit).astype(np.int32, order="C"), unit * len(labels)


def _first_argmax(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """As `outputs.max(2, keepdim=True)`, which is not vectorised on the CPU. Overwrites `outputs`."""
    last = outputs.shape[2] - 1
    highest = outputs.amax(2, keepdim=True)
    countdown = torch.arange(last, -1, -1, dtype=outputs.dtype, device=outputs.device)[:, None]
    return last - outputs.ge_(highest).mul_(countdown).amax(2, keepdim=True).long(), highest
