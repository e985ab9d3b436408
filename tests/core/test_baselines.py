"""Each method of `methods/baselines` against its formula, written row by row."""

from dataclasses import replace

import pytest
import torch

from cllbench import conceal, label_vectors
from cllbench.methods.interface import UserBatch
from cllbench.methods.registry import METHODS
from tests import plain

K, L, n = 4, 2, 40
RHO = K / L
LABELS = conceal(torch.arange(n) % (K + 1), K=K, L=L, seed=0)
ANSWERS, INSIDE = LABELS.answers.tolist(), plain.candidates(LABELS.answers, LABELS.shown).bool()
ANSWERED, NONE = ([i for i in range(n) if (ANSWERS[i] < K) == side] for side in (True, False))
FIRST, SECOND, OTHER = 1.5 * torch.randn(3, n, K + 1, generator=torch.Generator().manual_seed(0))


class Run:
    """One trial of a method on all rows. Every further model gives the outputs OTHER."""

    def __init__(self, name, **params):
        method = METHODS[name]
        self.functions = method.losses["own"].options
        self.params, self.state = {k: values[0] for k, values in method.params.items()} | params, {}
        self.views = OTHER[:0]  # the outputs on further views, which follow those on the rows
        if self.functions.prepare:
            labels = method.member(None, LABELS).labels
            more = [self.batch()] * self.functions.prepare_takes_batch
            self.state = self.functions.prepare(torch.zeros(n, 2), labels, *more)

    def batch(self, epoch=0, stage=0):
        rows = LABELS.answers, LABELS.shown, torch.arange(n), LABELS.design
        return UserBatch(
            *rows,
            epoch,
            10,
            stage,
            self.params,
            self.state,
            None,
            lambda: OTHER,
            lambda *call: (OTHER, OTHER) if call[2] else OTHER,
        )

    def agrees(self, outputs, formula, **when):
        results = []
        for function in (
            lambda f: self.functions.loss(torch.cat([f, self.views]), self.batch(**when)),
            formula,
        ):
            leaf = outputs.clone().requires_grad_()
            value = function(leaf)
            results.append((value, *torch.autograd.grad(value, leaf)))
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def mean(values):
    return torch.stack(list(values)).mean()


def row_loss(f, j, kind="square"):
    target = torch.eye(K + 1)[j]
    return (target - f.softmax(0)).abs().mean() if kind == "mae" else (2 * target - 1 - f).square().mean()


def within(allowed, weights):
    return allowed * weights / (allowed * weights).sum(1, keepdim=True)


def cross_entropy(targets):
    return lambda f: torch.nn.functional.cross_entropy(f, targets)


def ruled_out(f):
    return mean(-(1 - f[i].softmax(0)[~INSIDE[i]]).log().sum() for i in range(n))


@pytest.mark.parametrize("kind", ["square", "mae"])
@pytest.mark.parametrize("lean", [-4, 4])
def test_mpu(kind, lean):
    def formula(f):
        P = sum(RHO * row_loss(f[i], ANSWERS[i], kind) for i in ANSWERED) / n
        N = sum((1 - RHO * (i in ANSWERED)) * row_loss(f[i], K, kind) for i in range(n)) / n
        assert (N < 0) == (lean > 0)
        return -N if N < 0 else 4 * P + N

    outputs = FIRST / 3
    outputs[NONE if lean > 0 else ANSWERED] += torch.tensor([-1.0] * K + [1.0])
    outputs[ANSWERED if lean > 0 else NONE] -= torch.tensor([-1.0] * K + [1.0])
    Run("mpu", m=4, loss=kind).agrees(outputs, formula)


@pytest.mark.parametrize("kind", ["square", "mae"])
def test_compu(kind):
    harmless = 1 - OTHER.softmax(1)[:, K] if kind == "mae" else ((1 - OTHER[:, K]) / 2).clamp(0, 1)

    def formula(f):
        own, sensitive = ([row_loss(f[i], j, kind) for i, j in enumerate(js)] for js in (ANSWERS, [K] * n))
        P = sum(
            own[i] - sensitive[i] + (sensitive[i] / harmless[i] if harmless[i] > 0.5 else 0) for i in ANSWERED
        )
        assert P > 0
        return 4 * RHO * P / n + sum(sensitive[i] for i in range(n) if harmless[i] <= 0.5) / n

    Run("compu", m=4, loss=kind).agrees(FIRST, formula, stage=1)


