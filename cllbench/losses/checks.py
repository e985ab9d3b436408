"""What the public losses require of their arguments."""

import torch
from torch import Tensor

from cllbench.errors import InputError


def is_traced() -> bool:
    """Whether torch.compile, a torch.func transform or forward-mode differentiation is running."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def checked_inputs(outputs: Tensor, answers: object) -> tuple[Tensor, Tensor]:
    """Check shapes and types; give outputs of at least float32, and int64 answers beside them."""
    if not isinstance(outputs, Tensor) or not outputs.is_floating_point():
        raise InputError("outputs must be a floating-point tensor")
    shape = outputs.shape
    if len(shape) != 2 or shape[0] < 1 or shape[1] < 2:
        raise InputError(f"outputs must have shape (n, K+1) with n and K at least 1, got {tuple(shape)}")
    codes = answers if isinstance(answers, Tensor) else torch.as_tensor(answers, device=outputs.device)
    if codes.shape != shape[:1]:
        raise InputError(f"answers must have shape ({shape[0]},), one for each row, got {tuple(codes.shape)}")
    if codes.dtype != torch.int64:
        if codes.is_floating_point() or codes.is_complex():
            raise InputError(f"answers must be integers, got {codes.dtype}")
        codes = codes.long()
    if codes.device != outputs.device:
        raise InputError(f"outputs are on {outputs.device}, but answers are on {codes.device}")
    return (outputs.float() if outputs.element_size() < 4 else outputs), codes


def can_read(values: Tensor) -> bool:
    """Whether looking at values is free: on a GPU it would wait for the device."""
    return values.is_cpu and not is_traced() and not isinstance(values, torch._subclasses.FakeTensor)


def check_answer_range(answers: Tensor, K: int) -> None:
    lowest, highest = torch.aminmax(answers)
    if lowest.item() < 0 or highest.item() > K:
        row = int(((answers < 0) | (answers > K)).nonzero()[0])
        raise InputError(f"answers must lie in 0..{K}, but row {row} holds {int(answers[row])}")
