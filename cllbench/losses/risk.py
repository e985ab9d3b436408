"""`concealed_risk`: the paper's unbiased estimator, on the shared kernel."""

from typing import NamedTuple

import torch
from torch import Tensor

from cllbench.errors import unknown
from cllbench.labels import check_design
from cllbench.losses import kernel
from cllbench.losses.checks import can_read, check_answer_range, checked_inputs, is_traced
from cllbench.losses.closed_form import ClosedForm, Gradient
from cllbench.losses.margins import Margin, Square, margin_named
from cllbench.losses.sparse_square import LARGEST_SHARE, sparse_square_risk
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
    risk = _Risk(answers, K / L, margin, _SLOPES[correction])
    return risk.differentiable(outputs) if is_traced() else ClosedForm.apply(outputs, risk)


class _Risk(NamedTuple):
    answers: Tensor
    rho: float
    margin: Margin
    negative_slope: float

    def differentiable(self, outputs: Tensor) -> Tensor:
        P, N = kernel.differentiable_parts(outputs.mT, *self._charges(outputs), self.margin)[:, 0]
        return P + torch.where(N < 0, self.negative_slope * N, N)

    def closed_form(self, outputs: Tensor) -> tuple[Tensor, Gradient]:
        if isinstance(self.margin, Square) and self.rho * LARGEST_SHARE >= 1 and can_read(outputs):
            return sparse_square_risk(outputs, self.answers, self.rho, self.negative_slope)
        targets, weights = self._charges(outputs)
        parts, derivatives = kernel.risk_parts(outputs.mT, targets, weights, self.margin)
        slopes = torch.ones_like(parts)
        slopes[1].masked_fill_(parts[1] < 0, self.negative_slope)

        def gradient(upstream: Tensor) -> Tensor:
            return kernel.risk_gradient(derivatives, targets, weights.mul_(slopes * upstream)).mT

        return (parts * slopes).sum(), gradient

    def _charges(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel's targets and weights."""
        K, size, weighting = outputs.shape[1] - 1, outputs.numel(), unbiased(self.rho)
        targets = torch.nn.functional.pad(self.answers[None], (0, 0, 0, 1), value=K)
        u = (K - self.answers).to(outputs.dtype).clamp(max=1) * (weighting.answered / size)
        return targets, torch.stack([u, (weighting.none - weighting.every) / size - u])
