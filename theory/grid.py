"""From settings to the grid points that can exist, each with the key of its content."""

from collections.abc import Iterable, Iterator
from itertools import product

from cllbench.data.sources import Source
from cllbench.identity import content_key
from cllbench.study.planning import Planner, class_counts, obstacle
from cllbench.study.store import Record
from theory.classes import problem_type
from theory.config import TheoryConfig, check_population
from theory.names import OTHER_METHODS
from theory.own_bounds import OWN_BOUNDS

# Raise this when a change alters any measured figure, so that stored points are computed again.
VERSION = 2


def plan_points(config: TheoryConfig, sources: Iterable[Source]) -> Planner:
    """The points to measure, in an order that lets them share work."""
    planner = Planner(config)
    listed = list(dict.fromkeys([*config.method, *(bound.method for bound in OWN_BOUNDS.values())]))
    # A price in rows is against true labels.
    wanted = {*listed, "supervised"} if set(listed) & set(OTHER_METHODS) else set()
    for source in sources:
        for point in _candidates(config, source):
            kind = problem_type(point["class"], point["phi"])
            if reason := obstacle(point, source):
                planner.skip(point, reason)
            elif kind is None:
                planner.skip(point, f"linear has no exact solver for {point['phi']} phi")
            else:
                point |= {
                    "repeats": config.repeats or kind.default_repeats,
                    "delta": config.delta,
                    "seed": config.seed,
                    "others": [method for method in OTHER_METHODS if method in wanted],
                    "own_bounds": {name: bound.version for name, bound in OWN_BOUNDS.items()},
                }
                planner.add(
                    content_key("theory", VERSION, point | {"data": None}),
                    point | {"listed": listed, "encoder": source.encoder_label},
                )
    planner.finish()
    return planner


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
