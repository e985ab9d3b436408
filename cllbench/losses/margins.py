"""The margin functions φ of the one-vs-rest loss.

That loss is ℓ(f, y) = (Σ_j φ(−f_j) + φ(f_y) − φ(−f_y)) / (K+1): every output is first charged as one of
the rest, then the target's charge is swapped. Only the first part touches the whole output matrix.
"""

import torch
from torch import Tensor

from cllbench.errors import unknown

# So many factors of 1/2 still fit a float32.
_MOST_FACTORS = 120


class Margin:
    def phi(self, z: Tensor) -> Tensor:
        """φ(z), differentiable by autograd."""
        raise NotImplementedError

    def rest(self, outputs: Tensor) -> tuple[Tensor, Tensor, float]:
        """Σ_j φ(−f_j) over axis -2, kept; then its derivatives, as a fresh tensor and a factor on it."""
        raise NotImplementedError

    def swap(self, z: Tensor) -> tuple[Tensor, Tensor | float]:
        """φ(z) − φ(−z), and its derivative."""
        raise NotImplementedError


class Square(Margin):
    def phi(self, z: Tensor) -> Tensor:
        return (1 - z).square()

    def rest(self, outputs: Tensor) -> tuple[Tensor, Tensor, float]:
        shifted = outputs + 1
        # The norm needs no temporary, but is only fast along contiguous memory.
        if _has_classes_innermost(outputs):
            return torch.linalg.vector_norm(shifted, dim=-2, keepdim=True).square_(), shifted, 2.0
        return (shifted * shifted).sum(-2, keepdim=True), shifted, 2.0

    def swap(self, z: Tensor) -> tuple[Tensor, float]:
        return z * -4.0, -4.0


class Logistic(Margin):
    def phi(self, z: Tensor) -> Tensor:
        return -torch.nn.functional.logsigmoid(z)

    def rest(self, outputs: Tensor) -> tuple[Tensor, Tensor, float]:
        # ln(1 + e^f) = max(f, 0) + ln(1 + e^−|f|), and the last term is −ln σ(|f|).
        work = outputs.abs()
        if _has_classes_innermost(outputs) and outputs.shape[-2] <= _MOST_FACTORS:
            total = work.sigmoid_().prod(-2, keepdim=True).log_().neg_()
        else:
            total = work.neg_().exp_().log1p_().sum(-2, keepdim=True)
        total += torch.clamp(outputs, min=0, out=work).sum(-2, keepdim=True)
        return total, _sigmoid(outputs, work), 1.0

    def swap(self, z: Tensor) -> tuple[Tensor, float]:
        return -z, -1.0


class Hinge(Margin):
    def phi(self, z: Tensor) -> Tensor:
        return (1 - z).relu()

    def rest(self, outputs: Tensor) -> tuple[Tensor, Tensor, float]:
        charges = (outputs + 1).relu_()
        return charges.sum(-2, keepdim=True), charges.sign_(), 1.0

    def swap(self, z: Tensor) -> tuple[Tensor, Tensor]:
        own, rest = (1 - z).relu_(), (1 + z).relu_()
        return own - rest, own.sign_().add_(rest.sign_()).neg_()


class Sigmoid(Margin):
    def phi(self, z: Tensor) -> Tensor:
        return torch.sigmoid(-z)

    def rest(self, outputs: Tensor) -> tuple[Tensor, Tensor, float]:
        charges = _sigmoid(outputs, torch.empty_like(outputs))
        return charges.sum(-2, keepdim=True), charges.sub_(0.5).square_().sub_(0.25), -1.0

    def swap(self, z: Tensor) -> tuple[Tensor, Tensor]:
        gap = (z * -0.5).tanh_()
        return gap, gap.square().sub_(1).mul_(0.5)


def _has_classes_innermost(outputs: Tensor) -> bool:
    """As the public losses have them, and a stack never does."""
    return outputs.stride(-2) < outputs.stride(-1)


def _sigmoid(z: Tensor, out: Tensor) -> Tensor:
    if _has_classes_innermost(z):
        return torch.sigmoid(z, out=out)
    # torch.sigmoid rounds the last elements of a tensor differently, so a result would depend on its stack.
    return torch.neg(z, out=out).exp_().add_(1).reciprocal_()


MARGINS: dict[str, Margin] = {
    "square": Square(),
    "logistic": Logistic(),
    "hinge": Hinge(),
    "sigmoid": Sigmoid(),
}


def margin_named(name: str) -> Margin:
    if name not in MARGINS:
        raise unknown("phi", name, MARGINS)
    return MARGINS[name]
