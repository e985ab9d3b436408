"""Lemma 2 and Theorem 3 on samples: how far each estimate lies from the truth, and how far it may.

Each interval is a concentration bound of level 1 − δ around the estimate's own mean. So an estimate whose
interval misses the truth more often than δ is biased.
"""

import math
from typing import NamedTuple

import numpy as np

from theory.population import Sampler, group_weights

SAMPLES = 100
_REGIONS = 4
_ROUNDING = 1e-12


class Intervals(NamedTuple):
    """Estimates and their intervals, with one entry for each sample."""

    truth: np.ndarray
    estimate: np.ndarray
    half_width: np.ndarray

    @property
    def distance(self) -> np.ndarray:
        return np.abs(self.estimate - self.truth)


def bernstein(variance: np.ndarray, width: np.ndarray | float, n: float, delta: float) -> np.ndarray:
    """Return Bernstein's two-sided half-width for a mean of n terms that lie in an interval of that width."""
    tau = math.log(2 / delta)
    return np.sqrt(2 * np.maximum(variance, 0) * tau / n) + 2 * width * tau / (3 * n) + _ROUNDING


def lemma2(sampler: Sampler, delta: float) -> tuple[Intervals, Intervals]:
    """Estimate P(y = i, x ∈ A) for each class i and quartile A of the first principal axis, and P(y = cl).

    The intervals of the first hold for all cells at once. It gives each sample's worst miss as a share of
    that cell's interval, times the widest interval, so that samples can be compared.
    """
    population, rho, n = sampler.population, sampler.rho, sampler.n
    y, K, rows = population.y, population.K, population.rows
    # The constant feature is an axis too, and it would not tell rows apart.
    axis = population.x[:, population.x.var(0).argmax()]
    region = np.argsort(np.argsort(axis, kind="stable")) * _REGIONS // rows
    cell = region * (K + 1) + y

    def by_cell(counts: np.ndarray) -> np.ndarray:
        return np.bincount(cell, counts, minlength=_REGIONS * (K + 1)).reshape(_REGIONS, K + 1)

    truth = by_cell(np.full(rows, 1 / rows))
    second_moment = rho * truth
    second_moment[:, K] = truth[:, K] + (rho - 1) * truth[:, :K].sum(1)
    half_width = bernstein(second_moment - truth**2, rho, n, delta / truth.size)
    worst, shares = [], []
    for sample in map(sampler.sample, range(SAMPLES)):
        answered, none = by_cell(sample.answered / n), by_cell(sample.none / n).sum(1)
        estimate = rho * answered
        estimate[:, K] = rho * none - (rho - 1) * (none + answered.sum(1))
        worst.append((np.abs(estimate - truth) / half_width).max())
        shares.append(estimate[:, K].sum())
    share = truth[:, K].sum()
    share_width = bernstein(second_moment[:, K].sum() - share**2, rho, n, delta)
    overall = Intervals(np.full(SAMPLES, share), np.array(shares), np.full(SAMPLES, share_width))
    widest = np.full(SAMPLES, half_width.max())
    return Intervals(np.zeros(SAMPLES), np.array(worst) * widest, widest), overall


def theorem3(sampler: Sampler, losses: np.ndarray, method: str, delta: float) -> Intervals:
    """Return the method's estimate of R(f), for the fixed f whose ℓ(f, y) and ℓ(f, cl) are `losses`."""
    samples, rho, risk = [sampler.sample(index) for index in range(SAMPLES)], sampler.rho, losses[0].mean()
    estimate = np.array([(sample.row_weights(sample.estimator(method)) * losses).sum() for sample in samples])
    if method == "cl":
        terms = np.stack([rho * losses[0] + (1 - rho) * losses[1], losses[1]])
        chances = np.stack([sampler.limit.answered, sampler.limit.none])
        variance = (chances * terms**2).sum() - (chances * terms).sum() ** 2
        half_width = np.full(SAMPLES, bernstein(variance, np.ptp(terms), sampler.n, delta))
    else:
        # Hoeffding's inequality for each group, given its size.
        widths = group_weights(rho) * np.ptp(losses, axis=1)[[0, 1, 1]]
        sizes = np.array([sample.sizes for sample in samples])
        each = widths * np.sqrt(math.log(6 / delta) / (2 * sizes.clip(min=1)))
        half_width = np.where(sizes > 0, each, np.inf).sum(1) + _ROUNDING
    return Intervals(np.full(SAMPLES, risk), estimate, half_width)
