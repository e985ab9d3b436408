"""A (rates, cells) grid of copies of one model, which all start from the same weights."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

# The fused optimiser rounds a vector's last, partial block differently. With each trial's weights padded
# to whole blocks, its result does not depend on which other trials share the stack.
_BLOCK = 16

Backward = Callable[[Tensor], None]


@dataclass(frozen=True)
class StackSpec:
    rates: int
    cells: int
    device: torch.device
    dtype: torch.dtype = torch.float32  # of the matrix products; weights and outputs are float32


class Stack:
    # How many rows to evaluate at once.
    chunk_rows = 512

    def __init__(self, weights: Mapping[str, Tensor], buffers: Mapping[str, Tensor], spec: StackSpec) -> None:
        self.spec, self.trials = spec, spec.rates * spec.cells
        self.shapes = {name: tensor.shape for name, tensor in {**weights, **buffers}.items()}
        # Each is (rates, cells, padded size).
        self.weights = {name: self._stacked(tensor) for name, tensor in weights.items()}
        # Not padded: vmap would update a copy of a view that has gaps.
        self.buffers = {name: self._stacked(tensor, block=1) for name, tensor in buffers.items()}
        self.gradients = {name: torch.zeros_like(tensor) for name, tensor in self.weights.items()}

    def forward(self, inputs: Tensor) -> tuple[Tensor, Backward]:
        """Outputs (rates, cells, K+1, rows) in training mode, and what turns their gradient into `gradients`.

        `inputs` is (rows, d), or (rates, cells, rows, d) to give each trial its own.
        """
        raise NotImplementedError

    def evaluate(self, inputs: Tensor) -> Tensor:
        """The outputs in evaluation mode."""
        raise NotImplementedError

    def outputs(self, features: Tensor) -> Tensor:
        """`evaluate` for any number of rows."""
        return torch.cat([self.evaluate(chunk) for chunk in features.split(self.chunk_rows)], dim=-1)

    def shaped(self, stacked: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Views of stacked tensors without their padding, each (trials, *its own shape)."""
        return {
            name: tensor.flatten(0, 1)[:, : math.prod(self.shapes[name])].view(
                self.trials, *self.shapes[name]
            )
            for name, tensor in stacked.items()
        }

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Set the weights and buffers: one trial's for all, or with a leading axis, each trial's own."""
        for name, view in self.shaped(self.weights | self.buffers).items():
            view.copy_(weights[name].to(view.device))

    def _stacked(self, tensor: Tensor, block: int = _BLOCK) -> Tensor:
        flat = tensor.detach().flatten().to(self.spec.device)
        padded = torch.nn.functional.pad(flat, (0, -len(flat) % block))
        return padded.repeat(self.spec.rates, self.spec.cells, 1)
