"""Nearest neighbours in time near linear in n, and a metric in which they tend to share a class."""

import torch
from torch import Tensor
from torch.nn.functional import pad

# Among up to this many rows the search is exact.
BLOCK_ROWS = 8192
_QUERIES_AT_ONCE = 128
_GROUP = 16
_DIMENSIONS = 48
_PROBES = 2048
_PROBED_NEIGHBOURS = 5
_RIDGE = 0.3
_TINY = 1e-12


def neighbour_count(n: int, wanted: int) -> int:
    """A lone row is its own neighbour."""
    return max(1, min(wanted, n - 1))


def nearest(points: Tensor, k: int, block_rows: int = BLOCK_ROWS) -> tuple[Tensor, Tensor]:
    """Each row's k nearest others and their squared distances, both (n, k), nearest first.

    More than `block_rows` rows are halved across their widest direction, and each half is searched alone.
    """
    if len(points) <= block_rows:
        return _search(points, len(points), k)
    order = principal_components(points - points.mean(0), 1)[:, 0].argsort(stable=True)
    neighbours, distances = order.new_empty(len(points), k), points.new_empty(len(points), k)
    for half in order.chunk(2):
        found, distances[half] = nearest(points[half], k, block_rows)
        neighbours[half] = half[found]
    return neighbours, distances


def principal_components(centred: Tensor, count: int) -> Tensor:
    """Coordinates in about the leading `count` principal directions, by subspace iteration."""
    if centred.shape[1] <= count:
        return centred
    basis = torch.randn(centred.shape[1], count, generator=torch.Generator().manual_seed(0)).to(
        centred.device
    )
    for _ in range(4):
        basis = torch.linalg.qr(centred.T @ (centred @ basis)).Q
    return centred @ basis


def local_metric(features: Tensor, rounds: int) -> Tensor:
    """The features, shrunk along the directions in which neighbours differ. It needs no label.

    Neighbours mostly share a class, so their differences stand in for the scatter within classes.
    """
    points = original = principal_components(features, _DIMENSIONS)
    n, d = original.shape
    probes, k = min(n, _PROBES), neighbour_count(n, _PROBED_NEIGHBOURS)
    for _ in range(rounds):
        neighbours, _ = _search(points[: 2 * BLOCK_ROWS], probes, k)
        differences = (original[:probes, None] - original[neighbours]).flatten(0, 1)
        scatter = differences.T @ differences
        scatter = scatter / (scatter.diagonal().mean() + _TINY) + _RIDGE * torch.eye(
            d, device=features.device
        )
        points = original @ torch.linalg.inv_ex(scatter).inverse
    return points


def unit_spread(points: Tensor) -> Tensor:
    """Centred, with a mean squared length of 1. A diverged model's outputs become zeros."""
    centred = points - points.mean(0)
    return (centred / (centred.square().sum(1).mean().sqrt() + _TINY)).nan_to_num_(0.0, 0.0, 0.0)


def _search(points: Tensor, queries: int, k: int) -> tuple[Tensor, Tensor]:
    """The exact neighbours of the first `queries` rows."""
    lengths, spare = points.square().sum(1), -len(points) % _GROUP
    columns, offsets = pad(points.T, (0, spare)).contiguous(), pad(lengths, (0, spare), value=torch.inf)
    found = []
    for start in range(0, queries, _QUERIES_AT_ONCE):
        chunk = slice(start, min(start + _QUERIES_AT_ONCE, queries))
        distances = torch.addmm(offsets, points[chunk], columns, alpha=-2)
        if len(points) > 1:
            distances.diagonal(start).fill_(torch.inf)
        found.append(_smallest(distances, k))
    values, neighbours = (torch.cat(part) for part in zip(*found, strict=True))
    return neighbours, values.add_(lengths[:queries, None]).clamp_(min=0)


def _smallest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `topk`, but several times faster: the k least values lie in the k groups with the least minima."""
    groups = values.shape[1] // _GROUP
    minima = values.unflatten(1, (_GROUP, groups)).amin(1)
    best = minima.topk(min(k, groups), largest=False, sorted=False).indices
    members = (best[:, None] + groups * torch.arange(_GROUP, device=values.device)[:, None]).flatten(1)
    least, places = values.gather(1, members).topk(k, largest=False)
    return least, members.gather(1, places)
