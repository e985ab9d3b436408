"""Judging a model's predicted classes by the answers."""

from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd

from cllbench.errors import InputError
from cllbench.mechanism.certificate import error_certificate
from cllbench.mechanism.labels import ConcealedLabels, error_terms, label_vectors
from cllbench.survey.classes import Classes
from cllbench.survey.estimates import Sample
from cllbench.survey.intervals import Estimate


@dataclass(frozen=True, eq=False)
class Assessment:
    rows: int
    error: Estimate
    beats_constant: bool
    # Of the sensitive class. Recall is None if its estimated share is not above 0, and precision if it is
    # never predicted.
    recall: Estimate | None
    precision: Estimate | None
    # (true class, predicted class): unbiased shares of all rows.
    confusion: np.ndarray

    def frame(self) -> pd.DataFrame:
        found = {name: getattr(self, name) or [np.nan] * 3 for name in ("error", "recall", "precision")}
        frame = pd.DataFrame.from_dict(found, orient="index", columns=["estimate", "lower", "upper"])
        return frame.rename_axis("measure").reset_index().assign(n=self.rows)

    def confusion_frame(self, classes: Classes) -> pd.DataFrame:
        frame = pd.DataFrame(self.confusion.round(6), columns=[f"predicted_{name}" for name in classes.names])
        return pd.concat([pd.DataFrame({"class": classes.names}), frame], axis=1)


def assess(sample: Sample, predicted: np.ndarray, rows: np.ndarray, delta: float) -> Assessment:
    """Assess (n,) predictions on a mask's rows, which played no part in training or selection."""
    if leak := sample.waves[rows].leak_in_predictions(predicted[rows]):
        raise InputError(leak)
    weights, K = sample.sampling.weights * rows, sample.designs[0].K
    if not weights.any():
        raise InputError("every row that is left for the certificate has a weight of 0")
    guesses, flagged = predicted[:, None] == np.arange(K + 1), predicted == K

    def guided(labels: ConcealedLabels, part: np.ndarray) -> np.ndarray:
        return label_vectors(labels, None if labels.shown is None else guesses[part])

    vectors = sample.terms(guided)
    # The model must beat each class in turn, so that takes no correction for their number.
    gains = sample.mean(vectors.map(lambda t: t[guesses][:, None] - t), rows).interval(delta)
    found_and_missed = sample.mean(vectors.map(lambda t: t[:, K:] * np.c_[flagged, ~flagged]), rows)
    precision = None
    if weights[flagged].any():
        wrong = _error(sample, predicted, rows & flagged, delta)
        precision = Estimate(1 - wrong.value, 1 - wrong.upper, 1 - wrong.lower)
    return Assessment(
        int(np.count_nonzero(weights)),
        _error(sample, predicted, rows, delta),
        bool((gains.lower > 0).all()),
        found_and_missed.fraction_of_sum(delta),
        precision,
        np.array([np.bincount(predicted, weights * t, K + 1) for t in vectors.values.T]) / weights.sum(),
    )


def _error(sample: Sample, predicted: np.ndarray, rows: np.ndarray, delta: float) -> Estimate:
    if sample.is_simple:
        return Estimate(*astuple(error_certificate(predicted[rows], sample.waves[rows].pooled, delta)))
    terms = sample.terms(lambda labels, part: error_terms(predicted[part], labels)[:, None])
    # A good model is seldom caught, and the standard error of a small count is too often too small.
    return Estimate(
        *(float(part[0]) for part in sample.mean(terms, rows).interval(delta, np.hypot).clipped())
    )
