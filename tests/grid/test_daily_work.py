"""Pictures in plug-ins, ablations, versions, callbacks and the oracle, as a researcher uses them."""

import gc
import json
import os
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import cllbench
from cllbench.cli import main
from cllbench.data.datasets.catalogue import load_dataset
from cllbench.grid import processes
from cllbench.methods.plugins import CALLBACKS
from cllbench.models.stack import Stack
from cllbench.report.sections.comparison import compare
from cllbench.report.view import results_frame
from cllbench.study.results import load_study
from cllbench.training.trainer import Training
from tests.grid.running import SMALL, rows, stored_keys

ONE = {"L": 1, "seeds": 1}
WEIGHTED = """
import cllbench

@cllbench.register_method("mine", params={"weight": [0.0, 1.0], "power": [2]}, version="3")
def mine(outputs, batch):
    batch.log("size", outputs.abs().mean())
    risk = cllbench.concealed_risk(outputs, batch.answers, design=batch.design)
    return risk + batch.params["weight"] * outputs.abs().pow(batch.params["power"]).mean()
"""
FOR_PICTURES = """
import cllbench

@cllbench.register_method("views", inputs=lambda batch: cllbench.augment(batch.images, "weak"), average=0.9)
def views(outputs, batch):
    teacher = batch.average(cllbench.augment(batch.images, "strong"))
    risk = cllbench.concealed_risk(outputs, batch.answers, design=batch.design)
    return risk + (outputs - teacher).square().mean()
"""


def written(text):
    Path("mine.py").write_text(text)
    return "mine.py"


@pytest.mark.parametrize(("model", "switches"), [("mlp", ["--augment"]), ("cnn", [])])
def test_batch_images_are_the_stored_pixels_and_the_models_take_them(run, model, switches):
    digits = torch.tensor(load_dataset("digits").features / 16)

    def check(batch):
        nearest = torch.cdist(batch.images.flatten(1), digits, p=torch.inf).amin(1)
        batch.log("worst pixel", nearest.max())
        batch.log("worst output", (batch.model(batch.images) - batch.model(batch.features)).abs().max())

    def keep(batch):
        check(batch)
        batch.state["images"] = batch.images

    @cllbench.register_method("mine", prepare=lambda x, labels, b: {"images": b.images}, on_epoch=keep)
    def mine(outputs, batch):
        batch.log("in a step", (batch.images - batch.state["images"][batch.indices]).abs().max())
        return outputs.square().mean()

    seen = []
    cllbench.register_callback(lambda settings, epoch, scores: seen.append(scores))
    assert run(*switches, method="mine", model=model, L=1, epochs=1) == 0
    assert len(seen) == 4
    for name in ("worst pixel", "worst output", "in a step"):
        assert max(scores[name] for scores in seen) < 1e-5


def test_check_takes_data_and_a_model(run, capsys):
    assert main(["check", "--plugin", written(FOR_PICTURES)]) == 1
    assert "batch.images needs pictures" in capsys.readouterr().out
    for model in ("mlp", "cnn"):
        assert main(["check", "--plugin", "mine.py", "--data", "digits", "--model", model]) == 0
    assert main(["check", "--plugin", "mine.py", "--model", "cnn"]) == 2
    assert "cnn needs images" in capsys.readouterr().err


def test_a_varied_parameter_has_the_rows_and_keys_of_separate_runs(run, capsys):
    flags = {"plugin": written(WEIGHTED), "method": "mine,cl"} | ONE
    assert run(vary="weight=0,0.5", **flags) == 0
    varied = rows()
    assert [(row["method"], row["vary_weight"], row["trials"]) for row in varied] == [
        ("mine", "0", "2"),
        ("mine", "0.5", "2"),
        ("cl", "", "2"),
    ]
    assert "mine (weight=0.5)" in capsys.readouterr().out
    assert main(["report", "out", "--reference", "mine"]) == 2
    assert "must name one row, such as 'mine (weight=0.0)'" in capsys.readouterr().err
    assert run(param="weight=0.5", out="alone", **flags) == 0
    assert rows("alone")[0] | {"vary_weight": "0.5"} == varied[1]
    assert set(stored_keys("alone")) < set(stored_keys())
    assert varied[0]["test_risk"] != varied[1]["test_risk"]


