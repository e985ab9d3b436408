"""Splits on the device, and the only place where their labels are handed to the trainer."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial

import torch

from cllbench.data.splits import Part, Split
from cllbench.grid.learner import Concealment, Learner
from cllbench.labels import ConcealedLabels, unchecked_labels
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture
from cllbench.params import Params
from cllbench.recipe import Recipe
from cllbench.training.checkpoint import Checkpoint
from cllbench.training.selection import HeldOut, Trial
from cllbench.training.trainer import train_stack


class LoadedSplit:
    def __init__(self, split: Split, device: torch.device, bayes_accuracy: float | None = None) -> None:
        self.split, self.bayes_accuracy = split, bayes_accuracy
        self.training, self.validation, self.test = (torch.from_numpy(p.features).to(device) for p in split)
        self.training_labels = cache(partial(_labels, split.training))
        self.test_labels = cache(partial(_labels, split.test))
        self.validation_labels = cache(partial(_validation_labels, split.validation))

    @cached_property
    def input_norms(self) -> dict[str, float]:
        squares = torch.linalg.vector_norm(self.training, dim=1).double().square() + 1
        return {"input_norm_max": float(squares.max().sqrt()), "input_norm_rms": float(squares.mean().sqrt())}


def train_learners(
    splits: Mapping[int, LoadedSplit],
    learners: Sequence[Learner],
    architecture: Architecture,
    recipe: Recipe,
    *,
    params: Params | None = None,
    checkpoint: Checkpoint | None = None,
    keep_finished: bool = False,
    on_epoch: Callable[[int], None] = lambda epochs_done: None,
) -> list[list[Trial]]:
    """For each learner, one trial a rate. `splits` is by seed. The test rows are only monitored."""
    truth = Concealment.none(architecture.outputs - 1)
    return train_stack(
        architecture,
        [
            METHODS[method].member(
                splits[seed].training, splits[seed].training_labels(how), phi, seed, params
            )
            for method, phi, how, seed in learners
        ],
        [
            HeldOut(splits[seed].validation, splits[seed].validation_labels(how, recipe.select))
            for *_, how, seed in learners
        ],
        recipe,
        monitor=[HeldOut(splits[seed].test, splits[seed].test_labels(truth)) for *_, seed in learners],
        checkpoint=checkpoint,
        keep_finished=keep_finished,
        on_epoch=on_epoch,
    )


def _labels(part: Part, concealment: Concealment) -> ConcealedLabels:
    design, told = concealment
    labels = part.concealed(design)
    return labels if told else unchecked_labels(labels.answers, labels.shown, design.without_errors())


def _validation_labels(part: Part, concealment: Concealment, select: str) -> ConcealedLabels:
    labels = _labels(part, concealment)
    return unchecked_labels(labels.answers, None if select == "answers" else labels.shown, labels.design)
