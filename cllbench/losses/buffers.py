"""Memory for a large gradient on a CPU.

glibc seldom hands back a large block that was just freed, and touching a new one costs more than the loss.
So the last such block is kept once its tensor is gone, as torch itself does on a GPU.
"""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

_KEPT_BYTES = range(4_000_000, 128_000_000)
_spare: deque[Tensor] = deque(maxlen=1)


def recycled_like(outputs: Tensor) -> Tensor:
    """An empty, contiguous CPU tensor."""
    if outputs.nbytes not in _KEPT_BYTES:
        return outputs.new_empty(outputs.shape)
    block = None
    with suppress(IndexError):
        block = _spare.pop()
    if block is None or len(block) != outputs.nbytes:
        block = outputs.new_empty(outputs.nbytes, dtype=torch.uint8)
    # The new tensor's storage holds this array until the last view of it is gone.
    array: np.ndarray = block.numpy().view(f"f{outputs.element_size()}").reshape(outputs.shape)
    weakref.finalize(array, _spare.append, block)
    return torch.from_numpy(array)
