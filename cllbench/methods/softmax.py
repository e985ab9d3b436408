"""The methods that weight the classes of a softmax."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cllbench.devices import as_array
from cllbench.labels import ConcealedLabels
from cllbench.losses.likelihood import log_likelihoods, softmax_parts, weighted_likelihood
from cllbench.methods.objective import Batch, Loss, Member, Objective, Rows, Step

CROSS_ENTROPY = "cross-entropy"

# From a cell's labels to ln w, (n, K+1), where a row's loss is −ln Σ_j w_j·p_j.
LogWeights = Callable[[ConcealedLabels, Rows], Tensor]


def the_answer(labels: ConcealedLabels, rows: Rows) -> Tensor:
    answers = rows.on_device(labels.answers)
    return rows.features.new_full((len(answers), labels.K + 1), -math.inf).scatter_(1, answers[:, None], 0.0)


def the_candidates(labels: ConcealedLabels, rows: Rows) -> Tensor:
    """ln P(answer | class, shown set)."""
    return log_likelihoods(rows.on_device(labels.answers), rows.on_device(labels.shown), labels.design)


def the_transition(labels: ConcealedLabels, rows: Rows) -> Tensor:
    """ln P(answer | class)."""
    return rows.on_device(labels.design.transition(as_array(labels.answers)), torch.float32).log()


class WeightedSoftmax(Objective):
    def __init__(self, members: Sequence[Member[LogWeights]], rows: Rows) -> None:
        super().__init__(members, rows)
        # Rows first, so that a batch is gathered in whole lines of memory.
        self.log_weights = torch.stack([m.loss.options(m.labels, rows) for m in members], dim=1)

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        losses, gradient = weighted_likelihood(outputs, _rows_last(self.log_weights, batch))
        return Step(losses.mean((2, 3)), gradient.div_(outputs.shape[-1]))


class AnsweredSoftmax(WeightedSoftmax):
    """The mean over answered rows alone."""

    def __init__(self, members: Sequence[Member[LogWeights]], rows: Rows) -> None:
        super().__init__(members, rows)
        self.answered = rows.on_device([[m.labels.answers < m.labels.K] for m in members], torch.float32)

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        losses, gradient = weighted_likelihood(outputs, _rows_last(self.log_weights, batch))
        weights = self.answered.index_select(2, batch.indices)
        weights /= weights.sum(-1, keepdim=True).clamp_(min=1)
        return Step(losses.mul_(weights).sum((2, 3)), gradient.mul_(weights))


class Proden(Objective):
    """Cross-entropy against each row's own last prediction, times its likelihood, renormalised."""

    def __init__(self, members: Sequence[Member[LogWeights]], rows: Rows) -> None:
        super().__init__(members, rows)
        self.log_weights = torch.stack([m.loss.options(m.labels, rows) for m in members], dim=1)
        self.state["targets"] = self.log_weights.softmax(2)[:, None].repeat(1, rows.rates, 1, 1)

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        targets = _rows_last(self.state["targets"], batch)
        predicted, log_total = softmax_parts(outputs)
        losses = log_total.sub_((targets * outputs).sum(2, keepdim=True))
        renormalised, _ = softmax_parts(outputs + _rows_last(self.log_weights, batch))
        self.state["targets"].index_copy_(0, batch.indices, renormalised.movedim(-1, 0).contiguous())
        return Step(losses.mean((2, 3)), predicted.sub_(targets).div_(outputs.shape[-1]))


def softmax(log_weights: LogWeights, objective: type[Objective] = WeightedSoftmax) -> dict[str, Loss]:
    return {CROSS_ENTROPY: Loss(objective, log_weights)}


def _rows_last(table: Tensor, batch: Batch) -> Tensor:
    return table.index_select(0, batch.indices).movedim(0, -1).contiguous()
