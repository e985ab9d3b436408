"""Grouping cells that share their rows into jobs of one stack each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cllbench.data.sources import Source
from cllbench.data.splits import Task
from cllbench.grid.learner import Learner
from cllbench.grid.sizing import Capacity, Workload, most_trials
from cllbench.identity import content_key
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture
from cllbench.recipe import Recipe
from cllbench.study.store import Record

# Within one command, these fix a cell's rows, model and recipe.
_SHARED = ("data_hash", "sensitive", "prior", "K", "n", "seed", "model")


@dataclass(frozen=True)
class Job:
    cells: tuple[Record, ...]
    architecture: Architecture
    recipe: Recipe
    rates_at_once: int

    @cached_property
    def name(self) -> str:
        return content_key([cell["key"] for cell in self.cells])

    @cached_property
    def learners(self) -> list[Learner]:
        return list(dict.fromkeys(map(Learner.of_cell, self.cells)))

    @property
    def rows(self) -> tuple[str, Task, int, int]:
        """The data's hash, and the arguments of its `split`."""
        cell = self.cells[0]
        return (
            cell["data_hash"],
            Task(cell["K"], cell["sensitive"], cell["prior"]),
            cell["n"],
            cell["seed"],
        )

    @property
    def work(self) -> int:
        """Rows to pass through a model, as a measure of progress."""
        return len(self.cells) * len(self.recipe.rates) * self.recipe.epochs * self.cells[0]["n"]


def make_jobs(
    cells: Sequence[Record],
    sources: Mapping[str, Source],
    capacity: Capacity,
    *,
    compile: bool = False,
    begun: Iterable[Sequence[str]] = (),
) -> list[Job]:
    """`begun` lists the keys of stacks that have a checkpoint, which is of use only to the same stack."""
    pending = {cell["key"]: cell for cell in cells}
    resumed = []
    for keys in begun:
        if keys and pending.keys() >= set(keys):
            resumed.append([pending.pop(key) for key in keys])
    groups = defaultdict(list)
    for cell in pending.values():
        groups[tuple(cell[name] for name in _SHARED)].append(cell)

    jobs = []
    for index, group in enumerate([*resumed, *groups.values()]):
        source = sources[group[0]["data_hash"]]
        whole = _whole_job(group, source, compile)
        _, task, n, _ = whole.rows
        workload = Workload(whole.architecture, whole.recipe, n, source.held_out_rows(task))
        trials, rates = most_trials(workload, capacity), len(whole.recipe.rates)
        stacks = [group] if index < len(resumed) else _stacks(group, max(1, trials // rates))
        jobs += [replace(whole, cells=tuple(stack), rates_at_once=min(trials, rates)) for stack in stacks]
    return jobs


def _whole_job(cells: Sequence[Record], source: Source, compile: bool) -> Job:
    cell = cells[0]
    shape = source.image_shape or (source.feature_count(cell["K"]),)
    architecture = Architecture(cell["model"], shape, cell["K"] + 1, cell["width"], cell["depth"])
    rates = tuple(cell["rates"])
    settings = {name: cell[name] for name in ("epochs", "batch_size", "weight_decay", "precision", "augment")}
    return Job(tuple(cells), architecture, Recipe(rates=rates, compile=compile, **settings), len(rates))


def _stacks(cells: Sequence[Record], most: int) -> Iterator[list[Record]]:
    """Even stacks of at most `most` learners, with those that share an objective side by side."""
    learners: dict[Learner, list[Record]] = defaultdict(list)
    for cell in cells:
        learners[Learner.of_cell(cell)].append(cell)
    by_objective = defaultdict(list)
    for (method, phi, *_), same in sorted(learners.items(), key=lambda item: item[0][:2]):
        if METHODS[method].alone:
            yield same
        else:
            by_objective[METHODS[method].losses[phi].objective].append(same)
    ordered = [same for run in by_objective.values() for same in run]
    count = -(-len(ordered) // most)
    for index in range(count):
        part = ordered[index * len(ordered) // count : (index + 1) * len(ordered) // count]
        yield [cell for same in part for cell in same]
