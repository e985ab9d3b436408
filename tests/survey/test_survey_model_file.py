import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from survey_samples import filled_sheet

from cllbench import load_model
from cllbench.errors import InputError
from cllbench.survey import predicting

# Written once by `cllbench fit` and `cllbench predict`. Never regenerate it: users hold such files.
FORMAT_1 = Path(__file__).parents[1] / "released" / "model-1"


def rewritten(path, header=(), **arrays):
    with np.load(FORMAT_1 / "model.npz") as model:
        content = json.dumps(json.loads(model["header"].item()) | dict(header)).encode()
        np.savez(path, **{**model, "header": np.array(content), **arrays})
    return path


def test_a_model_of_format_1_still_predicts_what_it_did(command):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    command.ok("predict model.npz rows.csv --out now.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("predictions.csv"), atol=2e-6)


def test_the_documented_format_is_enough_to_predict_with_numpy_alone():
    rows, expected = pd.read_csv(FORMAT_1 / "rows.csv"), pd.read_csv(FORMAT_1 / "predictions.csv")
    with np.load(FORMAT_1 / "model.npz", allow_pickle=False) as model:
        header = json.loads(model["header"].item())
        columns = [
            rows[feature["name"]] if category is None else rows[feature["name"]] == category
            for feature in header["features"]
            for category in feature["categories"] or [None]
        ]
        x = np.nan_to_num((np.array(columns, float).T - model["centre"]) * model["multiplier"])
        scores = np.maximum(x @ model["weight0"].T + model["bias0"], 0) @ model["weight1"].T + model["bias1"]
    assert (header["format"], header["link"]) == (1, "softmax")
    np.testing.assert_allclose(
        np.exp(scores) / np.exp(scores).sum(1)[:, None], expected.iloc[:, 2:], atol=1e-5
    )


def test_a_saved_model_predicts_the_same_in_a_new_process(command, monkeypatch):
    from cllbench.models import saved

    kept, save = [], saved.model_bytes
    monkeypatch.setattr(saved, "model_bytes", lambda model: kept.append(model) or save(model))
    filled_sheet()[0].to_csv("sheet.csv", index=False)
    command.ok("fit sheet.csv --epochs 5")
    monkeypatch.setattr(predicting, "load_model", lambda path, encoder: kept[0])
    command.ok("predict model.npz sheet.csv --out from-memory.csv")
    subprocess.run([sys.executable, "-m", "cllbench", "predict", "model.npz", "sheet.csv"], check=True)
    assert Path("predictions.csv").read_bytes() == Path("from-memory.csv").read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": {"format": 4}}, "has format 4.*upgrade"),
        ({"header": {"layers": 3}}, "is damaged"),
        ({"header": {"link": "probit"}}, "is damaged"),
        ({"bias1": np.zeros(7)}, "'bias1' does not fit"),
        ({"bias1": np.full(4, np.nan)}, "'bias1' does not fit"),
        ({"centre": np.array([{}], object)}, "pickles are never loaded"),
    ],
)
def test_a_file_that_is_not_a_sound_model_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load_model(rewritten(tmp_path / "model.npz", **change))


def test_a_model_cut_short_is_refused(tmp_path):
    whole = (FORMAT_1 / "model.npz").read_bytes()
    for end in range(0, len(whole), 97):
        (tmp_path / "model.npz").write_bytes(whole[:end])
        with pytest.raises(InputError, match="is damaged"):
            load_model(tmp_path / "model.npz")


def test_predict_names_a_missing_column_and_a_new_category(command):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    rows = pd.read_csv("rows.csv")
    rows.drop(columns="pain").to_csv("short.csv", index=False)
    assert "unknown column 'pain'" in command.error("predict model.npz short.csv")
    rows.assign(region="east", pain="").to_csv("odd.csv", index=False)
    said = command.ok("predict model.npz odd.csv").err
    assert "such as 'east'" in said and "'pain' is empty in every row" in said
