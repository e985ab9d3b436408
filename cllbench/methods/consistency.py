"""Baselines that train on several views of each row, written on the public interface as `baselines` are.

Pictures get `cllbench.augment`, unless the parameter `pixels` is false. On other data, a strong view adds the
difference of two other rows, times the parameter `noise`. With pixels `noise` does nothing, so
`--param noise=0.3` halves the search of `crdpll`.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from cllbench import ConcealedLabels, augment, likelihood_loss
from cllbench.methods.baselines import one_hot, scl_nl, uniform_targets, within
from cllbench.methods.definition import defined_method
from cllbench.methods.interface import UserBatch

# As in the authors' code of PiCO.
_EMBEDDING, _QUEUE, _TEMPERATURE = 128, 8192, 0.07
_KEY_DECAY, _PROTOTYPE_DECAY = 0.999, 0.99
_FIRST_TARGET_DECAY, _LAST_TARGET_DECAY = 0.95, 0.8
_HEAD = ("first weight", "first bias", "last weight", "last bias")


def _has_pixels(batch: UserBatch) -> bool:
    return bool(batch.image_shape and batch.params["pixels"])


def _weak_view(batch: UserBatch) -> Tensor:
    return augment(batch.images, "weak") if _has_pixels(batch) else batch.features


def _strong_view(batch: UserBatch) -> Tensor:
    if _has_pixels(batch):
        return augment(batch.images, "strong")
    # A table has no flips or shifts. The difference between two other rows is noise of the data's own shape.
    x = batch.features
    return x + batch.params["noise"] * (x.roll(1, 0) - x.roll(2, 0))


def _crdpll_views(batch: UserBatch) -> Tensor:
    return torch.cat(
        [_weak_view(batch), *(_strong_view(batch) for _ in range(2 if _has_pixels(batch) else 1))]
    )


def crdpll(outputs: Tensor, batch: UserBatch) -> Tensor:
    """scl-nl, plus a growing pull of a row's views towards their last joint prediction

    After wwangwitsel/PLENCH and wu-dd/PLCR. A row's targets come from its step's own outputs. It has three
    views of a picture, and two of any other row.
    """
    views = outputs.unflatten(0, (-1, len(batch.indices)))
    log_p, targets = views.log_softmax(2), batch.state["targets"][batch.indices]
    batch.state["targets"][batch.indices] = within(batch.candidates, log_p.mean(0))
    divergence = (torch.xlogy(targets, targets) - targets * log_p).sum((0, 2)).mean()
    return scl_nl(views[0], batch) + min(1, 2 * batch.epoch / batch.epochs) * divergence


def _both_views(batch: UserBatch) -> Tensor:
    return torch.cat([_weak_view(batch), _strong_view(batch)])


def fixmatch(outputs: Tensor, batch: UserBatch) -> Tensor:
    """likelihood on a weak view, whose confident candidate is the label of a strong view

    After kekmodel/FixMatch-pytorch. It has no separate unlabelled batch and no moving average. Every row has
    both terms, within its candidates.
    """
    assert batch.shown is not None
    weak, strong = outputs.chunk(2)
    confidence, chosen = within(batch.candidates, weak).max(1, keepdim=True)
    consistency = -(
        (confidence >= batch.params["threshold"]) * strong.log_softmax(1).gather(1, chosen)
    ).mean()
    likelihood = likelihood_loss(weak, batch.answers, batch.shown, design=batch.design)
    return likelihood + batch.params["weight"] * consistency


def _pico_state(features: Tensor, labels: ConcealedLabels, batch: UserBatch) -> dict[str, Tensor]:
    width = batch.model(features[:2], hidden=True)[1].shape[1]
    layers = nn.Sequential(nn.Linear(width, width), nn.Linear(width, _EMBEDDING))
    head = dict(zip(_HEAD, layers.parameters(), strict=True))
    return {
        **uniform_targets(features, labels, batch),
        **head,
        **{f"key {name}": weight.detach() for name, weight in head.items()},
        "steps": torch.zeros(()),
        "prototypes": torch.zeros(labels.K + 1, _EMBEDDING),
        "queue": normalize(torch.randn(min(_QUEUE, len(labels)), _EMBEDDING), dim=0),
        "queue classes": torch.full((min(_QUEUE, len(labels)),), -1),
    }


def _passed_view(batch: UserBatch) -> tuple[Tensor, Tensor]:
    """The trainer's pass keeps batch norm's statistics. `pico` repeats it, to get the hidden layer."""
    view = _weak_view(batch)
    return view, view


def _embedded(hidden: Tensor, head: list[Tensor]) -> Tensor:
    return normalize(linear(linear(hidden, *head[:2]).relu(), *head[2:]), dim=1)


def pico(outputs: Tensor, batch: UserBatch) -> Tensor:
    """cross-entropy against labels from class prototypes, plus a contrastive loss among predicted classes

    After hbzju/PiCO. It warms up for a twentieth of the epochs, and its queue holds at most n rows. Its
    momentum encoder is `batch.average`, which runs in evaluation mode and is a plain mean for 1,000 steps.
    """
    state, is_warm = batch.state, batch.epoch >= batch.params["warm_up"] * batch.epochs
    outputs, hidden = batch.model(batch.passed, hidden=True)
    queries = _embedded(hidden, [state[name] for name in _HEAD])
    with torch.no_grad():
        # The head's average keeps pace with `batch.average`, which starts as a plain mean.
        state["steps"] = state["steps"] + 1
        for name in _HEAD:
            state[f"key {name}"] = state[f"key {name}"].lerp(
                state[name], (1 / state["steps"]).clamp(min=1 - _KEY_DECAY)
            )
        keys = _embedded(
            batch.average(_strong_view(batch), hidden=True)[1], [state[f"key {n}"] for n in _HEAD]
        )
        predicted = within(batch.candidates, outputs).argmax(1)
        if is_warm:
            _move_targets(batch, within(batch.candidates, queries @ state["prototypes"].T).argmax(1))
        state["prototypes"] = _moved_prototypes(state["prototypes"], queries, predicted)
    others, classes = torch.cat([keys, state["queue"]]), torch.cat([predicted, state["queue classes"]])
    state["queue"], state["queue classes"] = others[: -len(keys)], classes[: -len(keys)]

    if is_warm:
        contrast = _supervised_contrast(queries, predicted, others, classes)
    else:
        scores = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ others[len(keys) :].T], dim=1)
        contrast = -(scores / _TEMPERATURE).log_softmax(1)[:, 0].mean()
    cross_entropy = -(state["targets"][batch.indices] * outputs.log_softmax(1)).sum(1).mean()
    return cross_entropy + batch.params["weight"] * contrast


def _move_targets(batch: UserBatch, nearest: Tensor) -> None:
    progress, targets = batch.epoch / batch.epochs, batch.state["targets"]
    decay = _FIRST_TARGET_DECAY + progress * (_LAST_TARGET_DECAY - _FIRST_TARGET_DECAY)
    targets[batch.indices] = targets[batch.indices].lerp(one_hot(nearest, batch.K + 1), 1 - decay)


def _moved_prototypes(prototypes: Tensor, queries: Tensor, predicted: Tensor) -> Tensor:
    """Move each row's class towards it, as if one row after another: later rows of a class weigh more."""
    members = one_hot(predicted, len(prototypes))
    counts = members.sum(0)
    weights = members * (1 - _PROTOTYPE_DECAY) * _PROTOTYPE_DECAY ** (counts - members.cumsum(0))
    return normalize(_PROTOTYPE_DECAY ** counts[:, None] * prototypes + weights.T @ queries, dim=1)


