"""Baselines written on the public interface.

The first line of each loss's docstring is the summary that `cllbench list` prints. The rest names the
implementation that it was checked against, and says where it departs from that on purpose.

Some rewrite the risk, since the mean of a row's label vector t, given its class, is one-hot. The others learn
from each row's candidates, which are the classes that its answer leaves possible.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import softplus

from cllbench import ConcealedLabels, label_vectors, likelihood_loss
from cllbench.methods.definition import defined_method
from cllbench.methods.interface import UserBatch

_POP_WINDOW, _POP_HIGHEST_THRESHOLD, _POP_FEW_CHANGES = 5, 0.4, 1e-4
_WEIGHTS_AND_LOSSES: dict[str, list] = {"m": [1, 4], "loss": ["mae", "square"]}


def _vectors(features: Tensor, labels: ConcealedLabels) -> dict[str, Tensor]:
    t = label_vectors(labels).float()
    return {"t": t, "shares": t.mean(0).clamp(0, 1)}


def _class_losses(outputs: Tensor, kind: object = "square") -> Tensor:
    """Return ℓ(f, j) for every j: the one-vs-rest square loss, or the softmax's mean absolute error."""
    if kind == "square":
        return ((1 + outputs).square().sum(1, keepdim=True) - 4 * outputs) / outputs.shape[1]
    if kind == "mae":
        return 2 * (1 - outputs.softmax(1)) / outputs.shape[1]
    raise ValueError(f"loss must be square or mae, got {kind!r}")


def mean_over(rows: Tensor, values: Tensor) -> Tensor:
    """Average along the first axis, where `rows` holds. An empty group adds 0."""
    return (rows * values).sum(0) / rows.sum(0).clamp(min=1)


def _non_negative_risk(outputs: Tensor, batch: UserBatch, weight: float) -> Tensor:
    terms = batch.state["t"][batch.indices] * _class_losses(outputs, batch.params["loss"])
    P, N = terms[:, :-1].sum(1).mean(), terms[:, -1].mean()
    return torch.where(N < 0, -N, weight * P + N)


def mpu(outputs: Tensor, batch: UserBatch) -> Tensor:
    """nnpu with a weight m on P

    After kangISU/Conf-MPU-DS-NER. Here all rows are the unlabelled sample, and the class shares come from the
    answers. Theirs has only the loss `mae`, and m from 15 to 30.
    """
    return _non_negative_risk(outputs, batch, batch.params["m"])


def compu(outputs: Tensor, batch: UserBatch) -> Tensor:
    """mpu, with rows weighed by a first model's confidence that they are harmless

    From the same source as `mpu`. The confidence comes from `mpu` at m = 1 instead of a binary model, and the
    last term is averaged over all rows.
    """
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
    """an unbiased risk on the rows whose terms are not yet too low

    After WilsonMqz/ESA, with the sample and shares of `mpu`. It searches the floor that theirs fixes at −3.5.
    """
    losses, classes = _class_losses(outputs), batch.K + 1
    as_answered, as_sensitive = losses.gather(1, batch.answers[:, None])[:, 0], losses[:, -1]
    differences = (1 - batch.state["shares"][-1]) * (as_answered - as_sensitive)
    kept = (batch.answers < batch.K) & (classes * differences > batch.params["answered_floor"])
    above_floor = classes * as_sensitive > batch.params["floor"]
    return mean_over(kept, differences) + mean_over(above_floor, as_sensitive)


def scarce(outputs: Tensor, batch: UserBatch) -> Tensor:
    """for each class, a corrected risk from its known negatives and all rows

    After ntucllab/libcll. It estimates the class shares instead of taking them as equal, and a row may be a
    negative of several classes.
    """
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
        pilot = batch.previous(batch.features).softmax(1).nan_to_num()
        batch.state["t"][unseen] = label_vectors(labels, pilot)[unseen]


def cl_guided(outputs: Tensor, batch: UserBatch) -> Tensor:
    """cl on label vectors, each guided by a likelihood model of the other half of the rows"""
    if batch.stage == 2:
        return (batch.state["t"][batch.indices] * _class_losses(outputs)).sum(1).mean()
    assert batch.shown is not None
    losses = likelihood_loss(outputs, batch.answers, batch.shown, design=batch.design, reduction="none")
    return mean_over(batch.indices % 2 == batch.stage, losses)


