import numpy as np
import pytest
import torch

from cllbench import conceal, concealed_risk, likelihood_loss
from cllbench.methods.registry import METHODS
from cllbench.models.registry import MODELS, Architecture
from cllbench.recipe import Recipe
from tests.core.stacks import training_of
from tests.grid.running import rows

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

# Devices draw different random numbers, so only methods that draw none can agree.
SHARING = ",".join(name for name, method in METHODS.items() if not method.exclusive)


def risks(folder):
    return [float(row["test_risk"]) for row in rows(folder)]


@pytest.mark.parametrize("phi", ["square", "logistic", "hinge", "sigmoid", "likelihood"])
def test_the_losses_agree_with_the_cpu(phi):
    outputs, found = torch.randn(5000, 10, generator=torch.Generator().manual_seed(0)), []
    for device in ("cpu", "cuda"):
        f = outputs.to(device, copy=True).requires_grad_()
        labels = conceal(torch.arange(5000, device=device) % 10, K=9, L=2, seed=0)
        if phi == "likelihood":
            loss = likelihood_loss(f, labels.answers, labels.shown)
        else:
            loss = concealed_risk(f, labels.answers, L=2, phi=phi, correction="abs")
        found.append((loss.cpu(), torch.autograd.grad(loss, f)[0].cpu() * len(f)))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("model", ["linear", "mlp", "resnet"])
def test_training_agrees_with_the_cpu(run, model):
    flags = {
        "method": SHARING,
        "model": model,
        "depth": 8,
        "seeds": 1,
        "lr": 1e-3,
        "epochs": 1,
        "batch_size": 32,
    }
    assert run(out="cpu", **flags) == run(out="gpu", device="cuda", **flags) == 0
    assert risks("gpu") == pytest.approx(risks("cpu"), rel=1e-2)


@pytest.mark.parametrize("model", ["mlp", "cnn", "resnet"])
def test_deterministic_runs_repeat_on_the_last_device(run, model):
    flags = {
        "method": "all",
        "model": model,
        "depth": 8,
        "seeds": 1,
        "device": f"cuda:{torch.cuda.device_count() - 1}",
    }
    assert run("--deterministic", out="a", **flags) == run("--deterministic", out="b", **flags) == 0
    assert rows("a") == rows("b")


@pytest.mark.parametrize(("option", "tolerance"), [("--compile", 1e-3), ("--precision=bf16", 5e-2)])
def test_the_faster_modes_agree(run, option, tolerance):
    flags = {"device": "cuda", "seeds": 1, "lr": 1e-3, "epochs": 1, "batch_size": 10}
    assert run(out="plain", **flags) == run(option, out="fast", **flags) == 0
    assert risks("fast") == pytest.approx(risks("plain"), rel=tolerance)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", MODELS)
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
