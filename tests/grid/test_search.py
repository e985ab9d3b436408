"""Searching parameters and the recipe, and what a run keeps."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.datasets import load_digits

import cllbench
from cllbench.cli import main
from cllbench.errors import InputError
from cllbench.methods.fingerprint import fingerprint
from cllbench.training.metrics import calibration_error
from tests.grid.running import SMALL, rows, stored_keys

ONE = {"L": 1, "method": "likelihood"}
SIGNED = """
import torch, cllbench

@cllbench.register_method("signed", needs="shown", params={"sign": [1.0, -1.0], "kind": "plain"})
def signed(outputs, batch):
    return batch.params["sign"] * cllbench.likelihood_loss(outputs, batch.answers, batch.shown)
"""
WITH_STATE = """
import torch, cllbench

@cllbench.register_method("mine", prepare=lambda features, labels: {"shift": %s(torch.zeros(labels.K + 1))})
def mine(outputs, batch):
    return cllbench.concealed_risk(outputs + batch.state["shift"], batch.answers, L=batch.L)
"""


def test_parameters_are_searched_into_one_row_and_overridden_by_their_values(run):
    Path("mine.py").write_text(SIGNED)
    flags = {"plugin": "mine.py", "method": "signed", "L": 3, "seeds": 1}
    assert run(**flags) == 0
    (row,) = rows()
    assert (json.loads(row["params"]), row["trials"]) == ({"kind": "plain", "sign": 1.0}, "4")
    Path("study.toml").write_text("[param]\nsigned.sign = [-1, 1]")
    for same in (["--param", "sign=1,-1,1.0"], ["study.toml"]):
        assert run(*same, **flags) == 0 and len(stored_keys()) == 1
    run("--param", "sign=1", "--param", "signed.sign=-1", **flags)
    assert len(stored_keys()) == 2 and rows()[0]["param_overrides"] == '{"sign": [-1.0]}'
    assert float(rows()[0]["accuracy"]) < float(row["accuracy"])


@pytest.mark.parametrize("select", ["caught", "likelihood"])
def test_a_search_over_widths_and_decays_keeps_the_best_of_the_separate_runs(run, select):
    for width, decay in ((4, 0), (4, 30), (16, 0), (16, 30)):
        run(**ONE, width=width, weight_decay=decay, select=select)
    separate = cllbench.load("out", all=True)
    run(**ONE, width="16,4", weight_decay="0,30", select=select)
    criterion = "validation_loss" if select == "likelihood" else "validation_error"
    for row in cllbench.load("out").itertuples():
        own = separate[separate["seed"] == row.seed].set_index(["width", "weight_decay"])
        assert getattr(row, criterion) == own[criterion].min()
        assert row.accuracy == own.at[(row.width, row.weight_decay), "accuracy"]
        assert (row.trials, row.widths, row.oracle) == (8, "4,16", own["oracle"].max())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--method lws --param bta=1", "Did you mean 'beta'"),
        ("--param beta=1", "no chosen method has parameters"),
        ("--method lws --param beta", "write NAME=VALUES"),
        ("--method lws --param beta=high", "takes values such as 1"),
        ("--method lws --param beta=nan", "finite numbers"),
        ("--method lws --param beta=" + ",".join(map(str, range(501))), "too many trials"),
        ("--optimizer adam", "Did you mean 'adamw'"),
        ("--validation 1.5", "a number of rows, or a share"),
        ("--validation 5000", "too few rows"),
        ("--layers 0", "--layers"),
        ("--save model", "predictions, weights"),
    ],
)
def test_a_bad_search_is_refused(run, capsys, words, message):
    assert run(*words.split()) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_a_flag_that_no_model_takes_is_warned_of(run, capsys):
    run(**ONE, model="linear", layers=2, seeds=1)
    said = capsys.readouterr().err
    assert "--width has no effect on linear" in said and "--layers" in said and "--depth" not in said


def test_only_all_takes_the_further_baselines(run, capsys, monkeypatch):
    monkeypatch.setattr("cllbench.grid.timing.estimated_seconds", lambda *_: 0)
    for words, count in (([], 15), (["--method", "all"], 29)):
        main(["run", "--dry-run", "--seeds", "1", *words])
        assert f"{count} cells" in capsys.readouterr().err


@pytest.mark.parametrize("data", ["digits", "gaussian"])
def test_validation_is_a_number_or_a_share_and_leaves_the_other_rows_alone(run, data):
    for validation in ("30", "0.2", "50%"):
        run(**ONE, data=data, seeds=1, validation=validation, epochs=1)
    found = cllbench.load("out", all=True)
    assert sorted(found["n_validation"]) == [25, 30, 100]
    assert found[["n_answered", "n_test", "last_accuracy"]].nunique().max() <= 2 == found["trials"].max()
    assert found["n_answered"].nunique() == found["n_test"].nunique() == 1


def test_a_state_with_a_parameter_has_a_key_that_no_earlier_release_gave(run):
    for wrapper in ("", "torch.nn.Parameter"):
        Path("mine.py").write_text(WITH_STATE % wrapper)
        assert run(plugin="mine.py", method="mine", L=1, seeds=1) == 0
        assert rows()[0]["method_version"].endswith("+trained") == bool(wrapper)


def test_a_registered_data_set_keeps_its_test_split(run):
    X, y = load_digits(return_X_y=True)
    cllbench.register_dataset("split")(lambda: ((X[:300], y[:300]), (X[300:400], y[300:400])))
    run(**ONE, data="split", K=9, seeds=1, save="predictions")
    assert sorted(np.load(Path("out", rows()[0]["predictions"]))["rows"]) == list(range(300, 400))


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_saved_files_give_the_row_s_scores_again(run, model):
    frame = cllbench.run(
        **SMALL | ONE | {"seeds": 1}, model=model, save=["predictions", "weights"], out=Path("out")
    )
    (row,), (X, y) = frame.itertuples(), load_digits(return_X_y=True)
    saved, trained = np.load(Path("out", row.predictions)), cllbench.load_model(Path("out", row.weights))
    truth, predicted, p = saved["y"], saved["predicted"], saved["probabilities"]
    assert list(saved["classes"][truth]) == list(y[saved["rows"]].astype(str))
    assert list(trained.predict(X[saved["rows"]])) == list(saved["classes"][predicted])
    np.testing.assert_allclose(trained.predict_proba(X[saved["rows"]].reshape(-1, 8, 8)), p, atol=1e-4)
    assert (row.balanced_accuracy, row.sensitive_f1, row.sensitive_auc) == pytest.approx(
        (
            metrics.balanced_accuracy_score(truth, predicted),
            metrics.f1_score(truth == 3, predicted == 3),
            metrics.roc_auc_score(truth == 3, p[:, 3]),
        )
    )
    assert row.calibration_error == calibration_error(p.max(1), predicted == truth)
    assert saved["curve.test_accuracy"][row.epoch - 1] == pytest.approx(row.accuracy, abs=1e-5)


def test_the_calibration_error_weighs_each_bin_by_its_rows():
    confidences, right = np.array([0.9, 0.92, 0.88, 0.3]), np.array([True, False, True, True])
    assert calibration_error(confidences, right) == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.7)


def test_weights_from_a_table_serve_predict(run):
    table = pd.DataFrame(
        {"x": np.arange(200) % 4 + 0.5, "town": ["a", "b"] * 100, "label": list("pqrs") * 50}
    )
    table.to_csv("t.csv", index=False)
    run(data="t.csv", method="supervised", L=1, seeds=1, epochs=30, lr=0.05, save="weights")
    assert main(["predict", f"out/{rows()[0]['weights']}", "t.csv"]) == 0
    assert list(pd.read_csv("predictions.csv")["prediction"]) == list(table["label"])


def test_save_trains_a_stored_cell_again_only_while_its_file_is_missing(run):
    for flags, stored in (({}, 1), ({"save": "weights"}, 2), ({"save": "weights"}, 2), ({}, 2)):
        run(**ONE, seeds=1, **flags)
        assert len(stored_keys()) == stored
    Path("out", rows()[0]["weights"]).unlink()
    run(**ONE, seeds=1, save="weights")
    assert len(stored_keys()) == 3 and rows()[0]["predictions"] == ""


def test_a_user_s_own_files_in_the_store_are_left_alone(run):
    own = [
        Path("out/store", name) for name in ("notes.txt", "run-log.csv", ".a.partial", "checkpoints/mine.npz")
    ]
    own[-1].parent.mkdir(parents=True)
    for path in own:
        path.write_text("mine")
    assert run(**ONE, seeds=1) == 0
    assert [path.read_text() for path in own] == ["mine"] * 4


def test_python_gets_the_file_s_table_and_a_notebook_s_edits_are_never_served_old_results(run):
    notebook = {"__name__": "__main__", "cllbench": cllbench, "WEIGHT": 1}
    cell = """
