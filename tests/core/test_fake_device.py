"""A whole epoch on a device that holds no values: what fails here would fail, or wait, on a GPU."""

import numpy as np
import pytest
import torch
from torch._subclasses import fake_tensor

from cllbench import conceal, concealed_risk, likelihood_loss
from cllbench.methods.one_vs_rest import OneVsRest
from cllbench.methods.registry import METHODS
from cllbench.models.registry import MODELS, Architecture
from cllbench.training.recipe import Recipe
from tests.core.stacks import training_of

K, ROWS, SHAPE = 3, 24, (3, 8, 8)
LABELS = conceal(np.arange(ROWS) % (K + 1), K=K, L=2, seed=0)
ERRING = conceal(
    np.arange(ROWS) % (K + 1), K=K, L=1, chances=[0.2, 0.3, 0.5], evasive=0.1, careless=0.1, seed=0
)


def fake_mode():
    # Real CPU tensors may enter, and count as CPU tensors: mixing one with the device's is an error.
    return fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)


def fake_epoch(model, cells, shape=SHAPE, **recipe):
    """Each of `cells` is a method's name, its φ, labels and a seed."""
    with fake_mode(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        features = [torch.empty(ROWS, 3 * 8 * 8, device="meta") for _ in range(2)]
        members = [
            METHODS[name].member(features[seed], labels, phi, seed) for name, phi, labels, seed in cells
        ]
        architecture = Architecture(model, shape, K + 1, width=8, depth=8)
        training = training_of(architecture, members, Recipe(2, batch_size=16, **recipe), monitored=True)
        training.run_epoch()
    assert training.steps_done == 2
    assert {tensor.device.type for tensor in training._state().values()} == {"meta"}


@pytest.mark.parametrize("model", [name for name in MODELS if name != "trees"])
def test_every_method_and_model_stays_on_the_device(model):
    seed = int(MODELS[model].module is None)
    shared = [m for m in METHODS.values() if not m.exclusive]
    cells = [(m.name, phi, LABELS, 0) for m in shared for phi in m.losses]
    fake_epoch(model, cells + [(m.name, None, ERRING, seed) for m in shared], augment=True)
    fake_epoch(model, [("cllbench", None, LABELS, 0), ("cllbench", None, ERRING, seed)], precision="bf16")


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if method.is_plug_in])
def test_the_further_baselines_stay_on_the_device(name, monkeypatch):
    # Label vectors are made once, on the CPU, from values that this device does not hold.
    monkeypatch.setattr(
        "cllbench.methods.baselines.label_vectors",
        lambda labels: labels.answers.new_empty(ROWS, K + 1),
    )
    fake_epoch("linear", [(name, None, LABELS, 0)], shape=(3 * 8 * 8,), vmap=True)


@pytest.mark.parametrize("name", ["crdpll", "fixmatch", "pico"])
def test_augmented_views_stay_on_the_device(name):
    fake_epoch("cnn", [(name, None, LABELS, 0)], rates=(1e-3,), augment=True)


@pytest.mark.parametrize("optimizer", ["sgd", "adadelta"])
def test_each_optimiser_and_selection_by_likelihood_stay_on_the_device(optimizer):
    fake_epoch(
        "mlp", [("cl", None, LABELS, 0), ("cl", None, ERRING, 1)], optimizer=optimizer, select="likelihood"
    )


@pytest.mark.parametrize(
    ("fault", "error", "text"),
    [
        (lambda outputs: outputs @ torch.ones(outputs.shape[-1], 2), RuntimeError, "device"),
        (lambda outputs: outputs.sum().item(), fake_tensor.DataDependentOutputException, None),
        (lambda outputs: outputs[outputs > 0], fake_tensor.DynamicOutputShapeException, None),
    ],
    ids=["a CPU tensor", "item", "a shape that depends on data"],
)
def test_a_planted_fault_is_caught(fault, error, text, monkeypatch):
    real_step = OneVsRest.step
    monkeypatch.setattr(OneVsRest, "step", lambda self, f, *rest: (fault(f), real_step(self, f, *rest)))
    with pytest.raises(error, match=text):
        fake_epoch("linear", [("cl", None, LABELS, 0)])


@pytest.mark.parametrize("phi", ["square", "logistic", "hinge", "sigmoid", "likelihood"])
@pytest.mark.parametrize("design", [LABELS.design, ERRING.design], ids=str)
def test_the_public_losses_stay_on_the_device(phi, design):
    with fake_mode():
        outputs = torch.empty(ROWS, K + 1, device="meta", requires_grad=True)
        answers = torch.empty(ROWS, dtype=torch.int64, device="meta")
        if phi == "likelihood":
            loss = likelihood_loss(
                outputs, answers, torch.empty(ROWS, K, dtype=torch.bool, device="meta"), design=design
            )
        else:
            loss = concealed_risk(outputs, answers, design=design, phi=phi, correction="abs")
        loss.backward()
    assert (outputs.grad.device.type, outputs.grad.shape) == ("meta", outputs.shape)


def test_a_round_of_diffusion_on_the_hidden_layer_stays_on_the_device():
    with fake_mode(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        member = METHODS["cllbench"].member(torch.empty(ROWS, 3 * 8 * 8, device="meta"), LABELS)
        training = training_of(Architecture("cnn", SHAPE, K + 1, 64), [member], Recipe(2, (0.1,)))
        training.lead.begin_epoch(1)
    assert type(training.lead).__name__ == "ImageDiffusion" and 1 in training.lead.round_of_epoch
    assert {tensor.device.type for tensor in training._state().values()} == {"meta"}
