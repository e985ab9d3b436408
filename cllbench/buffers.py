"""Working memory that outlives a step, so that a step allocates nothing large and its addresses stay put."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


class Buffers:
    """Tensors by name. Those of one name share memory where it is large enough, so use only one at a time."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._memory: dict[tuple[str, torch.dtype], Tensor] = {}
        self._views: dict[tuple[str, torch.dtype, tuple[int, ...]], Tensor] = {}

    def get(self, name: str, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        """The same contiguous tensor for the same arguments. It holds whatever was left in it."""
        key, size = (name, dtype, tuple(shape)), math.prod(shape)
        if key not in self._views:
            if key[:2] not in self._memory or len(self._memory[key[:2]]) < size:
                self._memory[key[:2]] = torch.empty(size, dtype=dtype, device=self._device)
            self._views[key] = self._memory[key[:2]][:size].view(key[2])
        return self._views[key]
