"""The points of `cllbench theory`: planning them, and measuring each with the work that they share."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import product
from operator import itemgetter

import torch

from cllbench.data.datasets.sources import Source
from cllbench.errors import InputError
from cllbench.identity import content_key, derived_seed
from cllbench.messages import counted, say
from cllbench.methods.plugins import stamp_definitions_in_memory
from cllbench.methods.registry import method_named
from cllbench.study.planning import Planner, class_counts, skip_reason
from cllbench.study.store import Record
from theory.bounds.registered import REGISTERED_BOUNDS
from theory.classes import Problem, problem_type
from theory.classes.complexity import Complexity, FunctionClass, measure_complexity
from theory.classes.registered import REGISTERED_CLASSES, ModuleClass
from theory.config import REPEATS, TheoryConfig, check_population
from theory.measure.errors import Errors, measure_other, measure_own_risk
from theory.measure.own_risk import OwnRisk
from theory.measure.point import Point
from theory.methods import SUPERVISED, chosen_params, has_own_risk, most_rows, require_measurable
from theory.names import METHODS
from theory.population import Population, Sampler, build_population

# Raise this when a change alters any measured figure, so that stored points are computed again.
VERSION = 3
_VALUES_KEPT = 50_000_000
# A fit of another risk takes a hundred times as long as one of `cl`.
_REPEATS_OF_OWN_RISKS = 20


def plan_points(config: TheoryConfig, sources: Iterable[Source]) -> Planner:
    """Plan the points to measure, in an order that lets them share work."""
    planner = Planner(config)
    listed = list(dict.fromkeys([*config.method, *(bound.method for bound in REGISTERED_BOUNDS.values())]))
    for method in listed:
        require_measurable(method)
    others = set(listed) - set(METHODS)
    own_risks = sorted(filter(has_own_risk, others))
    stamp_definitions_in_memory()
    params, versions = chosen_params(own_risks, config.param or {}), {m: method_named(m) for m in own_risks}
    asked = {
        "delta": config.delta,
        "seed": config.seed,
        # A price in rows is against true labels.
        "others": sorted(others | {SUPERVISED}) if others else [],
        "own_risks": {
            name: {"version": method.version, "convex": method.is_convex, "params": params[name]}
            for name, method in versions.items()
        },
        "own_bounds": {name: bound.version for name, bound in REGISTERED_BOUNDS.items()},
    }
    most_repeats = _REPEATS_OF_OWN_RISKS if own_risks else REPEATS
    for source in sources:
        for point in _candidates(config, source):
            kind = problem_type(point["class"], point["phi"])
            if reason := skip_reason(point, source):
                planner.skip(point, reason)
            elif kind is None:
                planner.skip(point, f"linear has no exact solver for {point['phi']} phi")
            else:
                point |= {"repeats": config.repeats or min(kind.default_repeats, most_repeats)} | asked
                if registered := REGISTERED_CLASSES.get(point["class"]):
                    point["class_version"] = registered.version
                planner.add(
                    content_key("theory", VERSION, point | {"data": None}),
                    point | {"listed": listed, "encoder": source.encoder_label},
                )
    planner.finish()
    for method in own_risks:
        _check_sizes(method, planner.cells)
    return planner


def _check_sizes(method: str, points: list[Record]) -> None:
    """Say where a method passes its limit on n, and refuse it if it does so everywhere."""
    if beyond := [point["K"] for point in points if point["n"] > most_rows(method, point["K"])]:
        limit = f"{method} is measured up to n = {most_rows(method, min(beyond)):,} at K = {min(beyond)}"
        if len(beyond) == len(points):
            raise InputError(f"{limit}: give a smaller --n")
        say(f"{limit}, so it is left out of {counted(len(beyond), 'grid point')}")


def _candidates(config: TheoryConfig, source: Source) -> Iterator[Record]:
    sensitive = source.sensitive_named(config.sensitive)
    origin = {"data": source.name, "data_hash": source.population_digest, "sensitive": sensitive}
    Ks = class_counts(config.K, source)
    possible = [K for K in Ks if source.most_K >= K]
    rows = {}
    # The largest population is the first to pass a limit. The others' sizes matter only to `--n all`.
    for K in reversed(possible if None in config.n else possible[-1:]):
        rows[K], features = source.population(K, sensitive)[0].shape
        check_population(rows[K], features, K)
    for K, L in product(Ks, sorted(set(config.L))):
        sizes = dict.fromkeys(n or rows.get(K) for n in config.n)
        for n, name, B, phi in product(sizes, *map(dict.fromkeys, (config.classes, config.B, config.phi))):
            yield origin | {"class": name, "B": B, "phi": phi, "K": K, "L": L, "n": n}


class PopulationCache:
    """One population, and the work that its grid points share. No result depends on what is kept."""

    def __init__(self, population: Population, seed: int, device: torch.device) -> None:
        self.population, self.seed, self.device = population, seed, device
        self.sampler = lru_cache(maxsize=1)(lambda L, n: Sampler(population, L, n, seed))
        self.complexity = lru_cache(maxsize=1)(self._complexity)
        room = max(1, _VALUES_KEPT // (population.rows * (3 * population.K + 3 + len(population.spectrum))))
        self.function_class = lru_cache(maxsize=room)(self._function_class)
        self.problem = lru_cache(maxsize=max(room, 10))(self._problem)
        self.own_risk = lru_cache(maxsize=max(room, 10))(self._own_risk)
        # These do not depend on φ, which changes fastest in a grid.
        self._own_errors: dict[tuple, dict[str, Errors]] = {}

    def measure(self, point: Record, tick: Callable[[], None] = lambda: None) -> Record:
        name, B, phi, L, n, repeats = itemgetter("class", "B", "phi", "L", "n", "repeats")(point)
        problem, sampler = self.problem(name, B, phi), self.sampler(L, n)
        own_risks, others = point.get("own_risks", {}), dict[str, Errors | None]()
        shared = name, B, L, n, repeats
        self._own_errors = {shared: (own_errors := self._own_errors.get(shared, {}))}
        for method in point.get("others", ()):
            if method not in own_risks:
                others[method] = measure_other(problem, sampler, repeats, method)
                continue
            if method not in own_errors and n <= most_rows(method, self.population.K):
                risk = self.own_risk(name, B, method, tuple(own_risks[method]["params"].items()))
                own_errors[method] = measure_own_risk(risk, sampler, repeats, tick)
            others[method] = own_errors.get(method)
        complexity, bounds = self.complexity(name, B, L, n), list(point.get("own_bounds", ()))
        return Point(problem, sampler, complexity, repeats, point["delta"], others, bounds, tick).record()

    def _function_class(self, name: str, B: float) -> FunctionClass:
        if name in REGISTERED_CLASSES:
            return ModuleClass(name, self.population, B, self.seed)
        return FunctionClass(name, self.population.x, B, self.device)

    def _own_risk(self, name: str, B: float, method: str, params: tuple) -> OwnRisk:
        space = self.function_class(name, B).space(self.population, self.seed)
        return OwnRisk(method_named(method), dict(params), self.population, space)

    def _complexity(self, name: str, B: float, L: int, n: int) -> Complexity:
        return measure_complexity(self.function_class(name, B), self.sampler(L, n))

    def _problem(self, name: str, B: float, phi: str) -> Problem:
        kind = problem_type(name, phi)
        assert kind is not None, "the plan skips these"
        return kind(
            self.population, self.function_class(name, B), phi, derived_seed(self.seed, self.population.K)
        )


class TheoryExperiment:
    """Measures the points of `cllbench theory`. Those that follow one another share their cache."""

    def __init__(self, sources: dict[str, Source], device: torch.device) -> None:
        self.sources, self.device = sources, device
        self._cache = lru_cache(maxsize=1)(self._build)

    def measure(self, point: Record, tick: Callable[[], None]) -> Record:
        return self._cache(*itemgetter("data_hash", "sensitive", "K", "seed")(point)).measure(point, tick)

    def _build(self, digest: str, sensitive: str, K: int, seed: int) -> PopulationCache:
        source = self.sources[digest]
        population = build_population(*source.population(K, sensitive), K)
        # From the raw rows, so that encoders meet the same samples.
        return PopulationCache(population, derived_seed(source.raw_digest, sensitive, seed), self.device)
