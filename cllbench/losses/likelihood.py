"""Losses of the form −ln Σ_j w_j·softmax(f)_j, with the weights given as logarithms."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cllbench.design import Design, stated_design
from cllbench.errors import InputError
from cllbench.losses.buffers import recycled_like
from cllbench.losses.checks import can_read, check_answer_range, checked_inputs, is_traced
from cllbench.losses.closed_form import ClosedForm, Gradient, scaled_by

# e^-60 is far below rounding, and stopping there keeps exp off its slow path for denormal results.
_LOWEST_EXPONENT = -60.0
# Outputs within this of zero can be exponentiated, summed and divided without a shift.
_MODERATE = 25.0
# A block of this many stays in cache from one operation to the next.
_CACHED_VALUES = 1 << 18


def likelihood_loss(
    outputs: Tensor, answers: Tensor, shown: Tensor, *, design: Design | None = None
) -> Tensor:
    """The mean of −ln Σ_{j∈S} softmax(f)_j (the CC loss of Feng et al. 2020).

    S holds the classes that a row could be: its answer, or after "none" the sensitive class and every
    label that was not shown.

    Args:
        outputs: (n, K+1) logits; the last column is the sensitive class.
        answers: (n,) integers in 0..K, with K for "none". Values are checked only on the CPU in eager mode.
        shown: (n, K) booleans.
        design: for respondents who err. Each class then counts with P(answer | class, shown set).

    Returns:
        A differentiable scalar; float32 if the outputs are narrower.
    """
    outputs, answers = checked_inputs(outputs, answers)
    n, K = outputs.shape[0], outputs.shape[1] - 1
    if shown is None:
        raise InputError('likelihood_loss needs the shown sets (a plug-in gets them with needs="shown")')
    shown = shown if isinstance(shown, Tensor) else torch.as_tensor(shown, device=outputs.device)
    if shown.shape != (n, K):
        raise InputError(f"shown must have shape (n, K) = ({n}, {K}), got {tuple(shown.shape)}")
    if can_read(answers):
        _check_values(answers, shown, K)
    loss = _Likelihood(answers, shown.bool(), None if design is None else stated_design(K, None, design))
    return loss.differentiable(outputs) if is_traced() else ClosedForm.apply(outputs, loss)


def log_likelihoods(
    answers: Tensor, shown: Tensor, design: Design | None, dtype: torch.dtype = torch.float32
) -> Tensor:
    """(n, K+1): ln P(answer | class, shown set). Without a design the answers are taken as truthful."""
    answered = (answers != shown.shape[1])[:, None]
    excluded = (torch.nn.functional.pad(shown, (0, 1)) | answered).scatter(1, answers[:, None], False)
    if design is None or design.is_truthful:
        return torch.where(excluded, torch.full((), -math.inf, dtype=dtype, device=shown.device), 0)
    possible, other = design.likelihood_weights(answered.to(dtype), shown.sum(1, keepdim=True).to(dtype))
    return torch.where(excluded, other.log(), possible.log())


def softmax_parts(logits: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Softmax and logsumexp over axis -2, outside autograd."""
    highest = logits.amax(-2, keepdim=True)
    powers = torch.sub(logits, highest, out=out).clamp_(min=_LOWEST_EXPONENT).exp_()
    total = powers.sum(-2, keepdim=True)
    return powers.div_(total), total.log_().add_(highest)


def weighted_likelihood(outputs: Tensor, log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, (..., 1, rows), and its gradient in the outputs, (..., K+1, rows)."""
    prior, log_total = softmax_parts(outputs)
    weighted = outputs + log_weights
    posterior, log_weighted = softmax_parts(weighted, out=weighted)
    return log_total.sub_(log_weighted), prior.sub_(posterior)


def _check_values(answers: Tensor, shown: Tensor, K: int) -> None:
    check_answer_range(answers, K)
    if shown.dtype != torch.bool and not ((shown == 0) | (shown == 1)).all():
        raise InputError("shown must hold booleans (or 0 and 1)")
    consistent = shown.gather(1, answers.clamp(max=K - 1)[:, None])[:, 0].logical_or(answers == K)
    if not consistent.all():
        row = int((~consistent).nonzero()[0])
        raise InputError(f"row {row} answers {int(answers[row])}, which is not in its shown set")


class _Likelihood(NamedTuple):
    answers: Tensor
    shown: Tensor
    design: Design | None

    def differentiable(self, outputs: Tensor) -> Tensor:
        weighted = outputs + log_likelihoods(self.answers, self.shown, self.design, outputs.dtype)
        return (outputs.logsumexp(1) - weighted.logsumexp(1)).mean()

    def closed_form(self, outputs: Tensor) -> tuple[Tensor, Gradient]:
        if can_read(outputs) and (self.design is None or self.design.is_truthful):
            lowest, highest = (end.item() for end in torch.aminmax(outputs))
            if lowest > -_MODERATE and highest < _MODERATE:
                return self._without_logs(outputs)
        log_weights = log_likelihoods(self.answers, self.shown, self.design, outputs.dtype)
        losses, gradient = weighted_likelihood(outputs.mT, log_weights.mT)
        return losses.mean(), lambda upstream: gradient.mul_(upstream / len(outputs)).mT

    def _without_logs(self, outputs: Tensor) -> tuple[Tensor, Gradient]:
        """One exponential and no boolean arithmetic, which on a CPU is several times faster."""
        K, share, value = self.shown.shape[1], 1 / len(outputs), 0.0
        gradient = recycled_like(outputs)
        minus_none = (K - 1 - self.answers).clamp_(max=0).to(outputs.dtype)[:, None]
        tensors = outputs, gradient, self.shown.view(torch.uint8), self.answers[:, None], minus_none
        rows = max(1, _CACHED_VALUES // (K + 1))
        for source, powers, shown, answers, sign in zip(*(t.split(rows) for t in tensors), strict=True):
            torch.mul(source, math.log2(math.e), out=powers).exp2_()
            kept = torch.nn.functional.pad(shown, (0, 1)).to(outputs.dtype)
            # 1 for each class that was not shown, if the row says none; then 1 for its answer.
            kept.sub_(1).mul_(sign).scatter_(1, answers, 1.0).mul_(powers)
            total, kept_total = powers.sum(1, keepdim=True), kept.sum(1, keepdim=True)
            value += (total / kept_total).log_().sum().item()
            powers.div_(total.div_(share)).sub_(kept.div_(kept_total.div_(share)))
        return outputs.new_full((), value * share), scaled_by(gradient)
