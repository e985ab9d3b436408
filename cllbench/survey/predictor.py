"""A trained network with its scaling: plain arrays, evaluated in NumPy."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import log_expit, softmax

from cllbench.data.scaling import Scaling

# How scores become probabilities: each inverts the minimiser of a family of losses.
Link = Literal["softmax", "logistic", "simplex"]

_VALUES_AT_ONCE = 1 << 22


class Layer(NamedTuple):
    weight: np.ndarray  # (outputs, inputs)
    bias: np.ndarray  # (outputs,)


@dataclass(frozen=True, eq=False)
class Predictor:
    scaling: Scaling
    layers: tuple[Layer, ...]  # with a ReLU between each two
    link: Link

    def scores(self, features: np.ndarray) -> np.ndarray:
        """(n, K+1), from unscaled features. In float64, so that no row's class depends on the others."""
        step = max(1, _VALUES_AT_ONCE // max(max(layer.weight.shape) for layer in self.layers))
        blocks = []
        for start in range(0, len(features), step):
            values = self.scaling.apply(features[start : start + step]).astype(np.float64)
            for index, (weight, bias) in enumerate(self.layers):
                values = (np.maximum(values, 0) if index else values) @ weight.T + bias
            blocks.append(values)
        return np.concatenate(blocks)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.link == "simplex":  # the square loss is least at f = 2p − 1
            return nearest_probabilities((scores + 1) / 2)
        return softmax(log_expit(scores) if self.link == "logistic" else scores, axis=1)


def nearest_probabilities(values: np.ndarray) -> np.ndarray:
    """Each row's Euclidean projection onto the simplex, which keeps the order of its entries."""
    values = values - values.max(1, keepdims=True)
    excess = np.cumsum(-np.sort(-values, axis=1), axis=1) - 1
    shift = (excess / np.arange(1, values.shape[1] + 1)).max(1, keepdims=True)
    return np.maximum(values - shift, 0)
