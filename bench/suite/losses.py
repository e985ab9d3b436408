"""The losses, forward and backward, and the concealing mechanism."""

from functools import cache

import torch
from torch import Tensor

from cllbench import conceal, concealed_risk, likelihood_loss

from .measuring import DEVICES, Sampled, peak_bytes, wait_for


@cache
def _batch(rows: int, outputs: int, device: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    classes = torch.randint(outputs, (rows,), generator=generator).to(device)
    scores = torch.randn(rows, outputs, generator=generator).to(device).requires_grad_()
    labels = conceal(classes, K=outputs - 1, L=3, seed=0)
    return scores, labels.answers, labels.shown, classes


class Kernel(Sampled):
    param_names = ("rows", "outputs", "phi", "device")
    params = ([1024, 8192], [10, 100], ["square", "logistic", "hinge", "sigmoid"], DEVICES)

    def setup(self, rows: int, outputs: int, phi: str, device: str) -> None:
        self.scores, self.answers, _, _ = _batch(rows, outputs, device)

    def time_risk(self, rows: int, outputs: int, phi: str, device: str) -> None:
        risk = concealed_risk(self.scores, self.answers, L=3, phi=phi, correction="abs")
        torch.autograd.grad(risk, self.scores)
        wait_for(device)

    def track_peak_memory(self, rows: int, outputs: int, phi: str, device: str) -> int:
        return peak_bytes(lambda: self.time_risk(rows, outputs, phi, device), device)

    track_peak_memory.unit = "bytes"


class Likelihood(Sampled):
    param_names = ("outputs", "device")
    params = ([10, 100], DEVICES)

    def setup(self, outputs: int, device: str) -> None:
        self.scores, self.answers, self.shown, _ = _batch(1024, outputs, device)

    def time_loss(self, outputs: int, device: str) -> None:
        torch.autograd.grad(likelihood_loss(self.scores, self.answers, self.shown), self.scores)
        wait_for(device)


class Conceal(Sampled):
    param_names = ("L",)
    params = ([1, 3],)

    def setup(self, L: int) -> None:
        self.classes = _batch(4096, 10, "cpu")[-1]

    def time_conceal(self, L: int) -> None:
        conceal(self.classes, K=9, L=L, seed=0)
