"""What the public losses check before they run: their arguments, and how torch is running them."""

from typing import Literal, get_args

import torch
from torch import Tensor

from cllbench.errors import InputError, unknown

Reduction = Literal["mean", "sum", "none"]


def copied_if_array(values: object, beside: Tensor) -> Tensor:
    """Return a tensor. An array is copied, since autograd would not notice if it were overwritten."""
    return values if isinstance(values, Tensor) else torch.tensor(values, device=beside.device)


def checked_inputs(outputs: Tensor, answers: object, reduction: str) -> tuple[Tensor, Tensor]:
    """Check shapes and types; give outputs of at least float32, and int64 answers beside them."""
    if reduction not in ("mean", "sum", "none"):
        raise unknown("reduction", reduction, get_args(Reduction))
    if not isinstance(outputs, Tensor) or not outputs.is_floating_point():
        raise InputError("outputs must be a floating-point tensor")
    shape = outputs.shape
    if len(shape) != 2 or shape[0] < 1 or shape[1] < 2:
        raise InputError(f"outputs must have shape (n, K+1) with n and K at least 1, got {tuple(shape)}")
    codes = copied_if_array(answers, outputs)
    if codes.shape != shape[:1]:
        raise InputError(f"answers must have shape ({shape[0]},), one for each row, got {tuple(codes.shape)}")
    if codes.dtype != torch.int64:
        if codes.is_floating_point() or codes.is_complex():
            raise InputError(f"answers must be integers, got {codes.dtype}")
        codes = codes.long()
    if codes.device != outputs.device:
        raise InputError(f"outputs are on {outputs.device}, but answers are on {codes.device}")
    return (outputs.float() if outputs.element_size() < 4 else outputs), codes


def check_values(answers: Tensor, shown: Tensor | None, K: int) -> None:
    """Refuse answers (..., n) that lie outside 0..K, or outside their shown sets (..., n, K)."""
    wrong = ((answers < 0) | (answers > K)).nonzero()
    if len(wrong):
        raise InputError(f"answers must lie in 0..{K}, but row {wrong[0, -1]} holds {answers[*wrong[0]]}")
    if shown is not None:
        was_shown = shown.gather(-1, answers.clamp(max=K - 1)[..., None])[..., 0]
        wrong = (~was_shown & (answers != K)).nonzero()
        if len(wrong):
            raise InputError(
                f"row {wrong[0, -1]} answers {answers[*wrong[0]]}, which is not in its shown set"
            )


def is_traced() -> bool:
    """Return whether torch.compile, a torch.func transform or forward-mode differentiation is running."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def can_read(values: Tensor) -> bool:
    """Return whether looking at values is free: on a GPU it would wait for the device."""
    return values.is_cpu and not is_traced() and not isinstance(values, torch._subclasses.FakeTensor)


def is_only_vmapped(values: Tensor) -> bool:
    """Return whether one vmap over `values` is all that is tracing."""
    return (
        not torch.compiler.is_compiling()
        and torch._C._functorch.is_batchedtensor(values)
        and len(torch._C._functorch.get_interpreter_stack()) == 1
        and torch.autograd.forward_ad._current_level < 0
    )


def is_batched_gradient(upstream: Tensor) -> bool:
    """Return whether one backward pass is asked for several gradients at once."""
    return torch._C._functorch.is_legacy_batchedtensor(upstream) or is_traced()
