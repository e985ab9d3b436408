"""The method `cllbench`: `likelihood`, then a likelihood weighted by its diffused predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from cllbench.devices import to_device
from cllbench.errors import InputError
from cllbench.methods.neighbours import (
    BLOCK_ROWS,
    QUERIES_AT_ONCE,
    Graph,
    local_metric,
    nearest,
    neighbour_count,
    unit_spread,
)
from cllbench.methods.objective import Batch, Context, Member
from cllbench.methods.shares import shrunk_shares
from cllbench.methods.softmax import MeanLikelihood, answer_likelihoods, cross_entropy_into, softmax_into

# Keeps every candidate possible, and every product clear of denormal numbers.
_FLOOR = 1e-8
# The share of each belief that is spread over all classes, so that the model can overrule the graph.
_DOUBT = 0.05
_SCALING_STEPS = 30
# Random coordinates of this size give equal rows different neighbours, where all would choose the same few.
_JITTER = 0.01
# How many distances to hold at once: what stays in a CPU's cache, or keeps a GPU busy.
_DISTANCES_ON_A_CPU, _DISTANCES_ELSEWHERE = 1 << 21, 1 << 25


@dataclass(frozen=True)
class DiffusionOptions:
    """One set of defaults for all data, which `--param` can change."""

    # The share of the epochs that are plain `likelihood`, and that pass between two rounds of diffusion.
    warm_up: float = 0.2
    rounds: int = 2
    neighbours: int = 10
    metric_rounds: int = 2
    # The weight of the model's outputs in the distance between rows, beside 1 for the features.
    output_weight: float = 1.4
    # With none, the weights stay the likelihoods.
    steps: int = 60
    # How firmly diffusion holds the classes to their estimated shares, from 0 to 1.
    balance: float = 0.1
    # The length of the input noise, in differences between neighbours, were no label shown.
    noise: float = 0.5
    # The next three apply only to answers alone.
    # The power to which beliefs are raised before the sensitive class is scaled to its share; 0 does neither.
    sharpen: float = 2.0
    # How many times as often diffusion runs, within the same epochs.
    pace: int = 2
    # The summed log-likelihood of the validation rows by which the start of training must beat its end, to be
    # selected. It falls evenly to 0 over the epochs.
    handicap: float = 10.0
    # The rest apply only to a convolutional net, which uses no `warm_up`, `rounds`, `noise` or `pace`.
    # How often diffusion runs, evenly over the epochs.
    image_rounds: int = 10
    # The weight of the hidden layer in the distance between rows.
    hidden_weight: float = 1.4
    # The weight of the strong view's loss, and the most of another row that is mixed into it.
    strong_weight: float = 1.0
    mixup: float = 0.5

    def __post_init__(self) -> None:
        for option in fields(self):
            value, least = getattr(self, option.name), int(option.name in ("neighbours", "pace"))
            if value < least or (option.type is int and not isinstance(value, int)):
                kind = "a whole number" if option.type is int else "a number"
                raise InputError(f"{option.name} must be {kind} of {least} or more, got {value}")
            if value > 1 and option.name in ("balance", "mixup"):
                raise InputError(f"{option.name} must be at most 1, got {value}")


class Diffusion(MeanLikelihood):
    """A row's loss is −ln Σ_j w_j·p_j, where w is first its likelihood, and later its diffused belief.

    Each trial has a graph and weights of its own, so that none depends on another. The members share their
    options, and either all have shown sets or none has.

    Answers alone hardly favour the sensitive class, so a model that may choose among its beliefs loses it.
    The beliefs then start from the shares and not the model, keep that class's share, and are fixed targets.
    """

    def __init__(self, members: Sequence[Member[None]], context: Context) -> None:
        rates, self.rows = context.stack.spec.rates, context.rows
        self.options = DiffusionOptions(**cast(dict[str, Any], members[0].params))
        self.likelihoods = torch.stack(
            [answer_likelihoods(m.labels, context.stack.spec.device) for m in members]
        )
        weights, n = self.likelihoods.repeat(rates, 1, 1, 1), len(self.rows)
        super().__init__(members, context, weights)
        self.has_answers_alone = members[0].labels.shown is None
        self.k = neighbour_count(n, self.options.neighbours)
        self.shares = context.on_device([shrunk_shares(member.labels) for member in members], torch.float32)
        pace = self.options.pace if self.has_answers_alone else 1
        self.rounds = self.options.rounds * pace
        self.epochs_per_round = max(1, round(self.options.warm_up / pace * context.recipe.epochs))
        hidden_shares = [[[1 - member.labels.design.shown_share]] for member in members]
        # A fine-tuned encoder reads each row itself, so noise in the features would not reach the model.
        noise = 0 if context.stack.is_tuned else self.options.noise
        self.noise = context.on_device(hidden_shares, torch.float32) * noise
        self.table_of_cell = context.on_device(self.rows.table_of_cell)
        # All the tables' rows, and where each cell's begin.
        self.lines, self.starts = self.rows.tables.flatten(0, 1), self.table_of_cell[:, None] * n
        self.state = {
            "weights": weights,
            "noise": torch.zeros_like(self.noise),
            "neighbours": self.starts.new_zeros(self.k, rates, len(members), n),
            "partners": self.starts.new_zeros(rates, len(members), n),
        }
        # How far the model's outputs count in its targets. From answers alone, beliefs end that.
        self.trust = weights.new_ones(())
        if self.has_answers_alone:
            self.state["trust"] = self.trust
            # The warm-up fits the answers' likelihood, so selection by it would often keep those epochs.
            self.early_handicap = self.options.handicap

    def step(self, outputs: Tensor, batch: Batch, gradient: Tensor, totals: Tensor) -> None:
        if not self.has_answers_alone:
            super().step(outputs, batch, gradient, totals)
            return
        totals[0] = cross_entropy_into(gradient, outputs, self._targets(outputs, batch))

    def _targets(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return w·p^trust, normalised. At a trust of 1, cross-entropy has the likelihood's gradient."""
        *trials, classes, rows = outputs.shape
        weights = self.scratch.get("weights", (*trials, rows, classes))
        torch.gather(self.state["weights"], 2, batch.indices[..., None].expand_as(weights), out=weights)
        targets = self.scratch.get("targets", outputs.shape).copy_(weights.log_().mT)
        softmax_into(targets, targets.addcmul_(outputs, self.trust))
        return targets

    def begin_epoch(self, epoch: int, stage: int = 0) -> None:
        rounds, epochs_since = divmod(epoch, self.epochs_per_round)
        if 1 <= rounds <= self.rounds and not epochs_since:
            self._diffuse(self.rows.outputs(), rounds)
            self.state["noise"].copy_(self.noise)
        self.state["partners"].copy_(self.state["neighbours"][epoch % self.k])

    def inputs(self, batch: Batch) -> Tensor:
        """Move each row along the difference between another row and one of that row's neighbours."""
        others = batch.indices.roll(1, dims=1)
        partners = self.scratch.get("partners", (len(self.state["partners"]), *others.shape), torch.int64)
        torch.gather(self.state["partners"], 2, others.expand_as(partners), out=partners)
        inputs = self._gathered("inputs", partners.add_(self.starts))
        inputs.sub_(self._gathered("others", others.add_(self.starts))).mul_(self.state["noise"])
        return inputs.add_(batch.inputs).flatten(0, 1)

    def _gathered(self, name: str, lines: Tensor) -> Tensor:
        buffer = self.scratch.get(name, (lines.numel(), self.lines.shape[1]))
        return torch.index_select(self.lines, 0, lines.flatten(), out=buffer).unflatten(0, lines.shape)

    @cached_property
    def _feature_points(self) -> Tensor:
        """Each table's rows, in the metric that was learnt from their features."""
        rounds = self.options.metric_rounds
        return _in_groups(
            lambda x: (unit_spread(local_metric(x, rounds)),), self.rows.features, rows=len(self.rows)
        )[0]

    def _diffuse(self, outputs: Tensor, rounds: int, *more: Tensor, averages: bool = True) -> None:
        """Find each trial's neighbours, and make its weights its beliefs, or their mean over the rounds.

        `more` are further coordinates of the rows, each (trials, n, any).
        """
        options, points = self.options, self._feature_points
        jitter = torch.rand(len(self.rows), 2, generator=torch.Generator().manual_seed(0))
        jitter = to_device(jitter * _JITTER, outputs.device)

        def neighbours_and_beliefs(scores: Tensor, cells: Tensor, *more: Tensor) -> tuple[Tensor, Tensor]:
            centred = unit_spread((scores.mT - scores.mT.mean(2, keepdim=True)).contiguous())
            parts = points[self.table_of_cell[cells]], options.output_weight * centred, *more
            found = nearest(torch.cat([*parts, jitter.expand(len(cells), -1, -1)], dim=2), self.k)
            softmax_into(scores, scores)
            graph, shares = Graph.joining(*found), self.shares[cells]
            start = (
                shares[:, None].expand_as(scores.mT) if self.has_answers_alone and rounds == 1 else scores.mT
            )
            sharpen = options.sharpen if self.has_answers_alone else 0
            beliefs = diffuse(
                start, graph, self.likelihoods[cells], shares, options.steps, options.balance, sharpen
            )
            return found[0], beliefs

        cells = torch.arange(outputs.shape[1], device=outputs.device).repeat(len(outputs))
        neighbours, beliefs = _in_groups(
            neighbours_and_beliefs, outputs.flatten(0, 1), cells, *more, rows=len(self.rows)
        )
        self.state["neighbours"].copy_(neighbours.movedim(2, 0).unflatten(1, (len(outputs), -1)))
        if options.steps:
            mean, count = self.state["weights"], rounds if averages else 1
            mean.mul_(count - 1).add_(beliefs.view_as(mean)).div_(count)
            if self.has_answers_alone:
                self.trust.zero_()


