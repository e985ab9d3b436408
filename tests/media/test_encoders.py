"""Pretrained encoders, frozen and fine-tuned, with no download: they are tiny, and made here."""

import copy
import json
import os
import pickle
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import cllbench
from cllbench.cli import main
from cllbench.data.datasets.catalogue import load_dataset
from cllbench.data.datasets.sources import open_source
from cllbench.data.features.pretrained import Pretrained
from cllbench.data.tables.options import Reading
from cllbench.errors import InputError
from cllbench.grid.rows import Concealment, LoadedSplit, TrainingSetup, train_setups
from cllbench.mechanism.design import Design
from cllbench.methods.registry import METHODS
from cllbench.models.predictor import Layer, Predictor
from cllbench.models.registry import Architecture, build_stack
from cllbench.models.saved import TrainedModel, model_bytes
from cllbench.models.stack import CellRows, StackSpec
from cllbench.models.tuned import head_and_encoder
from cllbench.training import checkpoint
from cllbench.training.recipe import Recipe
from cllbench.training.trainer import Training
from tests.core.stacks import training_of
from tests.media.samples import FILLERS, QUICK, TOPICS, draws, source, split_of, write_pictures

CPU, DEVICE = torch.device("cpu"), os.environ.get("CLLBENCH_TEST_DEVICE", "cuda")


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


def stating(root, pooling, dense=None, **prompts):
    """A copy of the text encoder, with sentence-transformers files."""
    folder, kinds = (
        Path(shutil.copytree(root / "words", "stated")),
        {"": "Transformer", "1_Pooling": "Pooling"},
    )
    files = {"1_Pooling/config.json": pooling, "config_sentence_transformers.json": prompts}
    if dense:
        kinds["2_Dense"], files["2_Dense/config.json"] = "Dense", {"activation_function": "torch.nn.Tanh"}
    files["modules.json"] = [
        {"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()
    ]
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    if dense:
        weights = {f"linear.{name}": tensor for name, tensor in dense.state_dict().items()}
        pytest.importorskip("safetensors.torch").save_file(weights, folder / "2_Dense/model.safetensors")
    return folder


def features_of(folder, prefix=None):
    """Of a short text, which is padded beside a long one."""
    model = Pretrained.named(str(folder)).for_medium("texts", prefix)
    return torch.tensor(model.features("texts", ["card lost", "my loan rate today please"], None, "cpu")[0])


@pytest.mark.parametrize(
    ("pooling", "pooled"),
    [
        ({"pooling_mode_lasttoken": True}, lambda h: h[-1]),
        ({"pooling_mode": "weightedmean"}, lambda h: torch.arange(1.0, len(h) + 1) @ h),
        ({"pooling_mode": "mean", "include_prompt": False}, lambda h: h[2:].mean(0)),
        (
            {"pooling_mode": ["cls", "max", "mean_sqrt_len_tokens"]},
            lambda h: torch.cat([h[0], h.amax(0), h.sum(0) / len(h) ** 0.5]),
        ),
    ],
)
@torch.no_grad()
def test_an_encoder_s_pooling_and_prompt_are_followed(encoders, pooling, pooled):
    root, model, tokenizer = encoders
    folder = stating(root, pooling, prompts={"query": "why "}, default_prompt_name="query")
    for prefix, text in ((None, "why card lost"), ("help ", "help card lost")):
        wanted = pooled(model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0])
        torch.testing.assert_close(features_of(folder, prefix), wanted / wanted.norm())


@torch.no_grad()
def test_dense_layers_are_followed_but_not_by_a_model_that_was_trained_without_them(encoders):
    (root, model, tokenizer), dense = encoders, torch.nn.Linear(16, 5)
    folder = stating(root, {"pooling_mode_mean_tokens": True}, dense)
    mean = model(**tokenizer("card lost", return_tensors="pt")).last_hidden_state[0].mean(0)
    torch.testing.assert_close(features_of(folder), dense(mean).tanh() / dense(mean).tanh().norm())
    # A model of format 2 holds only the name and the revision.
    earlier = Pretrained.named(str(folder)).features("texts", ["card lost"], None, "cpu")
    torch.testing.assert_close(torch.tensor(earlier[0]), mean / mean.norm())


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("1_Pooling/config.json", '{"pooling_mode": "median"}', "the pooling 'median'"),
        ("modules.json", '[{"path": "", "type": "mine.Transformer"}]', "the module mine.Transformer"),
        ("2_Dense/config.json", '{"use_residual": true}', "the dense layer in 2_Dense"),
        ("modules.json", '{"type": 3', "cannot be read"),
    ],
)
def test_files_that_cannot_be_followed_are_refused_by_name(encoders, file, content, cause):
    (stating(encoders[0], {}, torch.nn.Linear(16, 5)) / file).write_text(content)
    with pytest.raises(InputError, match=f"stated@.*{cause}"):
        features_of("stated")


def test_a_revision_on_the_hub_is_asked_for(encoders, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "cllbench.data.features.pretrained._downloaded", lambda *n: asked.append(n) or encoders[0] / "words"
    )
    assert Pretrained.named("some/model@refs/pr/3").name == "some/model"
    assert asked[0] == ("some/model", "refs/pr/3")


