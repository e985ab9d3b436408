import math
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.model_selection import train_test_split

from cllbench import ConcealedLabels, certify, conceal
from cllbench.mechanism.labels import error_terms


@pytest.mark.parametrize(("K", "L"), [(5, 1), (5, 2), (6, 4)])
def test_the_generator_follows_its_law(K, L):
    y = np.random.default_rng(0).integers(K + 1, size=60_000)
    labels = conceal(y, K=K, L=L, seed=1)
    sets = labels.shown @ 2 ** np.arange(K)
    table = stats.contingency.crosstab(y, sets).count
    assert table.shape == (K + 1, math.comb(K, L))
    assert stats.chisquare(table.sum(0)).pvalue > 1e-3
    assert stats.chi2_contingency(table).pvalue > 1e-3

    answered = labels.answers < K
    assert stats.binomtest(int(answered.sum()), int((y < K).sum()), L / K).pvalue > 1e-3
    assert (labels.answers[answered] == y[answered]).all()
    assert not answered[y == K].any()
    share = (y[~answered] == K).mean()
    assert share == pytest.approx(labels.design.sensitive_given_none(1 / (K + 1)), abs=0.01)


def test_a_seed_repeats_and_no_seed_is_fresh():
    y = np.arange(300) % 10
    assert (conceal(y, K=9, L=2, seed=3).shown == conceal(y, K=9, L=2, seed=3).shown).all()
    assert (conceal(y, K=9, L=2).shown != conceal(y, K=9, L=2).shown).any()


def test_tensors_stay_tensors_and_full_sets_reveal_the_labels():
    y = torch.arange(20) % 5
    labels = conceal(y, K=4, L=4, seed=0)
    assert torch.equal(labels.answers, y)
    assert labels.shown.dtype == torch.bool


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: conceal([0, 1], K=3, L=4), "1..K"),
        (lambda: conceal([0, 1], K=3, L=0), "1..K"),
        (lambda: conceal([0, 4], K=3, L=1), "row 1 holds 4"),
        (lambda: conceal([0.5], K=3, L=1), "whole numbers"),
        (lambda: conceal(["a"], K=3, L=1), "whole numbers"),
        (lambda: ConcealedLabels([-1], K=2, L=1), "row 0 holds -1"),
        (lambda: ConcealedLabels([2, 0], K=2, L=1, shown=[[1, 0], [0, 1]]), "row 1 answers 0"),
        (lambda: ConcealedLabels([2], K=2, L=1, shown=[[1, 1]]), "shown 2 labels"),
        (lambda: certify([0], ConcealedLabels([0, 1], K=2, L=1)), "1 predictions for 2"),
        (lambda: certify([0], ConcealedLabels([0], K=2, L=1), delta=1), "delta"),
        (lambda: certify([0], [0]), "labels must be ConcealedLabels, got list"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("with_sets", [True, False])
@pytest.mark.parametrize("L", [1, 2, 3, 4])
def test_the_error_estimate_is_unbiased_by_enumeration(L, with_sets):
    K = 4
    shown = np.array([[j in chosen for j in range(K)] for chosen in combinations(range(K), L)])
    for y in range(K + 1):
        answers = np.where(shown[:, y], y, K) if y < K else np.full(len(shown), K)
        labels = ConcealedLabels(answers, K=K, L=L, shown=shown if with_sets else None)
        for predicted in range(K + 1):
            terms = error_terms(np.full(len(shown), predicted), labels)
            assert terms.mean() == pytest.approx(float(predicted != y), abs=1e-15)


def test_the_certificates_equal_values_worked_by_hand():
    # K = 2, L = 1, and no row of 100 is caught: the upper end is 2·(1 − 0.025^(1/100)).
    shown = np.tile([True, False], (100, 1))
    exact = certify(np.zeros(100, int), ConcealedLabels(np.zeros(100, int), K=2, L=1, shown=shown))
    assert (exact.error, exact.lower) == (0, 0)
    assert exact.upper == pytest.approx(0.0724334, rel=1e-5)
    # Half the terms are −1 and half 1: √(2·(1000/999)·ln 80/1000) + 7·3·ln 80/(3·999).
    loose = certify(np.zeros(1000, int), ConcealedLabels(np.tile([0, 2], 500), K=2, L=1))
    assert loose.upper == pytest.approx(0.093663 + 0.030705, rel=1e-4)


@pytest.mark.parametrize("with_sets", [True, False])
def test_the_certificate_covers_at_its_rate(with_sets):
    K, L, n, error, delta, surveys = 4, 1, 600, 0.3, 0.2, 1000
    generator, misses = np.random.default_rng(0), 0
    for survey in range(surveys):
        y = generator.integers(K + 1, size=n)
        predicted = (y + (generator.random(n) < error) * generator.integers(1, K + 1, size=n)) % (K + 1)
        labels = conceal(y, K=K, L=L, seed=survey)
        labels = labels if with_sets else ConcealedLabels(labels.answers, K=K, L=L)
        found = certify(predicted, labels, delta=delta)
        assert found.upper - found.lower < 0.7
        misses += not found.lower <= error <= found.upper
    assert stats.binomtest(misses, surveys, delta, alternative="greater").pvalue > 0.01
    if with_sets:
        assert misses > surveys * delta / 2


@pytest.mark.parametrize("as_tensors", [False, True])
@pytest.mark.parametrize("recorded", [False, True])
def test_labels_pass_through_a_data_loader(recorded, as_tensors):
    labels = conceal(np.arange(10) % 4, K=3, L=2, seed=0, careless=0.1)
    labels = labels if recorded else ConcealedLabels(labels.answers, design=labels.design)
    whole, data = labels.to("cpu"), torch.utils.data
    dataset = data.TensorDataset(torch.arange(10), whole if as_tensors else labels)
    batches = list(data.DataLoader(dataset, batch_size=4, shuffle=True))
    assert [len(batch) for _, batch in batches] == [4, 4, 2]
    for rows, batch in batches:
        assert batch.design == labels.design and torch.equal(batch.answers, whole.answers[rows])
        assert torch.equal(batch.shown, whole.shown[rows]) if recorded else batch.shown is None
        assert torch.equal(batch.candidates, whole.candidates[rows])
    assert whole.to("meta").candidates.device.type == "meta" and "the answer" in repr(labels[0])


def test_candidates_are_the_classes_that_a_truthful_answer_leaves():
    def candidates(**options):
        return ConcealedLabels(np.array([1, 3]), K=3, **options).candidates.astype(int).tolist()

    assert candidates(shown=[[1, 1, 0], [1, 0, 1]]) == [[0, 1, 0, 0], [0, 1, 0, 1]]
    assert candidates(L=2) == [[0, 1, 0, 0], [1, 1, 1, 1]]
    assert candidates(L=3) == [[0, 1, 0, 0], [0, 0, 0, 1]]


def test_scikit_learn_splits_labels_with_their_rows():
    labels = conceal(np.arange(10) % 4, K=3, L=2, seed=0)
    rows, _, part, _ = train_test_split(np.arange(10), labels, random_state=0)
    assert np.array_equal(part.answers, labels.answers[rows]) and np.array_equal(
        part.shown, labels.shown[rows]
    )
