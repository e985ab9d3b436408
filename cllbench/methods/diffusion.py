"""The method `cllbench`: `likelihood` at first, then targets diffused over a neighbour graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cllbench.losses.likelihood import softmax_parts
from cllbench.methods.graph import Graph
from cllbench.methods.neighbours import local_metric, nearest, neighbour_count, unit_spread
from cllbench.methods.objective import Batch, Member, Objective, Rows, Step
from cllbench.methods.shares import class_shares
from cllbench.methods.softmax import the_candidates
from cllbench.models.stack import Stack

# Keeps every candidate possible, and every product clear of denormal numbers.
_FLOOR = 1e-8


@dataclass(frozen=True)
class Settings:
    """One set of defaults for all data. Only the ablation changes them."""

    # The shares of training after which the graph is built. Until the first, the loss is `likelihood`.
    builds: tuple[float, ...] = (0.2,)
    neighbours: int = 10
    metric_rounds: int = 2
    # The weight of the model's outputs in the distance between rows, beside 1 for the features.
    output_weight: float = 1.0
    # The weight of the model's own prediction in a row's belief; the rest is its neighbours'.
    model_weight: float = 0.2
    match_shares: bool = True
    sharpness: float = 1.5
    noise: float = 0.5


class Diffusion(Objective):
    """Each rate has a graph and beliefs of its own, so that no trial depends on another."""

    def __init__(self, members: Sequence[Member], rows: Rows) -> None:
        super().__init__(members, rows)
        ((loss, labels),) = members
        self.settings: Settings = loss.options
        self.features, n, rates = rows.features, len(labels), rows.rates
        self.k = neighbour_count(n, self.settings.neighbours)
        self.points = unit_spread(local_metric(rows.features, self.settings.metric_rounds))
        self.shares = rows.on_device(class_shares(labels), torch.float32)
        self.log_candidates = the_candidates(labels, rows)
        self.candidates = self.log_candidates.exp()
        self.noise = self.settings.noise * (1 - labels.L / labels.K)

        def indices(*shape: int) -> Tensor:
            return self.features.new_zeros(rates, *shape, dtype=torch.int64)

        self.state = {
            "neighbours": indices(n, self.k),
            "starts": indices(n),
            "ends": indices(2 * n * self.k),
            "weights": self.features.new_zeros(rates, 2 * n * self.k),
            "beliefs": self.candidates.repeat(rates, 1, 1),
            "targets": self.candidates.repeat(rates, 1, 1),
            "partners": indices(n),
            "diffusing": self.features.new_zeros((), dtype=torch.bool),
        }

    def begin_epoch(self, epoch: int, epochs: int, stack: Stack) -> None:
        builds = [max(1, round(share * epochs)) for share in self.settings.builds]
        if epoch < builds[0]:
            return
        state = self.state
        state["diffusing"].fill_(True)
        state["partners"].copy_(state["neighbours"][:, :, epoch % self.k])
        for rate, outputs in enumerate(stack.outputs(self.features)[:, 0]):
            graph = Graph(*(state[name][rate] for name in Graph._fields))
            if epoch in builds:
                neighbours, distances = nearest(self._placed(outputs), self.k)
                state["neighbours"][rate] = neighbours
                for kept, built in zip(graph, Graph.joining(neighbours, distances), strict=True):
                    kept.copy_(built)
            predicted = softmax_parts(outputs)[0].T.contiguous()
            beliefs = self._constrained(predicted, 3) if epoch == builds[0] else state["beliefs"][rate]
            self._update(rate, graph, beliefs, predicted)
        state["partners"].copy_(state["neighbours"][:, :, epoch % self.k])

    def _update(self, rate: int, graph: Graph, beliefs: Tensor, predicted: Tensor) -> None:
        beliefs = self._constrained(graph.average(beliefs).lerp_(predicted, self.settings.model_weight), 1)
        self.state["beliefs"][rate] = beliefs
        self.state["targets"][rate] = self._constrained(beliefs**self.settings.sharpness, 3)

    def inputs(self, batch: Batch) -> Tensor:
        """Each row, moved by the difference between another row and one of that row's neighbours."""
        others = batch.indices.roll(1)
        partners = self.state["partners"].index_select(1, others)
        moves = self.features.index_select(0, partners.flatten()).unflatten(0, partners.shape)
        moves.sub_(self.features.index_select(0, others))
        return torch.addcmul(batch.features, moves, self.state["diffusing"] * self.noise)[:, None]

    def step(self, outputs: Tensor, batch: Batch) -> Step:
        predicted, log_total = softmax_parts(outputs)
        posterior, _ = softmax_parts(outputs + self.log_candidates.index_select(0, batch.indices).T)
        diffused = self.state["targets"].index_select(1, batch.indices).mT[:, None]
        targets = torch.where(self.state["diffusing"], diffused.contiguous(), posterior)
        losses = log_total.sub_((targets * outputs).sum(2, keepdim=True))
        return Step(losses.mean((2, 3)), predicted.sub_(targets).div_(outputs.shape[-1]))

    def _placed(self, outputs: Tensor) -> Tensor:
        scores = unit_spread((outputs - outputs.mean(0)).T)
        return torch.cat([self.points, self.settings.output_weight * scores], dim=1)

    def _constrained(self, weights: Tensor, rounds: int) -> Tensor:
        """A distribution on each row's candidates, after Sinkhorn steps towards the class shares."""
        weights = weights.add(_FLOOR).mul_(self.candidates)
        weights /= weights.sum(1, keepdim=True)
        for _ in range(rounds if self.settings.match_shares else 0):
            weights *= self.shares / (weights.mean(0) + _FLOOR)
            weights /= weights.sum(1, keepdim=True)
        return weights