def test_a_masked_autoencoder_sees_every_patch(encoders, folder):
    transformers, picture = pytest.importorskip("transformers"), np.arange(192.0).reshape(3, 8, 8)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.ViTMAEModel(transformers.ViTMAEConfig(image_size=8, patch_size=4, **sizes)).save_pretrained(
        "mae"
    )
    shutil.copy(encoders[0] / "sights" / "preprocessor_config.json", "mae")
    model, corners = Pretrained.named("mae").for_medium("pictures", None), [picture.copy() for _ in range(4)]
    for changed, corner in zip(corners, ((0, 0), (0, 7), (7, 0), (7, 7)), strict=True):
        changed[:, *corner] = 255
    first = model.features("pictures", [picture, *corners], None, "cpu")
    shutil.rmtree("cache")
    np.testing.assert_array_equal(model.features("pictures", [picture, *corners], None, "cpu"), first)
    assert (np.abs(first[1:] - first[0]).max(1) > 1e-5).all() and model.identity != model.revision


@pytest.fixture
def tunable(encoders, notes):
    """The rows of a table with a number, and a text that is sometimes empty."""
    notes.assign(x=np.arange(90) % 7, note=notes["note"].where(notes.index % 9 > 0)).to_csv(
        "notes.csv", index=False
    )
    reading = Reading(text="note", encoder=encoders[0] / "words")
    rows = LoadedSplit(
        split_of(open_source("notes.csv", None, reading, "cpu", fine_tune=True)), CPU, fine_tune=True
    )
    return rows, Architecture("mlp", (17,), 3, 8, tunable=rows.tunable)


@torch.no_grad()
def test_fine_tuning_starts_from_the_frozen_model(tunable):
    rows, architecture = tunable
    tuned, frozen = (
        build_stack(a, StackSpec(1, 1, CPU), [0]) for a in (architecture, Architecture("mlp", (17,), 3, 8))
    )
    torch.testing.assert_close(
        CellRows(tuned, [rows.training]).outputs(),
        CellRows(frozen, [rows.training[:, :-1]]).outputs(),
        rtol=0,
        atol=1e-4,
    )


def trained(tunable, **options):
    rows, architecture = tunable
    recipe = Recipe(2, (0.05,), 40, fine_tune=True, memory=options.pop("memory", None))
    setups = [TrainingSetup("cl-relu", "square", Concealment(Design(2, 1)))]
    return train_setups({0: rows}, setups, architecture, recipe, **options)[0][0]


def test_short_memory_and_a_checkpoint_change_no_weight(tunable, monkeypatch):
    def step(training, update):
        steps.append(training.steps_done)
        if steps == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        real_step(training, update)

    whole, pieces, real = trained(tunable), [], torch.utils.checkpoint.checkpoint
    monkeypatch.setattr("cllbench.models.tuned.checkpoint", lambda *a, **k: pieces.append(1) or real(*a, **k))
    torch.testing.assert_close(trained(tunable, memory=1).weights, whole.weights, rtol=0, atol=0)
    assert len(pieces) == 6
    steps, real_step, saved = [], Training._step, checkpoint.Checkpoint(Path("saved.npz"))
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(Training, "_step", step)
    with pytest.raises(KeyboardInterrupt):
        trained(tunable, checkpoint=saved)
    torch.testing.assert_close(trained(tunable, checkpoint=saved).weights, whole.weights, rtol=0, atol=0)
    assert steps[4:] == [3]


