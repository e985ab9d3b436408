"""The guide model, whose cross-fitted probabilities narrow a survey's intervals."""

from collections.abc import Callable

import numpy as np

from cllbench.data.features.encoding import Encoder
from cllbench.identity import derived_seed
from cllbench.mechanism.labels import ConcealedLabels
from cllbench.models.registry import BOOSTED_RATES
from cllbench.training.fitting import fit_predictor
from cllbench.training.recipe import FitOptions

_FOLDS = 5
# A rough guide model gives most of the gain, so both are shorter than `fit`. The default method's neighbour
# graph repays its time where a label has few answers.
_MANY_ANSWERS = 500
_WITH_FEW = FitOptions(epochs=30, lr=(0.01,), validation_fraction=0.1, device="cpu")
_WITH_MANY = _WITH_FEW.model_copy(update={"method": "likelihood", "epochs": 6})
_WITH_TREES = _WITH_FEW.model_copy(update={"lr": BOOSTED_RATES})


def cross_fitted(
    features: np.ndarray,
    labels: ConcealedLabels,
    seed: int,
    progress: Callable[[float], None] = lambda share_done: None,
    model: str = "mlp",
    encoder: Encoder | None = None,
) -> np.ndarray:
    """Return the guide model's (n, K+1) probabilities. Each row's comes from a fit that did not see it."""
    folds = np.random.default_rng(derived_seed("pilot", seed)).permutation(len(labels)) % _FOLDS
    guide = np.empty((len(labels), labels.K + 1))
    for fold in range(_FOLDS):
        unseen, others = folds == fold, labels[folds != fold]
        has_many = np.count_nonzero(others.answers < labels.K) >= _MANY_ANSWERS * labels.K
        options = _WITH_TREES if model == "trees" else _WITH_MANY if has_many else _WITH_FEW
        options = options.model_copy(update={"model": (model,)})
        predictor = fit_predictor(features[~unseen], others, options, seed, encoder=encoder).predictor
        guide[unseen] = predictor.probabilities(predictor.scores(features[unseen]))
        progress((fold + 1) / _FOLDS)
    return guide
