"""AdamW for a stack: one fused call for each learning rate."""

import torch
from torch import Tensor

from cllbench.models.stack import Stack

_NEGLIGIBLE = 1e-30


class StackedAdamW:
    """Calls the kernel of torch.optim.AdamW(fused=True), since its wrapper costs more than a small step."""

    def __init__(self, stack: Stack, weight_decay: float) -> None:
        self._weight_decay, device = weight_decay, stack.spec.device
        first, second = ({name: torch.zeros_like(w) for name, w in stack.weights.items()} for _ in range(2))
        self._moments = [*first.values(), *second.values()]
        self._count = torch.zeros((), device=device)
        # (1, rates): the next step's learning rates, for the caller to fill. CUDA takes them only in float32.
        self.rates: Tensor = self._count.new_zeros(
            1, stack.spec.rates, dtype=torch.float64 if device.type == "cpu" else None
        )
        groups = stack.weights, stack.gradients, first, second
        self._slices = [
            (rate, [[tensor[index] for tensor in group.values()] for group in groups])
            for index, rate in enumerate(self.rates[0])
        ]
        self.state = {"count": self._count} | {f"moment{i}": moment for i, moment in enumerate(self._moments)}

    def step(self) -> None:
        self._count += 1
        for rate, (weights, gradients, first, second) in self._slices:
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
                weight_decay=self._weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    def drop_negligible_moments(self) -> None:
        """A dead unit's moments decay into denormal numbers, on which a CPU is many times slower."""
        for moment in self._moments:
            torch.ops.aten.hardshrink.out(moment, _NEGLIGIBLE, out=moment)
