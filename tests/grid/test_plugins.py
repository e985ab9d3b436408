from pathlib import Path

import pytest

from cllbench.cli import main
from tests.grid.running import rows, stored_keys

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "plugin.py")
RISK = "cllbench.concealed_risk(outputs, batch.answers, L=batch.L, correction='abs')"


def plugin(body=f"return {RISK}", options="", before=""):
    header = f"import random, torch, cllbench\n{before}\n@cllbench.register_method('mine'{options})\n"
    Path("mine.py").write_text(f"{header}def mine(outputs, batch):\n    {body}\n")
    return "mine.py"


def test_the_example_conforms_is_listed_and_learns(run, capsys):
    assert main(["check", "--plugin", EXAMPLE]) == 0
    assert main(["list", "--plugin", EXAMPLE]) == 0
    assert {"smoothed", "deep", "wine", "nrpr", "resnet", "paper"} <= set(capsys.readouterr().out.split())
    assert run(plugin=EXAMPLE, method="smoothed,cl-abs", model="deep", data="wine", K=2, L=1, epochs=20) == 0
    assert min(float(row["accuracy"]) for row in rows() if row["method"] == "smoothed") > 0.75


def test_a_user_s_copy_of_a_method_scores_as_the_original(run):
    run(plugin=plugin(), method="mine,cl-abs")
    mine, original = (
        [float(r["test_risk"]) for r in rows() if r["method"] == name] for name in ("mine", "cl-abs")
    )
    assert mine == pytest.approx(original, rel=1e-4)


def test_an_edited_method_is_computed_again(run):
    for body, stored in ((f"return {RISK}", 4), (f"return {RISK}", 4), (f"return 2 * {RISK}", 8)):
        run(plugin=plugin(body), method="mine")
        assert len(stored_keys()) == stored


def test_a_config_names_a_plug_in_beside_it(run):
    Path("study").mkdir()
    Path(plugin()).rename("study/mine.py")
    Path("study/study.toml").write_text('plugin = "mine.py"')
    assert run("study/study.toml", method="mine") == 0


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("raise KeyError('oops')", "failed: KeyError: 'oops'"),
        ("raise SystemExit(3)", "failed: SystemExit"),
        ("return outputs.sum() * float('nan')", "diverged"),
        ("return outputs.sum(1)", "failed: TypeError: the loss must return a scalar"),
        (
            "batch.features.zero_(); batch.indices.zero_(); batch.answers.zero_(); 1 / 0",
            "failed: ZeroDivisionError",
        ),
    ],
)
def test_a_faulty_method_fails_alone_and_is_tried_again(run, body, status):
    run(out="clean")
    for attempt in (1, 2):
        assert run(plugin=plugin(body), method="cl-abs,mine,likelihood") == 1
        assert len(stored_keys()) == 8 + 4 * attempt
    assert [row for row in rows() if row["method"] != "mine"] == rows("clean")
    assert [row["status"].startswith(status) for row in rows() if row["method"] == "mine"] == [True] * 4


RICH = """
def prepare(features, labels):
    return {"seen": torch.zeros(len(labels), labels.K + 1)}

def noisy(batch):
    return torch.cat([batch.features, batch.features + 0.1 * torch.randn_like(batch.features)])
"""


@pytest.mark.parametrize(
    "update",
    [
        "batch.state['seen'][batch.indices] = outputs.detach()",
        "batch.state['seen'] = batch.state['seen'].index_copy(0, batch.indices, outputs)",
    ],
)
def test_state_own_inputs_and_noise_conform(run, update):
    lines = [
        "outputs, other = outputs.chunk(2)",
        "last = batch.state['seen'][batch.indices]",
        "assert bool(last.any()) == (batch.epoch > 0)",
        update,
        f"return {RISK} + (other - last).square().mean() * torch.rand(())",
    ]
    path = plugin("; ".join(lines), ", prepare=prepare, inputs=noisy", RICH)
    assert main(["check", "--plugin", path]) == 0


