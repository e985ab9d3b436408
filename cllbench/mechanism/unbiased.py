"""Unbiased estimates from responses: label vectors, and the terms of a misclassification rate.

Each public function is also a method of `Design`. docs/designs.md has the formulas.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from cllbench.mechanism.design import Design


def answer_weights(design: "Design") -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the terms of the answer's label vector: t_j = weights[j]·1{answer = j} − offsets[j]."""
    weights = tuple(inverse / design.truthful_rate for inverse in design.inverse_chances())
    offsets = tuple(design.careless * chance / design.truthful_rate for chance in design.guess_chances())
    return weights, offsets


def label_vectors(
    design: "Design", answers: np.ndarray, shown: np.ndarray | None, pilot: Any = None
) -> np.ndarray:
    """Return (n, K+1) vectors whose mean, given the class, is one-hot. A pilot needs the shown sets."""
    guess = 0.0 if pilot is None else pilot[:, : design.K]
    harmless = guess + _corrections(design, np.arange(design.K)[None], answers, shown, guess)
    return np.column_stack([harmless, 1 - harmless.sum(1)])


def error_terms(
    design: "Design", predicted: np.ndarray, answers: np.ndarray, shown: np.ndarray | None
) -> np.ndarray:
    """Return unbiased estimates of 1{the prediction is wrong}, for (n, m) or (1, m) predictions.

    Each is 1 less the prediction's entry of a label vector whose pilot, if there are shown sets, is the
    prediction itself. Only that entry is worked out.
    """
    pilot, inverse = float(shown is not None), np.array(design.inverse_chances())
    as_harmless = 1 - pilot - _corrections(design, np.minimum(predicted, design.K - 1), answers, shown, pilot)
    # The sum of the harmless entries, on which such a pilot is 0.
    weights, offsets = answer_weights(design)
    as_sensitive = np.append(weights, 0)[answers]
    if shown is None:
        as_sensitive -= sum(offsets)
    elif design.careless:
        guess = design.careless / design.options(shown.sum(1)) / design.truthful_rate
        as_sensitive -= guess * np.einsum("ij,j->i", shown, inverse)
    return np.where(predicted == design.K, as_sensitive[:, None], as_harmless)


def _corrections(
    design: "Design", labels: np.ndarray, answers: np.ndarray, shown: np.ndarray | None, pilot: Any
) -> np.ndarray:
    """Return what each row's response adds to the pilot, in the given harmless entries of its vector."""
    named = answers[:, None] == labels
    if shown is None:
        weights, offsets = map(np.array, answer_weights(design))
        return named * weights[labels] - offsets[labels]
    observed = (named - design.careless / design.options(shown.sum(1, keepdims=True))) / design.truthful_rate
    was_shown = np.take_along_axis(shown, labels, axis=1)
    return was_shown * np.array(design.inverse_chances())[labels] * (observed - pilot)


def error_range(design: "Design", *, with_shown: bool) -> tuple[float, float]:
    """Return an interval that holds every possible error term."""
    weights, offsets = map(np.array, answer_weights(design))
    if not with_shown:
        as_sensitive = np.array([0, weights.max()]) - offsets.sum()
        ends = [*as_sensitive, (1 - weights + offsets).min(), 1 + offsets.max()]
        return float(min(ends)), float(max(ends))
    inverse, sizes = np.sort(design.inverse_chances())[::-1], np.array(design.sizes)
    guess = design.careless / design.options(sizes) / design.truthful_rate
    named = 1 / design.truthful_rate - guess
    as_harmless = inverse[0] * np.array([1 - named, 1 + guess])
    # Least after "none" to the rarest labels; greatest where the rarest is named among the commonest.
    commonest = np.append(0, inverse[::-1].cumsum())[sizes - 1]
    as_sensitive = [-guess * inverse.cumsum()[sizes - 1], inverse[0] * named - guess * commonest]
    return float(min(0, np.min([as_harmless, as_sensitive]))), float(np.max([as_harmless, as_sensitive]))


def largest_error_variance(design: "Design", error: float) -> float:
    """Bound an error term's variance up to the rate `error`, for uniform, truthful answers alone.

    It is reached by a model that errs only by predicting the sensitive class.
    """
    worst = min(error, 0.5)
    return design.rho - 1 + worst * (1 - worst)
