"""A plug-in with the data set of docs/findings.md in which one harmless class holds most rows."""

import numpy as np
from sklearn.datasets import load_digits

from cllbench import register_dataset


@register_dataset("merged-digits")
def merged_digits() -> tuple[np.ndarray, np.ndarray]:
    """Digits with 0 to 7 as one class of 80%, beside 8 and the sensitive 9."""
    digits = load_digits()
    return digits.images, np.maximum(digits.target, 7)