def helper(outputs, batch):
    return WEIGHT * cllbench.concealed_risk(outputs, batch.answers, L=batch.L%s)
cllbench.register_method("mine")(lambda outputs, batch: helper(outputs, batch))
"""
    flags = SMALL | {"method": ["mine"], "L": np.arange(1, 3), "seeds": 1, "out": "out"}
    for source, stored in (
        (cell % "", 2),
        ("\n" + cell % "", 2),
        ("WEIGHT = 2", 4),
        (cell % ", phi='hinge'", 6),
    ):
        exec(source, notebook)
        frame = cllbench.run(**flags)
        assert len(stored_keys()) == stored
    written = pd.read_csv("out/results.csv", dtype={"sensitive": str, "model_version": str})
    assert list(frame) == list(written) and frame["accuracy"].dtype == float
    same = ["sensitive", "L", "status", "accuracy", "seconds", "prior", "rates", "model_version"]
    pd.testing.assert_frame_equal(frame[same], written[same], check_dtype=False)
    with pytest.raises(InputError, match="need the method 'mine' in a file"):
        cllbench.run(**flags, workers=2)
    with pytest.raises(InputError, match=r"^unknown run setting 'epoch'\. Did you mean 'epochs'"):
        cllbench.run(epoch=3)


def test_a_fingerprint_follows_classes_tensors_and_cycles_and_is_the_same_in_another_process():
    source = """
