"""The losses as `torch.nn.Module`s, for a training loop of your own."""

from torch import Tensor, nn

from cllbench.losses.likelihood import likelihood_loss
from cllbench.losses.risk import concealed_risk


class ConcealedRisk(nn.Module):
    """`concealed_risk` with its settings fixed. Call it on outputs (n, K+1) and answers (n,)."""

    def __init__(self, *, L: int, phi: str = "square", correction: str | None = None) -> None:
        super().__init__()
        self.L, self.phi, self.correction = L, phi, correction

    def forward(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return concealed_risk(outputs, answers, L=self.L, phi=self.phi, correction=self.correction)

    def extra_repr(self) -> str:
        return f"L={self.L}, phi={self.phi!r}, correction={self.correction!r}"


class LikelihoodLoss(nn.Module):
    """`likelihood_loss`. Call it on outputs (n, K+1), answers (n,) and shown sets (n, K)."""

    def forward(self, outputs: Tensor, answers: Tensor, shown: Tensor) -> Tensor:
        return likelihood_loss(outputs, answers, shown)
