"""Training boosted trees on the likelihood of the responses."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.special import softmax

from cllbench.identity import derived_seed
from cllbench.mechanism.labels import error_terms, recorded_arrays
from cllbench.methods.objective import Member
from cllbench.models.registry import Architecture
from cllbench.models.trees import lightgbm, tree_inputs
from cllbench.training.callbacks import Scores, epoch_scores
from cllbench.training.recipe import Recipe
from cllbench.training.selection import HeldOut, TemperatureSearch, Trial

_ROUNDS_PER_EPOCH = 10
# Training stops after this many epochs that do not beat the best.
_PATIENCE = 5
_SETTINGS = {
    "objective": "none",
    "extra_trees": True,
    "feature_fraction_bynode": 0.5,
    "min_data_in_leaf": 10,
    "min_data_per_group": 10,
    "lambda_l2": 2.0,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def boost(
    architecture: Architecture,
    members: Sequence[Member],
    validation: Sequence[HeldOut],
    recipe: Recipe,
    monitor: Sequence[HeldOut] | None,
    on_epoch: Callable[[int], None],
    on_scores: Callable[[int, list[list[Scores]]], None] | None,
) -> list[list[Trial]]:
    """Do what `train_stack` does, for trees of `architecture.width` leaves and unscaled features."""
    watching: Sequence[HeldOut | None] = monitor or [None for _ in members]
    cells = [
        [_Boosting(architecture, member, held, watched, recipe, rate) for rate in recipe.rates]
        for member, held, watched in zip(members, validation, watching, strict=True)
    ]
    for epoch in range(1, recipe.epochs + 1):
        scores = [[trial.run_epoch() for trial in trials] for trials in cells]
        on_epoch(epoch)
        if on_scores:
            on_scores(epoch, scores)
    return [[trial.finished() for trial in trials] for trials in cells]


def gradient_and_curvature(
    scores: np.ndarray, weights: np.ndarray, shown_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Differentiate −ln Σ_j w_j·p_j. A response holds about L/K of what a label does, and so curves less."""
    prior = softmax(scores, axis=1)
    with np.errstate(divide="ignore"):
        posterior = softmax(scores + np.log(weights), axis=1)
    return prior - posterior, prior * (1 - prior) * shown_share


class _Boosting:
    """One trial. Once it has stopped, its curves keep their last values."""

    def __init__(
        self,
        architecture: Architecture,
        member: Member,
        validation: HeldOut,
        monitor: HeldOut | None,
        recipe: Recipe,
        rate: float,
    ) -> None:
        def inputs(features: torch.Tensor) -> np.ndarray:
            return tree_inputs(features.numpy(), architecture.categories)

        library, design, self._rate = lightgbm(), member.labels.design, rate
        settings = _SETTINGS | {
            "num_class": architecture.outputs,
            "num_leaves": architecture.width,
            "learning_rate": rate,
            "seed": derived_seed("trees", member.seed) % 2**31,
            "num_threads": torch.get_num_threads(),
            # Otherwise a table with too few rows for any split would be an error.
            "feature_pre_filter": False,
        }
        codes = list(range(len(architecture.categories)))
        rows = library.Dataset(inputs(member.features), categorical_feature=codes, params=settings)
        self._booster = library.Booster(settings, rows)
        self._weights = design.likelihoods(*recorded_arrays(member.labels))
        self._shown_share = design.shown_share
        held = {"validation_error": validation} | ({"monitored_error": monitor} if monitor else {})
        self._held = {name: (inputs(rows.features), rows.labels) for name, rows in held.items()}
        self._scores = {
            name: np.zeros((len(rows.labels), architecture.outputs)) for name, rows in held.items()
        }
        self._temperatures = TemperatureSearch([validation.labels], 1, torch.device("cpu"))
        self._criterion = "validation_loss" if recipe.select == "likelihood" else "validation_error"
        self._curves: dict[str, list[float]] = defaultdict(list)
        self._latest: dict[str, float] = {}
        self._best_epoch = self._best_rounds = 0

    def run_epoch(self) -> Scores:
        values = self._curves[self._criterion]
        if len(values) < self._best_epoch + _PATIENCE:
            self._grow()
            if not values or self._latest[self._criterion] < values[self._best_epoch - 1]:
                self._best_epoch, self._best_rounds = len(values) + 1, self._booster.current_iteration()
        for name, value in self._latest.items():
            self._curves[name].append(value)
        return epoch_scores({name: [value] for name, value in self._latest.items()})

    def finished(self) -> Trial:
        text = self._booster.model_to_string(self._best_rounds).encode()
        weights = {"trees": torch.frombuffer(bytearray(text), dtype=torch.uint8)}
        diverged = not np.isfinite(self._curves["objective"]).all()
        return Trial(self._rate, self._best_epoch, weights, dict(self._curves), diverged)

    def _grow(self) -> None:
        start = self._booster.current_iteration()
        for count in range(1, _ROUNDS_PER_EPOCH + 1):
            self._booster.update(fobj=partial(self._objective, record=count == _ROUNDS_PER_EPOCH))
        for name, (rows, labels) in self._held.items():
            # A round in which no tree can split adds nothing.
            if self._booster.current_iteration() > start:
                self._scores[name] += self._booster.predict(rows, start, raw_score=True, num_threads=1)
            self._latest[name] = float(error_terms(self._scores[name].argmax(1), labels).mean())
        if self._criterion == "validation_loss":
            outputs = torch.from_numpy(self._scores["validation_error"].T).float().contiguous()
            self._latest["validation_loss"] = float(self._temperatures(outputs[None, None])[0])

    def _objective(self, scores: np.ndarray, _: object, *, record: bool) -> tuple[np.ndarray, np.ndarray]:
        """LightGBM needs only the derivatives, so the value is computed just once an epoch, for the curve."""
        if record:
            likelihoods = (softmax(scores, axis=1) * self._weights).sum(1)
            self._latest["objective"] = float(-np.log(likelihoods.clip(min=np.finfo(float).tiny)).mean())
        return gradient_and_curvature(scores, self._weights, self._shown_share)
