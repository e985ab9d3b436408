"""What each cell trains on. This is the only place where a split's labels are handed to the trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any, NamedTuple

import torch

from cllbench.data.datasets.sources import Source
from cllbench.data.datasets.splits import Part, Split, Task
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import ConcealedLabels, unchecked_labels
from cllbench.methods.params import Params
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture
from cllbench.models.tuned import with_places
from cllbench.study.columns import non_default_axes
from cllbench.study.store import Record
from cllbench.training.recipe import Recipe
from cllbench.training.selection import HeldOut, Trial
from cllbench.training.trainer import train_stack

_DESIGN_COLUMNS = ("K", "L", "spread", "skew", "evasive", "careless")


class Concealment(NamedTuple):
    """How labels are drawn, and whether whoever uses them knows the error rates and the shown sets."""

    design: Design
    told: bool = True
    recorded: bool = True
    # Whether rows answer by their true class even where --respondent-label gives them another.
    by_true_class: bool = False

    @classmethod
    def of_cell(cls, cell: Record) -> "Concealment":
        design, unusual = _design(*(cell[name] for name in _DESIGN_COLUMNS)), non_default_axes(cell)
        return cls(design, told="told" not in unusual, recorded="recorded" not in unusual)

    @classmethod
    def none(cls, K: int) -> "Concealment":
        """With every label shown and no error, the answers are the true labels."""
        return cls(Design(K, K), by_true_class=True)


class TrainingSetup(NamedTuple):
    """A method, and the rows and labels that it learns from. Cells with equal ones share their trials."""

    method: str
    phi: str
    concealment: Concealment
    seed: int = 0

    @classmethod
    def of_cell(cls, cell: Record) -> "TrainingSetup":
        sees_truth = METHODS[cell["method"]].needs == "true labels"
        concealment = Concealment.none(cell["K"]) if sees_truth else Concealment.of_cell(cell)
        return cls(cell["method"], cell["phi"], concealment, cell["seed"])


@lru_cache(maxsize=1024)
def _design(*values: float) -> Design:
    return Design.of_cell(dict(zip(_DESIGN_COLUMNS, values, strict=True)))


class LoadedSplit:
    def __init__(
        self,
        split: Split,
        device: torch.device,
        bayes_accuracy: float | None = None,
        *,
        fine_tune: bool = False,
    ) -> None:
        def inputs(part: Part) -> torch.Tensor:
            features = torch.from_numpy(part.features).to(device)
            return with_places(features, part.rows) if fine_tune else features

        self.split, self.bayes_accuracy = split, bayes_accuracy
        self.tunable = split.training.tunable if fine_tune else None
        self.training, self.validation, self.test = map(inputs, split)
        self.training_labels = cache(partial(_labels, split.training))
        self.test_labels = cache(partial(_labels, split.test))
        self.validation_labels = cache(partial(_validation_labels, split.validation))

    def held_out(self, concealment: Concealment, select: str) -> HeldOut:
        return HeldOut(self.validation, self.validation_labels(concealment, select))

    @cached_property
    def input_norms(self) -> dict[str, float]:
        features = torch.from_numpy(self.split.training.features)
        squares = torch.linalg.vector_norm(features, dim=1).double().square() + 1
        return {"input_norm_max": float(squares.max().sqrt()), "input_norm_rms": float(squares.mean().sqrt())}


def train_setups(
    splits: Mapping[int, LoadedSplit],
    setups: Sequence[TrainingSetup],
    architecture: Architecture,
    recipe: Recipe,
    *,
    params: Params | None = None,
    **options: Any,
) -> list[list[Trial]]:
    """Train each setup, with one trial a rate. `splits` is by seed, and `options` are `train_stack`'s.

    The test rows are at most monitored.
    """
    members, validation, test = [], [], []
    for method, phi, concealment, seed in setups:
        rows = splits[seed]
        labels, black_and_white = rows.training_labels(concealment), rows.split.training.black_and_white
        members.append(METHODS[method].member(rows.training, labels, phi, seed, params, black_and_white))
        validation.append(rows.held_out(concealment, recipe.select))
        if recipe.oracle:
            test.append(HeldOut(rows.test, rows.test_labels(Concealment.none(architecture.outputs - 1))))
    architecture = replace(architecture, tunable=splits[setups[0].seed].tunable)
    return train_stack(architecture, members, validation, recipe, monitor=test or None, **options)


def _labels(part: Part, concealment: Concealment) -> ConcealedLabels:
    design, told, recorded, by_true_class = concealment
    labels = (replace(part, respondent_y=None) if by_true_class else part).concealed(design)
    shown = labels.shown if recorded else None
    return unchecked_labels(labels.answers, shown, design if told else design.without_errors())


def _validation_labels(part: Part, concealment: Concealment, select: str) -> ConcealedLabels:
    labels = _labels(part, concealment)
    return unchecked_labels(labels.answers, None if select == "answers" else labels.shown, labels.design)


def task_of(cell: Record) -> Task:
    return Task(cell["K"], cell["sensitive"], cell["prior"], cell["validation"], cell["thin"])


def architecture_of(cell: Record, source: Source) -> Architecture:
    """Return the widest of the architectures that a cell searches."""
    shape = source.image_shape or (source.feature_count(cell["K"]),)
    widest = cell["widths"] and cell["widths"][-1]
    sizes = cell["K"] + 1, widest, cell["depth"], cell["layers"]
    return Architecture(cell["model"], shape, *sizes, categories=source.category_spans)
