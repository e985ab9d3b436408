"""Each loss in plain tensor operations: for other devices and types, for tracing, and for higher derivatives.

`outputs` is (..., K+1, rows), and each result is (..., 1, rows).
"""

from torch import Tensor

from cllbench.losses.margins import Margin


def risk_terms(
    outputs: Tensor, targets: Tensor, weights: Tensor, margin: Margin, offsets: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each row's term of P + N, and of N.

    `targets` and `weights` are (..., 2, rows): the class that P charges and the one that N charges, then u
    and v. `offsets` is (..., K+1, 1). The weights and offsets are already divided by K+1.
    """
    rest = margin.phi(-outputs).sum(-2, keepdim=True)
    swaps = margin.swap(outputs.gather(-2, targets)) * weights
    swapped, total = swaps.sum(-2, keepdim=True), weights.sum(-2, keepdim=True)
    if offsets is not None:
        swapped = swapped - (margin.swap(outputs) * offsets).sum(-2, keepdim=True)
        total = total - offsets.sum(-2, keepdim=True)
    # Not as P + N, whose parts of opposite sign would make a NaN of an overflow.
    return swapped + total * rest, swaps[..., 1:, :] + weights[..., 1:, :] * rest


def likelihood_terms(outputs: Tensor, log_weights: Tensor) -> Tensor:
    """Each row's −ln Σ_j w_j·softmax(f)_j."""
    return -(outputs.log_softmax(-2) + log_weights).logsumexp(-2, keepdim=True)
