"""A plug-in with the user's loss that the benchmarks time. It is plain PyTorch, with no kernel of ours."""

import torch

from cllbench import register_method


@register_method("own")
def own(outputs, batch):
    """The paper's P + |N| under square loss."""
    weight = (batch.answers < batch.K) * (batch.K / batch.L)
    classes = torch.arange(batch.K + 1, device=outputs.device)
    signs = torch.where(batch.answers[:, None] == classes, 1.0, -1.0)
    sensitive = torch.where(classes == batch.K, 1.0, -1.0)
    P = (weight * (signs - outputs).square().mean(1)).mean()
    N = ((1 - weight) * (sensitive - outputs).square().mean(1)).mean()
    return P + N.abs()
