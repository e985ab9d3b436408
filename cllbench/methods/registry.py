"""Every method, by name."""

from dataclasses import asdict

from cllbench.errors import unknown
from cllbench.losses.weights import ABS, ANSWERED_ROWS, EVERY_ROW, GROUP_MEANS, RELU, UNBIASED, Correction
from cllbench.methods.baselines import BASELINES
from cllbench.methods.consistency import CONSISTENCY_BASELINES
from cllbench.methods.diffusion import DiffusionOptions
from cllbench.methods.image_diffusion import cllbench_objective
from cllbench.methods.objective import Loss, Method
from cllbench.methods.one_vs_rest import Area, one_vs_rest
from cllbench.methods.params import checked_grid
from cllbench.methods.softmax import (
    CROSS_ENTROPY,
    AnsweredSoftmax,
    Proden,
    answer_likelihoods,
    marginal_likelihoods,
    one_hot_answers,
    one_hot_unless_none,
    softmax,
)

_PAPER = "Li et al. 2024"
_NRPR_PENALTY = 1.2

SUPERVISED = Method(
    "supervised",
    "the ceiling: trains and selects on true labels",
    "baseline",
    softmax(one_hot_answers) | one_vs_rest(EVERY_ROW),
    needs="true labels",
)

_BUILT_IN = [
    Method("cl", "the unbiased risk P + N", _PAPER, one_vs_rest(UNBIASED)),
    Method("cl-relu", "P + max(0, N)", _PAPER, one_vs_rest(UNBIASED, RELU)),
    Method("cl-abs", "P + |N|", _PAPER, one_vs_rest(UNBIASED, ABS)),
    Method("cl-released", "group means P' + N', as in the authors' code", _PAPER, one_vs_rest(GROUP_MEANS)),
    Method("cl-released-abs", "P' + |N'|", _PAPER, one_vs_rest(GROUP_MEANS, ABS)),
    Method(
        "naive",
        "reads none as the sensitive class",
        "baseline",
        softmax(one_hot_answers) | one_vs_rest(EVERY_ROW),
        is_convex=True,
    ),
    Method(
        "answered-only",
        "drops the rows that say none",
        "baseline",
        softmax(one_hot_unless_none, AnsweredSoftmax) | one_vs_rest(ANSWERED_ROWS),
        is_convex=True,
    ),
    Method(
        "nnpu",
        "P + max(0, N), but descends -N alone where N < 0",
        "Kiryo et al. 2017",
        one_vs_rest(UNBIASED, Correction(value=0, p_factor=0, n_factor=-1)),
    ),
    Method(
        "nrpr",
        f"P + N + {_NRPR_PENALTY} max(0, -N)",
        "Shu et al. 2023",
        one_vs_rest(UNBIASED, Correction(value=1 - _NRPR_PENALTY, p_factor=1, n_factor=1 - _NRPR_PENALTY)),
    ),
    Method(
        "area",
        "a multi-positive-unlabelled risk with no negative term",
        "Shu et al. 2020",
        {"hinge": Loss(Area, None)},
        is_convex=True,
    ),
    Method("forward", "the likelihood of the answer", "Patrini et al. 2017", softmax(marginal_likelihoods)),
    Method(
        "likelihood",
        "the likelihood of the answer, given the shown set",
        "Feng et al. 2020",
        softmax(answer_likelihoods),
        needs="shown",
        manages_without_shown=True,
    ),
    Method(
        "proden",
        "learns each row's weights on its candidates",
        "Lv et al. 2020",
        softmax(answer_likelihoods, Proden),
        needs="shown",
        manages_without_shown=True,
    ),
    Method(
        "cllbench",
        "diffuses labels over a learned neighbour graph, within each row's candidates",
        "this project",
        {CROSS_ENTROPY: Loss(cllbench_objective, None)},
        needs="shown",
        manages_without_shown=True,
        exclusive=True,
        version="3",
        params=checked_grid(asdict(DiffusionOptions())),
    ),
    SUPERVISED,
]

METHODS: dict[str, Method] = {
    method.name: method for method in (*_BUILT_IN, *BASELINES, *CONSISTENCY_BASELINES)
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