def _supervised_contrast(queries: Tensor, predicted: Tensor, others: Tensor, classes: Tensor) -> Tensor:
    """Pull each query towards all others of its predicted class (Khosla et al. 2020)."""
    pool, pool_classes = torch.cat([queries, others]), torch.cat([predicted, classes])
    is_self = torch.eye(len(queries), len(pool), dtype=torch.bool, device=pool.device)
    log_p = (queries @ pool.T / _TEMPERATURE).masked_fill(is_self, -1e9).log_softmax(1)
    alike = (predicted[:, None] == pool_classes) & ~is_self
    return -((alike * log_p).sum(1) / alike.sum(1)).mean()


_METHODS = [
    defined_method(
        "crdpll",
        crdpll,
        citation="Wu et al. 2022",
        needs="shown",
        prepare=uniform_targets,
        inputs=_crdpll_views,
        params={"noise": [0.1, 0.3], "pixels": [True]},
    ),
    defined_method(
        "fixmatch",
        fixmatch,
        citation="Sohn et al. 2020",
        needs="shown",
        inputs=_both_views,
        params={"threshold": [0.95], "weight": [1.0], "noise": [0.3], "pixels": [True]},
    ),
    defined_method(
        "pico",
        pico,
        citation="Wang et al. 2022",
        needs="shown",
        prepare=_pico_state,
        inputs=_passed_view,
        average=_KEY_DECAY,
        params={"weight": [0.5], "warm_up": [0.05], "noise": [0.3], "pixels": [True]},
    ),
]

CONSISTENCY_BASELINES = [replace(method, runs_by_default=False, version="2") for method in _METHODS]
