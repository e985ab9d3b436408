"""General designs, against the law of a response written out outcome by outcome."""

import pickle

import numpy as np
import pytest
import torch
from scipy import stats

from cllbench import (
    ConcealedLabels,
    ConcealedRisk,
    Design,
    LikelihoodLoss,
    certify,
    conceal,
    concealed_risk,
    label_vectors,
    likelihood_loss,
)
from cllbench.mechanism.labels import error_terms
from cllbench.methods.registry import METHODS
from tests import plain
from tests.core.designs import BOTH, CLASSES, DESIGNS, K, chance_of_answer, every_design, outcomes
from tests.core.stacks import objective_of


def without_shown(labels):
    return ConcealedLabels(labels.answers, design=labels.design)


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@every_design
def test_the_likelihood_is_the_chance_of_the_answer_and_sums_to_1(stated):
    labels, of_set, given_set = outcomes(stated)
    f = normal(1, K + 1)
    criterion = LikelihoodLoss(design=labels.design)
    found = np.exp(
        [-criterion(f, row.answers, row.shown).item() for row in (labels[[i]] for i in range(len(labels)))]
    )
    assert found == pytest.approx(given_set @ f.softmax(1)[0].numpy())
    assert found @ of_set == pytest.approx(1)


@every_design
def test_the_transition_is_the_likelihood_s_mean_over_sets(stated):
    labels, of_set, given_set = outcomes(stated)
    expected = (labels.answers == CLASSES[:, None]) @ (of_set[:, None] * given_set)
    assert labels.design.transition(CLASSES) == pytest.approx(expected)
    assert labels.design.likelihoods(labels.answers, labels.shown) == pytest.approx(given_set)


@every_design
def test_label_vectors_are_unbiased_under_any_pilot(stated):
    labels, of_set, given_set = outcomes(stated)
    pilots = [*np.eye(K + 1), *np.random.default_rng(0).dirichlet(np.ones(K + 1), 5)]
    vectors = [label_vectors(labels, np.tile(pilot, (len(labels), 1))) for pilot in pilots]
    for t in [*vectors, label_vectors(labels), label_vectors(without_shown(labels))]:
        assert (of_set[:, None] * given_set).T @ t == pytest.approx(np.eye(K + 1))


def test_a_sheet_s_own_counts_make_its_vectors_unbiased():
    sets = np.repeat(np.array([[1, 0, 0, 0], [1, 1, 1, 0], [1, 0, 0, 1]], bool), [500, 300, 200], axis=0)
    design = ConcealedLabels(np.full(1000, K), shown=sets).design._with(**BOTH)
    rows = [(row, answer) for row in sets for answer in (*np.flatnonzero(row), K)]
    chances = [
        [chance_of_answer(s, y, np.flatnonzero(row), **BOTH) / 1000 for row, s in rows] for y in CLASSES
    ]
    labels = ConcealedLabels([s for _, s in rows], shown=[row for row, _ in rows], design=design)
    for kept in (labels, without_shown(labels)):
        assert chances @ label_vectors(kept) == pytest.approx(np.eye(K + 1))


def test_the_true_class_as_pilot_leaves_no_variance():
    y = np.arange(200) % (K + 1)
    vectors = label_vectors(conceal(torch.tensor(y), K=K, L=[1, 3], seed=0), torch.eye(K + 1)[y].bfloat16())
    assert torch.equal(vectors, torch.eye(K + 1, dtype=torch.float64)[y])


@pytest.mark.parametrize("L", [1, 3])
def test_the_paper_s_risk_and_the_caught_rate_are_two_pilots(L):
    random = np.random.default_rng(0)
    labels, f = conceal(random.integers(K + 1, size=300), K=K, L=L, seed=0), normal(300, K + 1)
    losses = torch.stack([plain.row_losses(f, torch.full((300,), j), "hinge") for j in CLASSES], 1).numpy()
    terms = label_vectors(labels, np.tile(CLASSES == K, (300, 1))) * losses
    P, N = plain.parts(f, torch.tensor(labels.answers), L, "hinge")
    assert (terms[:, :K].sum(1).mean(), terms[:, K].mean()) == pytest.approx((P.item(), N.item()))

    predicted = random.integers(K + 1, size=300)
    caught = [
        answer != K if guess == K else shown[guess] and answer != guess
        for guess, answer, shown in zip(predicted, labels.answers, labels.shown, strict=True)
    ]
    found = 1 - label_vectors(labels, np.eye(K + 1)[predicted])[np.arange(300), predicted]
    assert found == pytest.approx(K / L * np.array(caught))


