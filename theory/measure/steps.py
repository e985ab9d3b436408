"""The levels that the steps of the paper's proof reach, on the way from the error to Theorem 5."""

import numpy as np

from theory.bounds.theorem5 import Bounds
from theory.claims import GROUPS
from theory.classes.base import Problem
from theory.population import Sampler, group_weights, true_weights

# How many samples measure the steps, whose suprema vary little from one to the next.
SAMPLES = 10


def measure_steps(
    problem: Problem,
    sampler: Sampler,
    bounds: Bounds,
    deviations: np.ndarray,
    sizes: np.ndarray,
    estimate: np.ndarray,
    upper: np.ndarray,
) -> dict[str, float]:
    """Return a level for each of `PROOF_STEPS`, from each repeat's groups and the groups' complexities."""
    uniform, symmetrised = [], []
    for index in range(min(len(sizes), SAMPLES)):
        sample = sampler.sample(index)
        uniform.append(np.abs(problem.extremes(true_weights(problem.population) - sample.unbiased())).max())
        signs = sample.signed(sampler.generator("symmetrisation", index))
        # Signs and their negatives are equally likely, so half the range has the mean of the supremum.
        ranges = [np.ptp(problem.extremes(signs.row_weights(sample.group_mean(group)))) for group in GROUPS]
        symmetrised.append(sum(ranges) / 2)
    printed = 4 * bounds.lipschitz
    levels = {
        "uniform": 2 * np.mean(uniform),
        "groups": 2 * deviations.sum(1).mean(),
        "symmetrised": 4 * np.mean(symmetrised),
        "contracted": printed * group_weights(sampler.rho) @ estimate,
        "unweighted": printed * estimate.sum(),
        "norm": printed * upper.sum(),
        "deviation": bounds.theorem5(upper, sizes).mean(),
    }
    return {step: float(level) for step, level in levels.items()}
