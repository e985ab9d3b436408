"""A plug-in with the made-up and altered data sets of the reference results."""

import itertools

import numpy as np
from sklearn.datasets import load_digits, make_friedman1

from cllbench import register_dataset


@register_dataset("merged-digits")
def merged_digits() -> tuple[np.ndarray, np.ndarray]:
    """Digits with 0 to 7 as one class of 80%, beside 8 and the sensitive 9."""
    digits = load_digits()
    return digits.images, np.maximum(digits.target, 7)


@register_dataset("skewed-digits")
def skewed_digits() -> tuple[np.ndarray, np.ndarray]:
    """Digits as a table, thinned so that 0 is about ten times as common as the sensitive 9."""
    features, labels = load_digits(return_X_y=True)
    kept = np.random.default_rng(0).random(len(labels)) < np.geomspace(1, 0.1, 10)[labels]
    return features[kept], labels[kept]


@register_dataset("friedman")
def friedman() -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first regression problem cut into five unequal bands: no clusters, five idle columns."""
    features, values = make_friedman1(5000, 10, noise=1, random_state=0)
    return features, np.digitize(values, np.quantile(values, [0.15, 0.4, 0.7, 0.9]))


@register_dataset("duplicates")
def duplicates() -> tuple[np.ndarray, np.ndarray]:
    """Four questions of three options, so 81 different rows in 5,000, and six noisy classes."""
    generator = np.random.default_rng(0)
    options, effects = generator.integers(0, 3, (5000, 4)), 1.3 * generator.normal(size=(4, 3, 6))
    logits = effects[np.arange(4), options].sum(1)
    return options.astype(float), (logits + generator.gumbel(size=logits.shape)).argmax(1)


@register_dataset("exact-softmax")
def exact_softmax() -> tuple[np.ndarray, np.ndarray]:
    """Five features from 0 to 2. Class j has 4^x_j rows at each point, so a linear softmax is true."""
    points = np.array(list(itertools.product(range(3), repeat=5)))
    copies = 4**points
    return np.repeat(points, copies.sum(1), axis=0), np.repeat(np.tile(range(5), len(points)), copies.ravel())