_RISK_METHODS = [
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


def within(allowed: Tensor, scores: Tensor) -> Tensor:
    """Return the softmax over the allowed classes of each row, with no gradient."""
    return torch.where(allowed, scores.detach(), -torch.inf).softmax(1)


def one_hot(chosen: Tensor, count: int) -> Tensor:
    return (chosen[:, None] == torch.arange(count, device=chosen.device)).float()


def uniform_targets(features: Tensor, labels: ConcealedLabels, batch: UserBatch) -> dict[str, Tensor]:
    return {"targets": batch.candidates / batch.candidates.sum(1, keepdim=True)}


def _towards_targets(outputs: Tensor, batch: UserBatch, next_targets: Tensor) -> Tensor:
    """Return the cross-entropy against the rows' stored targets, which `next_targets` then replace."""
    targets = batch.state["targets"][batch.indices]
    batch.state["targets"][batch.indices] = next_targets
    return -(targets * outputs.log_softmax(1)).sum(1).mean()


def sll(outputs: Tensor, batch: UserBatch) -> Tensor:
    """cross-entropy on answered rows, plus its mean over the candidates of the others

    After WilsonMqz/SLL with `--lo ce`, which also averages three augmented views.
    """
    losses = -(batch.candidates * outputs.log_softmax(1)).sum(1) / batch.candidates.sum(1)
    return mean_over(batch.answers < batch.K, losses) + mean_over(batch.answers == batch.K, losses)


def _pop_state(features: Tensor, labels: ConcealedLabels, batch: UserBatch) -> dict[str, Tensor]:
    return uniform_targets(features, labels, batch) | {
        "kept": batch.candidates,
        "window": features.new_zeros(_POP_WINDOW, len(labels), labels.K + 1),
        "threshold": features.new_full((), batch.params["threshold"]),
    }


def _prune(batch: UserBatch) -> None:
    state = batch.state
    state["window"][batch.epoch % _POP_WINDOW] = state["targets"]
    if batch.epoch >= batch.params["warm_up"] * batch.epochs:
        recent = state["window"].mean(0) * state["kept"]
        kept = state["kept"] & (recent >= state["threshold"] * recent.amax(1, keepdim=True))
        is_stuck = (kept != state["kept"]).float().mean() < _POP_FEW_CHANGES
        grows = is_stuck & (state["threshold"] < _POP_HIGHEST_THRESHOLD)
        state["threshold"] *= 1 + batch.params["growth"] * grows
        state["kept"], state["targets"] = kept, within(kept, recent.log())


def pop(outputs: Tensor, batch: UserBatch) -> Tensor:
    """proden, pruning the candidates whose weight stays under a growing threshold

    After wwangwitsel/PLENCH, as are `lws`, `cavl` and `exp`. Here a row's weights come from its step's own
    outputs, not from a second pass. It warms up for a fifth of the epochs.
    """
    return _towards_targets(outputs, batch, within(batch.state["kept"][batch.indices], outputs))


def _even_weights(features: Tensor, labels: ConcealedLabels) -> dict[str, Tensor]:
    return {"weights": features.new_full((len(labels), labels.K + 1), 1 / (labels.K + 1))}


def lws(outputs: Tensor, batch: UserBatch) -> Tensor:
    """sigmoid losses on the candidates and on the other classes, each weighted by the last prediction"""
    inside, weights = batch.candidates, batch.state["weights"][batch.indices]
    batch.state["weights"][batch.indices] = within(inside, outputs) + within(~inside, outputs)
    losses = torch.where(inside, (-outputs).sigmoid(), batch.params["beta"] * outputs.sigmoid())
    return (weights * losses).sum(1).mean()


def cavl(outputs: Tensor, batch: UserBatch) -> Tensor:
    """cross-entropy against the candidate with the largest class activation value

    Unlike its source, it picks only among the candidates.
    """
    chosen = torch.where(batch.candidates, outputs * (1 - outputs).abs(), -torch.inf).argmax(1)
    return _towards_targets(outputs, batch, one_hot(chosen, batch.K + 1))


def exp(outputs: Tensor, batch: UserBatch) -> Tensor:
    """exp of minus the candidates' probability, weighted by how few classes are ruled out"""
    inside = batch.candidates
    return (batch.K / (~inside).sum(1) * (-(inside * outputs.softmax(1)).sum(1)).exp()).mean()


def scl_nl(outputs: Tensor, batch: UserBatch) -> Tensor:
    """-ln(1 - p) of each class that is ruled out

    After libcll and PLENCH, which divide by the ruled-out labels instead of the rows.
    """
    return -(~batch.candidates * (1 - outputs.softmax(1) + 1e-6).log()).sum(1).mean()


_CANDIDATE_METHODS = [
    defined_method("sll", sll, citation="Wei et al., WilsonMqz/SLL", needs="shown", convex=True),
    defined_method(
        "pop",
        pop,
        citation="Xu et al. 2023",
        needs="shown",
        prepare=_pop_state,
        on_epoch=_prune,
        params={"threshold": [1e-3], "growth": [1e-3], "warm_up": [0.2]},
    ),
    defined_method(
        "lws", lws, citation="Wen et al. 2021", needs="shown", prepare=_even_weights, params={"beta": [1, 2]}
    ),
    defined_method("cavl", cavl, citation="Zhang et al. 2022", needs="shown", prepare=uniform_targets),
    defined_method("exp", exp, citation="Feng et al. 2020", needs="shown"),
    defined_method("scl-nl", scl_nl, citation="Chou et al. 2020", needs="shown"),
]


BASELINES = [replace(m, runs_by_default=False) for m in (*_RISK_METHODS, *_CANDIDATE_METHODS)]
