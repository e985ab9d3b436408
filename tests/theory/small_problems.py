"""Populations and plain references that the theory's tests share."""

from functools import cache

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from cllbench.data.datasets.sources import open_source
from theory.bounds.suprema import SupremumDraws
from theory.claims import EXACT
from theory.measure import identities
from theory.measure.experiment import PopulationCache
from theory.population import build_population

CPU = torch.device("cpu")
OFFSET_POINTS = [(1, 100), (1, 10**4), (3, 10**12)]
PAIRED_POINTS = [(1, 10**3), (1, 10**4), (1, 10**6)]
_CLOSE_POINTS = [*OFFSET_POINTS, *PAIRED_POINTS, (3, 10**6)]
PHI = {
    "square": lambda z: (1 - z) ** 2,
    "logistic": lambda z: np.logaddexp(0, -z),
    "hinge": lambda z: np.maximum(0, 1 - z),
    "sigmoid": lambda z: 1 / (1 + np.exp(z)),
}


@cache
def small_setup(rows=12, features=2, K=2):
    y = np.arange(rows) % (K + 1)
    x = np.random.default_rng(0).normal(size=(rows, features)) + y[:, None]
    return PopulationCache(build_population(x, y, K), 0, CPU)


@cache
def digits_setup():
    return PopulationCache(build_population(*open_source("digits").population(9, "9"), 9), 0, CPU)


@cache
def digits_point(L, n, name="linear", B=5.0):
    """A point pays only for the repeats and the draws that some test reads closely."""
    repeats = 100 if (L, n) in _CLOSE_POINTS or name == "table" else 25
    point = {"class": name, "B": B, "phi": "square", "L": L, "n": n, "repeats": repeats, "delta": 0.05}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("theory.measure.steps.SAMPLES", 2)
        if (L, n) not in OFFSET_POINTS and name == "linear":
            patch.setattr(identities, "SAMPLES", 2)
            undrawn = SupremumDraws("offset", np.ones(2), EXACT, 0.05)
            patch.setattr("theory.measure.point.measure_offset", lambda *_: undrawn)
        if (L, n) not in PAIRED_POINTS:
            patch.setattr("theory.classes.linear.LinearSquare.has_paired_bound", False)
            patch.setattr(
                "theory.measure.point.Point._cost_checks", lambda *_: [{"claim": "", "mean": 0, "q95": 0}]
            )
        return digits_setup().measure(point)


def check_of(record, claim, **which):
    (found,) = (c for c in record["checks"] if c["claim"] == claim and which.items() <= c.items())
    return found | {"delta": 0.05}


def least_on_balls(function, B):
    """The 3 x 3 weights that minimise `function`, with each column's norm at most B."""
    inside = {"type": "ineq", "fun": lambda w: B**2 - (w.reshape(3, 3) ** 2).sum(0)}
    options = {"ftol": 1e-15, "maxiter": 1000}
    found = minimize(lambda w: function(w.reshape(3, 3)), np.zeros(9), constraints=inside, options=options)
    return found.x.reshape(3, 3)


def loss(outputs, labels, phi):
    """The one-vs-rest loss of each row, from its definition."""
    signs = np.where(np.arange(outputs.shape[-1]) == np.asarray(labels)[..., None], 1, -1)
    return PHI[phi](signs * outputs).mean(-1)


def charged(outputs, y, weights, phi):
    """Σ weights·(ℓ(f, y), ℓ(f, cl), ℓ(f, 0), ...), where `outputs` is (..., rows, K+1)."""
    labels = [y, outputs.shape[-1] - 1, *range(len(weights) - 2)]
    return sum(loss(outputs, label, phi) @ line for label, line in zip(labels, weights, strict=True))


def objective(outputs, y, sample, method, phi):
    """P + N or the group means, written out on the drawn rows. `outputs` is (..., rows, K+1)."""
    K, rho = outputs.shape[-1] - 1, sample.rho
    answered, none = (np.repeat(np.arange(len(y)), counts) for counts in (sample.answered, sample.none))
    own, as_cl = loss(outputs, y, phi).T, loss(outputs, K, phi).T
    if method == "cl":
        total = (rho * own + (1 - rho) * as_cl)[answered].sum(0) + as_cl[none].sum(0)
        return total.T / (len(answered) + len(none))
    every = np.concatenate([answered, none])
    return (rho * own[answered].mean(0) + rho * as_cl[none].mean(0) - (rho - 1) * as_cl[every].mean(0)).T
