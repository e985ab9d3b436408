"""Scores of class probabilities against true classes, where the last class is the sensitive one."""

import numpy as np

_BINS = 15


def classification_scores(
    predicted: np.ndarray, probabilities: np.ndarray, y: np.ndarray
) -> dict[str, float | None]:
    """Score (n,) predictions and (n, K+1) probabilities against `y`. An undefined score is None."""
    K, right = probabilities.shape[1] - 1, predicted == y
    sizes, is_sensitive = np.bincount(y), y == K
    named_or_true = np.count_nonzero(is_sensitive) + np.count_nonzero(predicted == K)
    return {
        "accuracy": share(right),
        "balanced_accuracy": float((np.bincount(y, right)[sizes > 0] / sizes[sizes > 0]).mean()),
        "sensitive_recall": share(right[is_sensitive]),
        "sensitive_precision": share(right[predicted == K]),
        "sensitive_f1": 2 * np.count_nonzero(right & is_sensitive) / named_or_true if named_or_true else None,
        "sensitive_auc": _area_under_roc(probabilities[is_sensitive, K], probabilities[~is_sensitive, K]),
        "sensitive_ap": average_precision(probabilities[:, K], is_sensitive),
        "calibration_error": calibration_error(probabilities.max(1), right),
    }


def share(flags: np.ndarray) -> float | None:
    return np.count_nonzero(flags) / len(flags) if len(flags) else None


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """Return the expected calibration error of Guo et al. (2017), in 15 bins of equal width."""
    bins = np.digitize(confidences, np.arange(1, _BINS) / _BINS, right=True)
    return float(np.abs(np.bincount(bins, confidences - right)).sum() / len(right))


def average_precision(scores: np.ndarray, positives: np.ndarray) -> float | None:
    """Return the mean, over the positives, of the precision among the rows that score at least as high."""
    if not positives.any():
        return None
    theirs = np.sort(scores[positives])
    found, flagged = (len(rows) - rows.searchsorted(theirs) for rows in (theirs, np.sort(scores)))
    return float((found / flagged).mean())


def _area_under_roc(positives: np.ndarray, negatives: np.ndarray) -> float | None:
    """Return the chance that a positive outscores a negative, with ties as half."""
    if not len(positives) or not len(negatives):
        return None
    ordered = np.sort(negatives)
    below, not_above = ordered.searchsorted(positives, "left"), ordered.searchsorted(positives, "right")
    return float((below + not_above).mean() / (2 * len(negatives)))
