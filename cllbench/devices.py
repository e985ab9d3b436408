"""Choosing a device, asking what it is, and bringing values back from it."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from cllbench.errors import InputError, unknown


def resolve_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:INDEX`, checked against this machine."""
    check_device_name(name)
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(f"--device {name}: PyTorch {torch.__version__} finds no CUDA device here")
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= torch.cuda.device_count():
        raise InputError(f"--device {name}: the devices here are cuda:0..{torch.cuda.device_count() - 1}")
    return torch.device("cuda", index)


def check_device_name(name: str) -> None:
    if name.startswith("gpu"):
        raise InputError(f"unknown device {name!r}. A GPU is called 'cuda'")
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise unknown("device", name, ["auto", "cpu", "cuda", "cuda:1"])


def as_array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return int(psutil.virtual_memory().available)


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    threads = torch.get_num_threads()
    return f"{model[1] if model else platform.machine()}, {threads} thread{'s' * (threads > 1)}"


@contextmanager
def computing_on(device: torch.device, *, deterministic: bool) -> Iterator[None]:
    """Make `device` current, with full float32 convolutions, and put torch's settings back afterwards."""
    with ExitStack() as undo:
        if deterministic:
            # cuBLAS reads this when it first runs.
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            undo.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
            torch.use_deterministic_algorithms(True)
        if device.type == "cuda":
            undo.enter_context(torch.cuda.device(device))
            # cuDNN uses TF32 unless told not to; matrix products do not.
            flags = {"benchmark": not deterministic, "deterministic": deterministic, "allow_tf32": False}
            undo.enter_context(torch.backends.cudnn.flags(enabled=True, **flags))
        yield


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
