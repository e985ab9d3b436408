"""Running a public loss on the fused kernel where that is possible, also under autograd and vmap."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from cllbench.losses import checks, kernel
from cllbench.losses.checks import Reduction, check_values

# Fewer outputs than this are not worth waking another thread for.
_VALUES_PER_THREAD = 1 << 19


class Arrays(NamedTuple):
    """A loss's tensors as the fused kernel takes them. Rows lie on the last axis."""

    outputs: np.ndarray  # (1, cells, K+1, rows)
    answers: np.ndarray  # (cells, rows)
    shown: np.ndarray  # (cells, K, rows), or empty
    gradient: np.ndarray
    row_values: np.ndarray  # (1, cells, rows), or empty


class RowLoss(Protocol):
    """`outputs` is (n, K+1) or, from under vmap, (cells, n, K+1)."""

    @property
    def reduction(self) -> Reduction: ...

    def plain(self, outputs: Tensor, answers: Tensor, shown: Any) -> Tensor: ...

    def fused(self, arrays: Arrays, scale: float) -> np.ndarray | None:
        """Fill the gradient and row values. Return each cell's value, or None for an invalid answer."""


def evaluate(loss: RowLoss, outputs: Tensor, answers: Tensor, shown: Tensor | None = None) -> Tensor:
    if kernel.runs_fused(outputs):
        return _Fused.apply(outputs, answers, shown, loss)
    if outputs.is_cpu and checks.is_only_vmapped(outputs):
        return _Vmapped.apply(outputs, answers, shown, loss)
    if checks.can_read(answers):
        check_values(answers, shown, outputs.shape[-1] - 1)
    return loss.plain(outputs, answers, shown)


def reduced(terms: Tensor, reduction: Reduction) -> Tensor:
    """Apply `reduction` to terms of shape (..., 1, rows)."""
    if reduction == "none":
        return terms.squeeze(-2)
    return terms.mean((-2, -1)) if reduction == "mean" else terms.sum((-2, -1))


def useful_threads(arrays: Arrays) -> int:
    """Return how many threads the rows could keep busy. Under vmap, which has many cells, it is one."""
    _, cells, classes, rows = arrays.outputs.shape
    return max(1, min(classes * rows // _VALUES_PER_THREAD, rows)) if cells == 1 else 1


def in_threads(arrays: Arrays, run: Callable[[Arrays, np.ndarray], bool]) -> np.ndarray | None:
    """Return the totals (2, 1, cells) that `run` fills. Torch's threads share a large batch's rows."""
    cells, rows = arrays.answers.shape
    count = min(useful_threads(arrays), torch.get_num_threads())
    if count == 1:
        totals = np.zeros((2, 1, cells), np.float32)
        return totals if run(arrays, totals) else None
    totals = np.zeros((count, 2, 1, cells), np.float32)
    parts = [
        Arrays(*(a[..., rows * i // count : rows * (i + 1) // count] for a in arrays)) for i in range(count)
    ]
    others = [_threads(os.getpid()).submit(run, *pair) for pair in zip(parts[1:], totals[1:], strict=True)]
    valid = [run(parts[0], totals[0]), *(other.result() for other in others)]
    with np.errstate(all="ignore"):
        return totals.sum(0) if all(valid) else None


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Return this process's pool. Each has its own, since a fork inherits no thread."""
    return ThreadPoolExecutor(os.cpu_count())


def _value_and_gradient(
    loss: RowLoss, outputs: Tensor, answers: Tensor, shown: Tensor | None
) -> tuple[Tensor, Tensor]:
    scores = outputs.detach().numpy()
    *batch, rows, classes = scores.shape
    # NumPy's memory comes in huge pages, where touching torch's for the first time costs more than the loss.
    gradient = np.empty(scores.shape, np.float32)
    row_values = np.empty((*batch, rows if loss.reduction == "none" else 0), np.float32)
    cells = len(scores) if batch else 1
    sets = np.empty((cells, 0, 0), np.uint8) if shown is None else shown.numpy().view(np.uint8)
    arrays = Arrays(
        scores.reshape(1, cells, rows, classes).mT,
        answers.numpy().reshape(cells, rows),
        sets.reshape(cells, *sets.shape[-2:]).mT,
        gradient.reshape(1, cells, rows, classes).mT,
        row_values.reshape(1, cells, -1),
    )
    values = loss.fused(arrays, 1 / rows if loss.reduction == "mean" else 1.0)
    if values is None:
        check_values(answers, shown, classes - 1)
    assert values is not None
    value = row_values if row_values.size else values.reshape(batch)
    return torch.from_numpy(value), torch.from_numpy(gradient)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Tensor, answers: Tensor, shown: Tensor | None, loss: RowLoss) -> Tensor:
        value, ctx.gradient = _value_and_gradient(loss, outputs, answers, shown)
        ctx.loss = loss
        # Autograd then reports if any is overwritten before a backward pass.
        ctx.save_for_backward(outputs, answers, shown)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        outputs, *labels = ctx.saved_tensors
        gradient, ctx.gradient = ctx.gradient, None
        # A higher derivative needs a graph, and a batched backward pass needs several gradients at once.
        if torch.is_grad_enabled() or checks.is_batched_gradient(upstream):
            (gradient,) = torch.func.vjp(lambda f: ctx.loss.plain(f, *labels), outputs)[1](upstream)
            return gradient, None, None, None
        # The first backward pass gave the buffer away.
        if gradient is None:
            _, gradient = _value_and_gradient(ctx.loss, outputs, *labels)
        if upstream.ndim or upstream.item() != 1:
            gradient.mul_(upstream.reshape(*upstream.shape, *[1] * (outputs.ndim - upstream.ndim)))
        return gradient, None, None, None


class _Vmapped(torch.autograd.Function):
    """Takes the whole batch out from under vmap, so only its rule ever runs."""

    @staticmethod
    def forward(outputs: Tensor, answers: Tensor, shown: Tensor | None, loss: RowLoss) -> Tensor:
        return loss.plain(outputs, answers, shown)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        def batch_first(tensor: Any, dim: int | None) -> Any:
            if tensor is None or dim == 0:
                return tensor
            return tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)

        return evaluate(arguments[-1], *map(batch_first, arguments[:-1], dims)), 0
