"""One split on the device, and the only place where its labels are handed to the trainer."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

import torch

from cllbench.data.splits import Split
from cllbench.labels import ConcealedLabels
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture
from cllbench.training.checkpoint import Checkpoint
from cllbench.training.selection import Judge, Trial
from cllbench.training.trainer import Recipe, train_stack


class LoadedSplit:
    def __init__(self, split: Split, device: torch.device, bayes_accuracy: float | None = None) -> None:
        self.split, self.bayes_accuracy = split, bayes_accuracy
        self.training, self.validation, self.test = (torch.from_numpy(p.features).to(device) for p in split)
        self.training_labels = cache(split.training.concealed)
        self.test_labels = cache(split.test.concealed)

    @cached_property
    def input_norms(self) -> dict[str, float]:
        squares = torch.linalg.vector_norm(self.training, dim=1).double().square() + 1
        return {"input_norm_max": float(squares.max().sqrt()), "input_norm_rms": float(squares.mean().sqrt())}

    def train(
        self,
        trainings: Sequence[tuple[str, str, int]],
        architecture: Architecture,
        recipe: Recipe,
        seed: int,
        select: str = "caught",
        *,
        checkpoint: Checkpoint | None = None,
        keep_finished: bool = False,
        on_epoch: Callable[[int], None] = lambda epochs_done: None,
    ) -> list[list[Trial]]:
        """For each (method, φ, L), one trial a rate. The test rows are only monitored."""

        @cache
        def validation_labels(L: int) -> ConcealedLabels:
            labels = self.split.validation.concealed(L)
            return labels if select == "caught" else ConcealedLabels(labels.answers, K=labels.K, L=L)

        return train_stack(
            architecture,
            [METHODS[method].member(self.training_labels(L), phi) for method, phi, L in trainings],
            self.training,
            Judge(self.validation, [validation_labels(L) for *_, L in trainings]),
            recipe,
            seed,
            monitor=Judge(self.test, [self.test_labels(self.split.test.K)]),
            checkpoint=checkpoint,
            keep_finished=keep_finished,
            on_epoch=on_epoch,
        )