@every_design
def test_error_terms_are_entries_of_label_vectors_and_lie_in_their_range(stated):
    labels, _, _ = outcomes(stated)
    for kept in (labels, without_shown(labels)):
        terms = np.array([error_terms(np.full(len(labels), j), kept) for j in CLASSES])
        for j in CLASSES:
            pilot = None if kept.shown is None else np.tile(j == CLASSES, (len(labels), 1))
            assert terms[j] == pytest.approx(1 - label_vectors(kept, pilot)[:, j])
        low, high = labels.design.error_range(with_shown=kept.shown is not None)
        assert low - 1e-12 <= terms.min() and terms.max() <= high + 1e-12
        assert high - low < 1.25 * np.ptp(terms)


@every_design
@pytest.mark.parametrize("phi", plain.PHI)
def test_the_risk_is_unbiased(stated, phi):
    design, f = Design(K, **stated), normal(1, K + 1)
    criterion = ConcealedRisk(design=design, phi=phi)
    by_answer = np.array([criterion(f, torch.tensor([answer])).item() for answer in CLASSES])
    expected = plain.row_losses(f.expand(K + 1, -1), torch.tensor(CLASSES), phi)
    assert by_answer @ design.transition(CLASSES) == pytest.approx(expected.numpy())


def plain_objective(name, phi, f, labels, given_set):
    """The general form of a method: its value, and what its first step descends."""
    t = torch.tensor(label_vectors(without_shown(labels)))
    if name in ("cl", "cl-relu", "cl-abs", "nnpu", "nrpr"):
        terms = t * torch.stack([plain.row_losses(f, torch.full((len(f),), j), phi) for j in CLASSES], 1)
        P, N = terms[:, :K].sum(1).mean(), terms[:, K].mean()
        value = P + {"cl": N, "cl-abs": N.abs(), "nrpr": N + 1.2 * (-N).relu()}.get(name, N.relu())
        return value, -N if name == "nnpu" and N < 0 else value
    if name == "area":
        hinge = plain.PHI["hinge"]
        labelled = (t[:, :K] * (hinge(f[:, :K]) + hinge(-f[:, K:]))).sum(1)
        value = ((K + 1) / K * labelled + hinge(f[:, K]) + hinge(-f[:, :K]).sum(1) / K).mean()
    elif name == "proden":
        value = -(given_set / given_set.sum(1, keepdim=True) * f.log_softmax(1)).sum(1).mean()
    elif name in ("likelihood", "forward"):
        weights = (
            given_set if name == "likelihood" else torch.tensor(labels.design.transition(labels.answers))
        )
        value = -(weights * f.softmax(1)).sum(1).log().mean()
    else:
        published = ConcealedLabels(torch.tensor(labels.answers), design=labels.design)
        return plain.objective(name, phi, f, published)
    return value, value


@pytest.mark.parametrize("lean", [1.0, -1.0], ids=["N<0", "N>0"])
@pytest.mark.parametrize("stated", list(DESIGNS.values())[-3:], ids=list(DESIGNS)[-3:])
@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if not method.exclusive])
def test_each_method_equals_its_general_form(name, stated, lean, each_form):
    labels, _, given_set = outcomes(stated)
    sign = torch.tensor(np.where(labels.answers == K, lean, -lean))[:, None]
    f = (0.5 * normal(len(labels), K + 1) + sign * torch.tensor([-1.0] * K + [1.0])).requires_grad_()
    for phi in METHODS[name].losses:
        value, descended = plain_objective(name, phi, f, labels, torch.tensor(given_set))
        expected = value, torch.autograd.grad(descended, f)[0]
        torch.testing.assert_close(objective_of(name, phi, labels)(f), expected, rtol=1e-4, atol=1e-5)
        if name in ("cl", "cl-relu", "cl-abs"):
            options = {"design": labels.design, "phi": phi, "correction": name[3:] or None}
            public = concealed_risk(f.float(), labels.answers, **options).double()
            torch.testing.assert_close(
                (public, torch.autograd.grad(public, f)[0]), expected, rtol=1e-4, atol=1e-5
            )


