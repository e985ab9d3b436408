"""`cl-guided` on counts: a pilot from some of the n rows, and label vectors on the others."""

import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from theory.population import Population
from theory.sampling import Sample, Sampler

# Of the Gaussian prior on the pilot's weights.
_PILOT_VARIANCE = 100.0
_PILOT_STEPS = 25


def pilot_rows(n: int) -> int:
    """A pilot soon stops improving, so its share of the rows falls as n grows."""
    return min(n // 2, math.isqrt(1000 * n))


def guided_weights(sampler: Sampler, index: int) -> np.ndarray:
    generator, population, L = sampler.generator("guided", index), sampler.population, int(sampler.design.L)
    first, rest = (
        sampler.draw(n, generator) for n in (pilot_rows(sampler.n), sampler.n - pilot_rows(sampler.n))
    )
    pilot = fit_pilot(population, first, shown_counts(population, first, L, generator))
    return vector_weights(rest, shown_counts(population, rest, L, generator), pilot)


def vector_weights(sample: Sample, shown: np.ndarray, pilot: np.ndarray) -> np.ndarray:
    """The row weights of the mean label vector. `shown` and `pilot` are (K, rows)."""
    added = pilot * (sample.answered + sample.none - sample.rho * shown) / sample.sizes[-1]
    own, sensitive = sample.unbiased()
    return np.vstack([own, sensitive - added.sum(0), added])


def shown_counts(
    population: Population, sample: Sample, L: int, generator: np.random.Generator
) -> np.ndarray:
    """(K, rows): how many of a row's draws were shown each label, given which of them were answered.

    The answers settle whether the row's own label was shown. The other labels are then offered in turn, and a
    set with r places left among m labels takes the next with probability r/m.
    """
    y, K = population.y, population.K
    # How many of each row's sets have 0..L places left.
    waiting = np.zeros((L + 1, population.rows), dtype=np.int64)
    waiting[L - 1], waiting[L] = sample.answered, sample.none
    labels_left, shown = K - (y < K), np.zeros((K, population.rows), dtype=np.int64)
    for label in range(K):
        other = y != label
        chances = other * np.arange(1, L + 1)[:, None] / labels_left.clip(min=1)
        taken = generator.binomial(waiting[1:], chances.clip(max=1))
        waiting[1:] -= taken
        waiting[:-1] += taken
        shown[label] = np.where(other, taken.sum(0), sample.answered)
        labels_left -= other
    return shown


def fit_pilot(population: Population, sample: Sample, shown: np.ndarray) -> np.ndarray:
    """(K, rows): the harmless classes' probabilities under a softmax regression.

    Each shown label counts as one question with a yes or a no. At L = 1 that is the exact likelihood. A pilot
    need not be good to be unbiased, so the search stops early.
    """
    K, draws = population.K, max(sample.sizes[-1], 1)
    used = sample.answered + sample.none > 0
    yes = (np.arange(K)[:, None] == population.y[used]) * sample.answered[used]
    yes, no = (np.vstack([part, np.zeros(used.sum())]) / draws for part in (yes, shown[:, used] - yes))
    ridge = 1 / (_PILOT_VARIANCE * draws)
    # The search runs on weights scaled by a guess at the objective's curvature.
    scale = (0.1 * population.spectrum / (sample.rho * (K + 1)) + ridge) ** -0.5
    x = population.x[used]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        w = flat.reshape(K + 1, -1) * scale
        p = softmax(w @ x.T, axis=0).clip(1e-12, 1 - 1e-12)
        value = ridge * (w * w).sum() / 2 - (yes * np.log(p) + no * np.log(1 - p)).sum()
        pull = yes - no * p / (1 - p)
        return value, (((p * pull.sum(0) - pull) @ x + ridge * w) * scale).ravel()

    start = np.zeros((K + 1) * len(scale))
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": _PILOT_STEPS})
    return softmax(found.x.reshape(K + 1, -1) * scale @ population.x.T, axis=0)[:K]
