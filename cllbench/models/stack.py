"""A (rates, cells) grid of copies of one model. A cell's trials all start from the same weights."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cllbench.devices import to_device

# The fused optimiser rounds a vector's last, partial block differently. With each trial's weights padded
# to whole blocks, its result does not depend on which other trials share the stack.
_BLOCK = 16


class Buffers:
    """Tensors by name. Those of one name share memory where it is large enough, so use only one at a time."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._memory: dict[tuple[str, torch.dtype], Tensor] = {}
        self._views: dict[tuple[str, torch.dtype, tuple[int, ...]], Tensor] = {}

    def get(self, name: str, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        """Return the same contiguous tensor for the same arguments. It holds whatever was left in it."""
        key, size = (name, dtype, tuple(shape)), math.prod(shape)
        if key not in self._views:
            if key[:2] not in self._memory or len(self._memory[key[:2]]) < size:
                self._memory[key[:2]] = torch.empty(size, dtype=dtype, device=self._device)
            self._views[key] = self._memory[key[:2]][:size].view(key[2])
        return self._views[key]


@dataclass(frozen=True)
class StackSpec:
    rates: int
    cells: int
    device: torch.device
    dtype: torch.dtype = torch.float32  # of the matrix products; weights and outputs are float32
    compile: bool = False
    # How many rows to evaluate at once; None leaves it to the kind of stack.
    chunk_rows: int | None = None
    # The bytes that a fine-tuned encoder may take; None leaves it to what is free.
    memory: int | None = None


class Pass:
    """A stack bound to one tensor of inputs. Passes share their buffers, so finish one before the next."""

    outputs: Tensor  # (rates, cells, K+1, rows)
    gradient: Tensor  # in the outputs, for the caller to fill; only in training

    def forward(self) -> None:
        """Fill `outputs` from what the inputs hold now."""
        raise NotImplementedError

    def backward(self) -> None:
        """Turn `gradient` into the stack's `gradients`."""
        raise NotImplementedError


class Stack:
    usual_chunk_rows = 512
    has_convolutions = False
    # Whether it fine-tunes an encoder. Each row's features then end with its place in the data.
    is_tuned = False

    def __init__(self, weights: Mapping[str, Tensor], buffers: Mapping[str, Tensor], spec: StackSpec) -> None:
        """Each tensor has one entry for each cell along its first axis."""
        self.spec, self.trials, self.scratch = spec, spec.rates * spec.cells, Buffers(spec.device)
        self.chunk_rows = spec.chunk_rows or self.usual_chunk_rows
        self.shapes = {name: tensor.shape[1:] for name, tensor in {**weights, **buffers}.items()}
        # Each is (rates, cells, padded size).
        self.weights = {name: self._stacked(tensor) for name, tensor in weights.items()}
        # Not padded: vmap would update a copy of a view that has gaps.
        self.buffers = {name: self._stacked(tensor, block=1) for name, tensor in buffers.items()}
        self.gradients = {name: torch.zeros_like(tensor) for name, tensor in self.weights.items()}

    def as_inputs(self, features: Tensor) -> Tensor:
        """Return (..., d) features with any columns that this kind of stack appends."""
        return features

    def bind(self, inputs: Tensor, *, training: bool) -> Pass:
        """Make a pass over (groups, rows, columns): one group for all trials, one a cell, or one a trial."""
        raise NotImplementedError

    def apply(self, tensors: Mapping[str, Tensor], features: Tensor, *, training: bool, hidden: bool) -> Any:
        """Run one model with the given weights and buffers, for autograd: (rows, d) to (rows, K+1).

        With `hidden`, the last hidden layer comes second, or None if it cannot be told.
        """
        raise NotImplementedError

    def shaped(self, stacked: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return views of stacked tensors without their padding, each (trials, *its own shape)."""
        views = {}
        for name, tensor in stacked.items():
            shape = self.shapes[name]
            views[name] = tensor.flatten(0, 1)[:, : math.prod(shape)].view(self.trials, *shape)
        return views

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Set the weights and buffers: one trial's for all, or with a leading axis, each trial's own."""
        for name, view in self.shaped(self.weights | self.buffers).items():
            view.copy_(weights[name].to(view.device))

    def _stacked(self, tensor: Tensor, block: int = _BLOCK) -> Tensor:
        flat = tensor.detach().reshape(self.spec.cells, -1).to(self.spec.device)
        return padded(flat, block).repeat(self.spec.rates, 1, 1)


def padded(values: Tensor, block: int = _BLOCK) -> Tensor:
    """Pad the last axis with zeros, up to a whole number of blocks."""
    return torch.nn.functional.pad(values, (0, -values.shape[-1] % block))


class CellRows:
    """Each cell's rows as a stack's inputs. Cells of one seed give the same tensor, which is held once."""

    def __init__(self, stack: Stack, features: Sequence[Tensor]) -> None:
        distinct = list({id(tensor): tensor for tensor in features}.values())
        places = {id(tensor): place for place, tensor in enumerate(distinct)}
        self._stack, self._passes = stack, list[tuple[slice, Callable[[], object], Pass]]()
        # (tables, n, columns), and the features alone.
        self.tables = stack.as_inputs(torch.stack(distinct) if len(distinct) > 1 else distinct[0][None])
        self.features = self.tables[..., : distinct[0].shape[1] - stack.is_tuned]
        self.table_of_cell = [places[id(tensor)] for tensor in features]

    def __len__(self) -> int:
        return self.tables.shape[1]

    def outputs_by_chunk(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield each chunk's rows and their outputs in evaluation mode, which last until the next chunk."""
        self._passes = self._passes or [
            self._bind(start) for start in range(0, len(self), self._stack.chunk_rows)
        ]
        for rows, fetch, bound in self._passes:
            fetch()
            bound.forward()
            yield rows, bound.outputs

    def outputs(self) -> Tensor:
        """Return the outputs on all rows, (rates, cells, K+1, n)."""
        return torch.cat([outputs.clone() for _, outputs in self.outputs_by_chunk()], dim=-1)

    def _bind(self, start: int) -> tuple[slice, Callable[[], object], Pass]:
        stack, rows = self._stack, slice(start, start + self._stack.chunk_rows)
        chunk = self.tables[:, rows]
        if len(chunk) in (1, stack.spec.cells):
            return rows, lambda: None, stack.bind(chunk, training=False)
        inputs = stack.scratch.get("inputs", (stack.spec.cells, *chunk.shape[1:]))
        tables = to_device(torch.tensor(self.table_of_cell), chunk.device)
        return (
            rows,
            lambda: torch.index_select(chunk, 0, tables, out=inputs),
            stack.bind(inputs, training=False),
        )
