"""A cross-fitted pilot: each row's class probabilities, from a model that never saw its response."""

from collections.abc import Callable

import numpy as np

from cllbench.identity import derived_seed
from cllbench.mechanism.labels import ConcealedLabels
from cllbench.survey.fitting import fit_predictor
from cllbench.survey.options import FitOptions

FOLDS = 5

# A rough pilot gives most of the gain, so both are shorter than `fit`. The default method's neighbour graph
# repays its time where a label has few answers.
_MANY_ANSWERS = 500
_WITH_FEW = FitOptions(epochs=30, lr=(0.01,), validation_fraction=0.1, device="cpu")
_WITH_MANY = FitOptions(method="likelihood", epochs=6, lr=(0.01,), validation_fraction=0.1, device="cpu")


def cross_fitted(
    features: np.ndarray,
    labels: ConcealedLabels,
    seed: int,
    progress: Callable[[float], None] = lambda share_done: None,
) -> np.ndarray:
    """Return (n, K+1) probabilities, for labels with shown sets."""
    folds = np.random.default_rng(derived_seed("pilot", seed)).permutation(len(labels)) % FOLDS
    pilot = np.empty((len(labels), labels.K + 1))
    for fold in range(FOLDS):
        unseen, others = folds == fold, labels[folds != fold]
        has_many = np.count_nonzero(others.answers < labels.K) >= _MANY_ANSWERS * labels.K
        predictor = fit_predictor(
            features[~unseen], others, _WITH_MANY if has_many else _WITH_FEW, seed
        ).predictor
        pilot[unseen] = predictor.probabilities(predictor.scores(features[unseen]))
        progress((fold + 1) / FOLDS)
    return pilot
