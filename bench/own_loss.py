"""A plug-in with the two users' losses that the benchmarks time. Both are `cl-abs`."""

import torch

from cllbench import concealed_risk, register_method


@register_method("on-kernel")
def on_kernel(outputs, batch):
    return concealed_risk(outputs, batch.answers, L=batch.L, correction="abs")


@register_method("plain")
def plain(outputs, batch):
    weight = (batch.answers < batch.K) * (batch.K / batch.L)
    classes = torch.arange(batch.K + 1, device=outputs.device)
    signs = torch.where(batch.answers[:, None] == classes, 1.0, -1.0)
    sensitive = torch.where(classes == batch.K, 1.0, -1.0)
    P = (weight * (signs - outputs).square().mean(1)).mean()
    N = ((1 - weight) * (sensitive - outputs).square().mean(1)).mean()
    return P + N.abs()