def test_varied_settings_are_rows_that_the_report_can_choose_and_rename(run, capsys):
    assert run("--vary", "batch-size=16,64", vary="epochs=1,2", method="cl", **ONE) == 0
    varied = rows()
    assert [(row["batch_size"], row["epochs"]) for row in varied] == [
        (b, e) for b in ("16", "64") for e in "12"
    ]
    assert run(batch_size=64, epochs=2, method="cl", out="alone", **ONE) == 0
    assert rows("alone")[0].items() <= varied[3].items()
    capsys.readouterr()
    short, long = "cl (batch_size=16 epochs=1)", "cl (batch_size=64 epochs=2)"
    assert main(["report", "out", "--method", f"{long},{short}", "--name", f"{long}=Long, a=b"]) == 0
    names = [line.split("  ")[0] for line in capsys.readouterr().out.splitlines()[-2:]]
    assert names == ["Long, a=b", short]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"vary": "wieght=1"}, "Did you mean 'weight'"),
        ({"vary": "L=1,2"}, "give the values to --L"),
        ({"vary": "epochs=0,1"}, "--vary epochs: must be a whole number"),
        ({"vary": "weight=a"}, "--vary weight takes values such as"),
        ({"vary": "mine.weight=1", "param": "weight=2"}, "choose one"),
        ({"vary": "fine_tune=false,true"}, "--fine-tune needs an --encoder"),
    ],
)
def test_a_bad_variation_is_named(run, flags, cause, capsys):
    assert run(plugin=written(WEIGHTED), method="mine", **flags) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_a_version_keeps_cells_through_edits_but_not_through_new_parameters(run):
    edits = [("risk", "loss", 1), ('"3"', '"4"', 2), ("[2]", "[3]", 3)]
    assert run(plugin=written(WEIGHTED), method="mine", **ONE) == 0
    assert rows()[0]["method_version"] == "3"
    for old, new, stored in edits:
        text = WEIGHTED.replace(" risk ", " loss ") if old == "risk" else WEIGHTED.replace(old, new)
        assert text != WEIGHTED and run(plugin=written(text), method="mine", **ONE) == 0
        assert len(stored_keys()) == stored


def test_a_callback_sees_each_epoch_of_each_trial_in_this_process(run, monkeypatch, capsys):
    @cllbench.register_callback
    def broken(settings, epoch, scores):
        settings.clear()
        raise ConnectionError("no server")

    seen = []
    cllbench.register_callback(lambda *arguments: seen.append(arguments))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    assert run(plugin=written(WEIGHTED), method="mine,cl", L=1) == 0
    assert capsys.readouterr().err.count("the callback broken failed") == 1
    assert len(seen) == 3 * 2 * (4 + 2)
    for row in rows():
        chosen = (
            row["method"],
            int(row["seed"]),
            float(row["lr"]),
            json.loads(row["params"] or "{}"),
            int(row["epoch"]),
        )
        (scores,) = [
            found for s, e, found in seen if (s["method"], s["seed"], s["lr"], s["params"], e) == chosen
        ]
        assert scores["test_accuracy"] == pytest.approx(float(row["accuracy"]))
        assert scores["validation_loss"] == pytest.approx(float(row["validation_loss"]))
        assert ("size" in scores) == (row["method"] == "mine")


def test_a_callback_replaces_its_last_definition_and_a_file_s_is_forgotten(run):
    text = "import cllbench\n@cllbench.register_callback\n"
    text += "def note(settings, epoch, scores): print(epoch, file=open('log', 'a'))"
    for _ in range(2):
        exec(text, {"__name__": "notebook"})
    assert len(CALLBACKS) == 1
    CALLBACKS.clear()
    cllbench.run(plugin=written(text), out="out", **SMALL | ONE | {"method": "cl", "lr": 0.01})
    assert (Path("log").read_text().split(), CALLBACKS) == (["1", "2", "3"], {})


def test_the_classifier_calls_callbacks():
    seen = []
    cllbench.register_callback(lambda settings, epoch, scores: seen.append((settings["lr"], epoch)))
    X, labels = (
        np.random.default_rng(0).normal(size=(60, 2)),
        cllbench.conceal(np.arange(60) % 3, K=2, L=1, seed=0),
    )
    cllbench.ConcealedLabelClassifier(2, method="cl", epochs=2, lr=0.1).fit(X, labels)
    assert seen == [(0.1, 1), (0.1, 2)]


def test_tensorboard_reads_a_run_for_each_trial(run):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    name = "../a b"
    assert (
        run(plugin=written(WEIGHTED.replace('"mine"', repr(name))), method=name, tensorboard="logs", **ONE)
        == 0
    )
    files = list(Path().rglob("events.*"))
    assert len(files) == 4 and all(len(file.relative_to("logs").parts) == 4 for file in files)
    curves = [reader.EventAccumulator(str(file)).Reload().Scalars("test_accuracy") for file in files]
    assert {tuple(event.step for event in curve) for curve in curves} == {(1, 2, 3)}
    assert max(event.value for curve in curves for event in curve) == pytest.approx(
        float(rows()[0]["oracle"])
    )


