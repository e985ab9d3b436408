"""The estimators beside the paper's two: the corrected risks, label vectors with a pilot, and true labels."""

import math

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import softmax

from cllbench.losses.weights import UNBIASED
from cllbench.methods.registry import method_named
from theory.claims import EXACT
from theory.classes.base import Fit, Problem, doubt_from
from theory.methods import GUIDED, SUPERVISED, first_loss
from theory.population import Population, Sample, Sampler

# Not 0, so that a tie among the minimisers of P goes to a small N.
_LEAST_SHARE = 1e-6
_MOST_FITS = 30
_MOST_ESTIMATED_FITS = 5
# Of the Gaussian prior on the pilot's weights.
_PILOT_VARIANCE = 100.0
_PILOT_STEPS = 25


def fit_other(problem: Problem, sampler: Sampler, index: int, method: str) -> Fit:
    sample, n = sampler.sample(index), sampler.n
    if method == GUIDED:
        return problem.fit(guided_weights(sampler, index), n)
    if method == SUPERVISED:
        return problem.fit(sample.true_labels(), n)
    weighting, correction = first_loss(method_named(method)).options
    weights = sample.row_weights(sample.estimator("cl" if weighting is UNBIASED else "cl-released"))
    return fit_corrected(problem, weights, n, correction.value)


def fit_corrected(problem: Problem, weights: np.ndarray, n: int, factor: float = 0.0) -> Fit:
    """Minimise P + max(N, factor·N), which is the largest P + θ·N over θ in [factor, 1].

    The least P + θ·N is a lower bound for every θ, and is concave in θ with slope N. So the search is for the
    θ whose minimiser has N = 0. Where P + θ·N is convex the duality gap then closes.
    """
    tried: dict[float, tuple[Fit, float, float]] = {}

    def slope(share: float) -> float:
        if share not in tried:
            fit = problem.fit(weights * np.array([[1], [share]]), n)
            P, N = (weights * problem.losses(fit.outputs())).sum(1)
            tried[share] = fit, P + max(N, factor * N), N
        return tried[share][2]

    least = factor or _LEAST_SHARE
    if slope(1.0) < 0 < slope(least):
        fits = _MOST_FITS if problem.error_kind == EXACT else _MOST_ESTIMATED_FITS
        brentq(slope, least, 1.0, xtol=1e-14, maxiter=fits, disp=False)
    gaps = {share: max(N, factor * N) - share * N for share, (_, _, N) in tried.items()}
    share = min(tried, key=lambda share: (tried[share][1], gaps[share]))
    fit = tried[share][0]
    return fit._replace(gap=fit.gap + gaps[share], doubt=fit.doubt + doubt_from(gaps[share], fit.error))


def pilot_rows(n: int) -> int:
    """Return how many rows train the pilot. It soon stops improving, so its share falls as n grows."""
    return min(n // 2, math.isqrt(1000 * n))


def guided_weights(sampler: Sampler, index: int) -> np.ndarray:
    generator, population, L = sampler.generator("guided", index), sampler.population, int(sampler.design.L)
    first = sampler.draw(pilot_rows(sampler.n), generator)
    rest = sampler.draw(sampler.n - pilot_rows(sampler.n), generator)
    pilot = fit_pilot(population, first, shown_counts(population, first, L, generator))
    return vector_weights(rest, shown_counts(population, rest, L, generator), pilot)


def vector_weights(sample: Sample, shown: np.ndarray, pilot: np.ndarray) -> np.ndarray:
    """Return the row weights of the mean label vector. `shown` and `pilot` are (K, rows)."""
    added = pilot * (sample.answered + sample.none - sample.rho * shown) / sample.sizes[-1]
    true_class, sensitive = sample.unbiased()
    return np.vstack([true_class, sensitive - added.sum(0), added])


def shown_counts(
    population: Population, sample: Sample, L: int, generator: np.random.Generator
) -> np.ndarray:
    """Draw how many of a row's draws were shown each label, (K, rows), given which of them were answered.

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
    """Fit a softmax regression, and return the harmless classes' probabilities as (K, rows).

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
