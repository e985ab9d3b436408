"""The estimators beside the paper's two: the corrected risk, label vectors with a pilot, and true labels."""

import numpy as np
from scipy.optimize import brentq

from theory.classes.base import Fit, Problem
from theory.guided import guided_weights
from theory.names import EXACT
from theory.sampling import Sampler

# Not 0, so that a tie among the minimisers of P goes to a small N.
_LEAST_SHARE = 1e-6
_MOST_FITS = 30
_MOST_ESTIMATED_FITS = 5


def fit_other(problem: Problem, sampler: Sampler, index: int, method: str) -> Fit:
    sample, n = sampler.sample(index), sampler.n
    if method == "cl-relu":
        return fit_corrected(problem, sample.unbiased(), n)
    if method == "cl-guided":
        return problem.fit(guided_weights(sampler, index), n)
    copies = sample.answered + sample.none
    return problem.fit(np.stack([copies / n, np.zeros(len(copies))]), n)


def fit_corrected(problem: Problem, weights: np.ndarray, n: int) -> Fit:
    """The minimiser of P + max(0, N), which is the largest P + θ·N over θ in [0, 1].

    The least P + θ·N is a lower bound for every θ, and is concave in θ with slope N. So the search is for the
    θ whose minimiser has N = 0. Where P and P + N are convex the duality gap then closes.
    """
    tried: dict[float, tuple[Fit, float, float]] = {}

    def slope(share: float) -> float:
        if share not in tried:
            fit = problem.fit(weights * np.array([[1], [share]]), n)
            P, N = (weights * problem.losses(fit.outputs())).sum(1)
            tried[share] = fit, P, N
        return tried[share][2]

    if slope(1.0) < 0 < slope(_LEAST_SHARE):
        fits = _MOST_FITS if problem.error_kind == EXACT else _MOST_ESTIMATED_FITS
        brentq(slope, _LEAST_SHARE, 1.0, xtol=1e-14, maxiter=fits, disp=False)
    gaps = {share: max(N, 0) - share * N for share, (_, _, N) in tried.items()}
    share = min(tried, key=lambda share: (tried[share][1] + max(tried[share][2], 0), gaps[share]))
    fit = tried[share][0]
    return fit._replace(gap=fit.gap + gaps[share])
