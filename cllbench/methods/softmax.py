"""The methods that weight the classes of a softmax."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from cllbench.losses.kernel import LikelihoodKernel
from cllbench.losses.likelihood import likelihoods
from cllbench.mechanism.labels import ConcealedLabels, as_array
from cllbench.methods.objective import Batch, Context, Loss, Member, Objective

CROSS_ENTROPY = "cross-entropy"
# e^-60 is far below rounding, and stopping there keeps exp off its slow path for denormal results.
_LOWEST_EXPONENT = -60.0

# From a cell's labels to w, (n, K+1) on the device, where a row's loss is −ln Σ_j w_j·p_j.
ClassWeights = Callable[[ConcealedLabels, torch.device], Tensor]


def one_hot_answers(labels: ConcealedLabels, device: torch.device) -> Tensor:
    return torch.as_tensor(as_array(labels.answers)[:, None] == np.arange(labels.K + 1)).to(
        device, torch.float32
    )


def one_hot_unless_none(labels: ConcealedLabels, device: torch.device) -> Tensor:
    """Weigh the label that was named. After "none" every class counts in full, which makes the loss 0."""
    weights = one_hot_answers(labels, device)
    return torch.maximum(weights, weights[:, -1:])


def answer_likelihoods(labels: ConcealedLabels, device: torch.device) -> Tensor:
    """Weigh each class by P(answer | class), given the shown set if it was recorded."""
    if labels.shown is None:
        return marginal_likelihoods(labels, device)
    answers, shown = (torch.as_tensor(part).to(device) for part in (labels.answers, labels.shown))
    return likelihoods(answers, shown, labels.design)


def marginal_likelihoods(labels: ConcealedLabels, device: torch.device) -> Tensor:
    """Weigh each class by P(answer | class)."""
    return torch.as_tensor(labels.design.transition(as_array(labels.answers))).to(device, torch.float32)


def weights_of(members: Sequence[Member[ClassWeights]], context: Context) -> Tensor:
    """Return the members' class weights, (cells, n, K+1)."""
    return torch.stack([member.loss.options(member.labels, context.stack.spec.device) for member in members])


class MeanLikelihood(Objective):
    """The mean over rows of −ln Σ_j w_j·p_j, for `weights` of shape (rates, cells, n, K+1)."""

    def __init__(self, members: Sequence[Member], context: Context, weights: Tensor) -> None:
        super().__init__(members, context)
        self.kernel = LikelihoodKernel(weights, compile=context.recipe.compile)

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        self.kernel(outputs, batch.indices, self.scales(batch), gradient, totals)

    def scales(self, batch: Batch) -> Tensor:
        cells, rows = batch.indices.shape
        return self.scratch.get("scales", (cells,)).fill_(1 / rows)


class WeightedSoftmax(MeanLikelihood):
    def __init__(self, members: Sequence[Member[ClassWeights]], context: Context) -> None:
        super().__init__(
            members, context, weights_of(members, context).expand(context.stack.spec.rates, -1, -1, -1)
        )


class AnsweredSoftmax(WeightedSoftmax):
    """The mean over answered rows alone."""

    def __init__(self, members: Sequence[Member[ClassWeights]], context: Context) -> None:
        super().__init__(members, context)
        self.answered = context.on_device([m.labels.answers < m.labels.K for m in members], torch.float32)

    def scales(self, batch: Batch) -> Tensor:
        answered = self.scratch.get("answered", batch.indices.shape)
        torch.gather(self.answered, 1, batch.indices, out=answered)
        counts = torch.sum(answered, 1, out=self.scratch.get("scales", answered.shape[:1]))
        return counts.clamp_(min=1).reciprocal_()


class Proden(Objective):
    """Cross-entropy against each row's own last prediction, times its likelihood and renormalised."""

    def __init__(self, members: Sequence[Member[ClassWeights]], context: Context) -> None:
        super().__init__(members, context)
        rates, weights = context.stack.spec.rates, weights_of(members, context).transpose(0, 1)
        # (n, rates, cells, K+1), and the same as one line for each row of each trial.
        self.state["targets"] = (weights / weights.sum(2, keepdim=True))[:, None].repeat(1, rates, 1, 1)
        self.targets = self.state["targets"].flatten(0, 2)
        self.log_weights = weights.log()[:, None].repeat(1, rates, 1, 1).flatten(0, 2)
        self.trials = context.on_device(np.arange(rates * len(members)).reshape(rates, -1, 1))

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        *trials, classes, rows = outputs.shape
        lines = self.scratch.get("lines", (*trials, rows), torch.int64)
        torch.add(self.trials, batch.indices, alpha=self.trials.numel(), out=lines)
        by_line = self.scratch.get("by line", (lines.numel(), classes))
        work = self.scratch.get("work", outputs.shape)
        by_trial, lines = by_line.view(*trials, rows, classes).mT, lines.view(-1)

        torch.index_select(self.targets, 0, lines, out=by_line)
        totals[0] = cross_entropy_into(gradient, outputs, work.copy_(by_trial))

        torch.index_select(self.log_weights, 0, lines, out=by_line)
        softmax_into(work, work.copy_(by_trial).add_(outputs))
        by_trial.copy_(work)
        self.targets.index_copy_(0, lines, by_line)


def cross_entropy_into(gradient: Tensor, outputs: Tensor, targets: Tensor) -> Tensor:
    """Return each trial's mean cross-entropy, and write its gradient. This overwrites the targets."""
    log_totals = softmax_into(gradient, outputs)
    gradient.sub_(targets).div_(outputs.shape[-1])
    return log_totals.sub_(targets.mul_(outputs).sum(2, keepdim=True)).mean((2, 3))


def softmax_into(out: Tensor, logits: Tensor) -> Tensor:
    """Write the softmax over axis -2 into `out`, and return the logsumexp. It rounds alike in any stack."""
    highest = logits.amax(-2, keepdim=True)
    total = torch.sub(logits, highest, out=out).clamp_(min=_LOWEST_EXPONENT).exp_().sum(-2, keepdim=True)
    out.div_(total)
    return total.log_().add_(highest)


def softmax(
    weights: ClassWeights,
    objective: Callable[[Sequence[Member[ClassWeights]], Context], Objective] = WeightedSoftmax,
) -> dict[str, Loss]:
    return {CROSS_ENTROPY: Loss(objective, weights)}
