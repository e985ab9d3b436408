"""The losses as `torch.nn.Module`s, for a training loop of your own."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from cllbench import compat
from cllbench.errors import InputError
from cllbench.losses.checks import Reduction
from cllbench.losses.likelihood import likelihood_loss
from cllbench.losses.risk import concealed_risk
from cllbench.mechanism.design import Design


class _Loss(nn.Module):
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(compat.LATER_LOSS_ATTRIBUTES | state)


class ConcealedRisk(_Loss):
    """`concealed_risk` with its settings fixed. Call it on outputs (n, K+1) and answers (n,)."""

    def __init__(
        self,
        *,
        L: float | Iterable[int] | None = None,
        phi: str = "square",
        correction: str | None = None,
        design: Design | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        if L is None and design is None:
            raise InputError("give L, or else design")
        self.L, self.phi, self.correction, self.design = L, phi, correction, design
        self.reduction = reduction

    def forward(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return concealed_risk(
            outputs,
            answers,
            L=self.L,
            phi=self.phi,
            correction=self.correction,
            design=self.design,
            reduction=self.reduction,
        )

    def extra_repr(self) -> str:
        design = f"L={self.L}" if self.design is None else f"design={self.design}"
        return f"{design}, phi={self.phi!r}, correction={self.correction!r}"


class LikelihoodLoss(_Loss):
    """`likelihood_loss`. Call it on outputs (n, K+1), answers (n,) and shown sets (n, K)."""

    def __init__(self, *, design: Design | None = None, reduction: Reduction = "mean") -> None:
        super().__init__()
        self.design, self.reduction = design, reduction

    def forward(self, outputs: Tensor, answers: Tensor, shown: Tensor) -> Tensor:
        return likelihood_loss(outputs, answers, shown, design=self.design, reduction=self.reduction)

    def extra_repr(self) -> str:
        return "" if self.design is None else f"design={self.design}"
