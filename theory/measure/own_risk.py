"""The estimation error of a method whose risk is its own loss when nothing is concealed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cllbench.errors import InputError, describe
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import ConcealedLabels, unchecked_labels
from cllbench.methods.interface import UserBatch
from cllbench.methods.objective import Method
from cllbench.methods.one_vs_rest import Area, area_weights
from cllbench.methods.params import Params
from cllbench.methods.softmax import AnsweredSoftmax
from cllbench.training.recipe import Recipe
from theory.classes.base import doubt_from
from theory.classes.descent import Descent, LeastRisk, Objective, Space, descend
from theory.methods import first_loss
from theory.population import Population, Sample, Sampler

# How many times larger the weights are from which a second fit starts.
_FAR = 4


class Responses(NamedTuple):
    """A sample's distinct responses: the row of the population that gave each, and how often."""

    rows: np.ndarray
    labels: ConcealedLabels
    counts: np.ndarray


def true_responses(population: Population, copies: np.ndarray) -> Responses:
    """Return the responses of these copies of the rows at L = K."""
    rows, K = np.flatnonzero(copies), population.K
    labels = unchecked_labels(population.y[rows], np.ones((len(rows), K), bool), Design(K, K))
    return Responses(rows, labels, copies[rows])


def answers_alone(population: Population, sample: Sample, design: Design) -> Responses:
    counts = np.stack([sample.answered, sample.none])
    says_none, rows = np.nonzero(counts)
    answers = np.where(says_none, population.K, population.y[rows])
    return Responses(rows, unchecked_labels(answers, None, design), counts[says_none, rows])


def with_shown_sets(responses: Responses, y: np.ndarray, generator: np.random.Generator) -> Responses:
    """Draw a shown set for each copy of a response, uniformly among those that fit its answer."""
    design, which = responses.labels.design, np.repeat(np.arange(len(responses.rows)), responses.counts)
    K, L = design.K, int(design.L)
    # The L labels with the least keys are shown. The last column is for the sensitive class, and is dropped.
    keys = generator.random((len(which), K + 1))
    keys[np.arange(len(which)), y[responses.rows[which]]] = np.where(
        responses.labels.answers[which] < K, -1, 2
    )
    shown = np.zeros((len(which), K), bool)
    np.put_along_axis(shown, keys[:, :K].argpartition(L - 1, axis=1)[:, :L], True, axis=1)
    distinct = pd.DataFrame(np.packbits(shown, axis=1)).assign(response=which)
    groups = distinct.groupby(list(distinct.columns)).ngroup()
    _, first, counts = np.unique(groups, return_index=True, return_counts=True)
    labels = unchecked_labels(responses.labels.answers[which[first]], shown[first], design)
    return Responses(responses.rows[which[first]], labels, counts)


class OwnRisk:
    """One method on one class. It is fitted to the samples that `cl` sees."""

    def __init__(self, method: Method, params: Params, population: Population, space: Space) -> None:
        self.method, self.params, self.population = method, params, population
        risk = self.objective(true_responses(population, np.ones(population.rows, int)))
        outputs = space.outputs(space.start).detach()
        if (value := risk(outputs)).isfinite() and value != risk(outputs):
            raise InputError(f"the loss of {method.name} draws random numbers, so it has no minimiser")
        self.least = LeastRisk(space, risk)
        self.best_risk, self.resolution = self.least.best.value, self.least.resolution

    def trivial_error(self) -> float:
        return self.least.error_of(torch.zeros(self.population.rows, self.population.K + 1).double())

    def measure(self, sampler: Sampler, index: int) -> tuple[float, float, float, bool]:
        """Return a fit's error, its gap, the doubt in that error, and whether the loss seemed convex."""
        responses = answers_alone(self.population, sampler.sample(index), sampler.design)
        if self.method.needs == "shown":
            responses = with_shown_sets(responses, self.population.y, sampler.generator("shown", index))
        objective, space = self.objective(responses), self.least.space
        fit = self.least.fit(objective, sampler.n)
        error, doubt = self._error_of(fit), np.inf
        if self.method.is_convex and space.is_linear:
            # A loss that flattens out has a small gap far from its minimiser. A fit from outside shows that.
            outside = descend(space, objective, space.project(_FAR * fit.w), sampler.n)
            doubt = max(abs(self._error_of(outside) - error), doubt_from(fit.gap, error))
        return error, fit.gap, doubt, fit.seems_convex

    def true_label_error(self, sampler: Sampler, index: int) -> float:
        sample = sampler.sample(index)
        responses = true_responses(self.population, sample.answered + sample.none)
        return self._error_of(self.least.fit(self.objective(responses), sampler.n))

    def _error_of(self, fit: Descent) -> float:
        return self.least.error_of(self.least.space.outputs(fit.w))

    def objective(self, responses: Responses) -> Objective:
        if self.method.is_plug_in:
            return self._plug_in_objective(responses)
        loss, labels, rows = first_loss(self.method), responses.labels, torch.from_numpy(responses.rows)
        counts = responses.counts * (labels.answers < labels.K if loss.objective is AnsweredSoftmax else 1)
        shares = torch.from_numpy(counts / max(counts.sum(), 1))
        if loss.objective is Area:
            up, down = torch.from_numpy(area_weights(labels)).mT
            return lambda f: shares @ (up * (1 - f[rows]).relu() + down * (1 + f[rows]).relu()).sum(1)
        log_weights = loss.options(labels, torch.device("cpu")).double().log()
        return lambda f: -shares @ (f.log_softmax(1)[rows] + log_weights).logsumexp(1)

    def _plug_in_objective(self, responses: Responses) -> Objective:
        """Give the loss all n rows as one batch, in the last epoch, since it need not be a mean over rows."""
        which = np.random.default_rng(0).permutation(
            np.repeat(np.arange(len(responses.rows)), responses.counts)
        )
        rows, answers = (torch.from_numpy(part[which]) for part in (responses.rows, responses.labels.answers))
        sets = responses.labels.shown if self.method.needs == "shown" else None
        shown = None if sets is None else torch.from_numpy(sets[which])
        loss, epochs = first_loss(self.method).options.loss, Recipe.epochs

        def objective(outputs: Tensor) -> Tensor:
            batch = UserBatch(
                answers=answers.clone(),
                shown=None if shown is None else shown.clone(),
                indices=torch.arange(len(rows)),
                design=responses.labels.design,
                epoch=epochs - 1,
                epochs=epochs,
                stage=0,
                params=dict(self.params),
                state={},
                passed=None,
                _copy_features=lambda: torch.from_numpy(self.population.features())[rows],
                _apply=_no_model,
            )
            try:
                with _float64_by_default():
                    value = loss(outputs.index_select(0, rows), batch)
            except Exception as error:
                raise InputError(
                    f"the loss of {self.method.name}, in float64, raised {describe(error)}"
                ) from None
            if not isinstance(value, Tensor) or value.numel() != 1:
                raise InputError(f"the loss of {self.method.name} must return a scalar tensor")
            return value.reshape(())

        return objective


def _no_model(*_: Any) -> NoReturn:
    raise TypeError("theory fits the outputs alone, so there is no model to call")


@contextmanager
def _float64_by_default() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