@pytest.mark.parametrize("stated", list(DESIGNS.values())[-3:-1], ids=list(DESIGNS)[-3:-1])
@pytest.mark.parametrize("phi", ["logistic", "likelihood"])
def test_general_losses_differentiate_twice_compile_and_batch(stated, phi):
    labels = conceal(torch.arange(6) % (K + 1), K=K, seed=0, **stated)
    f = normal(6, K + 1).requires_grad_()

    def loss(outputs):
        if phi == "likelihood":
            return likelihood_loss(outputs, labels.answers, labels.shown, design=labels.design)
        return concealed_risk(outputs, labels.answers, design=labels.design, phi=phi, correction="abs")

    assert torch.autograd.gradcheck(loss, f) and torch.autograd.gradgradcheck(loss, f)
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(loss, fullgraph=True, backend="aot_eager")(f), loss(f))
    torch.testing.assert_close(torch.vmap(loss)(torch.stack([-f, f]))[1], loss(f))


@every_design
def test_the_simulator_follows_the_law(stated):
    possible, of_set, given_set = outcomes(stated)
    y = np.arange(100_000) % (K + 1)
    labels = conceal(y, K=K, seed=1, **stated)
    assert labels.design == Design(K, **stated)

    def codes(of):
        return (of.shown @ 2 ** np.arange(K)) * (K + 1) + of.answers

    counts = np.array([np.bincount(codes(labels)[y == j], minlength=100)[codes(possible)] for j in CLASSES])
    expected = (of_set[:, None] * given_set).T * len(y) / (K + 1)
    assert counts[expected > 0].sum() == len(y)
    assert stats.chisquare(counts[expected > 0], expected[expected > 0], ddof=K).pvalue > 1e-3


@pytest.mark.parametrize("sets", [DESIGNS[name] for name in ("paper", "sizes", "chances")], ids=str)
def test_rows_stay_paired_across_error_rates_and_n(sets):
    y = np.arange(4000) % (K + 1)
    truthful = conceal(y, K=K, seed=3, **sets)
    for error in BOTH:
        less, more = (conceal(y, K=K, seed=3, **sets, **{error: rate}) for rate in (0.1, 0.3))
        assert (less.shown == truthful.shown).all() and (more.shown == truthful.shown).all()
        wrong = less.answers != truthful.answers
        assert wrong.any() and (more.answers[wrong] == less.answers[wrong]).all()
        assert (conceal(y[:99], K=K, seed=3, **sets, **{error: 0.3}).answers == more.answers[:99]).all()


def test_the_paper_s_design_draws_the_sets_of_store_format_1():
    keys = np.random.default_rng(7).random((50, K))
    for stated in ({"L": 2}, {"L": [2, 2]}, {"L": 2, "chances": np.full(K, 0.5)}):
        assert (conceal(np.zeros(50), K=K, seed=7, **stated).shown == (keys.argsort(1).argsort(1) < 2)).all()


def test_a_design_is_read_from_the_sets_and_kept_by_a_slice():
    y = np.arange(3000) % (K + 1)
    sized, skewed = (conceal(y, K=K, seed=0, **DESIGNS[name]) for name in ("sizes", "chances"))
    read = ConcealedLabels(sized.answers, K=K, shown=sized.shown)
    assert (read.design.sizes, read.L) == ((1, 2, 4), sized.shown.sum(1).mean())
    assert read.design.chances.tolist() == [read.L / K] * K
    read = ConcealedLabels(skewed.answers, shown=skewed.shown)
    assert (read.L, type(read.L), read.design.chances.tolist()) == (2, int, skewed.shown.mean(0).tolist())
    assert read[:1].design == read.design == pickle.loads(pickle.dumps(read)).design


