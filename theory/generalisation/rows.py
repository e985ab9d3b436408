"""What the nets see of a cell: inputs whose form owes nothing to its rows, and their concealed labels."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cllbench.data.scaling import Scaling
from cllbench.labels import ConcealedLabels

COMPONENTS = 64
# The input that carries a bias, beside components whose mean squared norm is 1.
_CONSTANT = 0.3


class Inputs:
    """Principal components of `other`: unlabelled rows that no bound counts, so a prior may use them."""

    def __init__(self, other: np.ndarray, *, pixels: bool, blocks: tuple[int, ...] = ()) -> None:
        # Imported here, so that `cllbench theory` need not wait for it.
        from sklearn.utils.extmath import randomized_svd

        self._scaling = Scaling.judged(other, pixels=pixels, blocks=blocks)
        other = self._scaling.apply(other)
        self._axes = randomized_svd(other, min(COMPONENTS, *other.shape), random_state=0)[2].T
        squares = np.square(other @ self._axes).sum(1)
        unit = math.sqrt(squares.mean()) or 1.0
        self._axes /= unit
        self._radius = math.sqrt(squares.max()) / unit or 1.0
        self.largest_norm = math.hypot(self._radius, _CONSTANT)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """A row is shortened if it lies further out than all of `other`, so its norm is bounded."""
        x = self._scaling.apply(features) @ self._axes
        x *= self._radius / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), self._radius)
        return np.column_stack([x, np.full(len(x), _CONSTANT)])


@dataclass(frozen=True, eq=False)
class Answered:
    """Rows with their concealed labels. All but `x` are (rows, K+1)."""

    x: Tensor
    # 1 where the answer shows that predicting the class would be wrong.
    caught: Tensor
    # ln P(answer | class, shown set).
    log_likelihoods: Tensor
    # The paper's label vectors, on which the one-vs-rest loss is P + N.
    vectors: Tensor

    @classmethod
    def of(cls, x: np.ndarray, labels: ConcealedLabels, device: torch.device) -> Self:
        design, answers, shown = labels.design, labels.answers, labels.shown
        caught = design.error_terms(np.arange(design.K + 1)[None], answers, shown) > 0
        log_likelihoods = torch.from_numpy(design.likelihoods(answers, shown)).log()
        parts = x, caught, log_likelihoods, design.label_vectors(answers, None)
        return cls(*(torch.as_tensor(part, dtype=torch.float32, device=device) for part in parts))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice) -> "Answered":
        return Answered(*(part[rows] for part in vars(self).values()))
