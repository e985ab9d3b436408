"""What earlier releases stored still opens. Never regenerate tests/released: users hold such files."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits

import cllbench
import theory
from cllbench import compat
from cllbench.cli import main
from cllbench.training.trainer import Training
from tests.grid.running import rows

RELEASED = Path(__file__).with_name("released")
RUN = "run --data people.csv --n 50 --method cl-abs,proden,cllbench --seeds 1 --epochs 4 --width 4"
RUN += " --batch-size 20 --out"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    monkeypatch.setattr("cllbench.report.page.report_files", lambda title, sections: {})


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("release", ["6cbc198", "7d01c61"])
def test_pickles_load_and_predict_what_they_did(release):
    things = pickle.loads(Path(f"{release}.pickle").read_bytes())
    people = pd.read_csv("people.csv", keep_default_na=False, na_values=[""])
    y, X = pd.factorize(people.label, sort=True)[0], people.drop(columns="label")
    inputs = {
        "frame": X,
        "loaded": X,
        "array": X[["sleep", "pain"]].to_numpy(),
        "pictures": np.eye(3)[y][:, None, None].repeat(4, 1).repeat(4, 2) * 200,
        "texts": list(people.label.str[:2]),
    }
    for name, expected in things["expected"].items():
        np.testing.assert_allclose(things[name].predict_proba(inputs[name])[:8], expected, atol=2e-6)
    labels = things["labels"]
    assert labels.design == cllbench.Design(2, 1) and cllbench.certify(y, labels) == things["certificate"]
    assert things["frame"].get_params()["ignore"] is None and things["frame"].score(X, labels) > 0.3
    outputs, answers, shown = torch.eye(3)[y], torch.tensor(labels.answers), torch.tensor(labels.shown)
    assert things["risk"](outputs, answers) == cllbench.concealed_risk(outputs, answers, L=1)
    assert things["likelihood"](outputs, answers, shown) == cllbench.likelihood_loss(outputs, answers, shown)
    for public in things["functions"]:
        assert public is getattr(cllbench if public.__name__ in cllbench.__all__ else theory, public.__name__)


def test_plain_pickle_finds_the_old_paths_which_load_only_then():
    program = f"""
import importlib, pickle, sys
assert pickle.loads(b"ccllbench.design\\nDesign\\n.")(3, 1).K == 3 and "torch" not in sys.modules
for old, new in {compat._MOVED}.items():
    assert importlib.import_module(old).__name__ == new
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_model_of_format_2_predicts_what_it_did():
    assert main(["predict", "model-2/model.npz", "people.csv"]) == 0
    pd.testing.assert_frame_equal(
        *map(pd.read_csv, ("predictions.csv", "model-2/predictions.csv")), atol=2e-6
    )


def test_a_cnn_of_format_2_predicts_what_it_did():
    saved = np.load("cnn-2/predictions.npz")
    images = load_digits().images[saved["rows"]]
    np.testing.assert_allclose(
        cllbench.load_model("cnn-2/model.npz").decision_function(images), saved["outputs"], atol=1e-5
    )


def assert_as_released(name, *but):
    old, new = (pd.read_csv(folder / name, dtype=str) for folder in (RELEASED / "store-3", Path("store-3")))
    columns = old.columns.drop(list(but))
    pd.testing.assert_frame_equal(new[columns], old[columns])


def test_a_store_of_format_3_opens_whole():
    names = "results.csv", "theory.csv", "bounds.csv"
    for name in names:
        Path("store-3", name).unlink()
    assert main(["report", "store-3"]) == 0
    for name in names:
        assert_as_released(name)


def test_a_store_of_format_3_keeps_its_keys(capsys):
    for command in (RUN, "bounds --K 2 --n 60 --model linear --out"):
        assert main([*command.split(), "store-3"]) == 0
    said = capsys.readouterr().err
    assert "nothing to do" in said and "1 of 1 grid points are already stored" in said
    assert_as_released("results.csv")
    assert_as_released("bounds.csv")


def test_a_theory_point_without_the_paired_bound_is_measured_afresh_with_the_same_figures():
    assert main(["theory", "--K", "2", "--L", "1", "--n", "100", "--repeats", "3", "--out", "store-3"]) == 0
    assert_as_released("theory.csv", "note")
    assert pd.read_csv("store-3/theory.csv").query("method == 'cl'")["paired_mean"].notna().all()


def test_checkpoints_of_format_2_are_resumed(monkeypatch):
    def step(training, *arguments):
        with Path("steps").open("a") as file:
            print(training.steps_done, file=file)
        real_step(training, *arguments)

    real_step = Training._step
    monkeypatch.setattr(Training, "_step", step)
    assert main([*RUN.split(), "checkpoint-2"]) == 0
    assert sorted(map(int, Path("steps").read_text().split())) == sorted([*range(7, 12)] * 2)
    for old, new in zip(rows("store-3"), rows("checkpoint-2"), strict=True):
        assert float(new["test_risk"]) == pytest.approx(float(old["test_risk"]), rel=1e-4)
