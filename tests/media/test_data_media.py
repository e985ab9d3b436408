"""Texts and pictures, with no encoder."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cllbench
from cllbench.data.datasets import dataset
from cllbench.data.datasets.catalogue import load_dataset
from cllbench.data.features.tfidf import Tfidf, term_counts
from cllbench.data.tables.options import Reading
from cllbench.errors import InputError
from tests.media.samples import QUICK, draws, source, split_of, write_pictures


def test_tfidf_learns_and_its_saved_model_predicts_and_holds_no_text(notes, capsys):
    with torch.autocast("cpu"):  # which must not reach the training
        results = cllbench.run(data="notes.csv", text="note", save="weights", out="o", **QUICK)
    (row,) = results.to_dict("records")
    assert (row["encoder"], row["accuracy"]) == ("tfidf", 1)
    assert "read as text (tfidf): 'note'\ntraining" in capsys.readouterr().err
    model = cllbench.load_model(path := Path("o", row["weights"]))
    assert model.predict(["my CARD was stolen", "salary this month"]).tolist() == ["cards", "pay"]
    assert model.predict(notes).tolist() == notes["label"].tolist()
    assert b"salary" not in path.read_bytes()


def test_tfidf_is_fitted_on_the_training_rows_alone(notes):
    training = split_of(source("notes.csv", text="note")).training
    alone = Tfidf.fit(term_counts(notes["note"].iloc[training.rows]))
    for found, wanted in zip(training.encoder.texts.reduction, alone, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_a_text_does_not_drown_the_other_columns(notes):
    notes.assign(x=np.arange(90) % 7).to_csv("notes.csv", index=False)
    variances = split_of(source("notes.csv", text="note")).training.features.var(0)
    assert (variances[0], variances[1:].sum()) == pytest.approx((1, 4), rel=1e-4)


def test_photographs_of_mixed_sizes_need_a_size_and_are_turned_upright(folder):
    write_pictures(folder / "p", lambda row: (8 + row % 3, 12 - row % 5))
    with pytest.raises(InputError, match="--image-size"):
        load_dataset("p")
    sideways, exif = np.zeros((32, 64, 3), np.uint8), Image.Exif()
    sideways[:, :32], exif[0x0112] = 255, 6  # its left half is the top
    Image.fromarray(sideways).save("p/red/z.jpg", exif=exif)
    data = load_dataset("p", None, Reading(image_size=4))
    assert data.image_shape == (3, 4, 4)
    assert data.features[-1].reshape(3, 4, 4)[0, ::3] == pytest.approx(np.array([[255] * 4, [0] * 4]), abs=4)
    assert draws(source("p", image_size=4)) == draws(source("p", image_size=6))


def test_resized_pictures_keep_the_split_of_the_originals(folder, monkeypatch):
    write_pictures(folder / "p")
    shutil.copy("p/red/2.png", "p/red/copy.png")
    monkeypatch.setattr(dataset, "_BYTES_AT_ONCE", 2000)
    whole, small = source("p"), source("p", image_size=3)
    assert draws(small) == draws(whole) and small.digest != small.raw_digest == whole.digest
    assert draws(source("digits", image_size=4)) == draws(source("digits"))


def test_what_only_the_alpha_channel_shows_is_kept(folder):
    for name, alpha in (("a", 255), ("b", 255)):
        (folder / "p" / name).mkdir(parents=True)
        Image.new("RGBA", (2, 1), (0, 0, 0, alpha)).save(f"p/{name}/1.png")
    assert load_dataset("p").image_shape == (3, 1, 2)
    Image.new("RGBA", (2, 1), (0, 0, 0, 9)).save("p/b/1.png")
    assert load_dataset("p").features[:, -2:].tolist() == [[255, 255], [9, 9]]


def test_linked_subfolders_are_read_once(folder):
    write_pictures(folder / "p", rows=3)
    write_pictures(folder / "q", rows=6)
    for link, target in (("more", "q/red"), ("same", "q/red"), ("loop", "p")):
        (folder / "p" / "red" / link).symlink_to(folder / target, target_is_directory=True)
    assert load_dataset("p").labels.tolist() == [0, 1, 2, 2, 2]


def test_a_table_may_name_its_pictures(folder):
    write_pictures(folder / "d" / "p", lambda row: (8 + row, 8), rows=3)
    (folder / "d" / "t.csv").write_text("file,label\np/red/2.png,a\n,a\np/blue/0.png,b\n")
    with pytest.raises(InputError, match="names pictures, which are not features without --image-size"):
        load_dataset("d/t.csv")
    data = load_dataset("d/t.csv", None, Reading(image_size=1))
    assert data.image_shape == (3, 1, 1)
    assert data.features[::2].argmax(1).tolist() == [0, 2] and np.isnan(data.features[1]).all()
