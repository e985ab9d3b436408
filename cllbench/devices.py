"""Choosing a device, setting it up, and moving values to and from it."""

import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import psutil
import torch

from cllbench.errors import InputError, unknown
from cllbench.identity import derived_seed
from cllbench.messages import counted, say

_say_once = cache(say)
_SHARE_OF_FREE = 0.7
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For Linux's cgroup v2 and v1: the limit, the usage, and how the entries for cached files begin.
_MEMORY_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def resolve_device(name: str) -> torch.device:
    """Turn `auto`, `cpu`, `cuda` or `cuda:INDEX` into a device that this machine has."""
    check_device_name(name)
    # --deterministic needs this, and torch 2.9 reads it only once: an encoder's first product is too late.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if name == "cpu":
        return torch.device("cpu")
    reason = f"PyTorch {torch.__version__} finds no CUDA device here"
    if torch.cuda.is_available():
        index = int(name.partition(":")[2] or torch.cuda.current_device())
        if index >= torch.cuda.device_count():
            raise InputError(f"--device {name}: the devices here are cuda:0..{torch.cuda.device_count() - 1}")
        if not _is_too_old(index):
            return torch.device("cuda", index)
        reason = f"PyTorch {torch.__version__} has no code for the {torch.cuda.get_device_name(index)}"
    if name != "auto":
        raise InputError(f"--device {name}: {reason}")
    if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        _say_once(f"using the CPU, as {reason}. For a build that suits the card, see pytorch.org/get-started")
    return torch.device("cpu")


def _is_too_old(index: int) -> bool:
    """Return whether torch was built only for later cards. It counts this one as available even so."""
    major, minor = torch.cuda.get_device_capability(index)
    built = map(int, re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list())))
    return 10 * major + minor < min(built, default=0)


def check_device_name(name: str) -> None:
    if name.startswith("gpu"):
        raise InputError(f"unknown device {name!r}. A GPU is called 'cuda'")
    if name.startswith("mps"):
        raise InputError("Apple's MPS is not supported: use --device cpu")
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise unknown("device", name, ["auto", "cpu", "cuda", "cuda:1"])


def usable_memory(device: torch.device) -> int:
    """Return the bytes that training may plan to take."""
    return int(free_memory(device) * _SHARE_OF_FREE)


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return int(min([psutil.virtual_memory().available, *_room_in_control_groups()]))


def _room_in_control_groups() -> Iterator[int]:
    """Yield the bytes left under each limit that a container or a job's queue has set on this process."""
    if not _OWN_GROUPS.exists():
        return
    for line in _OWN_GROUPS.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _MEMORY_FILES:
            continue
        limit_file, usage_file, prefix = _MEMORY_FILES[controller]
        group = Path(path.lstrip("/"))
        for folder in (_GROUPS / controller / part for part in (group, *group.parents)):
            # A group may be hidden from a container, or have the limit "max".
            with suppress(OSError, ValueError):
                limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
                entries = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cached = sum(int(entries.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
                yield max(0, limit - usage + cached)


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{model[1] if model else platform.machine()}, {counted(torch.get_num_threads(), 'thread')}"


def staged(values: torch.Tensor, destination: torch.Tensor) -> torch.Tensor:
    """Put CPU values in the destination's type, and in memory that a GPU can fetch without a wait."""
    values = values.to(destination.dtype)
    return values.contiguous().pin_memory() if destination.is_cuda else values


def to_device(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


def tensors_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return all that `torch.func.functional_call` must be given to run a module on another device."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def seed_generators(device: torch.device, seed: int, stage: int | str) -> None:
    """Seed torch's global generators, which modules and users' methods draw from."""
    derived = derived_seed("noise", seed, stage)
    torch.default_generator.manual_seed(derived)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(derived)


def forked_generators(device: torch.device, *, enabled: bool = True) -> AbstractContextManager[None]:
    """Put the global generators of the CPU and of `device` back as they were, once the block ends."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [], enabled=enabled)


@contextmanager
def usual_settings() -> Iterator[None]:
    """Set torch as it starts, whatever default type, device, autocast or gradient mode the caller set."""
    with ExitStack() as undo:
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            undo.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":  # only then, as this slows every call
            undo.enter_context(torch.device("cpu"))
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        yield


@contextmanager
def full_float32() -> Iterator[None]:
    """Rule out TF32 and bfloat16 in float32 products, however they were switched on."""
    cuda, cudnn, mkldnn = cast(
        tuple[Any, ...], (torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn)
    )
    with ExitStack() as undo:
        backends = cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn
        for backend in backends:
            undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        # Torch has older switches too, and refuses to read those while the two kinds disagree.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield


@contextmanager
def computing_on(device: torch.device, *, deterministic: bool, one_thread: bool = False) -> Iterator[None]:
    """Make `device` current, in full float32, and put torch's settings back afterwards."""
    with full_float32(), ExitStack() as undo:
        if deterministic:
            undo.callback(
                torch.use_deterministic_algorithms,
                torch.are_deterministic_algorithms_enabled(),
                warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
            )
            torch.use_deterministic_algorithms(True)
        if one_thread and (threads := torch.get_num_threads()) > 1:
            undo.callback(torch.set_num_threads, threads)
            torch.set_num_threads(1)
        if device.type == "cuda":
            undo.enter_context(torch.cuda.device(device))
            for flag, value in {"benchmark": not deterministic, "deterministic": deterministic}.items():
                undo.callback(setattr, torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
                setattr(torch.backends.cudnn, flag, value)
        yield


def is_broken(device: torch.device) -> bool:
    """Free what a failure left, and return whether the device no longer computes."""
    if device.type != "cuda":
        return False
    try:
        torch.cuda.empty_cache()
        return torch.ones(2, device=device).sum().item() != 2
    except RuntimeError as error:
        return not is_out_of_memory(error)


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
