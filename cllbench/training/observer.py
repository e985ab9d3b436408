"""The observer of an audit: a calibrated net that knows the true labels of the training rows."""

from typing import NamedTuple

import numpy as np
import torch

from cllbench.data.datasets.sources import Source
from cllbench.data.datasets.splits import Part, Task
from cllbench.devices import computing_on
from cllbench.errors import InputError
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import unchecked_labels
from cllbench.methods.registry import SUPERVISED
from cllbench.models.registry import Architecture
from cllbench.training.recipe import DEFAULT_WIDTH, Recipe
from cllbench.training.search import SearchStep, calibrate, search, search_choices
from cllbench.training.selection import HeldOut, Trial, best_trial
from cllbench.training.trainer import train_stack

# The recipe is fixed, so that a quick grid does not understate a leak. Large data sets need fewer epochs.
_ROWS_SEEN = 1_000_000
_FEWEST_EPOCHS = 15


class ObserverProbabilities(NamedTuple):
    """The observer's (rows, K+1) probabilities."""

    validation: np.ndarray
    test: np.ndarray


def observe(source: Source, task: Task, seed: int, device: torch.device) -> ObserverProbabilities:
    """Train on all of a split's training rows, and select and calibrate on its validation rows."""
    # The leak is that of a population with the task's own sensitive share.
    task = task._replace(thin=None)
    n = source.all_rows(task)
    split = source.split(task, n, seed)
    training, validation = (_with_true_labels(part, device) for part in split[:2])
    architecture = Architecture("mlp", (training.features.shape[1],), task.K + 1, DEFAULT_WIDTH)
    recipe = Recipe(epochs=min(Recipe.epochs, max(_FEWEST_EPOCHS, _ROWS_SEEN // n)))
    choices = search_choices([DEFAULT_WIDTH], [recipe.weight_decay], {})

    def train(step: SearchStep) -> list[list[Trial]]:
        member = SUPERVISED.member(training.features, training.labels, seed=seed)
        return train_stack(step.architecture, [member], [validation], step.recipe)

    with computing_on(device, deterministic=False, one_thread=True):
        best = best_trial(search(architecture, recipe, choices, len(recipe.rates), train)[0])
        if best is None:
            raise InputError(f"the audit's observer diverged on {source.name}")
        outputs_of, (temperature,) = calibrate(architecture, recipe, [best], [seed], [validation])
        outputs = (outputs_of([torch.from_numpy(part.features).to(device)])[0] for part in split[1:])
        return ObserverProbabilities(
            *((rows.T.double() / temperature).softmax(1).cpu().numpy() for rows in outputs)
        )


def _with_true_labels(part: Part, device: torch.device) -> HeldOut:
    labels = unchecked_labels(part.y, None, Design(part.K, part.K))
    return HeldOut(torch.from_numpy(part.features).to(device), labels)
