"""How many trials to put in one stack."""

import math
from dataclasses import dataclass
from functools import lru_cache

import psutil
import torch

from cllbench.devices import free_memory
from cllbench.messages import say
from cllbench.models.registry import Architecture, build_stack, model_named
from cllbench.models.stack import StackSpec
from cllbench.recipe import Recipe

_FLOAT = 4
_SHARE_OF_FREE = 0.7
# Torch's thread pools and work space, and the libraries that the report loads afterwards.
_RESERVE = 100_000_000
# Past this much touched in one step, a CPU's stack falls out of cache and gains nothing more.
_CPU_STEP_BYTES = 48_000_000
_MOST_TRIALS = 2_048


@dataclass(frozen=True)
class Capacity:
    """What one worker has for a job."""

    memory: int
    is_gpu: bool


@dataclass(frozen=True)
class Workload:
    architecture: Architecture
    recipe: Recipe
    n: int
    held_out_rows: int


def capacity_of(device: torch.device, max_memory: int | None, sharers: int = 1) -> Capacity:
    """`max_memory` limits this process, or on a GPU what it holds there. `sharers` use the same device."""
    is_gpu = device.type == "cuda"
    memory = int(free_memory(device) * _SHARE_OF_FREE / sharers)
    if max_memory is not None:
        used = (
            torch.cuda.memory_allocated(device) if is_gpu else psutil.Process().memory_info().rss + _RESERVE
        )
        memory = min(memory, max_memory - used)
    return Capacity(memory, is_gpu)


@lru_cache(maxsize=1024)
def most_trials(workload: Workload, capacity: Capacity) -> int:
    architecture, recipe = workload.architecture, workload.recipe
    try:
        weights, per_row, chunk_rows = _measure(architecture, model_named(architecture.model).version)
    except Exception:
        return 1  # the job meets the same error, and records it for its cells
    batch, rows = min(recipe.batch_size, workload.n), workload.n + workload.held_out_rows
    per_row += 6 * architecture.outputs * _FLOAT  # the loss's temporaries
    # The weights, their gradient, two moments, the best so far, and that copied out twice.
    trial = 8 * weights + 2 * per_row * max(batch, chunk_rows) + 200 * recipe.epochs
    trial += 4 * rows * (architecture.outputs + 2) * _FLOAT  # per-row labels, state and final outputs
    shared = 3 * rows * math.prod(architecture.input_shape) * _FLOAT  # raw, centred and scaled features
    fitting = (capacity.memory - shared) // trial
    if fitting < 1:
        _warn_once(architecture.model)
    if not capacity.is_gpu:
        # Under vmap, convolutions on a CPU are slower than one model at a time, and round differently.
        is_module = model_named(architecture.model).module is not None
        fitting = min(fitting, 1 if is_module else _CPU_STEP_BYTES // (4 * weights + per_row * batch))
    return max(1, min(fitting, _MOST_TRIALS))


@lru_cache(maxsize=64)
def _measure(architecture: Architecture, version: str) -> tuple[int, int, int]:
    """One trial's bytes of weights and of activations a row, and how many rows it evaluates at once."""
    stack = build_stack(architecture, StackSpec(1, 1, torch.device("cpu")), seed=0)
    weights = sum(tensor.nbytes for tensor in (stack.weights | stack.buffers).values())

    def saved_for_backward(rows: int) -> int:
        sizes: list[int] = []

        def count(tensor: torch.Tensor) -> None:
            sizes.append(tensor.numel() * tensor.element_size())

        with (
            torch.random.fork_rng(devices=[]),
            torch.autograd.graph.saved_tensors_hooks(count, torch.as_tensor),
        ):
            stack.forward(torch.zeros(rows, math.prod(architecture.input_shape)))
        return sum(sizes)

    if model_named(architecture.model).module is None:
        return weights, 2 * (architecture.width or 0) * _FLOAT, stack.chunk_rows
    return weights, (saved_for_backward(4) - saved_for_backward(2)) // 2, stack.chunk_rows


@lru_cache
def _warn_once(model: str) -> None:
    say(f"warning: even one {model} and its data may not fit in the memory allowed; training one at a time")
