"""One split on the device, and the only place where its labels are handed to the trainer."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial

import torch

from cllbench.data.splits import Part, Split
from cllbench.grid.learner import Concealment, Learner
from cllbench.labels import ConcealedLabels, unchecked_labels
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture
from cllbench.recipe import Recipe
from cllbench.training.checkpoint import Checkpoint
from cllbench.training.selection import Evaluator, Trial
from cllbench.training.trainer import train_stack


class LoadedSplit:
    def __init__(self, split: Split, device: torch.device, bayes_accuracy: float | None = None) -> None:
        self.split, self.bayes_accuracy = split, bayes_accuracy
        self.training, self.validation, self.test = (torch.from_numpy(p.features).to(device) for p in split)
        self.training_labels = cache(partial(_labels, split.training))
        self.test_labels = cache(partial(_labels, split.test))

    @cached_property
    def input_norms(self) -> dict[str, float]:
        squares = torch.linalg.vector_norm(self.training, dim=1).double().square() + 1
        return {"input_norm_max": float(squares.max().sqrt()), "input_norm_rms": float(squares.mean().sqrt())}

    def train(
        self,
        learners: Sequence[Learner],
        architecture: Architecture,
        recipe: Recipe,
        seed: int,
        select: str = "caught",
        *,
        checkpoint: Checkpoint | None = None,
        keep_finished: bool = False,
        on_epoch: Callable[[int], None] = lambda epochs_done: None,
    ) -> list[list[Trial]]:
        """For each learner, one trial a rate. The test rows are only monitored."""

        @cache
        def validation_labels(concealment: Concealment) -> ConcealedLabels:
            labels = _labels(self.split.validation, concealment)
            return labels if select == "caught" else unchecked_labels(labels.answers, None, labels.design)

        return train_stack(
            architecture,
            [METHODS[method].member(self.training_labels(how), phi) for method, phi, how in learners],
            self.training,
            Evaluator(self.validation, [validation_labels(learner.concealment) for learner in learners]),
            recipe,
            seed,
            monitor=Evaluator(self.test, [self.test_labels(Concealment.none(self.split.test.K))]),
            checkpoint=checkpoint,
            keep_finished=keep_finished,
            on_epoch=on_epoch,
        )


def _labels(part: Part, concealment: Concealment) -> ConcealedLabels:
    design, told = concealment
    labels = part.concealed(design)
    return labels if told else unchecked_labels(labels.answers, labels.shown, design.without_errors())
