"""Averaging over symmetric neighbour graphs, held in tensors whose shapes depend only on n and k."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

# The farthest of a row's neighbours weighs e^-4 of one at no distance.
_DECAY = 4.0


class Graph(NamedTuple):
    """Several graphs side by side, as compressed sparse rows that each sum to 1.

    An edge that both its ends chose is listed twice.
    """

    starts: Tensor  # (graphs·n,)
    ends: Tensor  # (graphs·2nk,)
    weights: Tensor  # (graphs·2nk,)

    @classmethod
    def joining(cls, neighbours: Tensor, squared_distances: Tensor) -> "Graph":
        """Both are (graphs, n, k)."""
        graphs, n, k = neighbours.shape
        nodes = torch.arange(graphs * n, device=neighbours.device)
        choosers, chosen = (
            nodes[:, None].expand(-1, k).flatten(),
            (neighbours + nodes[::n, None, None]).flatten(),
        )
        weights = (-_DECAY * squared_distances / (squared_distances[..., -1:] + 1e-9)).exp().flatten()
        origins, order = torch.cat([choosers, chosen]).sort(stable=True)
        graph = cls(
            torch.searchsorted(origins, nodes), torch.cat([chosen, choosers])[order], weights.repeat(2)[order]
        )
        graph.weights.div_(graph.average(weights.new_ones(graphs * n, 1))[origins, 0])
        return graph

    def average(self, values: Tensor) -> Tensor:
        """For (graphs·n, columns) values, the weighted mean over each row's neighbours."""
        return embedding_bag(self.ends, values, self.starts, mode="sum", per_sample_weights=self.weights)
