"""The optimisers of torch.optim, for tensors of shape (rates, cells, padded size) with a rate each."""

from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor

_NEGLIGIBLE = 1e-30
_LONGEST_GRADIENT = 1.0
_SGD_MOMENTUM = 0.9
_ADADELTA_DECAY, _ADADELTA_EPSILON = 0.9, 1e-6


def clip_gradients(gradients: list[Tensor]) -> None:
    """Shorten one trial's gradients, taken together, as `torch.nn.utils.clip_grad_norm_` does."""
    length = torch.nn.utils.get_total_norm(gradients)
    torch._foreach_mul_(gradients, (_LONGEST_GRADIENT / (length + 1e-6)).clamp(max=1))


class StackedOptimiser:
    moment_count: int

    def __init__(
        self, weights: Mapping[str, Tensor], gradients: Mapping[str, Tensor], rates: Tensor, decay: float
    ) -> None:
        """`rates` is (1, rates): the next step's learning rates, for the caller to fill."""
        self._rates, self._decay = rates, decay
        moments = [[torch.zeros_like(w) for w in weights.values()] for _ in range(self.moment_count)]
        self._groups = [list(weights.values()), list(gradients.values()), *moments]
        self._moments = [moment for group in moments for moment in group]
        self._count = torch.zeros((), device=rates.device)
        self.state = {"count": self._count} | {f"moment{i}": moment for i, moment in enumerate(self._moments)}

    def step(self) -> None:
        raise NotImplementedError

    def drop_negligible_moments(self) -> None:
        """Zero tiny moments. A dead unit's decay into denormal numbers, on which a CPU is much slower."""
        for moment in self._moments:
            torch.ops.aten.hardshrink.out(moment, _NEGLIGIBLE, out=moment)


class StackedAdamW(StackedOptimiser):
    """Calls the kernel of torch.optim.AdamW(fused=True), since its wrapper costs more than a small step."""

    moment_count = 2

    @cached_property
    def _by_rate(self) -> list[tuple[Tensor, list[list[Tensor]]]]:
        return [
            (rate, [[tensor[index] for tensor in group] for group in self._groups])
            for index, rate in enumerate(self._rates[0])
        ]

    def step(self) -> None:
        self._count += 1
        for rate, (weights, gradients, first, second) in self._by_rate:
            torch._fused_adamw_(
                weights,
                gradients,
                first,
                second,
                [],
                [self._count] * len(weights),
                lr=rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=self._decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )


class StackedSGD(StackedOptimiser):
    moment_count = 1

    def step(self) -> None:
        rates = self._rates.float().view(-1, 1, 1)
        for weights, gradients, velocity in zip(*self._groups, strict=True):
            velocity.mul_(_SGD_MOMENTUM).add_(gradients.add_(weights, alpha=self._decay))
            weights.addcmul_(velocity, rates, value=-1)


class StackedAdadelta(StackedOptimiser):
    moment_count = 2

    def step(self) -> None:
        rates, kept = self._rates.float().view(-1, 1, 1), _ADADELTA_DECAY
        for weights, gradients, squares, squared_steps in zip(*self._groups, strict=True):
            gradients.add_(weights, alpha=self._decay)
            squares.mul_(kept).addcmul_(gradients, gradients, value=1 - kept)
            steps = gradients.mul_(
                (squared_steps + _ADADELTA_EPSILON).div_(squares + _ADADELTA_EPSILON).sqrt_()
            )
            squared_steps.mul_(kept).addcmul_(steps, steps, value=1 - kept)
            weights.addcmul_(steps, rates, value=-1)


STACKED: dict[str, type[StackedOptimiser]] = {
    "adamw": StackedAdamW,
    "sgd": StackedSGD,
    "adadelta": StackedAdadelta,
}
