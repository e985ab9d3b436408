"""Losses of the form −ln Σ_j w_j·softmax(f)_j, with the weights given as logarithms."""

import math
from typing import Any

import torch
from torch import Tensor

from cllbench.errors import InputError
from cllbench.losses.checks import can_read, check_answer_range, checked_inputs, is_traced

# e^-60 is far below rounding, and stopping there keeps exp off its slow path for denormal results.
_LOWEST_EXPONENT = -60.0


def likelihood_loss(outputs: Tensor, answers: Tensor, shown: Tensor) -> Tensor:
    """The mean of −ln Σ_{j∈S} softmax(f)_j (the CC loss of Feng et al. 2020).

    S holds the classes that a row could be: its answer, or after "none" the sensitive class and every
    label that was not shown.

    Args:
        outputs: (n, K+1) logits; the last column is the sensitive class.
        answers: (n,) integers in 0..K, with K for "none". Values are checked only on the CPU in eager mode.
        shown: (n, K) booleans.

    Returns:
        A differentiable scalar; float32 if the outputs are narrower.
    """
    outputs, answers = checked_inputs(outputs, answers)
    n, K = outputs.shape[0], outputs.shape[1] - 1
    if shown is None:
        raise InputError("likelihood_loss needs the shown sets; without them, use concealed_risk")
    shown = shown if isinstance(shown, Tensor) else torch.as_tensor(shown, device=outputs.device)
    if shown.shape != (n, K):
        raise InputError(f"shown must have shape (n, K) = ({n}, {K}), got {tuple(shown.shape)}")
    if can_read(answers):
        _check_values(answers, shown, K)
    log_weights = log_candidates(answers, shown.bool(), outputs.dtype)
    if is_traced():
        return _differentiable_loss(outputs, log_weights)
    return _Likelihood.apply(outputs, log_weights)


def log_candidates(answers: Tensor, shown: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """(n, K+1): 0 for each class that a row could be, and −∞ for the others."""
    K = shown.shape[1]
    excluded = torch.nn.functional.pad(shown, (0, 1)) | (answers != K)[:, None]
    excluded = excluded.scatter(1, answers[:, None], False)
    return torch.where(excluded, torch.full((), -math.inf, dtype=dtype, device=shown.device), 0)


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


def _differentiable_loss(outputs: Tensor, log_weights: Tensor) -> Tensor:
    return (outputs.logsumexp(1) - (outputs + log_weights).logsumexp(1)).mean()


class _Likelihood(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Tensor, log_weights: Tensor) -> Tensor:
        losses, ctx.gradient = weighted_likelihood(outputs.mT, log_weights.mT)
        ctx.save_for_backward(outputs, log_weights)
        return losses.mean()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        gradient, ctx.gradient = ctx.gradient, None
        # The closed form spends its buffer and leaves no graph, so later and higher derivatives use autograd.
        if gradient is None or torch.is_grad_enabled():
            return torch.func.grad(_differentiable_loss)(*ctx.saved_tensors) * upstream, None
        return gradient.mul_(upstream / gradient.shape[1]).mT, None
