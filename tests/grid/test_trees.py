"""Boosted trees in `run`, `fit` and the classifier, and `--thin train`."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.special import softmax

import cllbench
from cllbench import ConcealedLabelClassifier, Survey, conceal, load_model
from cllbench.data.datasets.sources import open_source
from cllbench.data.datasets.splits import Task
from cllbench.models.trees import tree_inputs
from cllbench.training.boosting import gradient_and_curvature

NAMES = np.array(["a", "b", "ill"])


def people(n, seed=0):
    """A town gives the harmless class, and a gap in `income` the sensitive one. The mean income does not."""
    random = np.random.default_rng(seed)
    town, ill = random.integers(6, size=n), random.random(n) < 0.3
    frame = pd.DataFrame(
        {"income": np.where(ill, np.nan, random.normal(size=n).round(2)), "town": [f"t{t}" for t in town]}
    )
    return frame, np.where(ill, 2, town % 2)


def sheet(n):
    frame, y = people(n)
    labels = conceal(y, K=2, L=1, seed=0)
    return frame.assign(
        shown=NAMES[labels.shown.argmax(1)], answer=np.array(["a", "b", "none"])[labels.answers]
    )


def test_the_gradient_is_the_likelihoods():
    scores, weights = np.array([0.3, -1.0, 2.0]), np.array([0.9, 0.0, 0.1])
    gradient, _ = gradient_and_curvature(scores[None], weights[None], 0.5)
    np.testing.assert_allclose(
        gradient[0], approx_fprime(scores, lambda f: -np.log(softmax(f) @ weights)), atol=1e-6
    )


def test_categories_become_codes_and_gaps_stay():
    features = np.array([[7, 0, 1, np.nan], [8, 0, 0, 5.0]])
    np.testing.assert_array_equal(tree_inputs(features, [(1, 3)]), [[1, 7, np.nan], [np.nan, 8, 5]])


def test_run_trains_trees_for_three_methods_and_saves_them(tmp_path, capsys):
    frame, y = people(900)
    frame.assign(label=NAMES[y]).to_csv(tmp_path / "t.csv", index=False)
    flags = {
        "data": tmp_path / "t.csv",
        "model": "trees",
        "seeds": 1,
        "epochs": 8,
        "save": "weights,predictions",
    }
    found = cllbench.run(**flags, out=tmp_path / "out").set_index("method")
    assert sorted(found.index) == ["forward", "likelihood", "supervised"] and (found.accuracy > 0.95).all()
    assert "trees serve only" in capsys.readouterr().err and set(found.width) <= {4, 16}
    assert (found.oracle >= found.accuracy).all() and (found.sensitive_ap > 0.95).all()
    with np.load(tmp_path / "out" / found.predictions["forward"]) as saved:
        again = load_model(tmp_path / "out" / found.weights["forward"]).predict_proba(
            frame.iloc[saved["rows"]]
        )
        np.testing.assert_allclose(again, saved["probabilities"], atol=1e-6)
        # The trees that were kept are those of the chosen epoch.
        assert saved["curve.test_accuracy"][found.epoch["forward"] - 1] == pytest.approx(
            found.accuracy["forward"], abs=1e-5
        )


def test_fit_chooses_trees_where_gaps_matter_and_saves_no_pickle(tmp_path):
    model = Survey(sheet(1500), "ill").fit(model="trees,linear", epochs=8, out=tmp_path / "m.npz")
    new, truth = people(500, seed=1)
    assert (model.about["model"], model.about["method"]) == ("trees", "likelihood")
    assert np.mean(load_model(tmp_path / "m.npz").predict(new) == NAMES[truth]) > 0.97
    with np.load(tmp_path / "m.npz", allow_pickle=False) as file:
        arrays = dict(file)
    np.savez(tmp_path / "bad.npz", **arrays | {"trees": arrays["trees"][:10]})
    with pytest.raises(ValueError, match="trees are damaged"):
        load_model(tmp_path / "bad.npz").predict(new)


def test_the_classifier_takes_forward_without_shown_sets_and_keeps_a_net_that_is_as_good():
    frame, y = people(900)
    answers = conceal(y, K=2, L=1, seed=0).answers
    model = ConcealedLabelClassifier(2, 1, model="trees", epochs=8).fit(frame, answers)
    assert (
        model.method_ == "forward" and np.mean(pickle.loads(pickle.dumps(model)).predict(frame) == y) > 0.95
    )
    X = np.eye(3)[y] @ np.random.default_rng(0).normal(size=(3, 8)) + np.random.default_rng(1).normal(
        size=(900, 8)
    )
    assert (
        model.set_params(model=["trees", "mlp"], method="forward", epochs=30).fit(X, answers).model_ == "mlp"
    )
    with pytest.raises(ValueError, match="trees serve only"):
        model.set_params(method="cl").fit(X, answers)


@pytest.mark.parametrize("rows", [3, 12])
@pytest.mark.filterwarnings("ignore")
def test_trees_train_on_too_few_rows_to_split(rows):
    model = ConcealedLabelClassifier(2, 1, model="trees", epochs=2).fit(np.eye(rows), np.arange(rows) % 3)
    np.testing.assert_allclose(model.predict_proba(np.eye(rows)).sum(1), 1)


def test_trees_as_the_guide_model_narrow_the_interval():
    plain, guided = (
        Survey(sheet(600), "ill", **flags).shares().iloc[-1]
        for flags in ({"guide": False}, {"model": "trees"})
    )
    assert guided.upper - guided.lower < 0.6 * (plain.upper - plain.lower)


def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    for call in (
        lambda: cllbench.run(model="trees", out=tmp_path),
        lambda: Survey(sheet(200), "ill").fit(model="mlp,trees"),
    ):
        with pytest.raises(ValueError, match=r"cllbench\[trees\]"):
            call()


@pytest.mark.parametrize("data", ["digits", "gaussian"])
def test_thin_train_spares_the_test_rows(data):
    source = open_source(data)
    task = Task(9, source.sensitive_named(None), 0.02, thin="train")
    splits = [source.split(task, source.all_rows(task), seed) for seed in range(3)]
    for training, validation, test in splits:
        assert np.mean(np.r_[training.y, validation.y] == 9) == pytest.approx(0.02, abs=0.005)
        assert np.mean(test.y == 9) == pytest.approx(0.1, abs=0.01) and len(training.y) == source.all_rows(
            task
        )
        assert len(validation.y) + len(test.y) == source.held_out_rows(task, len(training.y))
        assert data == "gaussian" or not {*test.rows} & {*training.rows, *validation.rows}


def test_thinned_and_spared_test_rows_are_cells_and_columns_of_their_own(tmp_path):
    flags = {"prior": 0.02, "method": "likelihood", "seeds": 1, "epochs": 1, "n": 500, "out": tmp_path}
    cllbench.run(**flags)
    cllbench.run(**flags, thin="train")
    found = cllbench.load(tmp_path, all=True)
    assert sorted(found.thin.fillna("")) == ["", "train"] and found.n_test.nunique() == 2
    with pytest.raises(ValueError, match="give --prior"):
        cllbench.run(thin="train", out=tmp_path)


def test_trees_split_many_categories_in_a_small_table():
    kinds = np.arange(200) % 8
    frame, y = pd.DataFrame({"kind": [f"k{kind}" for kind in kinds]}), kinds % 4
    model = ConcealedLabelClassifier(3, 2, model="trees", epochs=10).fit(frame, conceal(y, K=3, L=2, seed=0))
    assert np.mean(model.predict(frame) == y) == 1
