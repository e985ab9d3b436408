"""The method `cllbench`: `likelihood`, then one diffusion of its predictions, then a weighted likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cllbench.losses.likelihood import softmax_parts, weighted_likelihood
from cllbench.methods.graph import Graph
from cllbench.methods.neighbours import local_metric, nearest, neighbour_count, unit_spread
from cllbench.methods.objective import Batch, Member, Objective, Rows, Step
from cllbench.methods.softmax import the_candidates
from cllbench.models.stack import Stack

# Keeps every candidate possible, and every product clear of denormal numbers.
_FLOOR = 1e-8


@dataclass(frozen=True)
class DiffusionOptions:
    """One set of defaults for all data. Only the ablation changes them."""

    # The share of the epochs that are plain `likelihood`.
    warm_up: float = 0.2
    neighbours: int = 10
    metric_rounds: int = 2
    # The weight of the model's outputs in the distance between rows, beside 1 for the features.
    output_weight: float = 1.0
    steps: int = 60
    # The length of the input noise, in differences between neighbours, were no label shown.
    noise: float = 0.5


class Diffusion(Objective):
    """A row's loss is −ln Σ_j w_j·p_j, where w is first its likelihood, and later its diffused belief.

    Each rate has a graph and weights of its own, so that no trial depends on another.
    """

    def __init__(self, members: Sequence[Member[DiffusionOptions]], rows: Rows) -> None:
        super().__init__(members, rows)
        (member,) = members
        self.options, labels = member.loss.options, member.labels
        self.features, n = rows.features, len(labels)
        self.k = neighbour_count(n, self.options.neighbours)
        self.points = unit_spread(local_metric(rows.features, self.options.metric_rounds))
        self.log_likelihoods = the_candidates(labels, rows)
        self.noise = self.options.noise * (1 - labels.design.shown_share)
        self.state = {
            "log_weights": self.log_likelihoods.repeat(rows.rates, 1, 1),
            "noise": self.features.new_zeros(()),
            "neighbours": self.features.new_zeros(self.k, rows.rates, n, dtype=torch.int64),
            "partners": self.features.new_zeros(rows.rates, n, dtype=torch.int64),
        }

    def begin_epoch(self, epoch: int, epochs: int, stack: Stack) -> None:
        state = self.state
        if epoch == max(1, round(self.options.warm_up * epochs)):
            for rate, outputs in enumerate(stack.outputs(self.features)[:, 0]):
                self._reweigh(rate, outputs)
            state["noise"].fill_(self.noise)
        state["partners"].copy_(state["neighbours"][epoch % self.k])

    def inputs(self, batch: Batch) -> Tensor:
        """Each row, moved along the difference between another row and one of that row's neighbours."""
        others = batch.indices.roll(1)
        partners = self.state["partners"].index_select(1, others)
        differences = self.features.index_select(0, partners.flatten()).unflatten(0, partners.shape)
        differences.sub_(self.features.index_select(0, others))
        return torch.addcmul(batch.features, differences, self.state["noise"], out=differences)[:, None]

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        log_weights = self.state["log_weights"].index_select(1, batch.indices).mT.contiguous()[:, None]
        losses, gradient = weighted_likelihood(outputs, log_weights)
        return Step(losses.mean((2, 3)), gradient.div_(outputs.shape[-1]))

    def _reweigh(self, rate: int, outputs: Tensor) -> None:
        options = self.options
        scores = unit_spread((outputs - outputs.mean(0)).T)
        neighbours, distances = nearest(torch.cat([self.points, options.output_weight * scores], 1), self.k)
        beliefs = diffuse(
            softmax_parts(outputs)[0].T.contiguous(),
            Graph.joining(neighbours, distances),
            self.log_likelihoods.exp(),
            options.steps,
        )
        self.state["neighbours"][:, rate] = neighbours.T
        self.state["log_weights"][rate] = beliefs.log()


def diffuse(beliefs: Tensor, graph: Graph, likelihoods: Tensor, steps: int) -> Tensor:
    """Average (n, K+1) beliefs over the graph `steps` times, weighing each row's by its likelihoods."""

    def constrained(weights: Tensor) -> Tensor:
        weights = weights.add(_FLOOR).mul_(likelihoods)
        return weights.div_(weights.sum(1, keepdim=True))

    beliefs = constrained(beliefs)
    for _ in range(steps):
        beliefs = constrained(graph.average(beliefs))
    return beliefs