import functools, threading
WORDS, LOCK = {"a", "b", "c"}, threading.Lock()
class Part:
    def value(self): return %d
@functools.cache
def loss(depth): return loss(depth - 1) + Part().value() + TABLE + len(WORDS) + bool(LOCK)
"""

    def of(number, table, **others):
        exec(source % number, space := {"__name__": "__main__", "TABLE": table, **others})
        return fingerprint(space["loss"])

    assert of(1, 5) == of(1, 5, value="a global that is only named as an attribute")
    assert of(1, torch.ones(2)) == of(1, torch.ones(2)) != of(1, torch.zeros(2)) != of(2, torch.zeros(2))
    program = "from cllbench.methods.fingerprint import fingerprint\n"
    program += f"TABLE = 5\n{source % 1}\nprint(fingerprint(loss))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == of(1, 5)


def test_a_fingerprint_tells_which_object_is_repeated():
    low, high = torch.zeros(2), torch.ones(2)
    assert fingerprint([low, high, low]) != fingerprint([low, high, high])
    assert fingerprint([low, high, low]) == fingerprint([again := low.clone(), high.clone(), again])


def test_cells_of_format_1_show_the_new_scores_empty(tmp_path):
    frame = cllbench.load(
        shutil.copytree(Path(__file__).parents[1] / "released" / "store-1", tmp_path / "old")
    )
    assert frame["balanced_accuracy"].isna().all() and frame["accuracy"].notna().all()
    assert set(frame["trials"]) == {2} and set(frame["optimizer"]) == {"adamw"}
