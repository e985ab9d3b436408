"""The square risk on a CPU when few rows are answered, reading the outputs once.

Every row is first charged as sensitive, which has the same form in each; only the answered rows are then
put right. Finding them would make a GPU wait, so there the kernel does the work.
"""

import numpy as np
import torch
from torch import Tensor

from cllbench.losses.buffers import recycled_like
from cllbench.losses.closed_form import Gradient, scaled_by

# Each answered row costs extra here, so a larger share of them goes to the kernel.
LARGEST_SHARE = 0.4


@np.errstate(all="ignore")  # as in torch, an overflow shows in the result alone
def sparse_square_risk(
    outputs: Tensor, answers: Tensor, rho: float, negative_factor: float
) -> tuple[Tensor, Gradient]:
    """The risk and its gradient. `negative_factor` multiplies N where it is negative."""
    K, scale = outputs.shape[1] - 1, 2 / outputs.numel()
    gradient = recycled_like(outputs)
    # Indexing and scalars go through NumPy, whose calls cost less than torch's.
    values, codes = gradient.numpy(), answers.numpy()
    offset = np.full(K + 1, scale, dtype=values.dtype)
    offset[K] = -scale
    torch.add(torch.from_numpy(offset), outputs, alpha=scale, out=gradient)
    squares = np.square(torch.linalg.vector_norm(gradient, dim=1).numpy())
    every = float(squares.sum())

    # `gradient` now holds scale·(f − t(cl)); for an answered row, t(s) differs from t(cl) in two places.
    rows = np.flatnonzero(codes != K)
    own, last, entries = rows * (K + 1) + codes[rows], rows * (K + 1) + K, values.reshape(-1)
    swaps = float((entries[last] - entries[own]).sum(dtype=np.float64)) * 2 + 4 * scale * len(rows)
    risk, shift = every / (2 * scale) + rho * swaps, 2 * rho * scale
    N = (every - rho * float(squares[rows].sum())) / (2 * scale)
    if N < 0 and negative_factor != 1:
        risk += (negative_factor - 1) * N
        answered = values[rows] * (rho + negative_factor * (1 - rho))
        gradient.mul_(negative_factor)
        values[rows] = answered
    entries[own] -= shift
    entries[last] += shift
    return outputs.new_full((), risk), scaled_by(gradient)
