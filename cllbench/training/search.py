"""From members to chosen, calibrated models: the one path that `run`, `fit` and the classifier take."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.methods.params import ParamGrid, Params, combinations
from cllbench.models.registry import Architecture, build_stack, model_named
from cllbench.models.stack import CellRows, Stack
from cllbench.models.trees import Trees
from cllbench.training.recipe import Recipe
from cllbench.training.selection import HeldOut, Trial, best_temperatures, best_trial
from cllbench.training.trainer import stack_spec

Choices = Mapping[str, Any]  # one value each of width, weight_decay and params


class SearchStep(NamedTuple):
    """One stack of a search: every cell, at one combination of choices and some of the rates."""

    architecture: Architecture
    recipe: Recipe
    params: Params
    choice: int  # its place among the choices
    first_rate: int  # the place of its first rate among the recipe's
    is_last: bool

    @property
    def trial_settings(self) -> list[dict[str, Any]]:
        """What sets each of a cell's trials apart, by rate."""
        chosen = {"width": self.architecture.width, "weight_decay": self.recipe.weight_decay}
        return [{"lr": rate, **chosen, "params": dict(self.params)} for rate in self.recipe.rates]


def search_choices(widths: Sequence[int | None], decays: Sequence[float], grid: ParamGrid) -> list[Choices]:
    """Return each combination of what is searched beside the rate."""
    return [
        {"width": width, "weight_decay": decay, "params": params}
        for width, decay, params in product(widths, decays, combinations(grid))
    ]


def search(
    architecture: Architecture,
    recipe: Recipe,
    choices: Sequence[Choices],
    rates_at_once: int,
    train: Callable[[SearchStep], list[list[Trial]]],
) -> list[list[Trial]]:
    """Train every cell at each of the choices and rates, and return each cell's trials.

    `train` returns a step's trials, by cell. Only a cell's best trial keeps its weights.
    """
    trials: dict[int, list[Trial]] = {}
    steps = list(product(enumerate(choices), range(0, len(recipe.rates), rates_at_once)))
    for number, ((index, chosen), start) in enumerate(steps, 1):
        rates = recipe.rates[start : start + rates_at_once]
        step = SearchStep(
            replace(architecture, width=chosen["width"]),
            replace(recipe, rates=rates, weight_decay=chosen["weight_decay"]),
            chosen["params"],
            index,
            start,
            number == len(steps),
        )
        for cell, trained in enumerate(train(step)):
            so_far = trials.get(cell, []) + [replace(trial, choices=dict(chosen)) for trial in trained]
            best = best_trial(so_far)
            trials[cell] = [trial if trial is best else replace(trial, weights={}) for trial in so_far]
    return list(trials.values())


def calibrate(
    architecture: Architecture,
    recipe: Recipe,
    trials: Sequence[Trial],
    seeds: Sequence[int],
    validation: Sequence[HeldOut],
) -> tuple[Callable[[Sequence[Tensor]], Tensor], list[float]]:
    """Load chosen trials of one width, and find the temperature that suits each one's rows.

    It also returns the function from each trial's features to all their (trials, K+1, n) outputs.
    """
    if model_named(architecture.model).is_boosted:
        outputs = partial(
            _tree_outputs, [Trees.of_weights(t.weights, architecture.categories) for t in trials]
        )
    else:
        device = validation[0].features.device
        spec = replace(stack_spec(recipe, len(trials), device), rates=1, compile=False)
        stack = build_stack(replace(architecture, width=trials[0].choices["width"]), spec, seeds)
        stack.load({name: torch.stack([t.weights[name] for t in trials]) for name in trials[0].weights})
        outputs = partial(_stack_outputs, stack)
    held_out = outputs([rows.features for rows in validation])
    return outputs, best_temperatures(held_out, [rows.labels for rows in validation])


def _stack_outputs(stack: Stack, features: Sequence[Tensor]) -> Tensor:
    return CellRows(stack, features).outputs()[0]


def _tree_outputs(models: Sequence[Trees], features: Sequence[Tensor]) -> Tensor:
    scores = [trees.scores(rows.numpy()).T for trees, rows in zip(models, features, strict=True)]
    return torch.from_numpy(np.stack(scores)).float().contiguous()
