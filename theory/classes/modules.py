"""A user's own class: a module, and the function that projects its weights onto the class."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cllbench.errors import InputError
from theory.classes.ascent import FLOATS_AT_ONCE, Networks, Parameters, Schedule, ascend, correlation_with

Projection = Callable[[Any], object]


class Modules(Networks):
    """Copies of one module. Only the weights that require a gradient differ between them."""

    # A guess, since the module's activations are not known.
    width = 256

    def __init__(self, module: nn.Module, project: Projection, x: np.ndarray, device: torch.device) -> None:
        self.module, self.project_module = copy.deepcopy(module).to(device).eval(), project
        self.free = {name: part for name, part in self.module.named_parameters() if part.requires_grad}
        if not self.free:
            raise InputError("the module has no weight that requires a gradient")
        self.start = [part.detach().clone() for part in self.free.values()]
        self.dtype = self.start[0].dtype
        self.x = torch.tensor(x, device=device, dtype=self.dtype if x.dtype.kind == "f" else None)
        with torch.no_grad():
            shape = tuple(self.module(self.x).shape)
        if shape[:1] != (len(x),) or len(shape) > 2:
            raise InputError(f"the module must return ({len(x)},) or ({len(x)}, outputs), got {shape}")
        self.outputs = math.prod(shape[1:])

    def random(self, members: int, outputs: int, generator: np.random.Generator) -> Parameters:
        """Add noise of its own size to each of the module's first weights."""
        return [
            part
            + part.square().mean().sqrt() * self._tensor(generator.standard_normal((members, *part.shape)))
            for part in self.start
        ]

    def forward(self, members: Parameters) -> Tensor:
        def one(*weights: Tensor) -> Tensor:
            named = dict(zip(self.free, weights, strict=True))
            return torch.func.functional_call(self.module, named, self.x).reshape(len(self.x), -1).T

        return torch.vmap(one)(*members)

    @torch.no_grad()
    def project(self, members: Parameters) -> Parameters:
        projected = []
        for weights in zip(*members, strict=True):
            for name, weight in zip(self.free, weights, strict=True):
                self.module.get_parameter(name).copy_(weight)
            self.project_module(self.module)
            projected.append([self.module.get_parameter(name).clone() for name in self.free])
        return [torch.stack(parts) for parts in zip(*projected, strict=True)]

    def correlate(self, signs: np.ndarray, schedule: Schedule, generator: np.random.Generator) -> np.ndarray:
        """Take an output at random for each row of `signs`, since the complexity is a mean over outputs."""
        return self.suprema(signs, generator.integers(self.outputs, size=len(signs)), schedule)

    def suprema(self, signs: np.ndarray, outputs: np.ndarray, schedule: Schedule) -> np.ndarray:
        """Ascend one member for each row of `signs`, on the output that goes with it."""
        size = len(self.x) * max(self.width, self.x[0].numel()) + sum(p.numel() for p in self.start)
        step, found = max(1, FLOATS_AT_ONCE // size), []
        chosen = nn.functional.one_hot(torch.as_tensor(outputs, device=self.x.device), self.outputs)
        for part, output in zip(self._tensor(signs).split(step), chosen.split(step), strict=True):
            start = [weight.expand(len(part), *weight.shape) for weight in self.start]
            objective = correlation_with(output[..., None] * part[:, None])
            found.append(ascend(start, self.forward, self.project, objective, schedule)[0])
        return torch.cat(found).double().cpu().numpy()