def test_esa():
    def formula(f):
        share = min(1, RHO * len(ANSWERED) / n)
        differences = [share * (row_loss(f[i], ANSWERS[i]) - row_loss(f[i], K)) for i in ANSWERED]
        kept = [d for d in differences if (K + 1) * d > -3.5]
        assert 0 < len(kept) < len(differences)
        return mean(kept) + mean(own for i in range(n) if (K + 1) * (own := row_loss(f[i], K)) > 10)

    Run("esa", answered_floor=-3.5, floor=10).agrees(FIRST, formula)


def test_scarce():
    def formula(f):
        total, logistic = 0, lambda z: (1 + (-z).exp()).log().mean()
        for j in range(K + 1):
            negatives = (
                ANSWERED if j == K else [i for i in range(n) if LABELS.shown[i, j] and ANSWERS[i] != j]
            )
            others = min(1, RHO * len(ANSWERED) / n if j == K else 1 - RHO * ANSWERS.count(j) / n)
            positive = logistic(f[:, j]) - others * logistic(f[negatives, j])
            total = total + others * logistic(-f[negatives, j]) + positive.abs()
        return total

    Run("scarce").agrees(FIRST, formula)


def test_cl_guided_takes_each_half_s_pilot_from_the_other_half():
    run, guided = Run("cl-guided"), label_vectors(LABELS, OTHER.softmax(1)).float()
    for stage in (0, 1):
        run.agrees(FIRST, lambda f, s=stage: -(INSIDE * f.softmax(1)).sum(1).log()[s::2].mean(), stage=stage)
        run.functions.on_epoch(run.batch(stage=stage + 1))
        assert torch.equal(run.state["t"][1 - stage :: 2], guided[1 - stage :: 2])
        assert torch.equal(run.state["t"], guided) == bool(stage)
    run.agrees(
        FIRST,
        lambda f: mean(sum(guided[i, j] * row_loss(f[i], j) for j in range(K + 1)) for i in range(n)),
        stage=2,
    )


def test_sll():
    def formula(f):
        return sum(mean(-f[i].log_softmax(0)[INSIDE[i]].mean() for i in rows) for rows in (ANSWERED, NONE))

    Run("sll").agrees(FIRST, formula)


def test_exp():
    weights = torch.where(LABELS.answers == K, RHO, 1)
    Run("exp").agrees(
        FIRST, lambda f: mean(weights[i] * (-f[i].softmax(0)[INSIDE[i]].sum()).exp() for i in range(n))
    )


def test_scl_nl():
    Run("scl-nl").agrees(FIRST / 2, ruled_out)


def test_lws():
    run, p = Run("lws", beta=2), FIRST.softmax(1)
    for outputs, w in ((FIRST, 1 / (K + 1)), (SECOND, within(INSIDE, p) + within(~INSIDE, p))):
        run.agrees(
            outputs, lambda f, w=w: (w * (INSIDE / (1 + f.exp()) + 2 * ~INSIDE / (1 + (-f).exp()))).sum() / n
        )


def test_cavl():
    run = Run("cavl")
    run.agrees(FIRST, cross_entropy(within(INSIDE, 1.0)))
    chosen = [
        max(s.nonzero()[:, 0], key=lambda j: f[j] * abs(1 - f[j])) for f, s in zip(FIRST, INSIDE, strict=True)
    ]
    run.agrees(SECOND, cross_entropy(torch.tensor(chosen)))


def test_crdpll():
    run, joint = Run("crdpll"), within(INSIDE, (FIRST.div(2).softmax(1) * OTHER.softmax(1)).sqrt())
    run.views = OTHER
    run.agrees(FIRST / 2, ruled_out)

    def divergence(f):
        return torch.nn.functional.kl_div(f.log_softmax(1), joint, reduction="batchmean")

    run.agrees(SECOND / 2, lambda f: ruled_out(f) + 0.6 * (divergence(f) + divergence(OTHER)), epoch=3)


