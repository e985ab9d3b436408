"""Grouping cells of one shape into jobs of one stack each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cllbench.data.datasets.sources import Source
from cllbench.data.datasets.splits import Task
from cllbench.grid.rows import TrainingSetup, architecture_of, task_of
from cllbench.grid.sizing import Capacity, Workload, chunk_rows, most_trials, stack_bytes
from cllbench.identity import content_key
from cllbench.methods.params import params_text
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture, model_named
from cllbench.study.columns import FINE_TUNING, RECIPE
from cllbench.study.store import Record
from cllbench.training.recipe import Recipe
from cllbench.training.search import Choices, search_choices

# With fewer jobs than this for each worker, some would idle unless the stacks are cut to fit.
_JOBS_PER_WORKER = 4
_SHAPE = ("data_hash", "sensitive", "prior", "K", "n", "model", *RECIPE)


@dataclass(frozen=True)
class Job:
    cells: tuple[Record, ...]
    architecture: Architecture  # the widest that is searched
    recipe: Recipe
    rates_at_once: int
    is_small: bool
    memory: int  # an estimate, in bytes
    save: tuple[str, ...] = ()
    is_watched: bool = False  # by a callback, which is told each epoch's scores

    @cached_property
    def name(self) -> str:
        return content_key([cell["key"] for cell in self.cells])

    @cached_property
    def setups(self) -> list[TrainingSetup]:
        return list(dict.fromkeys(map(TrainingSetup.of_cell, self.cells)))

    @property
    def rows(self) -> tuple[str, Task, int]:
        """The data's hash, and the arguments of its `split` other than the seed."""
        cell = self.cells[0]
        return cell["data_hash"], task_of(cell), cell["n"]

    @property
    def work(self) -> int:
        """Rows to pass through a model, as a measure of progress."""
        cell = self.cells[0]
        return len(self.cells) * self.trainings * len(self.recipe.rates) * self.recipe.epochs * cell["n"]

    @property
    def choices(self) -> list[Choices]:
        """Each combination of what is searched beside the rate. The stack is trained once for each."""
        cell = self.cells[0]
        return search_choices(cell["widths"] or [None], cell["weight_decays"], cell["param_grid"] or {})

    @property
    def trainings(self) -> int:
        return len(self.choices) * METHODS[self.cells[0]["method"]].stages

    def only(self, setups: Iterable[TrainingSetup]) -> "Job":
        kept = set(setups)
        return replace(self, cells=tuple(cell for cell in self.cells if TrainingSetup.of_cell(cell) in kept))

    def halves(self) -> list["Job"]:
        """Halve the job by cells, or else by learning rates. A single trial has no halves."""
        if middle := len(self.setups) // 2:
            return [self.only(self.setups[:middle]), self.only(self.setups[middle:])]
        return [replace(self, rates_at_once=self.rates_at_once // 2)] if self.rates_at_once > 1 else []

    def in_turn(self) -> "Job":
        """Return the job with a user's loss called on one trial at a time."""
        return replace(self, recipe=replace(self.recipe, vmap=False))


@dataclass(frozen=True)
class _CellGroup:
    """Cells that could all share a stack, by setup and seed by seed."""

    setups: dict[TrainingSetup, list[Record]]
    workload: Workload
    most_trials: int

    @property
    def trains_in_turn(self) -> bool:
        """Without vmap, a user's loss has a stack for each setup."""
        return METHODS[next(iter(self.setups)).method].is_plug_in and not self.workload.recipe.vmap

    @property
    def fewest_stacks(self) -> int:
        most = 1 if self.trains_in_turn else max(1, self.most_trials // len(self.workload.recipe.rates))
        return -(-len(self.setups) // most)


def make_jobs(
    cells: Sequence[Record],
    sources: Mapping[str, Source],
    capacity: Capacity,
    *,
    begun: Iterable[Sequence[str]] = (),
    **options: Any,
) -> list[Job]:
    """Group cells into jobs. `begun` lists the keys of stacks with a checkpoint, which stay together.

    `options` are the fields of `Recipe` that no cell holds.
    """
    workloads = {}
    for cell in cells:
        if (shape := _shape_of(cell)) not in workloads:
            workloads[shape] = _workload(cell, sources[cell["data_hash"]], options)

    def kind(cell: Record) -> tuple[tuple, int | None, object]:
        shape, method = _shape_of(cell), METHODS[cell["method"]]
        seed = None if _stacks_seeds(workloads[shape], capacity) else cell["seed"]
        # Such a method has one set of parameters a stack, and may train in another way without shown sets.
        variant = method.name, cell["recorded"], params_text(cell["param_grid"])
        return shape, seed, method.exclusive and variant

    pending, jobs = {cell["key"]: cell for cell in cells}, []
    for keys in begun:
        if keys and pending.keys() >= set(keys):
            stack = [pending[key] for key in keys]
            group = _cell_group(stack, workloads[_shape_of(stack[0])], capacity)
            # A user's loss may have shared this stack on another kind of device.
            if not group.trains_in_turn or len(group.setups) == 1:
                jobs.append(_job([pending.pop(key) for key in keys], group, capacity))
    kinds = defaultdict(list)
    for cell in pending.values():
        kinds[kind(cell)].append(cell)
    groups = [_cell_group(alike, workloads[key[0]], capacity) for key, alike in kinds.items()]

    are_few = sum(group.fewest_stacks for group in groups) < _JOBS_PER_WORKER * capacity.workers
    for group in groups:
        setups, count = list(group.setups), group.fewest_stacks
        if are_few and _stacks_seeds(group.workload, capacity):
            count = min(len(setups), count + -count % capacity.workers)
        for index in range(count):
            part = _side_by_side(setups[index * len(setups) // count : (index + 1) * len(setups) // count])
            jobs.append(_job([cell for setup in part for cell in group.setups[setup]], group, capacity))
    return jobs


def _stacks_seeds(workload: Workload, capacity: Capacity) -> bool:
    """Return whether seeds share a stack. On a CPU a large model gains nothing by it."""
    return workload.is_dense and (capacity.is_gpu or workload.is_small)


def _shape_of(cell: Record) -> tuple:
    """Return all that fixes the shape of a cell's rows, its model and its recipe."""
    return tuple(tuple(value) if isinstance(value, list) else value for value in map(cell.get, _SHAPE))


def _workload(cell: Record, source: Source, options: Mapping[str, Any]) -> Workload:
    names = ("epochs", "batch_size", "precision", "augment", "optimizer", "schedule", "select", *FINE_TUNING)
    settings = {name: cell[name] for name in names if cell[name] is not None}
    recipe = Recipe(rates=tuple(cell["rates"]), weight_decay=cell["weight_decays"][0], **settings, **options)
    return Workload(
        architecture_of(cell, source), recipe, cell["n"], source.held_out_rows(task_of(cell), cell["n"])
    )


def _cell_group(cells: Sequence[Record], workload: Workload, capacity: Capacity) -> _CellGroup:
    setups = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: cell["seed"]):
        setups[TrainingSetup.of_cell(cell)].append(cell)
    is_plug_in, recipe = METHODS[cells[0]["method"]].is_plug_in, workload.recipe
    runs_python = is_plug_in or model_named(cells[0]["model"]).is_plug_in or recipe.fine_tune
    recipe = replace(
        recipe,
        vmap=is_plug_in and not recipe.fine_tune and (capacity.is_gpu or _stacks_seeds(workload, capacity)),
        graphs=recipe.graphs and capacity.is_gpu and not runs_python,
        memory=capacity.memory,
    )
    trials_per_seed = min(Counter(setup.seed for setup in setups).values()) * len(recipe.rates)
    workload = replace(workload, recipe=recipe)
    return _CellGroup(setups, workload, most_trials(workload, capacity, trials_per_seed))


def _side_by_side(setups: Sequence[TrainingSetup]) -> list[TrainingSetup]:
    """Order setups so that those with one objective are adjacent, and among them those with one design."""
    runs: dict[object, dict[object, list[TrainingSetup]]] = defaultdict(lambda: defaultdict(list))
    for setup in setups:
        runs[METHODS[setup.method].losses[setup.phi].objective][setup.concealment].append(setup)
    return [setup for run in runs.values() for same in run.values() for setup in same]


def _job(cells: Sequence[Record], group: _CellGroup, capacity: Capacity) -> Job:
    workload = group.workload
    rates = min(group.most_trials, len(workload.recipe.rates))
    size = len(cells) * rates, len({cell["seed"] for cell in cells})
    recipe = replace(workload.recipe, chunk_rows=chunk_rows(workload, capacity, *size))
    return Job(
        tuple(cells), workload.architecture, recipe, rates, workload.is_small, stack_bytes(workload, *size)
    )
