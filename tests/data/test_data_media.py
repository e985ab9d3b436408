"""Texts and pictures, with no download: the pretrained encoders are tiny, and made here."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import cllbench
from cllbench.cli import main
from cllbench.data.datasets import dataset
from cllbench.data.datasets.catalogue import load_dataset
from cllbench.data.datasets.sources import open_source
from cllbench.data.datasets.splits import Task
from cllbench.data.features.tfidf import Tfidf, term_counts
from cllbench.data.tables.options import Reading
from cllbench.errors import InputError
from cllbench.mechanism.design import Design
from cllbench.models.predictor import Layer, Predictor
from cllbench.models.saved import TrainedModel, model_bytes

TOPICS = {"cards": "card lost stolen", "loans": "loan rate debt", "pay": "wage salary month"}
FILLERS = ["my", "the", "please", "today", "why", "help"]
COLOURS = {"blue": (30, 30, 200), "green": (30, 200, 30), "red": (200, 30, 30)}
QUICK = {"method": "likelihood", "model": "linear", "seeds": 1, "epochs": 15, "lr": 0.05, "L": 2}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLLBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path


@pytest.fixture
def notes(folder):
    generator, labels = np.random.default_rng(0), list(TOPICS) * 30
    words = [[*generator.choice(FILLERS, 3), *generator.choice(TOPICS[name].split(), 2)] for name in labels]
    frame = pd.DataFrame({"note": map(" ".join, words), "label": labels})
    frame.to_csv("notes.csv", index=False)
    return frame


def write_pictures(folder, size=lambda row: (8, 8), rows=36):
    generator = np.random.default_rng(0)
    for row, (name, colour) in enumerate(list(COLOURS.items()) * (rows // 3)):
        values = np.add(colour, generator.integers(-25, 25, (*size(row), 3)))
        values[0] = 0  # so that the pictures' first bytes tie
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values.astype(np.uint8)).save(folder / name / f"{row}.png")


def source(spec, **flags):
    return open_source(str(spec), None, Reading.of(flags), "cpu")


def split_of(found):
    task = Task(2, found.classes[-1])
    return found.split(task, found.all_rows(task), seed=0)


def draws(found):
    """Each part's rows and shown sets."""
    return [(part.rows.tolist(), part.concealed(Design(2, 1)).shown.tolist()) for part in split_of(found)]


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


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    root, words = tmp_path_factory.mktemp("encoders"), " ".join(TOPICS.values()).split() + FILLERS
    vocabulary = {
        word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
    }
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        text = transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **small))
        vision = transformers.ViTModel(transformers.ViTConfig(image_size=8, patch_size=4, **small))
    tokenizer = transformers.BertTokenizer(vocab=vocabulary)
    for name, model in (("words", text), ("words", tokenizer), ("sights", vision)):
        model.save_pretrained(root / name)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    (root / "sights" / "preprocessor_config.json").write_text(json.dumps(processor))
    return root, text.eval(), tokenizer


def test_pretrained_encoders(encoders, notes, folder, monkeypatch, capsys):
    """One test, since each process that runs a part of it must import transformers."""
    root, model, tokenizer = encoders
    shutil.copytree(root / "words", "words")
    reading = Reading(text="note", encoder="words")

    # Padding in a batch changes nothing, and the split is that of TF-IDF.
    features = load_dataset("notes.csv", None, reading).features
    mean = model(**tokenizer(notes["note"][0], return_tensors="pt")).last_hidden_state[0].mean(0)
    assert features[0] == pytest.approx((mean / mean.norm()).detach().numpy(), abs=1e-5)
    first = source("notes.csv", text="note", encoder="words")
    assert draws(first) == draws(source("notes.csv", text="note"))
    assert "encoding" in capsys.readouterr().err

    # The cache goes by content, so reordered rows need no model.
    notes[::-1].to_csv("reversed.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr("cllbench.data.features.backbone.running", None)
        np.testing.assert_array_equal(load_dataset("reversed.csv", None, reading).features, features[::-1])

    # A saved model finds its encoder again, and refuses another.
    assert first.encoder_label.startswith("words@")
    rows = split_of(first).training
    predictor = Predictor(rows.scaling, (Layer(np.eye(3, 16), np.zeros(3)),))
    Path("model.npz").write_bytes(model_bytes(TrainedModel(first.classes, {}, rows.encoder, predictor)))
    wanted = cllbench.load_model("model.npz").decision_function(["card debt"])
    shutil.rmtree("cache")
    with (folder / "words" / "config.json").open("a") as file:
        file.write("\n")
    assert source("notes.csv", text="note", encoder="words").digest != first.digest
    with pytest.raises(InputError, match="has changed since this model was trained"):
        cllbench.load_model("model.npz").predict(["card debt"])
    with pytest.raises(InputError, match="was trained with words@"):
        cllbench.load_model("model.npz", encoder="words")
    moved = cllbench.load_model("model.npz", encoder=root / "words")
    assert moved.decision_function(["card debt"]) == pytest.approx(wanted)

    # Pictures keep the split of their pixels, at any size.
    write_pictures(folder / "p")
    encoded = source("p", encoder=root / "sights")
    assert encoded.image_shape is None and draws(encoded) == draws(source("p"))
    assert source("p", encoder=root / "sights", image_size=12).digest != encoded.digest
    with pytest.raises(InputError, match="does not take pictures"):
        source("p", encoder="words")

    # A model's own code is never run.
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}}
    (folder / "words" / "config.json").write_text(json.dumps(config))
    (folder / "words" / "mine.py").write_text("open('ran', 'w')")
    with pytest.raises(InputError, match="own code is never run"):
        source("notes.csv", text="note", encoder="words")
    (folder / "words" / "model.safetensors").rename("words/pytorch_model.bin")
    with pytest.raises(InputError, match="pickled weights are never loaded"):
        source("notes.csv", text="note", encoder="words")
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("name", "absent", "cause"),
    [
        ("some/model", "transformers", "pip install 'cllbench[encoders]'"),
        ("./gone", None, "./gone is not a folder"),
        ("some/model", None, "cannot get the encoder 'some/model'"),
    ],
)
def test_a_missing_extra_model_or_network_is_one_line(notes, monkeypatch, capsys, name, absent, cause):
    monkeypatch.setattr(pytest.importorskip("huggingface_hub.constants"), "HF_HUB_OFFLINE", True)
    if absent:
        monkeypatch.setitem(sys.modules, absent, None)
    assert main(["run", "--data", "notes.csv", "--text", "note", "--encoder", name, "--out", "o"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
