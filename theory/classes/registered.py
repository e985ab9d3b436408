"""A theorist's own hypothesis classes, registered by a plug-in. Every figure on one is an estimate."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from cllbench.devices import forked_generators, seed_generators
from cllbench.errors import InputError, cause_of
from cllbench.methods.fingerprint import fingerprint
from cllbench.methods.plugins import claim_name, needs_fingerprint, source_version
from theory.classes.ascent import Networks, Schedule
from theory.classes.base import Fit, Outcome, Problem
from theory.classes.complexity import FunctionClass
from theory.classes.descent import LeastRisk, NetworkSpace, Objective
from theory.classes.mlp import Mlp
from theory.classes.modules import Modules, Projection
from theory.names import CLASSES
from theory.population import Population, Sampler, true_weights

Builder = Callable[[int, int, float], tuple[nn.Module, Projection]]
BuilderType = TypeVar("BuilderType", bound=Builder)

_CPU = torch.device("cpu")
# How many of the longest rows are searched for the largest output.
_ROWS_SEARCHED = 8


@dataclass(frozen=True)
class RegisteredClass:
    build: Builder
    source: str

    @property
    def version(self) -> str:
        return fingerprint(self.build) if needs_fingerprint(self.source) else self.source


REGISTERED_CLASSES: dict[str, RegisteredClass] = {}


def register_class(name: str) -> Callable[[BuilderType], BuilderType]:
    """Make `build(inputs, outputs, B) -> (module, project)` available as `cllbench theory --class NAME`.

    The module maps (rows, inputs) features to (rows, outputs) scores. The features are scaled to ‖x‖ ≤ 1, and
    the last is a constant. `project(module)` changes the weights in place to the nearest in the class.
    It must limit every weight that can make an output grow. `B` is the value of `--B`.
    """
    key = claim_name("class", name, CLASSES)
    # The name becomes part of the figures' file names.
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", key):
        raise InputError(f"a class's name is up to 40 letters, digits, hyphens and underscores, got {name!r}")

    def register(build: BuilderType) -> BuilderType:
        REGISTERED_CLASSES[key] = RegisteredClass(build, source_version())
        return build

    return register


class ModuleClass(FunctionClass):
    """A registered class on one population. It has no proved bound on its complexity or its outputs."""

    def __init__(self, name: str, population: Population, B: float, seed: int) -> None:
        super().__init__(name, population.x, B, _CPU)
        x, outputs = population.features(), population.K + 1
        try:
            with forked_generators(_CPU):
                seed_generators(_CPU, seed, "class")
                built = REGISTERED_CLASSES[name].build(x.shape[1], outputs, B)
            if not (isinstance(built, tuple) and len(built) == 2 and isinstance(built[0], nn.Module)):
                raise InputError("it must return a module, and a function that projects its weights")
            self.modules = Modules(built[0].double(), built[1], x, _CPU)
            if self.modules.outputs != outputs:
                raise InputError(f"its module has {self.modules.outputs} outputs, where {outputs} are needed")
            self.output_limit = self._largest_output()
        except Exception as error:
            raise InputError(f"the class {name!r}: {cause_of(error)}") from None

    @cached_property
    def nets(self) -> Networks:
        return self.modules

    def space(self, population: Population, seed: int) -> NetworkSpace:
        return NetworkSpace(self.modules, population.K + 1, seed)

    def estimates(self, signs: np.ndarray, copies: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return self.suprema(signs, generator)

    def upper_from(self, total: np.ndarray) -> np.ndarray:
        return np.full_like(total, np.inf)

    def _largest_output(self) -> float:
        longest = np.argsort(self.squared_norms)[-_ROWS_SEARCHED:, None] == np.arange(len(self.x))
        signs = np.concatenate([1.0 * longest, -1.0 * longest])
        return float(self.modules.correlate(signs, Schedule(self.steps), np.random.default_rng(0)).max())


class ModuleProblem(Mlp):
    default_repeats = 20

    def solve_population(self) -> np.ndarray:
        space = self.function_class.space(self.population, self.seed)
        assert isinstance(space, NetworkSpace)
        self.least = LeastRisk(space, self._objective(true_weights(self.population)))
        self.best, self.resolution = space.layers(self.least.best.w), self.least.resolution
        return self.outputs(self.best)[0]

    def fit(self, weights: np.ndarray, n: int) -> Fit:
        outputs = self.least.space.outputs(self.least.fit(self._objective(weights), n).w).detach().numpy()
        return Fit(self.error_of(outputs), np.nan, lambda: outputs)

    def measure(self, sampler: Sampler, index: int) -> Outcome:
        return Problem.measure(self, sampler, index)

    def _objective(self, weights: np.ndarray) -> Objective:
        by_class = torch.from_numpy(self.population.by_class(weights)) / (self.population.K + 1)
        mass, margin = by_class.sum(1, keepdim=True), self.margin
        return lambda outputs: (mass * margin.phi(-outputs) + by_class * margin.swap(outputs)).sum()