def test_fine_tuning_equals_a_plain_loop(encoders, tunable, monkeypatch):
    """With dropout off, and all rows in each step, so that their order does not matter."""
    monkeypatch.setattr("cllbench.data.features.backbone.Backbone.train", lambda self, mode=True: self)
    (_, model, tokenizer), (rows, architecture) = encoders, tunable
    model, part, epochs = copy.deepcopy(model), rows.split.training, 30
    labels = rows.training_labels(Concealment(Design(2, 1)))
    member = METHODS["cl-relu"].member(rows.training, labels)
    recipe = Recipe(epochs, (0.5,), 100, 0, optimizer="sgd", schedule="constant", fine_tune=True)
    with torch.no_grad():
        training = training_of(replace(architecture, model="linear"), [member], recipe)
        head = training.stack.shaped(training.stack.weights)["first"][0].clone().requires_grad_()
        for _ in range(5):
            training.run_epoch()

    texts = [rows.tunable.items[row] for row in part.rows]
    tokens, has_text = (
        tokenizer(texts, padding=True, return_tensors="pt"),
        torch.tensor([[t != ""] for t in texts]),
    )
    centre, multiplier = (
        torch.tensor(values[1:]) for values in (part.scaling.centre, part.scaling.multiplier)
    )
    groups = [{"params": [head]}, {"params": model.parameters(), "lr": 0.01}]
    optimiser = torch.optim.SGD(groups, 0.5, momentum=0.9)
    warm_up = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, (step + 1) / 3))
    for _ in range(5):
        sums = (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
        encoded = (torch.nn.functional.normalize(sums) - centre) * multiplier * has_text
        outputs = torch.column_stack([rows.training[:, 0], encoded, torch.ones(len(texts))]) @ head.T
        optimiser.zero_grad()
        cllbench.concealed_risk(outputs, torch.tensor(labels.answers), L=1, correction="relu").backward()
        assert torch.nn.utils.clip_grad_norm_([head, *model.parameters()], 1) > 1
        optimiser.step()
        warm_up.step()
    ours, encoder = head_and_encoder(training.stack.shaped(training.stack.weights))
    torch.testing.assert_close(ours["first"][0], head, rtol=0, atol=1e-4)
    for name, weight in model.named_parameters():
        torch.testing.assert_close(encoder[f"model.{name}"][0], weight, rtol=0, atol=1e-5)


def test_run_saves_the_tuned_encoder_and_refuses_methods_that_need_fixed_inputs(encoders, notes, capsys):
    flags = {
        "data": "notes.csv",
        "text": "note",
        "encoder": encoders[0] / "words",
        "save": "weights,predictions",
    }
    flags |= QUICK | {"method": "cllbench,compu,pico", "epochs": 2, "param": ["m=1", "loss=mae"]}
    results = cllbench.run(vary="fine_tune=false,true", out="o", **flags)
    assert "pico makes the model's inputs from fixed features" in capsys.readouterr().err
    assert list(results["status"]) == ["ok"] * 5 and results["fine_tune"].count() == 2
    frozen = cllbench.load_model(Path("o", results["weights"][0]))
    for row in results.dropna(subset="fine_tune").itertuples():
        model, saved = cllbench.load_model(Path("o", row.weights)), np.load(Path("o", row.predictions))
        rows = notes.iloc[saved["rows"]]
        np.testing.assert_allclose(model.decision_function(rows), saved["outputs"], atol=1e-4)
        assert (
            np.abs(replace(model, _encoder=frozen._encoder).decision_function(rows) - saved["outputs"]).max()
            > 0.01
        )


def test_fit_and_the_classifier_fine_tune_texts_and_pictures(encoders, notes):
    words = ["--text", "note", "--encoder", str(encoders[0] / "words"), "--encoder-prefix", "why "]
    assert (
        main(["conceal", "notes.csv", "--sensitive", "pay", "--L", "2", "--shuffle", "--out", "sheet.csv"])
        == 0
    )
    assert main(["fit", "sheet.csv", "--sensitive", "pay", *words, "--fine-tune", "--epochs", "3"]) == 0
    model = cllbench.load_model("model.npz", encoder=shutil.copytree(encoders[0] / "words", "moved"))
    assert model._encoder.tuned_weights and model._encoder.texts.model.embedding.prompt == "why "
    assert main(["predict", "model.npz", "notes.csv"]) == 0

    y = np.arange(60) % 3
    images, labels = np.eye(3)[y, :, None, None] * np.ones((8, 8)), cllbench.conceal(y, K=2, L=2, seed=0)
    options = {"method": "likelihood", "epochs": 5, "lr": 0.05, "fine_tune": True}
    classifier = cllbench.ConcealedLabelClassifier(2, 2, encoder=encoders[0] / "sights", **options)
    assert (pickle.loads(pickle.dumps(classifier.fit(images, labels))).predict(images) == y).all()
    assert classifier._encoder.tuned_weights
    with pytest.raises(InputError, match="--fine-tune needs an --encoder"):
        cllbench.ConcealedLabelClassifier(2, 2, **options).fit(images.reshape(60, -1), labels)


@pytest.mark.gpu
@pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("options", [{}, {"precision": "bf16"}, {"max_memory": "1kB"}], ids=str)
def test_fine_tuning_on_a_gpu(encoders, notes, options):
    flags = {"data": "notes.csv", "text": "note", "encoder": encoders[0] / "words", "device": DEVICE}
    results = cllbench.run(fine_tune=True, out="o", **flags, **QUICK, **options)
    assert results["accuracy"][0] > 0.8


def test_fine_tuning_stays_on_a_simulated_device(encoders, monkeypatch):
    """The device holds no values, so the rows' places, which alone are read back, are given."""
    reading = Reading(encoder=encoders[0] / "sights")
    write_pictures(Path("p"))
    rows = LoadedSplit(split_of(open_source("p", None, reading, "cpu", fine_tune=True)), CPU, fine_tune=True)
    monkeypatch.setattr("cllbench.models.tuned._places", lambda inputs: list(range(len(inputs))))
    member = METHODS["likelihood"].member(
        rows.training.to("meta"), rows.training_labels(Concealment(Design(2, 1)))
    )
    with torch.no_grad():
        recipe = Recipe(2, (0.1,), 16, optimizer="sgd", fine_tune=True, memory=1)
        training = training_of(Architecture("linear", (16,), 3, tunable=rows.tunable), [member], recipe)
        training.run_epoch()
    assert {tensor.device.type for tensor in training._state().values()} == {"meta"}
