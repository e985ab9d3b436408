"""Texts, pictures, sparse matrices and awkward columns, in `fit`, `predict` and the classifier."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.sparse import csr_matrix

import cllbench
from cllbench.cli import main

ROWS = 150
Y = np.arange(ROWS) % 3
X = np.random.default_rng(0).normal(size=(ROWS, 3)) + 6 * np.eye(3)[Y]
LABELS = cllbench.conceal(Y, K=2, L=2, seed=0)
NOTES = [
    f"{('my card is lost', 'a loan at what rate', 'wages were late')[y]}, case {i}" for i, y in enumerate(Y)
]
IMAGES = (np.eye(3)[Y] * 200).astype(np.uint8)[:, None, None].repeat(5, 1).repeat(6, 2)
QUICK = {"method": "likelihood", "model": "linear", "epochs": 20, "lr": 0.1}
FLAGS = [word for name, value in QUICK.items() for word in (f"--{name}", str(value))]


def fitted(features, **options):
    return cllbench.ConcealedLabelClassifier(2, 2, **QUICK, **options).fit(features, LABELS)


def write_pictures(folder):
    folder.mkdir()
    for row, image in enumerate(IMAGES):
        Image.fromarray(image[: 1 + row % 5]).save(folder / f"{row:03}.png")
    return sorted(folder.iterdir())


def test_a_sparse_matrix_gives_what_its_array_does():
    dense = np.maximum(X - 2, 0)
    np.testing.assert_array_equal(
        fitted(csr_matrix(dense)).predict_proba(csr_matrix(dense)), fitted(dense).predict_proba(dense)
    )


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "setting", [doubles, lambda: torch.autocast("cpu"), torch.inference_mode, lambda: torch.device("meta")]
)
def test_the_callers_torch_settings_change_nothing(setting):
    with setting():
        found = fitted(X).predict_proba(X)
    np.testing.assert_array_equal(found, fitted(X).predict_proba(X))


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_unix_times_are_learned_and_one_row_is_predicted_alone(form):
    times = form(1_700_000_000 + 10 * np.eye(3, dtype=np.int64)[Y])
    model = fitted(times)
    assert model.predict(times).tolist() == Y.tolist() and model.predict(times[1:2]).tolist() == [1]


def test_rare_categories_are_not_standardised():
    towns = np.eye(30)[np.arange(ROWS) // 5]
    assert fitted(np.hstack([X, towns]))._predictor.scaling.multiplier[3:].max() == 1


def test_the_classifier_reads_texts_files_and_images(tmp_path):
    files, frame = write_pictures(tmp_path / "p"), pd.DataFrame({"note": NOTES, "age": 40})
    for features, options in (
        (NOTES, {}),
        (frame, {"text": "note"}),
        (files, {"image_size": 2}),
        (IMAGES, {"image_size": 2}),
    ):
        assert fitted(features, **options).predict(features[:6]).tolist() == Y[:6].tolist()
    with pytest.warns(UserWarning) as caught:
        fitted(frame)
    assert "'note' is free text" in str(caught[0].message) and "constant" in str(caught[-1].message)


def test_fit_and_predict_read_texts_and_pictures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = [f"p/{path.name}" for path in write_pictures(tmp_path / "p")]
    answers = np.array(["a", "b", "none"])[Y]
    pd.DataFrame(
        {"note": [note.split(",")[0] for note in NOTES], "photo": files, "shown": "a|b", "answer": answers}
    ).to_csv("s.csv", index=False)
    wanted = np.array(["a", "b", "c"])[Y].tolist()
    for flags, new, said in (
        (["--text", "note"], "s.csv", "text (tfidf)"),
        (["--image-size", "2"], "p", "pictures (3 x 2 x 2"),
    ):
        assert main(["fit", "s.csv", "--sensitive", "c", *flags, *FLAGS]) == 0
        assert f"read as {said}" in capsys.readouterr().err
        assert main(["predict", "model.npz", new]) == 0
        assert pd.read_csv("predictions.csv")["prediction"].tolist() == wanted
        assert b"wages" not in (tmp_path / "model.npz").read_bytes()
    assert main(["predict", "model.npz", "s.csv", "--image-size", "3"]) == 2


def test_conceal_resizes_a_folder_of_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, y in zip(write_pictures(tmp_path / "p"), Y, strict=True):
        (path.parent / str(y)).mkdir(exist_ok=True)
        path.rename(path.parent / str(y) / path.name)
    assert main(["conceal", "p", "--image-size", "1", "--L", "2"]) == 0
    sheet = pd.read_csv("concealed.csv")
    colours = {"0": [200, 0], "1": [0, 200], "none": [0, 0]}
    assert sheet[["x0", "x1"]].to_numpy().tolist() == [colours[answer] for answer in sheet["answer"]]
