"""How many trials to put in one stack, and how many rows to evaluate at once."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import psutil
import torch

from cllbench.devices import usable_memory
from cllbench.messages import warn
from cllbench.models.modules import ModuleStack
from cllbench.models.registry import Architecture, build_stack, model_named
from cllbench.models.stack import StackSpec
from cllbench.training.recipe import Recipe

_FLOAT = 4
# Torch's thread pools and work space, and the libraries that the report loads afterwards.
_RESERVE = 100_000_000
# Past this much touched in one step, a CPU's stack falls out of cache and gains nothing more.
_CPU_STEP_BYTES = 32_000_000
# A trial that touches less than this in a step has too little work to share among threads.
_SMALL_STEP_BYTES = 1_500_000
_MOST_TRIALS = 2_048
# Many CUDA kernels index with 32 bits.
_MOST_ELEMENTS = 2**31 - 1
_MOST_CHUNK_ROWS = 16_384


@dataclass(frozen=True)
class Capacity:
    """What one worker has for a job, and how many such workers there are."""

    memory: int
    is_gpu: bool
    workers: int = 1


class Footprint(NamedTuple):
    """What one trial takes up in memory."""

    weights: int  # bytes
    per_row: int  # bytes of activations and of the loss's temporaries
    widest: int  # elements a row of its largest tensor
    chunk_rows: int
    has_convolutions: bool


@dataclass(frozen=True)
class Workload:
    architecture: Architecture
    recipe: Recipe
    n: int
    held_out_rows: int

    @property
    def batch(self) -> int:
        return min(self.recipe.batch_size, self.n)

    @property
    def is_dense(self) -> bool:
        return model_named(self.architecture.model).is_dense and not self.recipe.fine_tune

    @property
    def footprint(self) -> Footprint | None:
        """It is None if the model cannot be built. Its job then meets the same error, and records it."""
        return _measure(self.architecture, model_named(self.architecture.model).version)

    @property
    def step_bytes(self) -> float:
        footprint = self.footprint
        return 4 * footprint.weights + footprint.per_row * self.batch if footprint else math.inf

    @property
    def is_small(self) -> bool:
        """On a CPU a small job gets one thread. Its own shape alone decides, as threads affect rounding."""
        return self.step_bytes <= _SMALL_STEP_BYTES and not self.recipe.fine_tune


def is_convolutional(architecture: Architecture) -> bool:
    """Return whether it convolves images, which are then scaled by channel."""
    model = model_named(architecture.model)
    if model.module is None or len(architecture.input_shape) < 3:
        return False
    footprint = _measure(architecture, model.version)
    return bool(footprint and footprint.has_convolutions)


def capacity_of(device: torch.device, max_memory: int | None, sharers: int = 1) -> Capacity:
    """Measure a device that `sharers` use. `max_memory` limits this process, or what it holds on a GPU."""
    is_gpu = device.type == "cuda"
    memory = usable_memory(device) // sharers
    if max_memory is not None:
        used = (
            torch.cuda.memory_allocated(device) if is_gpu else psutil.Process().memory_info().rss + _RESERVE
        )
        memory = min(memory, max_memory - used)
    return Capacity(memory, is_gpu)


def most_trials(workload: Workload, capacity: Capacity, trials_per_seed: int = _MOST_TRIALS) -> int:
    footprint = workload.footprint
    if footprint is None or workload.recipe.fine_tune:
        return 1
    seed, trial = _seed_bytes(workload), _trial_bytes(workload, footprint)
    fitting = (capacity.memory - seed) // trial
    if fitting < 1:
        _warn_once(workload.architecture.model)
    if fitting > trials_per_seed:
        fitting = capacity.memory // (seed + trials_per_seed * trial) * trials_per_seed
    if not capacity.is_gpu:
        # A user's loss pays more for each step, which a larger stack spreads over more trials.
        budget = _CPU_STEP_BYTES * (2 if workload.recipe.vmap else 1)
        # Under vmap, a module on a CPU is slower than one at a time, and rounds differently.
        fitting = min(fitting, int(budget // workload.step_bytes) if workload.is_dense else 1)
    elif footprint.has_convolutions:
        # Stacked, they become grouped convolutions, which may be slower than separate ones.
        fitting = 1
    return max(1, min(fitting, _MOST_TRIALS, _MOST_ELEMENTS // (workload.batch * footprint.widest)))


def chunk_rows(workload: Workload, capacity: Capacity, trials: int, seeds: int) -> int | None:
    """Return how many rows to evaluate at once. On a CPU that affects rounding, so None keeps the usual."""
    if not capacity.is_gpu or workload.footprint is None or workload.recipe.fine_tune:
        return None
    footprint = workload.footprint
    spare = capacity.memory - stack_bytes(workload, trials, seeds)
    rows = min(footprint.chunk_rows + max(0, spare) // (2 * trials * footprint.per_row), _MOST_CHUNK_ROWS)
    return max(1, min(rows // 8 * 8, _MOST_ELEMENTS // (trials * footprint.widest)))


def stack_bytes(workload: Workload, trials: int, seeds: int) -> int:
    """Estimate the memory that a stack needs."""
    footprint = workload.footprint
    return seeds * _seed_bytes(workload) + (trials * _trial_bytes(workload, footprint) if footprint else 0)


def _seed_bytes(workload: Workload) -> int:
    """Return the size of one seed's features: raw, centred, scaled, and as the stack's inputs."""
    return 4 * (workload.n + workload.held_out_rows) * math.prod(workload.architecture.input_shape) * _FLOAT


def _trial_bytes(workload: Workload, footprint: Footprint) -> int:
    inputs, rows = math.prod(workload.architecture.input_shape) * _FLOAT, workload.n + workload.held_out_rows
    # The weights, their gradient, two moments, the best so far, and that copied out twice.
    trial = 8 * footprint.weights + 2 * (footprint.per_row + inputs) * max(
        workload.batch, footprint.chunk_rows
    )
    # Curves; then each row's labels, state, place in the batches and final outputs.
    return trial + 200 * workload.recipe.epochs + 4 * rows * (workload.architecture.outputs + 4) * _FLOAT


@lru_cache(maxsize=64)
def _measure(architecture: Architecture, version: str) -> Footprint | None:
    features, outputs = math.prod(architecture.input_shape), architecture.outputs
    try:
        stack = build_stack(architecture, StackSpec(1, 1, torch.device("cpu")), [0])
        if isinstance(stack, ModuleStack):
            few, more = (_saved_for_backward(stack, torch.zeros(1, rows, features)) for rows in (2, 4))
            sizes = [(after - before) // 2 for before, after in zip(few, more, strict=False)]
        else:
            sizes = [(architecture.width or 0) * _FLOAT] * (1 + (architecture.layers or 1))
    except Exception:
        return None
    return Footprint(
        sum(tensor.nbytes for tensor in (stack.weights | stack.buffers).values()),
        sum(sizes) + 6 * outputs * _FLOAT,
        max(features + 8, outputs, max(sizes, default=0) // _FLOAT),
        stack.chunk_rows,
        stack.has_convolutions,
    )


def _saved_for_backward(stack: ModuleStack, inputs: torch.Tensor) -> list[int]:
    sizes: list[int] = []

    def count(tensor: torch.Tensor) -> None:
        sizes.append(tensor.numel() * tensor.element_size())

    with torch.random.fork_rng(devices=[]), torch.autograd.graph.saved_tensors_hooks(count, torch.as_tensor):
        stack.bind(inputs, training=True).forward()
    return sizes


@lru_cache
def _warn_once(model: str) -> None:
    warn(f"even one {model} and its data may not fit in the memory allowed; training one at a time")
