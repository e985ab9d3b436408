"""How often the approximate intervals of a survey cover, in simulated populations whose truth is known.

    python bench/survey_intervals.py [--surveys 2000]

Prints two Markdown tables. An interval that is not finite is left out, and the last column says how often
that was. A joint test "covers" if it does not reject a true hypothesis.
"""

import argparse
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from cllbench import Design
from cllbench.errors import InputError
from cllbench.mechanism.waves import Waves
from cllbench.survey.certifying import assess
from cllbench.survey.estimates import Sample, impossible_share
from cllbench.survey.options import Rates
from cllbench.survey.regression import Fitting, joint_p_value, log_odds_ratios
from cllbench.survey.sampling import Sampling

DELTA, STRATA, ERROR = 0.05, 15, 0.1
INTERCEPT, SLOPE, GROUP_EFFECT = -2.2, 0.5, 0.7


class World(NamedTuple):
    n: int
    K: int = 3
    waves: tuple[int, ...] = (2,)  # each one's L
    careless: float | None = None  # if not None, a decoy measures it
    skipped: float = 0.0
    # Two clusters in each stratum, and weights that undo the oversampling of one group.
    complex: bool = False
    # If not 0, the smaller group is this many whole clusters.
    clusters_in_group: int = 0


WORLDS = {
    "simple random sample": World(3000),
    "weights, 15 strata of 2 clusters": World(6000, complex=True),
    "the same clusters, and one group is 9 of them": World(6000, complex=True, clusters_in_group=9),
    "the same clusters, and one group is 3 of them": World(6000, complex=True, clusters_in_group=3),
    "waves at L = 1 and 2": World(6000, waves=(1, 2)),
    "10% of none skipped": World(3000, skipped=0.1),
    "decoy, 10% careless": World(6000, careless=0.1),
    "decoy, 10% careless, K = 9, L = 3": World(20_000, 9, (3,), 0.1),
    "decoy, 1% careless, K = 9, L = 3, n = 1,000": World(1000, 9, (3,), 0.01),
    "decoy, waves, weights and clusters": World(12_000, waves=(1, 2), careless=0.1, complex=True),
}


def responses(
    world: World, sensitive: np.ndarray, sampling: dict[str, np.ndarray], random: np.random.Generator
) -> tuple[Sample, np.ndarray, np.ndarray]:
    """Ask people, written out plainly. Return the sample, who responded, and their classes."""
    n, K = world.n, world.K
    y = np.where(sensitive, K, random.integers(K, size=n))
    waves = random.integers(len(world.waves), size=n)
    sizes = np.array(world.waves)[waves]
    places = random.random((n, K)).argsort(1)
    shown = places < sizes[:, None]
    answers = np.where(np.pad(shown, ((0, 0), (0, 1)))[np.arange(n), y], y, K)
    guesses, picks = random.random(n) < (world.careless or 0), random.integers(sizes + 2)
    answers[guesses] = np.where(picks < sizes, (places == picks[:, None]).argmax(1), K)[guesses]
    kept = ~((answers == K) & (random.random(n) < world.skipped))
    decoys = None if world.careless is None else (guesses & (picks == sizes))[kept]
    designs = {str(wave): Design(K, L) for wave, L in enumerate(world.waves)}
    drawn = Sampling(kept.sum(), **{role: column[kept] for role, column in sampling.items()})
    sample = Sample.of(Waves(answers[kept], shown[kept], waves[kept], designs), drawn, decoys)
    return sample.assuming(Rates(skipped=world.skipped)), kept, y[kept]


