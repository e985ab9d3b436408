"""What a method can do through the public interface, each against a plain PyTorch loop."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from torch import nn

from cllbench import ConcealedLabels, conceal, likelihood_loss
from cllbench.identity import derived_seed
from cllbench.methods.definition import defined_method
from cllbench.methods.registry import METHODS
from cllbench.models.dense import affine_layers
from cllbench.models.registry import MODELS, Architecture, Model, build_stack
from cllbench.models.stack import StackSpec
from cllbench.training import checkpoint as checkpoints
from cllbench.training.recipe import Recipe
from cllbench.training.selection import HeldOut, best_temperatures, best_trial
from cllbench.training.trainer import train_stack
from tests import plain

K, n, d = 3, 49, 5
X = torch.randn(n, d, generator=torch.Generator().manual_seed(0))
LABELS = conceal(X[:, : K + 1].argmax(1).numpy(), K=K, L=2, seed=0)
ANSWERS, SHOWN = torch.from_numpy(LABELS.answers), torch.from_numpy(LABELS.shown)
MLP = Architecture("mlp", (d,), K + 1, width=8, layers=2)
RECIPE = Recipe(epochs=3, batch_size=16, rates=(0.01, 0.03), schedule="constant")


def train(method, recipe=RECIPE, architecture=MLP, **options):
    member = method.member(X, LABELS)
    return train_stack(architecture, [member], [HeldOut(X, LABELS)], recipe, **options)[0]


def own(loss, **options):
    return defined_method("own", loss, needs="shown", **options)


def likelihood(outputs, batch):
    return likelihood_loss(outputs, batch.answers, batch.shown)


def plain_likelihood(outputs, rows):
    return -(plain.candidates(ANSWERS[rows], SHOWN[rows]) * outputs.softmax(1)).sum(1).log().mean()


def plain_net(weights=None):
    if weights is None:
        stack = build_stack(MLP, StackSpec(1, 1, torch.device("cpu")), [0])
        weights = {name: view[0] for name, view in stack.shaped(stack.weights).items()}
    net = nn.Sequential(nn.Linear(d, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, K + 1))
    for layer, (weight, bias) in zip(net[::2], affine_layers(weights), strict=True):
        layer.load_state_dict({"weight": weight, "bias": bias})
    return net


def plain_loop(net, loss, optimiser, epochs=3, after_step=lambda: None, after_epoch=lambda: None):
    """Each epoch's mean loss."""
    means = []
    for epoch in range(epochs):
        values = []
        for rows in torch.randperm(
            n, generator=torch.Generator().manual_seed(derived_seed("batches", 0, epoch))
        ).split(16):
            optimiser.zero_grad()
            values.append(loss(rows))
            values[-1].backward()
            optimiser.step()
            after_step()
        means.append(torch.stack(values).mean().item())
        after_epoch()
    return pytest.approx(means, rel=1e-4)


def adamw(net, *free):
    return torch.optim.AdamW([{"params": net.parameters()}, {"params": free, "weight_decay": 0}], lr=0.03)


@pytest.fixture(params=[True, False], ids=["vmap", "in turn"])
def recipe(request):
    return replace(RECIPE, vmap=request.param)


@pytest.mark.parametrize("schedule", ["step", "constant"])
@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("adamw", torch.optim.AdamW, {}),
        ("sgd", torch.optim.SGD, {"momentum": 0.9}),
        ("adadelta", torch.optim.Adadelta, {}),
    ],
)
def test_two_hidden_layers_train_as_with_torch_s_optimisers(name, kind, options, schedule):
    trial = train(METHODS["likelihood"], replace(RECIPE, epochs=12, optimizer=name, schedule=schedule))[1]
    net = plain_net()
    optimiser = kind(net.parameters(), lr=0.03, weight_decay=0.01, **options)
    halving = torch.optim.lr_scheduler.StepLR(optimiser, 10, 0.5 if schedule == "step" else 1)
    loss = lambda rows: plain_likelihood(net(X[rows]), rows)  # noqa: E731
    assert trial.curves["objective"] == plain_loop(net, loss, optimiser, 12, after_epoch=halving.step)


def test_a_second_call_its_hidden_layer_and_an_averaged_teacher(recipe):
    def loss(outputs, batch):
        again, hidden = batch.model(2 * batch.features, hidden=True)
        return (
            likelihood(outputs, batch)
            + (again - batch.average(batch.features)).square().mean()
            + hidden.mean()
        )

    trial = train(own(loss, params={"decay": 0.8}, average="decay", evaluate_average=True), recipe)[1]
    net, steps, teachers = plain_net(), iter(range(2, 99)), []
    teacher = copy.deepcopy(net).requires_grad_(False)

    def expected(rows):
        x = X[rows]
        return (
            plain_likelihood(net(x), rows)
            + (net(2 * x) - teacher(x)).square().mean()
            + net[:-1](2 * x).mean()
        )

    def update():
        decay = min(0.8, 1 - 1 / next(steps))
        for average, weight in zip(teacher.parameters(), net.parameters(), strict=True):
            average.copy_(decay * average + (1 - decay) * weight.detach())

    keep = lambda: teachers.append(teacher(X))  # noqa: E731
    assert trial.curves["objective"] == plain_loop(
        net, expected, adamw(net), after_step=update, after_epoch=keep
    )
    torch.testing.assert_close(plain_net(trial.weights)(X), teachers[trial.epoch - 1], rtol=1e-4, atol=1e-5)


