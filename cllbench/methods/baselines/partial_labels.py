"""Baselines that learn from each row's candidates: the classes that its answer leaves possible."""

import torch
from torch import Tensor

from cllbench import ConcealedLabels
from cllbench.methods.baselines.unbiased_risks import mean_over
from cllbench.methods.definition import defined_method
from cllbench.methods.interface import UserBatch

_POP_WINDOW, _POP_HIGHEST_THRESHOLD, _POP_FEW_CHANGES = 5, 0.4, 1e-4


def _within(allowed: Tensor, scores: Tensor) -> Tensor:
    """The softmax over the allowed classes of each row, with no gradient."""
    return torch.where(allowed, scores.detach(), -torch.inf).softmax(1)


def _uniform_targets(features: Tensor, labels: ConcealedLabels, batch: UserBatch) -> dict[str, Tensor]:
    return {"targets": batch.candidates / batch.candidates.sum(1, keepdim=True)}


def _towards_targets(outputs: Tensor, batch: UserBatch, next_targets: Tensor) -> Tensor:
    """Cross-entropy against the rows' stored targets, which `next_targets` then replace."""
    targets = batch.state["targets"][batch.indices]
    batch.state["targets"][batch.indices] = next_targets
    return -(targets * outputs.log_softmax(1)).sum(1).mean()


def sll(outputs: Tensor, batch: UserBatch) -> Tensor:
    """cross-entropy on answered rows, plus its mean over the candidates of the others"""
    losses = -(batch.candidates * outputs.log_softmax(1)).sum(1) / batch.candidates.sum(1)
    return mean_over(batch.answers < batch.K, losses) + mean_over(batch.answers == batch.K, losses)


def _pop_state(features: Tensor, labels: ConcealedLabels, batch: UserBatch) -> dict[str, Tensor]:
    return _uniform_targets(features, labels, batch) | {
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
        state["threshold"] *= 1 + batch.params["growth"] * (
            is_stuck & (state["threshold"] < _POP_HIGHEST_THRESHOLD)
        )
        state["kept"], state["targets"] = kept, _within(kept, recent.log())


def pop(outputs: Tensor, batch: UserBatch) -> Tensor:
    """proden, pruning the candidates whose weight stays under a growing threshold"""
    return _towards_targets(outputs, batch, _within(batch.state["kept"][batch.indices], outputs))


def _even_weights(features: Tensor, labels: ConcealedLabels) -> dict[str, Tensor]:
    return {"weights": features.new_full((len(labels), labels.K + 1), 1 / (labels.K + 1))}


def lws(outputs: Tensor, batch: UserBatch) -> Tensor:
    """sigmoid losses on the candidates and on the other classes, each weighted by the last prediction"""
    inside, weights = batch.candidates, batch.state["weights"][batch.indices]
    batch.state["weights"][batch.indices] = _within(inside, outputs) + _within(~inside, outputs)
    losses = torch.where(inside, (-outputs).sigmoid(), batch.params["beta"] * outputs.sigmoid())
    return (weights * losses).sum(1).mean()


def cavl(outputs: Tensor, batch: UserBatch) -> Tensor:
    """cross-entropy against the candidate with the largest class activation value"""
    chosen = torch.where(batch.candidates, outputs * (1 - outputs).abs(), -torch.inf).argmax(1, keepdim=True)
    return _towards_targets(
        outputs, batch, (chosen == torch.arange(batch.K + 1, device=chosen.device)).float()
    )


def exp(outputs: Tensor, batch: UserBatch) -> Tensor:
    """exp of minus the candidates' probability, weighted by how few classes are ruled out"""
    inside = batch.candidates
    return (batch.K / (~inside).sum(1) * (-(inside * outputs.softmax(1)).sum(1)).exp()).mean()


def scl_nl(outputs: Tensor, batch: UserBatch) -> Tensor:
    """-ln(1 - p) of each class that is ruled out"""
    return -(~batch.candidates * (1 - outputs.softmax(1) + 1e-6).log()).sum(1).mean()


def crdpll(outputs: Tensor, batch: UserBatch) -> Tensor:
    """scl-nl, plus a growing pull of two views of a row towards their last joint prediction"""
    # A table has no crops or flips. The difference between two other rows is noise of the data's own shape.
    x = batch.features
    views = torch.stack([outputs, batch.model(x + batch.params["noise"] * (x.roll(1, 0) - x.roll(2, 0)))])
    log_p, targets = views.log_softmax(2), batch.state["targets"][batch.indices]
    batch.state["targets"][batch.indices] = _within(batch.candidates, log_p.mean(0))
    divergence = (torch.xlogy(targets, targets) - targets * log_p).sum((0, 2)).mean()
    return scl_nl(outputs, batch) + min(1, 2 * batch.epoch / batch.epochs) * divergence


METHODS = [
    defined_method("sll", sll, citation="Wei et al., WilsonMqz/SLL", needs="shown"),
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
    defined_method("cavl", cavl, citation="Zhang et al. 2022", needs="shown", prepare=_uniform_targets),
    defined_method("exp", exp, citation="Feng et al. 2020", needs="shown"),
    defined_method(
        "crdpll",
        crdpll,
        citation="Wu et al. 2022",
        needs="shown",
        prepare=_uniform_targets,
        params={"noise": [0.1, 0.3]},
    ),
    defined_method("scl-nl", scl_nl, citation="Chou et al. 2020", needs="shown"),
]
