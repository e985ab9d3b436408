"""One cell's rows: the task that they pose, and their training, validation and test parts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cllbench.data.scaling import Scaling
from cllbench.design import Design
from cllbench.identity import derived_seed
from cllbench.labels import ConcealedLabels, simulate


class Task(NamedTuple):
    """The sensitive class and the first K others; `prior` is the sensitive share, if not the data's own."""

    K: int
    sensitive: str
    prior: float | None = None


@dataclass(frozen=True, eq=False)
class Part:
    features: np.ndarray
    y: np.ndarray
    K: int
    seed: int

    def concealed(self, design: Design) -> ConcealedLabels:
        return simulate(self.y, design, self.seed)


class Split(NamedTuple):
    training: Part
    validation: Part
    test: Part


def scaled_split(parts: list[tuple[np.ndarray, np.ndarray]], *, K: int, seed: int, pixels: bool) -> Split:
    """From the (features, y) of the training, validation and test rows."""
    scaling = Scaling.fit(parts[0][0], pixels=pixels)
    return Split(
        *(
            Part(scaling.apply(features), y, K, derived_seed(seed, "shown", name))
            for name, (features, y) in zip(Split._fields, parts, strict=True)
        )
    )