def test_pop_prunes_after_the_warm_up_and_raises_its_threshold_once_nothing_changes():
    run, weights = Run("pop", threshold=0.2, growth=0.5), within(INSIDE, FIRST.softmax(1))
    run.agrees(FIRST, cross_entropy(within(INSIDE, 1.0)))
    kept = weights >= 0.2 * weights.amax(1, keepdim=True)
    assert kept.sum() < INSIDE.sum()
    for epoch, candidates, threshold in ((1, INSIDE, 0.2), (2, kept, 0.2), (3, kept, 0.3)):
        run.functions.on_epoch(run.batch(epoch))
        assert torch.equal(run.state["kept"], candidates)
        assert run.state["threshold"].item() == pytest.approx(threshold)
    run.agrees(SECOND, cross_entropy(within(kept, weights)))
    run.agrees(FIRST, cross_entropy(within(kept, SECOND.softmax(1))))


def test_fixmatch():
    run, weak = Run("fixmatch", threshold=0.8, weight=2), within(INSIDE, FIRST.softmax(1))
    confident = [i for i in range(n) if weak[i].max() >= 0.8]
    assert len(ANSWERED) < len(confident) < n

    def formula(f):
        strong = sum(-f[n + i].log_softmax(0)[weak[i].argmax()] for i in confident)
        return mean(-f[i].softmax(0)[INSIDE[i]].sum().log() for i in range(n)) + 2 * strong / n

    run.agrees(torch.cat([FIRST, SECOND]), formula)


@pytest.mark.parametrize("epoch", [0, 5])
def test_pico(epoch):
    """The model's outputs are also its hidden layer, and the key encoder gives OTHER."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        run = Run("pico", weight=0.5, warm_up=0.2)
        run.state["prototypes"], run.state["queue classes"] = (
            torch.randn(K + 1, 128),
            torch.arange(n) % (K + 1),
        )
    before = dict(run.state, targets=run.state["targets"].clone())
    layers = [before[name] for name in ("first weight", "first bias", "last weight", "last bias")]
    predicted = [int((FIRST[i].exp() * INSIDE[i]).argmax()) for i in range(n)]

    def embedded(hidden):
        vector = layers[2] @ (layers[0] @ hidden + layers[1]).relu() + layers[3]
        return vector / vector.norm()

    def row_loss(f, i):
        query, keys, target = embedded(f[i]), [embedded(row).detach() for row in OTHER], before["targets"][i]
        pool = [(keys[i], True), *((old, False) for old in before["queue"])]
        if epoch:
            nearest = ((before["prototypes"] @ query).exp() * INSIDE[i]).argmax()
            target = 0.875 * target + 0.125 * torch.eye(K + 1)[nearest]
            vectors = [*map(embedded, f), *keys, *before["queue"]]
            classes = [*predicted, *predicted, *before["queue classes"].tolist()]
            pool = [(vectors[j], classes[j] == predicted[i]) for j in range(3 * n) if j != i]
        log_p = (torch.stack([vector for vector, _ in pool]) @ query / 0.07).log_softmax(0)
        return -target @ f[i].log_softmax(0) - 0.5 * log_p[[alike for _, alike in pool]].mean()

    leaf = FIRST.clone().requires_grad_()
    batch = replace(
        run.batch(epoch), passed=leaf, _apply=lambda which, x, _: (x, x if which == "model" else OTHER)
    )
    values = run.functions.loss(None, batch), mean(row_loss(leaf, i) for i in range(n))
    torch.testing.assert_close(*((v, *torch.autograd.grad(v, leaf)) for v in values), rtol=1e-4, atol=1e-5)
    prototypes = before["prototypes"].clone()
    for i, j in enumerate(predicted):
        prototypes[j] = 0.99 * prototypes[j] + 0.01 * embedded(FIRST[i]).detach()
    torch.testing.assert_close(run.state["prototypes"], torch.nn.functional.normalize(prototypes))
    assert run.state["queue classes"].tolist() == predicted