def _in_groups(function: Callable[..., tuple[Tensor, ...]], *sets: Tensor, rows: int) -> list[Tensor]:
    """Call `function` on as many sets at once as suits the device. It searches `rows` rows in each."""
    on_cpu = sets[0].is_cpu
    budget = _DISTANCES_ON_A_CPU if on_cpu else _DISTANCES_ELSEWHERE
    size = max(1, budget // (QUERIES_AT_ONCE * min(rows, BLOCK_ROWS)))
    # Several threads would share out a set's sums differently in each group.
    if on_cpu and torch.get_num_threads() > 1:
        size = 1
    parts = [function(*group) for group in zip(*(t.split(size) for t in sets), strict=True)]
    return [torch.cat(results) for results in zip(*parts, strict=True)]


def diffuse(
    beliefs: Tensor,
    graph: Graph,
    likelihoods: Tensor,
    shares: Tensor,
    steps: int,
    balance: float,
    sharpen: float = 0,
) -> Tensor:
    """Average (graphs, n, K+1) beliefs over the graph `steps` times, weighing each row's by its likelihoods.

    A factor for each class pulls its mean belief towards `shares` (graphs, K+1), as in Sinkhorn's scaling.
    With `sharpen`, the last beliefs are raised to that power, and the sensitive class is scaled to its share.
    """
    n, classes = beliefs.shape[1:]
    factors, wanted = torch.ones_like(shares[:, None]), n * shares[:, None] + 1
    beliefs = _normalised((beliefs.contiguous() + _FLOOR).mul_(likelihoods))
    for _ in range(steps):
        beliefs = graph.average(beliefs.flatten(0, 1)).view_as(beliefs).add_(_FLOOR)
        beliefs = _normalised(beliefs.mul_(likelihoods).mul_(factors))
        factors.mul_(wanted).div_(beliefs.sum(1, keepdim=True).add_(1)).log_().mul_(balance).exp_()
    beliefs = _normalised(graph.average(beliefs.flatten(0, 1)).view_as(beliefs).add_(_FLOOR).mul_(factors))
    if sharpen:
        beliefs = _normalised(beliefs.pow_(sharpen)).add_(_FLOOR)
        for _ in range(_SCALING_STEPS):
            beliefs[..., -1:].mul_((wanted / (beliefs.sum(1, keepdim=True) + 1))[..., -1:])
            _normalised(beliefs)
    return _normalised(beliefs.add_(_DOUBT / classes).mul_(likelihoods))


def _normalised(weights: Tensor) -> Tensor:
    return weights.div_(weights.sum(-1, keepdim=True))
