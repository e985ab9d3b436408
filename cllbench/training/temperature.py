"""The likelihood of held-out answers at the best temperature, which suits scores of any scale."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cllbench.labels import ConcealedLabels, recorded_arrays
from cllbench.losses.kernel import LikelihoodKernel
from cllbench.losses.likelihood import likelihoods

# Temperatures run from 2^-8 to 2^8.
_OCTAVES = 8.0


class TemperatureSearch:
    """Bisects on the derivative in the temperature's logarithm, for every trial of a stack at once."""

    def __init__(
        self, labels: Sequence[ConcealedLabels], rates: int, device: torch.device, steps: int
    ) -> None:
        """`labels` has one entry a cell. Each step costs one pass of the loss, and halves the range."""
        weights = torch.stack([_answer_likelihoods(own) for own in labels]).to(device)
        cells, n, classes = weights.shape
        self._kernel, self._steps = LikelihoodKernel(weights.expand(rates, -1, -1, -1)), steps
        self._rows, self._scales = (
            torch.arange(n, device=device).expand(cells, n),
            weights.new_full((cells,), 1 / n),
        )
        self._scaled, self._gradient = (weights.new_empty(rates, cells, classes, n) for _ in range(2))
        self._totals = weights.new_zeros(2, rates, cells)

    @torch.no_grad()
    def __call__(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """For (rates, cells, K+1, n) outputs, the least mean of −ln P(answer) found, and its temperature."""
        exponent = outputs.new_zeros(outputs.shape[:2], dtype=torch.float64)
        least, best = torch.full_like(exponent, torch.inf), torch.ones_like(exponent)
        for step in range(1, self._steps + 1):
            temperature = exponent.exp2().float()
            torch.div(outputs, temperature[..., None, None], out=self._scaled)
            self._kernel(self._scaled, self._rows, self._scales, self._gradient, self._totals)
            is_better = self._totals[0] < least
            least, best = (
                torch.where(is_better, self._totals[0], least),
                torch.where(is_better, temperature, best),
            )
            exponent += self._gradient.mul_(self._scaled).sum(3).sum(2).sign() * (_OCTAVES / 2**step)
        return least, best


def _answer_likelihoods(labels: ConcealedLabels) -> Tensor:
    """(n, K+1): P(answer | class), given the shown set if it is known."""
    answers, shown = recorded_arrays(labels)
    if shown is None:
        return torch.from_numpy(labels.design.transition(answers)).float()
    return likelihoods(torch.tensor(answers), torch.tensor(shown), labels.design)


def best_temperatures(outputs: Tensor, labels: Sequence[ConcealedLabels]) -> list[float]:
    """For (cells, K+1, n) outputs of finished models, to within 0.3%."""
    return TemperatureSearch(labels, 1, outputs.device, steps=12)(outputs[None])[1][0].tolist()
