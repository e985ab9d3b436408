"""`concealed_risk`: the paper's unbiased estimator, on the shared kernel."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from cllbench.design import Design, stated_design
from cllbench.errors import unknown
from cllbench.losses import kernel
from cllbench.losses.checks import can_read, check_answer_range, checked_inputs, is_traced
from cllbench.losses.closed_form import ClosedForm, Gradient
from cllbench.losses.margins import Margin, Square, margin_named
from cllbench.losses.sparse_square import LARGEST_SHARE, sparse_square_risk

# The slope of the risk in N, where N < 0.
_NEGATIVE_FACTORS = {
    None: kernel.UNCORRECTED.n_factor,
    "relu": kernel.RELU.n_factor,
    "abs": kernel.ABS.n_factor,
}


def concealed_risk(
    outputs: Tensor,
    answers: Tensor,
    *,
    L: float | Iterable[int] | None = None,
    phi: str = "square",
    correction: str | None = None,
    design: Design | None = None,
) -> Tensor:
    """The unbiased estimate P + N of the one-vs-rest risk (Li et al. 2024, Theorem 3).

    With t the label vector of an answer and ℓ(f, y) the mean over outputs of φ(±f_j),
    P = mean(Σ_{j<K} t_j·ℓ(f, j)) and N = mean(t_K·ℓ(f, K)). In the paper's design t is K/L at the answer.

    Args:
        outputs: (n, K+1) scores; the last column is the sensitive class.
        answers: (n,) integers in 0..K, with K for "none". Values are checked only on the CPU in eager mode.
        L: how many labels each row was shown.
        phi: "square", "logistic", "hinge" or "sigmoid".
        correction: None for P + N, "relu" for P + max(0, N), or "abs" for P + |N|.
        design: in place of L, for unequal chances or respondents who err.

    Returns:
        A differentiable scalar; float32 if the outputs are narrower.
    """
    margin = margin_named(phi)
    if correction not in _NEGATIVE_FACTORS:
        raise unknown("correction", correction, ["relu", "abs"])
    outputs, answers = checked_inputs(outputs, answers)
    K = outputs.shape[1] - 1
    design = stated_design(K, L, design)
    if can_read(answers):
        check_answer_range(answers, K)
    risk = _Risk(answers, design, margin, _NEGATIVE_FACTORS[correction])
    if is_traced() or not (design.has_equal_chances and design.is_truthful):
        return risk.differentiable(outputs)
    return ClosedForm.apply(outputs, risk)


class _Risk(NamedTuple):
    answers: Tensor
    design: Design
    margin: Margin
    negative_factor: float

    def differentiable(self, outputs: Tensor) -> Tensor:
        P, N = kernel.differentiable_parts(outputs.mT, *self._charges(outputs), self.margin)[:, 0]
        if self.design.careless:
            offsets, phi = outputs.new_tensor((*self.design.answer_weights()[1], 0.0)), self.margin.phi
            losses = phi(-outputs).sum(1, keepdim=True) + phi(outputs) - phi(-outputs)
            P = P - (losses * offsets).mean()
        return P + torch.where(N < 0, self.negative_factor * N, N)

    def closed_form(self, outputs: Tensor) -> tuple[Tensor, Gradient]:
        if isinstance(self.margin, Square) and self.design.shown_share <= LARGEST_SHARE and can_read(outputs):
            return sparse_square_risk(outputs, self.answers, self.design.rho, self.negative_factor)
        targets, weights = self._charges(outputs)
        parts, derivatives = kernel.risk_parts(outputs.mT, targets, weights, self.margin)
        factors = torch.ones_like(parts)
        factors[1].masked_fill_(parts[1] < 0, self.negative_factor)

        def gradient(upstream: Tensor) -> Tensor:
            return kernel.risk_gradient(derivatives, targets, weights.mul_(factors * upstream)).mT

        return (parts * factors).sum(), gradient

    def _charges(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel's targets and weights."""
        K, size = outputs.shape[1] - 1, outputs.numel()
        weights, offsets = self.design.answer_weights()
        targets = torch.nn.functional.pad(self.answers[None], (0, 0, 0, 1), value=K)
        if self.design.has_equal_chances:
            u = (K - self.answers).to(outputs.dtype).clamp(max=1) * (weights[0] / size)
        else:
            u = outputs.new_tensor((*weights, 0.0))[self.answers] / size
        return targets, torch.stack([u, (1 + sum(offsets)) / size - u])
