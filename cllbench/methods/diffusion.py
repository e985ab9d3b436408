"""The method `cllbench`: `likelihood`, then one diffusion of its predictions, then a weighted likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, cast

import torch
from torch import Tensor

from cllbench.errors import InputError
from cllbench.methods.graph import Graph
from cllbench.methods.neighbours import (
    BLOCK_ROWS,
    QUERIES_AT_ONCE,
    local_metric,
    nearest,
    neighbour_count,
    unit_spread,
)
from cllbench.methods.objective import Batch, Context, Member
from cllbench.methods.softmax import MeanLikelihood, softmax_into, the_candidates

# Keeps every candidate possible, and every product clear of denormal numbers.
_FLOOR = 1e-8
# How many distances to hold at once: what stays in a CPU's cache, or keeps a GPU busy.
_DISTANCES_ON_A_CPU, _DISTANCES_ELSEWHERE = 1 << 21, 1 << 25


@dataclass(frozen=True)
class DiffusionOptions:
    """One set of defaults for all data, which `--param` can change."""

    # The share of the epochs that are plain `likelihood`.
    warm_up: float = 0.2
    neighbours: int = 10
    metric_rounds: int = 2
    # The weight of the model's outputs in the distance between rows, beside 1 for the features.
    output_weight: float = 1.0
    # With none, the weights stay the likelihoods.
    steps: int = 60
    # The length of the input noise, in differences between neighbours, were no label shown.
    noise: float = 0.5

    def __post_init__(self) -> None:
        for option in fields(self):
            value, least = getattr(self, option.name), int(option.name == "neighbours")
            if value < least or (option.type is int and not isinstance(value, int)):
                kind = "a whole number" if option.type is int else "a number"
                raise InputError(f"{option.name} must be {kind} of {least} or more, got {value}")


class Diffusion(MeanLikelihood):
    """A row's loss is −ln Σ_j w_j·p_j, where w is first its likelihood, and later its diffused belief.

    Each trial has a graph and weights of its own, so that none depends on another. The members share their
    options.
    """

    def __init__(self, members: Sequence[Member[None]], context: Context) -> None:
        rates, self.rows = context.stack.spec.rates, context.rows
        self.options = DiffusionOptions(**cast(dict[str, Any], members[0].params))
        self.likelihoods = torch.stack([the_candidates(member.labels, context) for member in members])
        weights, n = self.likelihoods.repeat(rates, 1, 1, 1), len(self.rows)
        super().__init__(members, context, weights)
        self.k = neighbour_count(n, self.options.neighbours)
        self.diffusing_epoch = max(1, round(self.options.warm_up * context.recipe.epochs))
        hidden_shares = [[[1 - member.labels.design.shown_share]] for member in members]
        self.noise = context.on_device(hidden_shares, torch.float32) * self.options.noise
        self.table_of_cell = context.on_device(self.rows.table_of_cell)
        # All the tables' rows, and where each cell's begin.
        self.lines, self.starts = self.rows.tables.flatten(0, 1), self.table_of_cell[:, None] * n
        self.state = {
            "weights": weights,
            "noise": torch.zeros_like(self.noise),
            "neighbours": self.starts.new_zeros(self.k, rates, len(members), n),
            "partners": self.starts.new_zeros(rates, len(members), n),
        }

    def begin_epoch(self, epoch: int, stage: int = 0) -> None:
        if epoch == self.diffusing_epoch:
            self._reweigh()
            self.state["noise"].copy_(self.noise)
        self.state["partners"].copy_(self.state["neighbours"][epoch % self.k])

    def inputs(self, batch: Batch) -> Tensor:
        """Each row, moved along the difference between another row and one of that row's neighbours."""
        others = batch.indices.roll(1, dims=1)
        partners = self.scratch.get("partners", (len(self.state["partners"]), *others.shape), torch.int64)
        torch.gather(self.state["partners"], 2, others.expand_as(partners), out=partners)
        inputs = self._gathered("inputs", partners.add_(self.starts))
        inputs.sub_(self._gathered("others", others.add_(self.starts))).mul_(self.state["noise"])
        return inputs.add_(batch.inputs).flatten(0, 1)

    def _gathered(self, name: str, lines: Tensor) -> Tensor:
        buffer = self.scratch.get(name, (lines.numel(), self.lines.shape[1]))
        return torch.index_select(self.lines, 0, lines.flatten(), out=buffer).unflatten(0, lines.shape)

    def _reweigh(self) -> None:
        options, outputs = self.options, self.rows.outputs()
        rates, trials = len(outputs), outputs.flatten(0, 1)
        (points,) = _in_groups(
            lambda x: (unit_spread(local_metric(x, options.metric_rounds)),), self.rows.features
        )

        def neighbours_of(scores: Tensor, tables: Tensor) -> tuple[Tensor, Tensor]:
            scores = unit_spread((scores - scores.mean(2, keepdim=True)).contiguous())
            return nearest(torch.cat([points[tables], options.output_weight * scores], dim=2), self.k)

        neighbours, distances = _in_groups(neighbours_of, trials.mT, self.table_of_cell.repeat(rates))
        self.state["neighbours"].copy_(neighbours.movedim(2, 0).unflatten(1, (rates, -1)))
        if not options.steps:
            return
        softmax_into(trials, trials)
        likelihoods = self.likelihoods.repeat(rates, 1, 1).flatten(0, 1)
        beliefs = diffuse(
            trials.mT.contiguous().flatten(0, 1),
            Graph.joining(neighbours, distances),
            likelihoods,
            options.steps,
        )
        self.state["weights"].copy_(beliefs.view_as(self.state["weights"]))


def _in_groups(function: Callable[..., tuple[Tensor, ...]], points: Tensor, *others: Tensor) -> list[Tensor]:
    """`function` on as many of the (sets, n, d) points at once as suits the device."""
    budget = _DISTANCES_ON_A_CPU if points.is_cpu else _DISTANCES_ELSEWHERE
    size = max(1, budget // (QUERIES_AT_ONCE * min(points.shape[1], 2 * BLOCK_ROWS)))
    # Several threads would share out a set's sums differently in each group.
    if points.is_cpu and torch.get_num_threads() > 1:
        size = 1
    parts = [function(*group) for group in zip(*(t.split(size) for t in (points, *others)), strict=True)]
    return [torch.cat(results) for results in zip(*parts, strict=True)]


def diffuse(beliefs: Tensor, graph: Graph, likelihoods: Tensor, steps: int) -> Tensor:
    """Average (nodes, K+1) beliefs over the graph `steps` times, weighing each row's by its likelihoods."""

    def constrained(weights: Tensor) -> Tensor:
        weights = weights.add_(_FLOOR).mul_(likelihoods)
        return weights.div_(weights.sum(1, keepdim=True))

    beliefs = constrained(beliefs.clone())
    for _ in range(steps):
        beliefs = constrained(graph.average(beliefs))
    return beliefs