def clustered(n: int, random: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the sampling columns, and a factor of mean 1 by which each row's cluster changes its chance."""
    clusters = np.arange(n) % (2 * STRATA)
    return {"strata": clusters // 2, "clusters": clusters}, random.uniform(0.6, 1.4, 2 * STRATA)[clusters]


def covers(estimate, truth: float, place=()) -> float:
    if estimate is None:
        return np.nan
    lower, upper = (np.asarray(end)[place] for end in estimate[1:])
    return float(lower <= truth <= upper) if np.isfinite(upper) else np.nan


def one_survey(world: World, random: np.random.Generator) -> dict[str, float]:
    n, K = world.n, world.K
    sampling, factors = clustered(n, random) if world.complex else ({}, 1.0)
    drawn = world.clusters_in_group / (2 * STRATA) or 0.3
    x, group = random.uniform(-1, 1, n), random.random(n) > (drawn if world.complex else 0.5)
    if world.clusters_in_group:
        group = (random.permutation(2 * STRATA) >= world.clusters_in_group)[sampling["clusters"]]
    elif world.complex:
        sampling["weights"] = np.where(group, drawn, 1 - drawn)
    sensitive = random.random(n) < factors * expit(INTERCEPT + SLOPE * x + GROUP_EFFECT * group)
    sample, kept, y = responses(world, sensitive, sampling, random)
    x, group, everyone = x[kept], group[kept], np.ones(len(y), bool)

    # The mean of a logistic curve over x has a closed form.
    ends = INTERCEPT + np.array([[0], [GROUP_EFFECT]]) + [-SLOPE, SLOPE]
    by_group = np.diff(np.logaddexp(0, ends))[:, 0] / (2 * SLOPE)
    share = by_group @ [drawn, 1 - drawn] if world.clusters_in_group else by_group.mean()
    found = {
        "share": covers(sample.shares(DELTA), share, K),
        "difference": covers(sample.difference(group, ~group).interval(DELTA), np.diff(by_group)[0], K),
    }
    covariates = np.column_stack([x, group, random.integers(4, size=(len(y), 1)) == np.arange(1, 4)])
    targets = sample.vectors.map(lambda vectors: vectors[:, -1:])
    for name, efficient in (("efficient", True), ("odds ratio", False)):
        logs = log_odds_ratios(covariates, targets, sample, everyone, Fitting(efficient))
        found[name] = covers(logs.interval(DELTA), GROUP_EFFECT, 1)
    p_value = joint_p_value(logs, np.arange(5) > 1, STRATA if world.complex else None)
    found["joint test"] = np.nan if np.isnan(p_value) else float(p_value >= DELTA)

    predicted = (y + (random.random(len(y)) < ERROR) * random.integers(1, K + 1, len(y))) % (K + 1)
    try:
        held_out = assess(sample, predicted, random.random(len(y)) < 0.2, DELTA)
    except InputError:  # a false alarm of the tests for leaks, which leaves these intervals out
        return found
    hits = share * (1 - ERROR)
    found["error"], found["recall"] = covers(held_out.error, ERROR), covers(held_out.recall, 1 - ERROR)
    found["precision"] = covers(held_out.precision, hits / (hits + (1 - share) * ERROR / K))
    if world.careless is not None:
        found["careless rate"] = covers(sample.careless_rates(DELTA), world.careless, 0)
    return found


def few_clusters(count: int, by_cluster: bool, random: np.random.Generator) -> dict[str, float]:
    """Regress on `count` covariates in 15 strata of 2 clusters, with each rule for small samples."""
    world = World(6000)
    sampling, factors = clustered(world.n, random)
    covariates = random.normal(size=(world.n, count))[sampling["clusters"] if by_cluster else slice(None)]
    slopes = np.resize([0.1, -0.1], count)
    sensitive = random.random(world.n) < factors * expit(-1.7 + covariates @ slopes)
    sample, everyone, _ = responses(world, sensitive, sampling, random)
    targets = sample.vectors.map(lambda vectors: vectors[:, -1:])
    plain, corrected = (
        log_odds_ratios(covariates, targets, sample, everyone, Fitting(correction=correction))
        for correction in (False, True)
    )
    rules = {"design's df": replace(plain, freedom=STRATA), "less the terms": plain, "corrected": corrected}
    found = {
        name: np.mean([covers(logs.interval(DELTA), slope, j) for j, slope in enumerate(slopes)])
        for name, logs in rules.items()
    }
    p_value = joint_p_value(replace(corrected, value=corrected.value - slopes), np.ones(count, bool), STRATA)
    return found | {"joint test of all": np.nan if np.isnan(p_value) else float(p_value >= DELTA)}


def false_stops(surveys: int, random: np.random.Generator) -> int:
    """Count the surveys that are called impossible, where nobody is sensitive and all else is right."""
    world = World(1000, careless=0.05)
    samples = (responses(world, np.zeros(world.n, bool), {}, random)[0] for _ in range(surveys))
    return sum(impossible_share(sample, "abcd") is not None for sample in samples)


def show(rows: dict[str, pd.DataFrame]) -> None:
    columns = list(dict.fromkeys(name for frame in rows.values() for name in frame))
    print(f"| | {' | '.join(columns)} | no interval, at most |\n|---|{'--:|' * (len(columns) + 1)}")
    for name, frame in rows.items():
        cells = [f"{frame[column].mean():.1%}" if column in frame else "" for column in columns]
        print(f"| {name} | {' | '.join(cells)} | {frame.isna().mean().max():.1%} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Coverage of a survey's approximate intervals.")
    parser.add_argument("--surveys", type=int, default=2000)
    surveys, random = range(parser.parse_args().surveys), np.random.default_rng(0)
    regressions = {"8 of clusters": (8, True), "3 of clusters": (3, True), "8 of people": (8, False)}
    show(
        {
            name: pd.DataFrame(few_clusters(*kind, random) for _ in surveys)
            for name, kind in regressions.items()
        }
    )
    show({name: pd.DataFrame(one_survey(world, random) for _ in surveys) for name, world in WORLDS.items()})
    print(f"{false_stops(len(surveys), random)} of {len(surveys):,} sound surveys were called impossible.")


if __name__ == "__main__":
    main()