def test_the_oracle_can_be_left_out_and_added_later(run, capsys):
    assert run("--no-oracle", **ONE) == 0
    without = rows()
    assert "racle" not in capsys.readouterr().out
    assert run(**ONE) == 0
    assert all(row["oracle"] for row in rows())
    assert [row | {"oracle": "", "last_accuracy": ""} for row in rows()] == without
    assert run("--no-oracle", **ONE) == 0 and "nothing to do" in capsys.readouterr().err
    assert run("--no-oracle", save="predictions", **ONE) == run(**ONE) == 0
    assert all(row["oracle"] for row in rows())


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize(("method", "model"), [("cl,cllbench,mine", "mlp"), ("cllbench,pico", "cnn")])
def test_a_stack_is_freed_without_the_garbage_collector(run, method, model, fails, monkeypatch):
    def build(stack, *arguments):
        alive.append(sum(weights() is not None for weights in built))
        real_build(stack, *arguments)
        built.append(weakref.ref(next(iter(stack.weights.values()))))

    def evaluate(training, epoch):
        raise torch.OutOfMemoryError("no room")

    flags = {"plugin": written(WEIGHTED), "method": method, "model": model, "seeds": 1, "epochs": 2}
    # Torch's first calls import modules, whose frames hold the caller's.
    run(out="first", **flags | {"L": 1, "lr": 0.01, "epochs": 1})
    built, alive, real_build = [], [], Stack.__init__
    monkeypatch.setattr(Stack, "__init__", build)
    if fails:
        monkeypatch.setattr(Training, "_evaluate", evaluate)
    gc.disable()
    try:
        assert run(**flags) == int(fails)
    finally:
        gc.enable()
    assert len(alive) >= 4 and set(alive) == {0}


def test_cells_train_here_where_a_fork_may_not_use_autograd(run, monkeypatch, capsys):
    def refusing(real):
        def call(*arguments, **options):
            if os.getpid() != parent:
                raise RuntimeError("Unable to handle autograd's threading in combination with fork")
            return real(*arguments, **options)

        return call

    parent = os.getpid()
    for name in ("backward", "grad"):
        monkeypatch.setattr(torch.autograd, name, refusing(getattr(torch.autograd, name)))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    assert run(plugin=written(WEIGHTED), method="mine") == 0
    assert ("training in one process" in capsys.readouterr().err) == (processes.START_METHOD == "fork")


def test_a_model_whose_hidden_layer_cannot_be_told_fails_only_the_methods_that_need_it(run):
    @cllbench.register_model("pooled")
    def pooled(shape, outputs):
        return torch.nn.Sequential(torch.nn.Conv2d(1, outputs, 8), torch.nn.Flatten())

    assert run(model="pooled", method="cllbench,pico", **ONE) == 1
    ours, pico = (row["status"] for row in rows())
    assert ours == "ok" and "return (outputs, hidden)" in pico


def names_and_seeds(everything):
    """The name of each of the report's rows, and how many seeds it averages."""
    comparison = compare(results_frame(load_study([Path("out")], "run", everything)))
    counts = comparison.means["accuracy_count"]
    return sorted((comparison.row_name(series), count) for (_, series), count in counts.items())


def test_a_stated_version_never_averages_different_parameters(run):
    flags, single = {"method": "mine", "L": 1}, WEIGHTED.replace("[0.0, 1.0]", "[0.0]")
    assert run(plugin=written(single), vary="weight=0,1", seeds=1, **flags) == 0
    assert run(plugin=written(single.replace("[0.0]", "[1.0]")), **flags) == 0
    assert names_and_seeds(False) == [("mine", 2)]
    assert run(plugin=written(single.replace("[0.0]", "[2.0]")), **flags) == 0
    # The rows of earlier commands keep the names that they were trained under.
    assert sorted(seeds for _, seeds in names_and_seeds(True)) == [1, 1, 1, 2]


def test_settings_varied_in_turn_meet_in_one_table_and_other_rates_stay_apart(run):
    for vary in ("augment=false,true", "optimizer=adamw,sgd"):
        assert run(vary=vary, method="cl", **ONE) == 0
    assert [name for name, _ in names_and_seeds(True)] == [
        "cl (augment=False optimizer=adamw)",
        "cl (augment=False optimizer=sgd)",
        "cl (augment=True optimizer=adamw)",
    ]
    assert run(vary="optimizer=adamw,sgd", method="cl", lr=1e-6, **ONE) == 0
    assert len(names_and_seeds(True)) == 5


def test_a_method_that_reshapes_the_features_is_not_scaled_twice(run):
    @cllbench.register_method("mine")
    def mine(outputs, batch):
        torch.testing.assert_close(batch.model(batch.features.view(-1, 1, 8, 8)), outputs)
        return outputs.square().mean()

    assert run(method="mine", model="cnn", epochs=1, **ONE) == 0
