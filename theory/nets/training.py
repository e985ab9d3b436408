"""Dense ReLU nets, with fixed or with Gaussian weights, and how each kind is trained.

Each layer is (outputs, inputs). A net's outputs are (K+1, rows), so that sums over classes vectorise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Generator, Tensor

from cllbench.data.features.scaling import fit_scaling
from cllbench.losses.plain import likelihood_terms
from cllbench.mechanism.labels import ConcealedLabels
from theory.nets.formulas import kl_upper, pac_bayes_budget

COMPONENTS = 64
# The input that carries a bias, beside components whose mean squared norm is 1.
_CONSTANT = 0.3
UNITS_A_CLASS = 3
STEPS = 800
_BATCH = 512
# A fixed net is penalised as if each weight had a Gaussian prior of this variance.
_WEIGHT_VARIANCE = 16.0
# The prior's noise, as a share of the size of weights that it has a mean for.
_NOISE = 0.05
# How closely the softmax that stands in for "caught" follows the largest output.
_SHARPNESS = 6.0
_FLOATS_AT_ONCE = 1 << 20

Layers = list[Tensor]
# From a batch's outputs and its indices to its mean loss.
BatchLoss = Callable[[Tensor, Tensor], Tensor]


class Inputs:
    """Principal components of `other`: unlabelled rows that no bound counts, so a prior may use them."""

    def __init__(self, other: np.ndarray, *, pixels: bool, blocks: tuple[int, ...] = ()) -> None:
        # Imported here, so that `cllbench theory` need not wait for it.
        from sklearn.utils.extmath import randomized_svd

        self._scaling = fit_scaling(other, blocks, shared=pixels)
        other = self._scaling.apply(other)
        self._axes = randomized_svd(other, min(COMPONENTS, *other.shape), random_state=0)[2].T
        squares = np.square(other @ self._axes).sum(1)
        unit = math.sqrt(squares.mean()) or 1.0
        self._axes /= unit
        self._radius = math.sqrt(squares.max()) / unit or 1.0
        self.largest_norm = math.hypot(self._radius, _CONSTANT)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Project rows, and shorten any that lies further out than all of `other`, to bound its norm."""
        x = self._scaling.apply(features) @ self._axes
        x *= self._radius / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), self._radius)
        return np.column_stack([x, np.full(len(x), _CONSTANT)])


@dataclass(frozen=True, eq=False)
class LabelledRows:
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

    def __getitem__(self, rows: slice) -> "LabelledRows":
        return LabelledRows(*(part[rows] for part in vars(self).values()))


def widths_of(model: str, inputs: int, K: int) -> list[int]:
    return [inputs, UNITS_A_CLASS * (K + 1), K + 1] if model == "mlp" else [inputs, K + 1]


def outputs_of(layers: Layers, x: Tensor) -> Tensor:
    values = layers[0] @ x.T
    for layer in layers[1:]:
        values = layer @ values.relu()
    return values


def train_on_likelihood(widths: list[int], rows: LabelledRows, generator: Generator) -> Layers:
    def loss(outputs: Tensor, batch: Tensor) -> Tensor:
        return likelihood_terms(outputs, rows.log_likelihoods[batch].T).mean()

    return _train(widths, rows, loss, 0.1, generator)


def train_on_risk(widths: list[int], rows: LabelledRows, generator: Generator) -> Layers:
    return _train(widths, rows, lambda f, batch: square_risk(f, rows.vectors[batch]), 0.02, generator)


def square_risk(outputs: Tensor, vectors: Tensor) -> Tensor:
    """Return P + N with square φ."""
    return (1 + outputs * (outputs + 2 - 4 * vectors.T)).mean()


