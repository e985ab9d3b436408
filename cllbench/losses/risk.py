"""`concealed_risk`: the paper's unbiased estimator, on the shared kernel."""

from typing import Any

import torch
from torch import Tensor

from cllbench.errors import unknown
from cllbench.labels import check_design
from cllbench.losses import kernel
from cllbench.losses.checks import can_read, check_answer_range, checked_inputs, is_traced
from cllbench.losses.margins import Margin, margin_named
from cllbench.losses.weights import unbiased

# The slope of the risk in N, where N < 0.
_SLOPES = {None: kernel.UNCORRECTED.n_slope, "relu": kernel.RELU.n_slope, "abs": kernel.ABS.n_slope}


def concealed_risk(
    outputs: Tensor, answers: Tensor, *, L: int, phi: str = "square", correction: str | None = None
) -> Tensor:
    """The unbiased estimate P + N of the one-vs-rest risk (Li et al. 2024, Theorem 3).

    With ρ = K/L, a = 1{answer ≠ none} and ℓ(f, y) the mean over outputs of φ(±f_j),
    P = mean(ρ·a·ℓ(f, answer)) and N = mean((1 − ρ·a)·ℓ(f, K)).

    Args:
        outputs: (n, K+1) scores; the last column is the sensitive class.
        answers: (n,) integers in 0..K, with K for "none". Values are checked only on the CPU in eager mode.
        L: how many labels each row was shown.
        phi: "square", "logistic", "hinge" or "sigmoid".
        correction: None for P + N, "relu" for P + max(0, N), or "abs" for P + |N|.

    Returns:
        A differentiable scalar; float32 if the outputs are narrower.
    """
    margin = margin_named(phi)
    if correction not in _SLOPES:
        raise unknown("correction", correction, ["relu", "abs"])
    outputs, answers = checked_inputs(outputs, answers)
    K = outputs.shape[1] - 1
    check_design(K, L)
    if can_read(answers):
        check_answer_range(answers, K)
    targets = torch.stack([answers, torch.full_like(answers, K)])
    weights = torch.stack(unbiased((answers != K).to(outputs.dtype), K / L)) / (K + 1)
    if is_traced():
        return _differentiable_risk(outputs, targets, weights, margin, _SLOPES[correction])
    return _Risk.apply(outputs, targets, weights, margin, _SLOPES[correction])


def _differentiable_risk(
    outputs: Tensor, targets: Tensor, weights: Tensor, margin: Margin, slope: float
) -> Tensor:
    P, N = kernel.differentiable_parts(outputs.mT, targets, weights, margin)[:, 0]
    return P + torch.where(N < 0, slope * N, N)


class _Risk(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, outputs: Tensor, targets: Tensor, weights: Tensor, margin: Margin, slope: float
    ) -> Tensor:
        parts, ctx.derivatives = kernel.risk_parts(outputs.mT, targets, weights, margin)
        slopes = torch.ones_like(parts)
        slopes[1].masked_fill_(parts[1] < 0, slope)
        ctx.save_for_backward(outputs)
        ctx.arguments, ctx.slopes = (targets, weights, margin, slope), slopes
        return (parts * slopes).sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        targets, weights, margin, _ = ctx.arguments
        derivatives, ctx.derivatives = ctx.derivatives, None
        # The closed form spends its buffer and leaves no graph, so later and higher derivatives use autograd.
        if derivatives is None or torch.is_grad_enabled():
            (outputs,) = ctx.saved_tensors
            gradient = torch.func.grad(_differentiable_risk)(outputs, *ctx.arguments) * upstream
        else:
            gradient = kernel.risk_gradient(
                derivatives, targets, weights * (ctx.slopes * upstream), margin
            ).mT
        return gradient, None, None, None, None
