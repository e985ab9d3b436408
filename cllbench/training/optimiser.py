"""AdamW for a stack: one fused call for each learning rate."""

from collections.abc import Sequence

import torch

from cllbench.models.stack import Stack

_NEGLIGIBLE = 1e-30


class StackedAdamW:
    """Calls the kernel of torch.optim.AdamW(fused=True), since its wrapper costs more than a small step."""

    def __init__(self, stack: Stack, rates: Sequence[float], weight_decay: float) -> None:
        self._rates, self._weight_decay = rates, weight_decay
        first, second = ({name: torch.zeros_like(w) for name, w in stack.weights.items()} for _ in range(2))
        self._moments = [*first.values(), *second.values()]
        self._count = torch.zeros((), device=stack.spec.device)
        self._slices = [
            [
                [tensor[index] for tensor in group.values()]
                for group in (stack.weights, stack.gradients, first, second)
            ]
            for index in range(len(rates))
        ]
        self.state = {"count": self._count} | {f"moment{i}": moment for i, moment in enumerate(self._moments)}

    def step(self, schedule: float) -> None:
        self._count += 1
        for rate, (weights, gradients, first, second) in zip(self._rates, self._slices, strict=True):
            torch._fused_adamw_(
                weights,
                gradients,
                first,
                second,
                [],
                [self._count] * len(weights),
                lr=rate * schedule,
                beta1=0.9,
                beta2=0.999,
                weight_decay=self._weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    def drop_negligible_moments(self) -> None:
        """A dead unit's moments decay into denormal numbers, on which a CPU is many times slower."""
        for moment in self._moments:
            torch.ops.aten.hardshrink.out(moment, _NEGLIGIBLE, out=moment)
