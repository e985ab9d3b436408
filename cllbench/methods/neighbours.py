"""Nearest neighbours in time near linear in n, a metric in which they share a class, and their graph.

Points are (sets, n, d), and no set's result depends on another's.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from cllbench.devices import to_device

# Among up to this many rows the search is exact.
BLOCK_ROWS = 16_384
QUERIES_AT_ONCE = 128
_GROUP = 16
# Wider features are reduced to this many principal components.
DIMENSIONS = 48
# The metric is learnt from so many rows, each with so many neighbours.
_PROBES, _PROBED_NEIGHBOURS = 2048, 5
# It is added to the scatter's diagonal, whose mean is 1.
_RIDGE = 0.3
_TINY = 1e-12
# The farthest of a row's neighbours weighs e^-4 of one at no distance.
_DECAY = 4.0


def neighbour_count(n: int, wanted: int) -> int:
    """Return how many neighbours each of n rows gets. A lone row is its own neighbour."""
    return max(1, min(wanted, n - 1))


def nearest(points: Tensor, k: int, block_rows: int = BLOCK_ROWS) -> tuple[Tensor, Tensor]:
    """Return each row's k nearest others and their squared distances, both (sets, n, k), nearest first.

    More than `block_rows` rows are halved across their widest direction, and each half is searched alone.
    """
    sets, n, _ = points.shape
    if n <= block_rows:
        return _search(points, n, k)
    order = principal_components(points - points.mean(1, keepdim=True), 1)[..., 0].argsort(dim=1, stable=True)
    neighbours, distances = order.new_empty(sets, n, k), points.new_empty(sets, n, k)
    set_index = _set_indices(points)
    for half in order.chunk(2, dim=1):
        found, distances[set_index, half] = nearest(points[set_index, half], k, block_rows)
        neighbours[set_index, half] = half[set_index[..., None], found]
    return neighbours, distances


def principal_components(centred: Tensor, count: int) -> Tensor:
    """Return coordinates in about the leading `count` principal directions, by subspace iteration."""
    sets, _, d = centred.shape
    if d <= count:
        return centred
    basis = to_device(torch.randn(d, count, generator=torch.Generator().manual_seed(0)), centred.device)
    basis = basis.expand(sets, -1, -1)
    for _ in range(4):
        basis = torch.linalg.qr(centred.mT @ (centred @ basis)).Q
    return centred @ basis


def local_metric(features: Tensor, rounds: int) -> Tensor:
    """Shrink the features along the directions in which neighbours differ. It needs no label.

    Neighbours mostly share a class, so their differences stand in for the scatter within classes.
    """
    points = original = principal_components(features, DIMENSIONS)
    _, n, d = original.shape
    probes, k = min(n, _PROBES), neighbour_count(n, _PROBED_NEIGHBOURS)
    for _ in range(rounds):
        neighbours, _ = _search(points[:, :BLOCK_ROWS], probes, k)
        differences = (
            original[:, :probes, None] - original[_set_indices(points)[..., None], neighbours]
        ).flatten(1, 2)
        scatter = differences.mT @ differences
        scatter /= scatter.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] + _TINY
        ridge = _RIDGE * torch.eye(d, device=features.device)
        points = original @ torch.linalg.inv_ex(scatter + ridge).inverse
    return points


def unit_spread(points: Tensor) -> Tensor:
    """Centre the points, and scale to a mean squared length of 1. A diverged model's outputs become zeros."""
    centred = points - points.mean(1, keepdim=True)
    spread = centred.square().sum(2, keepdim=True).mean(1, keepdim=True).sqrt()
    return (centred / (spread + _TINY)).nan_to_num_(0.0, 0.0, 0.0)


def _set_indices(points: Tensor) -> Tensor:
    return torch.arange(len(points), device=points.device)[:, None]


def _search(points: Tensor, queries: int, k: int) -> tuple[Tensor, Tensor]:
    """Return the exact neighbours of the first `queries` rows."""
    n = points.shape[1]
    lengths, spare = points.square().sum(2), -n % _GROUP
    columns = pad(points.mT, (0, spare)).contiguous()
    offsets = pad(lengths, (0, spare), value=torch.inf)[:, None]
    strides = (n + spare) // _GROUP * torch.arange(_GROUP, device=points.device)[:, None]
    found = []
    for index, chunk in enumerate(points[:, :queries].split(QUERIES_AT_ONCE, dim=1)):
        distances = torch.baddbmm(offsets, chunk, columns, alpha=-2)
        if n > 1:
            distances.diagonal(index * QUERIES_AT_ONCE, 1, 2).fill_(torch.inf)
        found.append(_smallest(distances, k, strides))
    values, neighbours = (torch.cat(part, dim=1) for part in zip(*found, strict=True))
    return neighbours, values.add_(lengths[:, :queries, None]).clamp_(min=0)


def _smallest(values: Tensor, k: int, strides: Tensor) -> tuple[Tensor, Tensor]:
    """Do as `topk` does, but faster: the k least values lie in the k groups with the least minima."""
    minima = values.unflatten(2, (_GROUP, -1)).amin(2)
    best = minima.topk(min(k, minima.shape[2]), largest=False, sorted=False).indices
    members = (best.unsqueeze(2) + strides).flatten(2)
    least, places = values.gather(2, members).topk(k, largest=False)
    return least, members.gather(2, places)


class Graph(NamedTuple):
    """Several graphs side by side, as compressed sparse rows that each sum to 1.

    An edge that both its ends chose is listed twice.
    """

    starts: Tensor  # (graphs·n,)
    ends: Tensor  # (graphs·2nk,)
    weights: Tensor  # (graphs·2nk,)

    @classmethod
    def joining(cls, neighbours: Tensor, squared_distances: Tensor) -> "Graph":
        """Build the graphs from each row's neighbours and their distances, both (graphs, n, k)."""
        graphs, n, k = neighbours.shape
        nodes = torch.arange(graphs * n, device=neighbours.device)
        choosers = nodes[:, None].expand(-1, k).flatten()
        chosen = (neighbours + nodes[::n, None, None]).flatten()
        weights = (-_DECAY * squared_distances / (squared_distances[..., -1:] + 1e-9)).exp().flatten()
        origins, order = torch.cat([choosers, chosen]).sort(stable=True)
        graph = cls(
            torch.searchsorted(origins, nodes), torch.cat([chosen, choosers])[order], weights.repeat(2)[order]
        )
        graph.weights.div_(graph.average(weights.new_ones(graphs * n, 1))[origins, 0])
        return graph

    def average(self, values: Tensor) -> Tensor:
        """Return the weighted mean of (graphs·n, columns) values over each row's neighbours."""
        return embedding_bag(self.ends, values, self.starts, mode="sum", per_sample_weights=self.weights)
