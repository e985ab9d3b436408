"""Baselines that rewrite the risk. Given its class, the mean of a row's label vector t is one-hot."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from cllbench import ConcealedLabels, label_vectors, likelihood_loss
from cllbench.methods.definition import defined_method
from cllbench.methods.interface import UserBatch


def _vectors(features: Tensor, labels: ConcealedLabels) -> dict[str, Tensor]:
    t = label_vectors(labels).float()
    return {"t": t, "shares": t.mean(0).clamp(0, 1)}


def _class_losses(outputs: Tensor, kind: object = "square") -> Tensor:
    """ℓ(f, j) for every j: the one-vs-rest square loss, or the mean absolute error of the softmax."""
    if kind == "square":
        return ((1 + outputs).square().sum(1, keepdim=True) - 4 * outputs) / outputs.shape[1]
    if kind == "mae":
        return 2 * (1 - outputs.softmax(1)) / outputs.shape[1]
    raise ValueError(f"loss must be square or mae, got {kind!r}")


def mean_over(rows: Tensor, values: Tensor) -> Tensor:
    """Along the first axis, where `rows` holds. An empty group adds 0."""
    return (rows * values).sum(0) / rows.sum(0).clamp(min=1)


def _non_negative_risk(outputs: Tensor, batch: UserBatch, weight: float) -> Tensor:
    terms = batch.state["t"][batch.indices] * _class_losses(outputs, batch.params["loss"])
    P, N = terms[:, :-1].sum(1).mean(), terms[:, -1].mean()
    return torch.where(N < 0, -N, weight * P + N)


def mpu(outputs: Tensor, batch: UserBatch) -> Tensor:
    """nnpu with a weight m on P"""
    return _non_negative_risk(outputs, batch, batch.params["m"])


def compu(outputs: Tensor, batch: UserBatch) -> Tensor:
    """mpu, with rows weighed by a first model's confidence that they are harmless"""
    if batch.stage == 0:
        return _non_negative_risk(outputs, batch, 1)
    first, is_square = batch.previous(batch.features), batch.params["loss"] == "square"
    confidence = ((1 - first[:, -1]) / 2).clamp(0, 1) if is_square else 1 - first.softmax(1)[:, -1]
    t, losses = batch.state["t"][batch.indices, :-1], _class_losses(outputs, batch.params["loss"])
    threshold, as_sensitive = batch.params["threshold"], losses[:, -1]
    weights = torch.where(confidence > threshold, 1 / confidence, 0) - 1
    harmless = ((t * losses[:, :-1]).sum(1) + t.sum(1) * weights * as_sensitive).mean()
    return batch.params["m"] * harmless.relu() + ((confidence <= threshold) * as_sensitive).mean()


def esa(outputs: Tensor, batch: UserBatch) -> Tensor:
    """an unbiased risk on the rows whose terms are not yet too low"""
    losses, classes = _class_losses(outputs), batch.K + 1
    own, as_sensitive = losses.gather(1, batch.answers[:, None])[:, 0], losses[:, -1]
    differences = (1 - batch.state["shares"][-1]) * (own - as_sensitive)
    kept = (batch.answers < batch.K) & (classes * differences > batch.params["answered_floor"])
    return mean_over(kept, differences) + mean_over(
        classes * as_sensitive > batch.params["floor"], as_sensitive
    )


def scarce(outputs: Tensor, batch: UserBatch) -> Tensor:
    """for each class, a corrected risk from its known negatives and all rows"""
    assert batch.shown is not None
    negatives = torch.cat(
        [batch.shown & ~batch.candidates[:, :-1], (batch.answers < batch.K)[:, None]], dim=1
    )
    others, as_positive = 1 - batch.state["shares"], softplus(-outputs)
    positive_risks = as_positive.mean(0) - others * mean_over(negatives, as_positive)
    return (others * mean_over(negatives, softplus(outputs)) + positive_risks.abs()).sum()


def _guide_other_half(batch: UserBatch) -> None:
    if batch.stage and batch.epoch == 0:
        labels = ConcealedLabels(batch.answers, shown=batch.shown, design=batch.design)
        unseen = slice(2 - batch.stage, None, 2)
        batch.state["t"][unseen] = label_vectors(
            labels, batch.previous(batch.features).softmax(1).nan_to_num()
        )[unseen]


def cl_guided(outputs: Tensor, batch: UserBatch) -> Tensor:
    """cl on label vectors, whose pilots are likelihood models of the other half of the rows"""
    if batch.stage == 2:
        return (batch.state["t"][batch.indices] * _class_losses(outputs)).sum(1).mean()
    assert batch.shown is not None
    losses = likelihood_loss(outputs, batch.answers, batch.shown, design=batch.design, reduction="none")
    return mean_over(batch.indices % 2 == batch.stage, losses)


_WEIGHTS_AND_LOSSES: dict[str, list] = {"m": [1, 4], "loss": ["mae", "square"]}

METHODS = [
    defined_method("mpu", mpu, citation="Xu et al. 2017", prepare=_vectors, params=_WEIGHTS_AND_LOSSES),
    defined_method(
        "compu",
        compu,
        citation="Zhou et al. 2022",
        prepare=_vectors,
        params=_WEIGHTS_AND_LOSSES | {"threshold": [0.5]},
        stages=2,
    ),
    defined_method(
        "esa",
        esa,
        citation="Li et al., WilsonMqz/ESA",
        prepare=_vectors,
        params={"answered_floor": [-3.5, -7.0], "floor": [0.02]},
    ),
    defined_method("scarce", scarce, citation="Wang et al. 2024", needs="shown", prepare=_vectors),
    defined_method(
        "cl-guided",
        cl_guided,
        citation="this project",
        needs="shown",
        prepare=_vectors,
        on_epoch=_guide_other_half,
        stages=3,
    ),
]