def test_a_small_sheet_in_which_a_label_is_never_shown_counts_as_uniform():
    labels = ConcealedLabels([0, K, K], K=K, shown=np.eye(K, dtype=bool)[[0, 0, 2]])
    assert labels.design == Design(K, 1)
    assert certify([0, 0, 3], labels).error == 1


def test_a_mean_size_can_be_passed_on_as_L():
    labels, f = conceal(torch.arange(8) % (K + 1), K=K, L=[1, 2], seed=0), normal(8, K + 1)
    assert labels.L == 1.5
    assert Design(K, Design(K, [1, 3]).L) == Design(K, [1, 3])
    assert concealed_risk(f, labels.answers, L=labels.L) == concealed_risk(
        f, labels.answers, design=labels.design
    )
    assert Design(K, pickle.loads(pickle.dumps(labels.L))) == labels.design


def test_chances_in_float32_give_sets_of_the_right_size():
    chances = torch.tensor([0.1, 0.2, 0.7, 1.0])
    assert Design(K, 2, chances=chances).chances.sum() == pytest.approx(2, abs=1e-12)
    assert conceal(np.zeros(1000), K=K, L=2, chances=chances, seed=0).shown[:, 3].all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Design(K, 1, evasive=1), r"evasive must be a rate in \[0, 1\)"),
        (lambda: Design(K, 1, careless=-0.1), "careless must be a rate"),
        (lambda: Design(K, 1, careless=float("nan")), "careless must be a rate"),
        (lambda: Design(K, 1, careless="5%"), "careless must be a rate"),
        (lambda: Design(K, 2, chances=[0.25] * 4), "sum to L = 2, but they sum to 1"),
        (lambda: Design(K, 1, chances=[0.5, 0.5, 0, 0]), "label 2 has a chance of 0"),
        (lambda: Design(K, 2, chances=[1.1, 0.3, 0.3, 0.3]), "label 0 has a chance of 1.1"),
        (lambda: Design(K, 1, chances=[0.5, 0.5]), "K = 4 numbers"),
        (lambda: Design(K, 1, chances="abcd"), "K = 4 numbers"),
        (lambda: Design(K, [1, 3], chances=[0.5] * 4), "one size"),
        (lambda: Design(K, [1, 5]), r"1\.\.K = 1\.\.4.*got 5"),
        (lambda: Design(K, [0, 1]), "got 0"),
        (lambda: Design(K, {1: 0.2, 2: 0.8}), "list of such sizes"),
        (lambda: Design(K, []), "list of such sizes"),
        (lambda: Design(K, [1, 1.5]), "whole number"),
        (lambda: ConcealedLabels([0]), "give K and L, or else design"),
        (lambda: ConcealedLabels([0], K=3, design=Design(K, 1)), "K is 3 here"),
        (lambda: ConcealedLabels([0], L=2, design=Design(K, 1)), "L is 2 here"),
        (lambda: ConcealedLabels([0], design=(K, 1)), "must be a cllbench.Design"),
        (
            lambda: ConcealedLabels([0], K=K, L=[1, 3], shown=[[1, 1, 0, 0]]),
            "shown 2 labels, but L is 1 or 3",
        ),
        (lambda: ConcealedLabels([0, 2], shown=[[1, 0], [0, 0]]), "row 1 was shown 0 labels"),
        (lambda: ConcealedLabels([0] * 99, shown=[[1, 0]] * 99), "label 1 is never shown.*chance of 0"),
        (lambda: concealed_risk(normal(1, 3), [0], design=Design(K, 1)), "K is 2 here"),
        (lambda: likelihood_loss(normal(1, 2), [0], [[True]], design=Design(K, 1)), "K is 1 here"),
        (lambda: concealed_risk(normal(1, 3), [0]), "give L"),
        (lambda: label_vectors(ConcealedLabels([0], K=1, L=1), [[1, 0]]), "needs the shown sets"),
        (lambda: label_vectors(conceal([0], K=1, L=1), [[1, 0, 0]]), "shape"),
        (lambda: label_vectors(conceal([0], K=1, L=1), [[2.0, -1.0]]), "probabilities"),
    ],
)
def test_bad_input_names_its_cause_in_one_line(call, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        call()
    assert "\n" not in str(caught.value)
