"""`likelihood_loss`: the likelihood of an answer, given the shown set."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.errors import InputError
from cllbench.losses import plain
from cllbench.losses.checks import Reduction, can_read, check_values, checked_inputs, copied_if_array
from cllbench.losses.dispatch import Arrays, evaluate, in_threads, reduced
from cllbench.losses.kernel import compiled
from cllbench.mechanism.design import Design, stated_design
from cllbench.mechanism.labels import possible_classes


def likelihood_loss(
    outputs: Tensor,
    answers: Tensor,
    shown: Tensor,
    *,
    design: Design | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """Return the mean of −ln Σ_{j∈S} softmax(f)_j (the CC loss of Feng et al. 2020).

    S holds the classes that a row could be: its answer, or after "none" the sensitive class and every
    label that was not shown.

    Args:
        outputs: (n, K+1) logits; the last column is the sensitive class.
        answers: (n,) integers in 0..K, with K for "none". Values are checked only on the CPU in eager mode.
        shown: (n, K) booleans.
        design: for respondents who err. Each class then counts with P(answer | class, shown set).
        reduction: "mean", "sum" or "none".

    Returns:
        A differentiable scalar or, with "none", each row's value; float32 if the outputs are narrower.
    """
    outputs, answers = checked_inputs(outputs, answers, reduction)
    n, K = outputs.shape[0], outputs.shape[1] - 1
    if shown is None:
        raise InputError('likelihood_loss needs the shown sets (a plug-in gets them with needs="shown")')
    shown = copied_if_array(shown, outputs)
    if shown.shape != (n, K):
        raise InputError(f"shown must have shape (n, K) = ({n}, {K}), got {tuple(shown.shape)}")
    if shown.device != outputs.device:
        raise InputError(f"outputs are on {outputs.device}, but shown is on {shown.device}")
    if shown.dtype != torch.bool:
        if can_read(shown) and not ((shown == 0) | (shown == 1)).all():
            raise InputError("shown must hold booleans (or 0 and 1)")
        shown = shown.bool()
    if design is not None and stated_design(K, None, design).is_truthful:
        design = None
    return evaluate(_Likelihood(design, reduction), outputs, answers, shown)


def likelihoods(
    answers: Tensor, shown: Tensor, design: Design | None, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Return P(answer | class, shown set) as (..., n, K+1). Without a design the answers are truthful."""
    possible, answered = possible_classes(answers, shown), answers.unsqueeze(-1) != shown.shape[-1]
    if design is None:
        return possible.to(dtype)
    return torch.where(
        possible, *design.likelihood_weights(answered.to(dtype), shown.sum(-1, keepdim=True, dtype=dtype))
    )


class _Likelihood(NamedTuple):
    design: Design | None  # None for truthful answers
    reduction: Reduction

    def plain(self, outputs: Tensor, answers: Tensor, shown: Tensor) -> Tensor:
        terms = plain.likelihood_terms(
            outputs.mT, likelihoods(answers, shown, self.design, outputs.dtype).log().mT
        )
        # This only has autograd watch `shown`, so that overwriting it is an error here as on the kernel.
        return reduced(torch.where(shown.mT[..., :1, :], terms, terms), self.reduction)

    def fused(self, arrays: Arrays, scale: float) -> np.ndarray | None:
        _, cells, classes, rows = arrays.outputs.shape
        weights, scales = np.empty((1, cells, 0, 0), np.float32), np.full(cells, scale, np.float32)
        if self.design is not None:
            labels = torch.from_numpy(arrays.answers), torch.from_numpy(arrays.shown.mT.view(bool))
            check_values(*labels, classes - 1)
            weights = likelihoods(*labels, self.design).numpy()[None]
            arrays = arrays._replace(answers=np.tile(np.arange(rows), (cells, 1)), shown=arrays.shown[:, :0])

        def run(part: Arrays, totals: np.ndarray) -> bool:
            buffers = part.gradient, totals, part.row_values, *compiled().workspace(classes)
            return compiled().likelihood(part.outputs, weights, part.answers, part.shown, scales, *buffers)

        totals = in_threads(arrays, run)
        return None if totals is None else totals[0, 0]