class NoisyNet(NamedTuple):
    """Independent Gaussian weights."""

    means: Layers
    deviations: Layers

    def sample_outputs(self, x: Tensor, generator: Generator) -> Tensor:
        """Draw a net for each row. Given a layer's inputs, its outputs are independent Gaussians."""
        values = x.T
        for index, (mean, deviation) in enumerate(zip(*self, strict=True)):
            values = values.relu() if index else values
            # The floor only keeps the gradient of the root finite, where no hidden unit is active.
            spread = (deviation.square() @ values.square()).clamp(min=1e-30).sqrt()
            noise = torch.randn(spread.shape, generator=generator, device=x.device)
            values = mean @ values + spread * noise
        return values

    def mean_cost(self, x: Tensor, costs: Tensor, draws: int, generator: Generator) -> float:
        """Return the mean of costs[row, predicted class], over `draws` nets for each row."""
        step, total = max(1, _FLOATS_AT_ONCE // max(max(mean.shape) for mean in self.means)), 0.0
        for rows in torch.arange(len(x) * draws, device=x.device).remainder(len(x)).split(step):
            predicted = self.sample_outputs(x[rows], generator).max(0).indices
            total += float(costs[rows, predicted].sum())
        return total / (len(x) * draws)

    def divergence_from(self, prior: "NoisyNet") -> Tensor:
        """Return KL(self ‖ prior)."""
        terms = [
            ((mean - centre) / unit).square() + (deviation / unit).square() - 1 - 2 * (deviation / unit).log()
            for mean, deviation, centre, unit in zip(*self, *prior, strict=True)
        ]
        return torch.stack([term.sum(dtype=torch.float64) for term in terms]).sum() / 2


def blank_prior(widths: list[int], device: torch.device) -> NoisyNet:
    """Return a prior whose first layer is standard normal, and whose hidden units each vote for one class.

    A net can then classify by moving its first layer alone, so depth costs little divergence.
    """
    first = torch.zeros(widths[1], widths[0], device=device)
    if len(widths) == 2:
        return NoisyNet([first], [first + 1])
    votes = torch.eye(widths[2], device=device).repeat(1, UNITS_A_CLASS)
    size = UNITS_A_CLASS**-0.5
    return NoisyNet([first, size * votes], [first + 1, torch.full_like(votes, _NOISE * size)])


def prior_around(layers: Layers) -> NoisyNet:
    return NoisyNet(layers, [_NOISE * layer.square().mean().sqrt().expand_as(layer) for layer in layers])


def train_posterior(prior: NoisyNet, rows: LabelledRows, delta: float, generator: Generator) -> NoisyNet:
    """Descend the PAC-Bayes bound itself, with a softmax in place of the largest output."""
    shifts, log_ratios = ([torch.zeros_like(mean) for mean in prior.means] for _ in range(2))
    n, rate = len(rows), float(rows.caught.mean())

    def posterior() -> NoisyNet:
        means = [mean + unit * shift for mean, unit, shift in zip(*prior, shifts, strict=True)]
        return NoisyNet(means, [u * r.exp() for u, r in zip(prior.deviations, log_ratios, strict=True)])

    def loss(batch: Tensor) -> Tensor:
        nonlocal rate
        net = posterior()
        chances = (_SHARPNESS * net.sample_outputs(rows.x[batch], generator)).softmax(0)
        caught, kl = (chances * rows.caught[batch].T).sum(0).mean(), net.divergence_from(prior)
        rate = min(max(0.95 * rate + 0.05 * caught.item(), 1e-9), 1 - 1e-6)
        # Along kl(rate ‖ bound) = budget, the logarithm is the bound's slope in rate over that in budget.
        bound = min(kl_upper(rate, pac_bayes_budget(kl.item(), n, delta)), 1 - 1e-9)
        return caught + kl / n / math.log(bound * (1 - rate) / (rate * (1 - bound)))

    _descend([(shifts, 0.1), (log_ratios, 0.01)], loss, n, generator)
    return posterior()


def _train(
    widths: list[int], rows: LabelledRows, loss: BatchLoss, rate: float, generator: Generator
) -> Layers:
    layers = [
        torch.randn(after, before, generator=generator, device=rows.x.device) / math.sqrt(before)
        for before, after in pairwise(widths)
    ]

    def penalised(batch: Tensor) -> Tensor:
        penalty = sum(layer.square().sum() for layer in layers) / (2 * _WEIGHT_VARIANCE * len(rows))
        return loss(outputs_of(layers, rows.x[batch]), batch) + penalty

    _descend([(layers, rate)], penalised, len(rows), generator)
    return layers


@torch.enable_grad()
def _descend(
    groups: list[tuple[Layers, float]], loss: Callable[[Tensor], Tensor], n: int, generator: Generator
) -> None:
    """Run Adam on each group at a rate that falls to 0. Nothing is selected, so no row is set aside."""
    parameters = [part.requires_grad_() for layers, _ in groups for part in layers]
    optimiser = torch.optim.Adam([{"params": layers} for layers, _ in groups], fused=True)
    for step in range(STEPS):
        for group, (_, rate) in zip(optimiser.param_groups, groups, strict=True):
            group["lr"] = rate * min(1, 2 * (1 - step / STEPS))
        optimiser.zero_grad()
        loss(torch.randint(n, (_BATCH,), generator=generator, device=generator.device)).backward()
        optimiser.step()
    for part in parameters:
        part.requires_grad_(False)