def test_parameters_are_trained_through_the_loss_and_through_inputs(recipe):
    def prepare(features, labels):
        return {
            "shift": nn.Parameter(torch.zeros(K + 1)),
            "gain": nn.Parameter(torch.ones(())),
            "fixed": torch.ones(1),
        }

    def loss(outputs, batch):
        return (
            batch.state["fixed"] * likelihood(outputs + batch.state["shift"], batch) + batch.passed["penalty"]
        )

    def inputs(batch):
        return batch.features * batch.state["gain"], {"penalty": 0.1 * batch.state["gain"].square()}

    trial = train(own(loss, prepare=prepare, inputs=inputs), recipe)[1]
    net, shift, gain = plain_net(), nn.Parameter(torch.zeros(K + 1)), nn.Parameter(torch.ones(()))
    expected = lambda rows: plain_likelihood(net(gain * X[rows]) + shift, rows) + 0.1 * gain.square()  # noqa: E731
    assert trial.curves["objective"] == plain_loop(net, expected, adamw(net, shift, gain))


def distilling():
    """Stage 0 is `likelihood`. Stage 1 fits what the hook stores of it."""

    def hook(batch):
        batch.log("mean output", batch.model(batch.features).mean().item())
        if batch.stage:
            batch.state["targets"] = batch.previous(batch.features)

    def loss(outputs, batch):
        error = (outputs - batch.state["targets"][batch.indices]).square().mean()
        batch.log("twice", 2 * error)
        return error if batch.stage else likelihood(outputs, batch)

    def prepare(features, labels, batch):
        return {"targets": batch.model(features), "unused": nn.Parameter(torch.ones(2))}

    return own(loss, prepare=prepare, on_epoch=hook, stages=2, average=0.5)


def test_a_stage_starts_afresh_beside_the_model_that_the_last_one_selected(recipe):
    trial, net = train(distilling(), recipe)[1], plain_net()
    targets = plain_net(train(METHODS["likelihood"])[1].weights)(X).detach()
    assert trial.curves["log.mean output"][0] == pytest.approx(net(X).mean().item(), rel=1e-4)
    expected = plain_loop(net, lambda rows: (net(X[rows]) - targets[rows]).square().mean(), adamw(net))
    assert trial.curves["objective"] == expected == [value / 2 for value in trial.curves["log.twice"]]


@pytest.mark.parametrize("last_epoch", [2, 3, 4])
def test_stages_averages_parameters_and_curves_resume_to_the_bit(last_epoch, tmp_path, monkeypatch):
    def stop(done):
        if done == last_epoch:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.Checkpoint, "is_due", lambda self: True)
    monkeypatch.setattr("os.fsync", lambda _: None)
    recipe, epochs = replace(RECIPE, optimizer="adadelta", select="likelihood"), []
    with pytest.raises(KeyboardInterrupt):
        train(distilling(), recipe, checkpoint=checkpoints.Checkpoint(tmp_path / "c.npz"), on_epoch=stop)
    resumed = train(
        distilling(), recipe, checkpoint=checkpoints.Checkpoint(tmp_path / "c.npz"), on_epoch=epochs.append
    )
    assert epochs == list(range(last_epoch + 1, 7))
    assert [trial.curves for trial in resumed] == [trial.curves for trial in train(distilling(), recipe)]


def test_a_module_gives_its_last_hidden_layer_and_survives_a_batch_of_one_row(monkeypatch):
    def build(shape, outputs):
        return nn.Sequential(nn.Linear(d, 7), nn.BatchNorm1d(7), nn.Tanh(), nn.Linear(7, outputs))

    def loss(outputs, batch):
        again, hidden = batch.model(batch.features, hidden=True)
        assert hidden.shape == (len(outputs), 7) and hidden.abs().max() < 1
        assert len(outputs) == 1 or torch.allclose(again, outputs, atol=1e-6)
        return likelihood(again, batch)

    monkeypatch.setitem(MODELS, "normed", Model("", build))
    options = {"recipe": replace(RECIPE, rates=(0.01,)), "architecture": Architecture("normed", (d,), K + 1)}
    (trial,), (direct,) = train(own(loss), **options), train(METHODS["likelihood"], **options)
    assert trial.curves["objective"] == pytest.approx(direct.curves["objective"], rel=0.02)
    # Three full batches an epoch moved the statistics; neither the lone row nor the second call did.
    assert trial.weights["1.num_batches_tracked"] == 3 * trial.epoch


def least_loss(outputs, weights):
    def loss(exponent):
        return -(weights * (outputs.double() / 2**exponent).softmax(1)).sum(1).log().mean().item()

    return minimize_scalar(loss, bounds=(-6, 6))


@pytest.mark.parametrize("with_shown", [True, False])
def test_the_temperature_is_the_one_that_a_plain_search_finds(with_shown, each_form):
    labels = LABELS if with_shown else ConcealedLabels(LABELS.answers, K=K, L=2)
    by_answer = torch.cat([torch.eye(K, K + 1) * 2 / K, torch.tensor([[1 - 2 / K] * K + [1.0]])])
    weights = plain.candidates(ANSWERS, SHOWN) if with_shown else by_answer[ANSWERS]
    outputs = X[:, : K + 1] + X[:, 1:]
    found = best_temperatures(torch.stack([outputs.T, 20 * outputs.T]), [labels] * 2)
    assert found == pytest.approx(2 ** least_loss(outputs, weights).x * np.array([1, 20]), rel=0.005)


def test_selection_by_likelihood_keeps_the_trial_and_epoch_of_least_loss():
    trials = train(METHODS["cl"], replace(RECIPE, select="likelihood", epochs=6))
    best = best_trial(trials)
    assert best.criterion == min(min(trial.curves["validation_loss"]) for trial in trials)
    outputs = plain_net(best.weights)(X).detach()
    assert best.criterion == pytest.approx(
        least_loss(outputs, plain.candidates(ANSWERS, SHOWN)).fun, rel=1e-3
    )
