"""What needs a real card. With CLLBENCH_TEST_DEVICE=cpu, those tests that can are rehearsed without one."""

import os

import numpy as np
import pytest
import torch

from cllbench import augment, conceal, concealed_risk, likelihood_loss
from cllbench.methods.registry import METHODS
from cllbench.models.registry import MODELS, Architecture
from cllbench.training.recipe import Recipe
from tests.core.stacks import training_of
from tests.grid.running import MAIN_METHODS, rows
from tests.grid.test_plugins import plugin

DEVICE = os.environ.get("CLLBENCH_TEST_DEVICE", "cuda")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a CUDA device"),
]
only_on_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="cannot be rehearsed")

SHARING = ",".join(name for name, method in METHODS.items() if not method.exclusive)
BATCH_NORM = """
from torch import nn
@cllbench.register_model("normed")
def normed(shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.BatchNorm1d(16), nn.Linear(16, outputs))
"""


@pytest.fixture
def risks(run, capsys):
    """Each cell's test risk, from a run in which no stack was split."""

    def found(out, *switches, **flags):
        status = run(*switches, out=out, **{"device": DEVICE, "lr": 1e-3, "depth": 8} | flags)
        said = capsys.readouterr().err
        assert (status, "note:" in said) == (0, False), said
        assert DEVICE != "cuda" or "train without" not in said
        return [float(row["test_risk"]) for row in rows(out)]

    return found


@pytest.mark.parametrize("phi", ["square", "logistic", "hinge", "sigmoid", "likelihood"])
def test_the_losses_agree_with_the_cpu(phi):
    outputs, found = torch.randn(5000, 10, generator=torch.Generator().manual_seed(0)), []
    for device in ("cpu", DEVICE):
        f = outputs.to(device, copy=True).requires_grad_()
        labels = conceal(torch.arange(5000, device=device) % 10, K=9, L=2, seed=0)
        if phi == "likelihood":
            loss = likelihood_loss(f, labels.answers, labels.shown)
        else:
            loss = concealed_risk(f, labels.answers, L=2, phi=phi, correction="abs")
        found.append((loss.cpu(), torch.autograd.grad(loss, f)[0].cpu() * len(f)))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "method"),
    [("linear", SHARING), ("mlp", f"{SHARING},mine"), ("cnn", "cl,likelihood"), ("resnet", "cl")],
    ids=lambda value: value[:6],
)
def test_stacks_agree_with_the_cpu(risks, model, method):
    flags = {"plugin": plugin(), "method": method, "model": model, "epochs": 1, "batch_size": 32}
    assert risks("gpu", **flags) == pytest.approx(risks("cpu", device="cpu", **flags), rel=1e-2)


@pytest.mark.parametrize(("model", "method"), [("mlp", "all"), ("cnn", "cllbench"), ("resnet", "cl")])
def test_deterministic_runs_repeat_on_the_last_device(risks, model, method):
    device = f"cuda:{torch.cuda.device_count() - 1}" if DEVICE == "cuda" else DEVICE
    flags = {"method": method, "model": model, "device": device}
    # Random views cannot be batched, which would be noted.
    flags |= {"param": "pixels=false"} if method == "all" else {}
    assert risks("a", "--deterministic", **flags) == risks("b", "--deterministic", **flags)


@pytest.mark.parametrize(
    ("model", "method"),
    [("linear", MAIN_METHODS), ("mlp", MAIN_METHODS), ("resnet", "likelihood")],
    ids=lambda value: value[:6],
)
def test_graphs_agree(risks, model, method):
    flags = {"method": method, "model": model, "epochs": 5, "batch_size": 32}
    assert risks("graphs", "--graphs", **flags) == pytest.approx(risks("plain", **flags), rel=1e-2)


@pytest.mark.parametrize("optimizer", ["sgd", "adadelta"])
def test_each_optimiser_and_selection_by_likelihood_agree_with_the_cpu(risks, optimizer):
    flags = {"optimizer": optimizer, "select": "likelihood", "layers": 2, "lr": 0.1}
    assert risks("gpu", **flags) == pytest.approx(risks("cpu", device="cpu", **flags), rel=1e-2)


@pytest.mark.parametrize("model", ["mlp", "resnet", "normed"])
def test_bf16_agrees(risks, model):
    flags = {"plugin": plugin(before=BATCH_NORM), "model": model, "seeds": 1, "epochs": 1, "batch_size": 10}
    assert risks("fast", precision="bf16", **flags) == pytest.approx(risks("plain", **flags), rel=5e-2)


@only_on_cuda
@pytest.mark.parametrize("method", MAIN_METHODS.split(","))
@pytest.mark.parametrize("model", [name for name in MODELS if name != "trees"])
def test_an_epoch_never_waits_for_the_device(model, method):
    labels, features = conceal(np.arange(64) % 4, K=3, L=2, seed=0), torch.randn(64, 64, device="cuda")
    architecture, recipe = Architecture(model, (1, 8, 8), 4, 8, 8), Recipe(2, batch_size=24, augment=True)
    with torch.no_grad():
        training = training_of(architecture, [METHODS[method].member(features, labels)], recipe)
        torch.cuda.set_sync_debug_mode("error")
        try:
            training.run_epoch()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert training.steps_done == 3


def test_compile_agrees(risks):
    flags = {"seeds": 1, "epochs": 1, "batch_size": 10}
    assert risks("fast", "--compile", **flags) == pytest.approx(risks("plain", **flags), rel=1e-3)


@pytest.mark.parametrize("policy", ["weak", "strong"])
def test_augmentation_is_seeded_on_the_device(policy):
    images = torch.rand(64, 3, 32, 32, device=DEVICE)
    first, second = (
        augment(images, policy, generator=torch.Generator(DEVICE).manual_seed(0)) for _ in range(2)
    )
    assert first.device == images.device and torch.equal(first, second) and not torch.equal(first, images)


def test_the_trainer_augments_as_on_the_cpu(risks):
    flags = {"model": "cnn", "epochs": 1, "batch_size": 32}
    assert risks("gpu", "--augment", **flags) == pytest.approx(
        risks("cpu", "--augment", device="cpu", **flags), rel=1e-2
    )


@pytest.mark.parametrize("switches", [["--deterministic"], ["--graphs"]], ids=str)
def test_the_methods_with_strong_views_train(run, switches):
    flags = {"model": "cnn", "method": "cllbench,pico,fixmatch,crdpll", "seeds": 1, "L": 2, "lr": 0.01}
    assert run("--augment", *switches, device=DEVICE, epochs=10, batch_size=20, **flags) == 0
    assert min(float(row["accuracy"]) for row in rows()) > 0.4
