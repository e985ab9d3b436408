"""From settings to the grid points that can exist, each with the key of its content."""

from collections.abc import Iterable, Iterator
from itertools import product

from cllbench.data.sources import Source
from cllbench.errors import InputError
from cllbench.grid.store import Record
from cllbench.identity import content_key
from theory.classes import problem_type
from theory.config import TheoryConfig, check_population

# Raise this when a change alters any measured figure, so that stored points are computed again.
VERSION = 1


def plan_points(config: TheoryConfig, sources: Iterable[Source]) -> tuple[list[Record], list[Record]]:
    """The points to measure, in an order that lets them share work, and the skipped ones with reasons."""
    points, skipped = {}, []
    for source in sources:
        for point in _candidates(config, source):
            kind = problem_type(point["class"], point["phi"])
            if reason := _obstacle(point, source):
                skipped.append(point | {"reason": reason})
            elif kind is None:
                skipped.append(point | {"reason": f"linear has no exact solver for {point['phi']} phi"})
            else:
                point |= {
                    "repeats": config.repeats or kind.default_repeats,
                    "delta": config.delta,
                    "seed": config.seed,
                }
                key = content_key("theory", VERSION, point | {"data": None})
                points[key] = {"key": key, **point}
    if not points:
        raise InputError(f"no grid point can exist: {'; '.join(list({p['reason']: 0 for p in skipped})[:3])}")
    return list(points.values()), skipped


def _candidates(config: TheoryConfig, source: Source) -> Iterator[Record]:
    sensitive = source.sensitive_named(config.sensitive)
    origin = {"data": source.name, "data_hash": source.digest, "sensitive": sensitive}
    Ks = sorted({K or source.all_K for K in config.K})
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


def _obstacle(point: Record, source: Source) -> str | None:
    if point["K"] > source.most_K:
        return f"K = {point['K']}, but {source.name} has only {source.most_K} insensitive classes"
    if point["L"] > point["K"]:
        return f"L = {point['L']} is outside 1..K = 1..{point['K']}"
    return None
