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
        ("return outputs[batch.y]", "no access to true labels: it raises AttributeError"),
    ],
)
def test_each_conformance_check_can_fail(run, body, check, capsys):
    assert main(["check", "--plugin", plugin(body, before="last = [0]")]) == 1
    assert f"FAILED mine: {check}" in capsys.readouterr().out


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
