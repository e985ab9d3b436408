"""How torch is running a loss. Torch has no public way to ask, so these private calls are kept together."""

import torch
from torch import Tensor


def is_traced() -> bool:
    """Whether torch.compile, a torch.func transform or forward-mode differentiation is running."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def can_read(values: Tensor) -> bool:
    """Whether looking at values is free: on a GPU it would wait for the device."""
    return values.is_cpu and not is_traced() and not isinstance(values, torch._subclasses.FakeTensor)


def is_only_vmapped(values: Tensor) -> bool:
    """Whether one vmap over `values` is all that is tracing."""
    return (
        not torch.compiler.is_compiling()
        and torch._C._functorch.is_batchedtensor(values)
        and len(torch._C._functorch.get_interpreter_stack()) == 1
        and torch.autograd.forward_ad._current_level < 0
    )


def is_batched_gradient(upstream: Tensor) -> bool:
    """Whether one backward pass is asked for several gradients at once."""
    return torch._C._functorch.is_legacy_batchedtensor(upstream) or is_traced()
