"""The experiment: plan the grid, measure the points that the store lacks, and store each as it ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import torch

from cllbench.data.sources import Source, open_source
from cllbench.devices import hardware_name, resolve_device
from cllbench.errors import describe
from cllbench.identity import derived_seed
from cllbench.messages import progress_bar, say, say_reasons
from cllbench.study.store import Record, Store
from theory.classes import Problem, problem_type
from theory.complexity import Complexity, Family, measure_complexity
from theory.config import TheoryConfig
from theory.grid import plan_points
from theory.point import Point
from theory.population import Population, build_population
from theory.sampling import Sampler

_VALUES_KEPT = 50_000_000


class Bench:
    """One population, and the work that its grid points share. No result depends on what is kept."""

    def __init__(self, population: Population, seed: int, device: torch.device) -> None:
        self.population, self.seed, self.device = population, seed, device
        self.sampler = lru_cache(maxsize=1)(lambda L, n: Sampler(population, L, n, seed))
        self.complexity = lru_cache(maxsize=1)(self._complexity)
        room = max(1, _VALUES_KEPT // (population.rows * (3 * population.K + 3 + len(population.spectrum))))
        self.family = lru_cache(maxsize=room)(lambda name, B: Family(name, population.x, B, device))
        self.problem = lru_cache(maxsize=max(room, 10))(self._problem)

    def measure(self, point: Record, tick: Callable[[], None] = lambda: None) -> Record:
        name, B, phi, L, n = itemgetter("class", "B", "phi", "L", "n")(point)
        parts = self.problem(name, B, phi), self.sampler(L, n), self.complexity(name, B, L, n)
        asked = point.get("others", ()), list(point.get("own_bounds", ()))
        return Point(*parts, point["repeats"], point["delta"], *asked, tick).record()

    def _complexity(self, name: str, B: float, L: int, n: int) -> Complexity:
        return measure_complexity(self.family(name, B), self.sampler(L, n))

    def _problem(self, name: str, B: float, phi: str) -> Problem:
        kind = problem_type(name, phi)
        assert kind is not None, "the plan skips these"
        return kind(self.population, self.family(name, B), phi, derived_seed(self.seed, self.population.K))


@contextmanager
def finished_experiment(config: TheoryConfig, folder: Path) -> Iterator[int]:
    """Complete the grid, and yield how many points failed while the output folder is still held."""
    device = resolve_device(config.device)
    sources = {source.digest: source for source in (open_source(spec, config.label) for spec in config.data)}
    planner = plan_points(config, sources.values())
    with Store(folder, "theory").writing() as store:
        missing, planned = planner.missing(store.keys().finished), len(planner.cells)
        planner.save(store, hardware_name(device) if missing else None)
        say(f"theory: {planned - len(missing):,} of {planned:,} grid points are already stored")
        failures = []
        for record in _measured(missing, sources, config.seed, device):
            store.add([record])
            if record["status"] != "ok":
                failures.append(record["status"])
        say_reasons("not measured", failures, "grid point")
        yield len(failures)


def _measured(
    points: list[Record], sources: dict[str, Source], seed: int, device: torch.device
) -> Iterator[Record]:
    if not points:
        return
    with progress_bar() as progress:
        task = progress.add_task("theory", total=len(points))
        for (digest, sensitive, K), group in groupby(enumerate(points), lambda item: _population_of(item[1])):
            population = build_population(*sources[digest].population(K, sensitive), K)
            bench = Bench(population, derived_seed(digest, sensitive, seed), device)
            for done, point in group:
                tick = partial(progress.advance, task, 1 / point["repeats"])
                try:
                    found = {"status": "ok"} | bench.measure(point, tick)
                except Exception as error:  # one point must not cost the grid its others
                    found = {"status": f"failed: {describe(error)}"}
                progress.update(task, completed=done + 1)
                yield point | found


def _population_of(point: Record) -> tuple[str, str, int]:
    return point["data_hash"], point["sensitive"], point["K"]
