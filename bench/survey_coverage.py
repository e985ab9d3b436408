"""Simulate surveys, and count how often each interval covers and each planned row count delivers.

    python bench/survey_coverage.py [--surveys 2000] [--seed 0]

Prints two Markdown tables. Exits with status 1 if any share is under 94%.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cllbench import ConcealedLabels, conceal, plan
from cllbench.mechanism.certificate import error_certificate
from cllbench.mechanism.waves import Waves
from cllbench.survey.estimates import Sample
from cllbench.survey.intervals import Estimate

DELTA = 0.05
PRECISION = 0.05
LEAST_ACCEPTED = 0.94


class World(NamedTuple):
    """A population, and a model that is wrong on exactly `error` of it."""

    K: int
    L: int
    share: float
    error: float
    # Erring only towards the sensitive class makes the estimate from answers alone vary most.
    errs_towards_sensitive: bool = False

    @property
    def priors(self) -> np.ndarray:
        return np.append(np.full(self.K, (1 - self.share) / self.K), self.share)

    def survey(self, n: int, random: np.random.Generator) -> tuple[np.ndarray, ConcealedLabels]:
        """The model's predictions for n respondents, and what those respondents answer."""
        y = random.choice(self.K + 1, n, p=self.priors)
        if self.errs_towards_sensitive:
            predicted = np.where(random.random(n) < self.error / (1 - self.share), self.K, y)
        else:
            other = (y + random.integers(1, self.K + 1, n)) % (self.K + 1)
            predicted = np.where(random.random(n) < self.error, other, y)
        return predicted, conceal(y, K=self.K, L=self.L, seed=int(random.integers(2**63)))


COVERED = [
    (World(9, 1, 0.1, 0.1), 360),
    (World(9, 1, 0.1, 0.2, True), 5000),
    (World(9, 3, 0.02, 0.02), 1000),
    (World(4, 2, 0.3, 0.5), 100),
    (World(4, 4, 0.1, 0.3, True), 2000),
    (World(25, 5, 0.04, 0.3), 3000),
]
PLANNED = [
    World(9, 1, 0.1, 0.2, True),
    World(9, 3, 0.1, 0.2, True),
    World(9, 9, 0.1, 0.2, True),
    World(4, 2, 0.3, 0.5, True),
    World(4, 3, 0.02, 0.05),
]


def without_shown(labels: ConcealedLabels) -> ConcealedLabels:
    return ConcealedLabels(labels.answers, K=labels.K, L=labels.L)


def class_shares(labels: ConcealedLabels) -> list[Estimate]:
    return list(map(Estimate, *Sample.of(Waves.of(labels)).shares(DELTA).clipped()))


def coverage(world: World, n: int, surveys: int, random: np.random.Generator) -> list[float]:
    """Of the error's interval with and without shown sets, the sensitive share's, and the worst other's."""
    truths = [world.error, world.error, *world.priors]
    covered = np.zeros(len(truths))
    for _ in range(surveys):
        predicted, labels = world.survey(n, random)
        certificates = [error_certificate(predicted, kept, DELTA) for kept in (labels, without_shown(labels))]
        intervals = [*certificates, *class_shares(labels)]
        covered += [i.lower <= truth <= i.upper for i, truth in zip(intervals, truths, strict=True)]
    rates = covered / surveys
    return [rates[0], rates[1], rates[-1], rates[2:-1].min()]


def delivery(world: World, surveys: int, random: np.random.Generator) -> Iterator[tuple[int, float]]:
    """Each planned row count, and the share of such surveys whose interval is as narrow as promised."""

    def share(predicted: np.ndarray, labels: ConcealedLabels) -> tuple[float, float, float]:
        return class_shares(labels)[-1]

    def error(predicted: np.ndarray, labels: ConcealedLabels) -> tuple[float, float, float]:
        certificate = error_certificate(predicted, labels, DELTA)
        return certificate.error, certificate.lower, certificate.upper

    rows = next(plan(world.priors, PRECISION, L=world.L, error=world.error, delta=DELTA).itertuples())
    for n, interval in (
        (rows.rows_for_share, share),
        (rows.rows_to_certify, error),
        (
            rows.rows_to_certify_without_shown,
            lambda predicted, labels: error(predicted, without_shown(labels)),
        ),
    ):
        estimate, lower, upper = np.array([interval(*world.survey(n, random)) for _ in range(surveys)]).T
        yield n, float(np.mean(np.maximum(upper - estimate, estimate - lower) <= PRECISION))


def main() -> int:
    parser = argparse.ArgumentParser(description="Coverage and precision over simulated surveys.")
    parser.add_argument("--surveys", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random, measured = np.random.default_rng(arguments.seed), []

    def show(*cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    def described(world: World) -> list[object]:
        return [world.K, world.L, f"{world.share:.0%}", f"{world.error:.0%}"]

    headings = ["K", "L", "sensitive", "error"]
    show(*headings, "rows", "error, with shown", "error, without", "sensitive share", "worst other share")
    show(*["--:"] * 9)
    for world, n in COVERED:
        rates = coverage(world, n, arguments.surveys, random)
        measured += rates
        show(*described(world), f"{n:,}", *(f"{rate:.2%}" for rate in rates))
    print()
    show(*headings, "sensitive share", "error, with shown", "error, without")
    show(*["--:"] * 7)
    for world in PLANNED:
        delivered = list(delivery(world, arguments.surveys, random))
        measured += [rate for _, rate in delivered]
        show(*described(world), *(f"{rate:.2%} ({n:,})" for n, rate in delivered))
    return int(min(measured) < LEAST_ACCEPTED)


if __name__ == "__main__":
    sys.exit(main())
