"""How every case is sampled, and on which devices."""

import tracemalloc
from collections.abc import Callable
from itertools import accumulate

import torch
from torch.autograd.profiler import profile

import cllbench

# asv forks after importing this, and `is_available` would start CUDA, which a fork cannot use.
DEVICES = ["cpu", "cuda"] if torch.cuda.device_count() else ["cpu"]


class Sampled:
    """A sample is one short call, so that most escape a busy machine's interruptions and the median holds.

    asv calls `setup` before every sample: keep it to a cached look-up.
    """

    number = 1
    rounds = 2
    repeat = (15, 40, 0.1)  # the least, the most, and the seconds after which the least will do
    warmup_time = 0.03


def skip_without(name: str) -> None:
    """Call this in `setup`. asv then skips the case on a release that lacks the public name."""
    if name not in cllbench.__all__:
        raise NotImplementedError(f"this release has no cllbench.{name}")


def wait_for(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def peak_bytes(work: Callable[[], object], device: str) -> int:
    """The most that `work` holds in tensors and arrays. A process's own peak would be nearly all torch."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    # Not torch.profiler, which imports the compiler in every fork.
    with profile(profile_memory=True) as profiler:
        work()
    events = sorted(profiler.kineto_results.events(), key=lambda event: event.start_ns())
    in_torch = max(accumulate((event.nbytes() for event in events if event.name() == "[memory]"), initial=0))
    return in_torch + _peak_array_bytes(work)


def _peak_array_bytes(work: Callable[[], object]) -> int:
    """The kernel's buffers are NumPy's, which torch does not see. Python's own objects count too."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
