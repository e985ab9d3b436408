from dataclasses import replace

import numpy as np
import pytest

from cllbench import Design
from cllbench.data.datasets.dataset import Dataset
from cllbench.data.datasets.gaussian import Gaussian
from cllbench.data.datasets.sources import DatasetSource
from cllbench.data.datasets.splits import Task
from cllbench.data.features.scaling import ScalingRule


def dataset(rows=500, is_test=None):
    generator = np.random.default_rng(0)
    features = generator.normal(5, [1, 10, 100], (rows, 3)).astype(np.float32)
    return Dataset("made-up", features, generator.integers(5, size=rows), tuple("abcde"), is_test=is_test)


def test_the_split_is_64_16_20_and_scaled_on_training_rows_alone():
    source, task = DatasetSource(dataset()), Task(4, "e")
    split = source.split(task, source.all_rows(task), seed=0)
    assert [len(part.y) for part in split] == [320, 80, 100]
    assert len(np.unique(np.concatenate([part.features for part in split]), axis=0)) == 500
    assert split.training.features.mean(0) == pytest.approx(0, abs=1e-5)
    assert split.training.features.std(0) == pytest.approx(1, abs=1e-5)
    assert abs(split.test.features.mean(0)).max() > 0.01


@pytest.mark.parametrize(
    ("source", "sensitive"), [(DatasetSource(dataset()), "b"), (Gaussian(), "sensitive")]
)
def test_a_smaller_n_lies_within_a_larger_with_the_same_answers(source, sensitive):
    small, large = (source.split(Task(3, sensitive), n, seed=2) for n in (50, 120))
    assert np.corrcoef(small.training.features[:, 0], large.training.features[:50, 0])[0, 1] > 0.99999
    assert (
        small.training.concealed(Design(3, 1)).answers == large.training.concealed(Design(3, 1)).answers[:50]
    ).all()
    assert (small.test.y == large.test.y).all()
    assert (small.training.y != source.split(Task(3, sensitive), 50, seed=3).training.y).any()


def test_the_order_of_a_file_and_its_name_do_not_matter():
    data, order = dataset(), np.random.default_rng(1).permutation(500)
    shuffled = replace(data, name="other", features=data.features[order], labels=data.labels[order])
    first, second = DatasetSource(data), DatasetSource(shuffled)
    assert first.digest == second.digest
    assert np.array_equal(*(s.split(Task(2, "a"), 99, 0).training.features for s in (first, second)))


def test_an_official_test_split_is_kept_and_its_labels_reach_nothing():
    data = dataset(is_test=np.arange(500) >= 450)
    relabelled = replace(data, labels=np.where(data.is_test, (data.labels + 1) % 5, data.labels))
    first, second = (DatasetSource(d).split(Task(4, "e"), 360, seed=0) for d in (data, relabelled))
    assert sorted(first.test.y) == sorted(data.labels[450:])
    assert np.array_equal(first.training.features, second.training.features)
    assert np.array_equal(
        first.training.concealed(Design(4, 2)).shown, second.training.concealed(Design(4, 2)).shown
    )
    assert DatasetSource(data).digest != DatasetSource(relabelled).digest


def test_k_keeps_the_sensitive_class_and_the_first_others():
    data = dataset()
    _, y = DatasetSource(data).population(2, "b")
    assert np.bincount(y).tolist() == np.bincount(data.labels)[[0, 2, 1]].tolist()


@pytest.mark.parametrize("prior", [0.05, 0.6])
def test_a_prior_sets_the_sensitive_share(prior):
    source, task = DatasetSource(dataset(5000)), Task(4, "e", prior)
    y = np.concatenate([part.y for part in source.split(task, source.all_rows(task), 0)])
    assert (y == 4).mean() == pytest.approx(prior, abs=1e-3)


def test_pixels_share_one_scale_and_empty_cells_get_the_mean():
    features = np.array([[0, 0, 7], [2, 6, 7], [np.nan, 3, 7]], dtype=np.float32)
    assert len(set(ScalingRule(shared=True).fit(features).multiplier)) == 1
    scaled = ScalingRule().fit(features).apply(features)
    assert scaled[:, 0].tolist() == [-1, 1, 0]
    assert not scaled[:, 2].any()


@pytest.mark.parametrize("prior", [None, 0.7])
def test_the_bayes_accuracy_is_that_of_the_bayes_rule(prior):
    task = Task(3, "sensitive", prior)
    features, y = Gaussian()._draw(task, 200_000, seed=0)
    scores = 3.0 * features[:, :4] + np.log(np.bincount(y))
    assert (scores.argmax(1) == y).mean() == pytest.approx(Gaussian().bayes_accuracy(task), abs=0.002)