@pytest.mark.parametrize(
    ("body", "check"),
    [
        ("return outputs[batch.answers < batch.K].square().mean()", "finite on one-sided batches"),
        (f"return random.random() * {RISK}", "deterministic"),
        (
            "last[0] = outputs.mean().item() + last[0] * (batch.epoch > 0); return outputs.var() * last[0]",
            "stack equals solo",
        ),
        (
            "return outputs[batch.y]",
            "it raises AttributeError: 'UserBatch' object has no attribute 'y' (mine.py, line 5)",
        ),
        # Generated code has no module's name among its globals.
        ("return eval('1 / 0', {})", "it raises ZeroDivisionError: division by zero (mine.py, line 5)"),
    ],
)
def test_each_conformance_check_can_fail(run, body, check, capsys):
    assert main(["check", "--plugin", plugin(body, before="last = [0]")]) == 1
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith(f"FAILED mine: {check}")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:", "SyntaxError"),
        ("\nimport absent_module", "line 2: ModuleNotFoundError"),
        ("import cllbench\ncllbench.register_method('CL')", "already a method called 'cl'"),
        ("import cllbench\n@cllbench.register_method\ndef f(o, b): pass", "needs a name"),
        ("import cllbench\ncllbench.register_method('a', needs='true labels')", "unknown needs"),
    ],
)
def test_a_broken_plug_in_is_bad_input(run, source, cause, capsys):
    Path("mine.py").write_text(source)
    assert run(plugin="mine.py") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_resuming_within_an_epoch_tells_a_method_the_right_epoch(run, monkeypatch):
    body = f"return (1 + batch.epoch / batch.epochs) * {RISK} + outputs.square().mean() * stop(batch.epoch)"
    before = """
import os, itertools
calls = itertools.count()
def stop(epoch):
    if next(calls) == 6 and os.path.exists('stop'):
        raise KeyboardInterrupt
    return epoch
"""
    flags = {"plugin": plugin(body, before=before), "method": "mine", "L": 1, "seeds": 1, "batch_size": 25}
    run(out="clean", **flags)
    monkeypatch.setattr("cllbench.training.checkpoint.SECONDS_BETWEEN", 0)
    Path("stop").touch()
    assert run(**flags) == 130
    Path("stop").unlink()
    assert run(**flags) == 0
    assert rows() == rows("clean")


def test_prepare_may_differentiate_and_a_file_may_import_its_neighbour(run):
    Path("neighbour_of_mine.py").write_text(
        "import torch\nprepare = lambda x, _: {'g': torch.autograd.grad(x.requires_grad_().sum(), x)[0]}"
    )
    path = plugin(options=", prepare=prepare", before="from neighbour_of_mine import prepare")
    assert run(plugin=path, method="mine") == 0


@pytest.mark.parametrize(
    ("layers", "status"),
    [
        ("nn.Linear(64, 20), nn.BatchNorm1d(20), nn.Linear(20, outputs)", "ok"),
        ("Recurrent(64, outputs)", "ok"),
        ("nn.Linear(64, 2)", "failed: ValueError: the model must return shape (100, 4), got (100, 2)"),
    ],
    ids=["running statistics", "no batching rule", "wrong width"],
)
def test_a_user_s_model_stacked_as_on_a_gpu_equals_it_alone(run, layers, status, monkeypatch):
    Path("net.py").write_text(f"""
import cllbench
from torch import nn

class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x[None])[0][0]

cllbench.register_model("net")(lambda shape, outputs: nn.Sequential(nn.Flatten(), {layers}))
""")
    flags = {"plugin": "net.py", "model": "net", "seeds": 1, "lr": "1e-5,2e-5"}
    run(out="alone", **flags)
    monkeypatch.setattr("cllbench.grid.jobs.most_trials", lambda *_: 8)
    run(**flags)
    for stacked, alone in zip(rows(), rows("alone"), strict=True):
        assert stacked["status"] == status
        assert float(stacked["test_risk"] or 0) == pytest.approx(float(alone["test_risk"] or 0), rel=1e-3)
