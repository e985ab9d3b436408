"""One cell's rows: the task that they pose, and their training, validation and test parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cllbench.data.features.encoding import Encoder, Tunable
from cllbench.data.features.scaling import Scaling, ScalingRule
from cllbench.identity import derived_seed
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import ConcealedLabels, simulate


class Task(NamedTuple):
    """The sensitive class and the first K others; `prior` is the sensitive share, if not the data's own."""

    K: int
    sensitive: str
    prior: float | None = None
    # The validation rows: their number or, below 1, their share of those and the training rows together.
    # None takes the source's usual number, whatever n is.
    validation: float | None = None
    # "train" if the test rows keep the data's own share.
    thin: str | None = None

    @property
    def as_tested(self) -> "Task":
        return self._replace(prior=None) if self.thin == "train" else self

    def validation_rows(self, n: int, usual: int) -> int:
        if self.validation is None or self.validation >= 1:
            return int(self.validation or usual)
        return max(1, round(n * self.validation / (1 - self.validation)))


@dataclass(frozen=True, eq=False)
class Part:
    features: np.ndarray
    y: np.ndarray
    K: int
    seed: int
    # What gave the features, and each row's place in the data as it was read.
    scaling: Scaling
    rows: np.ndarray
    encoder: Encoder | None = None
    # The class that each row answers by, where that is not its true one.
    respondent_y: np.ndarray | None = None
    # Only a training part has these: the features of a black image and a white one, if its rows are images;
    # and what fine-tuning needs, if that was asked for.
    black_and_white: np.ndarray | None = None
    tunable: Tunable | None = None

    def first(self, count: int) -> "Part":
        """Return the first rows, which answer by their true class."""
        cut = {name: getattr(self, name)[:count] for name in ("features", "y", "rows")}
        return replace(self, respondent_y=None, **cut)

    def concealed(self, design: Design) -> ConcealedLabels:
        return simulate(self.y if self.respondent_y is None else self.respondent_y, design, self.seed)


class Split(NamedTuple):
    training: Part
    validation: Part
    test: Part


def scaled_split(
    parts: Sequence[tuple[np.ndarray, ...]],
    rule: ScalingRule,
    *,
    K: int,
    seed: int,
    encoder: Encoder | None = None,
    image_shape: tuple[int, ...] | None = None,
) -> Split:
    """Build a split from the (features, y, rows) of the training, validation and test rows."""
    scaling = rule.fit(parts[0][0])
    training, validation, test = (
        Part(scaling.apply(features), y, K, derived_seed(seed, "shown", name), scaling, rows, encoder)
        for name, (features, y, rows) in zip(Split._fields, parts, strict=True)
    )
    if image_shape:
        training = replace(training, black_and_white=scaling.black_and_white(parts[0][0], image_shape))
    return Split(training, validation, test)
