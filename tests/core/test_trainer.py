import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from cllbench import Design, certify
from cllbench.data.datasets.sources import open_source
from cllbench.data.datasets.splits import Task
from cllbench.grid.rows import Concealment, LoadedSplit, TrainingSetup, train_setups
from cllbench.identity import derived_seed
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture, build_stack
from cllbench.models.stack import StackSpec
from cllbench.training import checkpoint as checkpoints
from cllbench.training.recipe import Recipe
from cllbench.training.selection import Trial, best_trial
from cllbench.training.trainer import Training
from tests import plain

CPU, K = torch.device("cpu"), 9
RECIPE = Recipe(epochs=3, batch_size=64)


def setup(method, phi, L, seed=0, **errors):
    return TrainingSetup(method, phi, Concealment(Design(K, L, **errors)), seed)


ABS = setup("cl-abs", "square", 2)


@pytest.fixture(scope="module")
def rows():
    return LoadedSplit(open_source("digits").split(Task(K, "9"), 150, seed=0), CPU)


def train(rows, setups, architecture, recipe, seed, **options):
    return train_setups(
        {seed: rows}, [own._replace(seed=seed) for own in setups], architecture, recipe, **options
    )


def architecture(model):
    return Architecture(model, (1, 8, 8), K + 1, width=20, depth=8)


def assert_identical(first, second):
    for a, b in zip(first, second, strict=True):
        assert (a.epoch, a.curves) == (b.epoch, b.curves)
        torch.testing.assert_close(a.weights, b.weights, rtol=0, atol=0)


def plain_model(weights):
    def linear(weight, bias):
        layer = nn.Linear(weight.shape[1], weight.shape[0])
        layer.load_state_dict({"weight": weight, "bias": bias})
        return layer

    first = linear(weights["first"][:, :-1], weights["first"][:, -1])
    return (
        nn.Sequential(first, nn.ReLU(), linear(weights["last"], weights["bias"][:, 0]))
        if "last" in weights
        else first
    )


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_the_stack_trains_as_plain_pytorch_does(rows, model, each_form):
    trial = train(rows, [setup("forward", None, 1), ABS], architecture(model), RECIPE, seed=4)[1][1]

    stack = build_stack(architecture(model), StackSpec(1, 1, CPU), [4])
    net = plain_model({name: view[0] for name, view in stack.shaped(stack.weights).items()})
    optimiser = torch.optim.AdamW(net.parameters(), lr=trial.rate, weight_decay=RECIPE.weight_decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, RECIPE.epochs * math.ceil(150 / 64))
    answers, errors = torch.from_numpy(rows.training_labels(ABS.concealment).answers), []
    for epoch in range(RECIPE.epochs):
        generator = torch.Generator().manual_seed(derived_seed("batches", 4, epoch))
        for batch in torch.randperm(150, generator=generator).split(64):
            optimiser.zero_grad()
            plain.risk(net(rows.training[batch]), answers[batch], 2, correction="abs").backward()
            optimiser.step()
            schedule.step()
        errors.append(
            certify(net(rows.validation).argmax(1), rows.split.validation.concealed(Design(K, 2))).error
        )
        if epoch + 1 == trial.epoch:
            torch.testing.assert_close(
                plain_model(trial.weights).state_dict(), net.state_dict(), rtol=1e-4, atol=1e-5
            )
    assert np.minimum(trial.curves["validation_error"], 1) == pytest.approx(errors)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_stack_equals_solo_to_the_bit(rows, model, threads):
    setups = [
        setup(name, phi, L, careless=0.1 * (L == 4))
        for name, m in METHODS.items()
        if not m.exclusive
        for phi in m.losses
        for L in (1, 4)
    ]
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        stacked = train(rows, setups, architecture(model), RECIPE, seed=0)
        for own, trials in list(zip(setups, stacked, strict=True))[::3]:
            (solo,) = train(rows, [own], architecture(model), replace(RECIPE, rates=(1e-2,)), seed=0)
            assert_identical(trials[1:], solo)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("model", ["cnn", "resnet"])
def test_a_stack_of_modules_equals_solo_within_rounding(rows, model):
    recipe = Recipe(epochs=1, rates=(1e-4, 1e-3), batch_size=64, augment=True)
    stacked = train(rows, [setup("likelihood", None, 3), ABS], architecture(model), recipe, seed=0)[1][0]
    ((solo,),) = train(rows, [ABS], architecture(model), replace(recipe, rates=(1e-4,)), seed=0)
    assert stacked.curves["objective"] == pytest.approx(solo.curves["objective"], rel=1e-3)


def test_stacked_convolutions_have_a_layout_that_cudnn_s_batch_norm_accepts(rows, monkeypatch):
    # group_norm asks for its input's memory format on the CPU, as batch_norm does only on cuDNN.
    monkeypatch.setattr(nn.BatchNorm2d, "forward", lambda self, images: nn.functional.group_norm(images, 1))
    stack = build_stack(architecture("resnet"), StackSpec(2, 1, CPU), [0])
    bound = stack.bind(rows.training[None, :5], training=True)
    bound.forward()
    assert bound.outputs.shape == (2, 1, K + 1, 5)


def test_two_seeds_differ(rows):
    first, second = (train(rows, [ABS], architecture("mlp"), RECIPE, seed)[0][0] for seed in (0, 1))
    assert not torch.allclose(first.weights["first"], second.weights["first"], atol=1e-2)


def test_test_labels_change_no_weight_and_no_choice(rows):
    test = replace(rows.split.test, y=(rows.split.test.y + 1) % (K + 1))
    setups = [ABS, setup("supervised", None, K)]
    honest = train(rows, setups, architecture("mlp"), RECIPE, seed=0)
    changed = train(LoadedSplit(rows.split._replace(test=test), CPU), setups, architecture("mlp"), RECIPE, 0)
    for first, second in zip(honest, changed, strict=True):
        for a, b in zip(first, second, strict=True):
            assert a.curves.pop("monitored_error") != b.curves.pop("monitored_error")
        assert_identical(first, second)


def test_a_diverging_trial_leaves_the_others_alone(rows):
    sound, wild = train(rows, [ABS], architecture("mlp"), replace(RECIPE, rates=(1e-3, 1e30)), seed=0)[0]
    assert (sound.diverged, wild.diverged) == (False, True)
    assert_identical([sound], train(rows, [ABS], architecture("mlp"), RECIPE, seed=0)[0][:1])
    assert best_trial([wild]) is None


def test_ties_go_to_the_latest_epoch(rows):
    ((frozen,),) = train(rows, [ABS], architecture("linear"), replace(RECIPE, rates=(1e-12,)), seed=0)
    assert frozen.epoch == RECIPE.epochs
    early, late = (Trial(1e-3, epoch, {}, {"validation_error": [0.5, 0.5]}, False) for epoch in (1, 2))
    assert best_trial([early, late]) is late


@pytest.mark.parametrize("stop_at", [3, 5])
@pytest.mark.parametrize(("model", "method"), [("mlp", "proden"), ("mlp", "cllbench"), ("cnn", "likelihood")])
def test_resuming_from_a_checkpoint_changes_nothing(rows, model, method, stop_at, tmp_path, monkeypatch):
    def resumed(**options):
        return train(
            rows,
            [setup(method, None, 2)],
            architecture(model),
            replace(RECIPE, rates=(1e-2,)),
            0,
            **options,
        )[0]

    def step(training, *arguments):
        steps.append(training.steps_done)
        if steps == list(range(stop_at + 1)):
            raise KeyboardInterrupt
        real_step(training, *arguments)

    clean, steps, real_step = resumed(), [], Training._step
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(Training, "_step", step)
    checkpoint = checkpoints.Checkpoint(tmp_path / "saved.npz")
    with pytest.raises(KeyboardInterrupt):
        resumed(checkpoint=checkpoint)
    assert_identical(resumed(checkpoint=checkpoint), clean)
    assert steps[stop_at + 1] == stop_at


def test_bf16_stays_near_fp32(rows):
    for model in ("mlp", "cnn"):
        recipe = replace(RECIPE, rates=(1e-3,))
        full, half = (
            train(rows, [ABS], architecture(model), replace(recipe, precision=precision), seed=0)[0][0]
            for precision in ("fp32", "bf16")
        )
        assert half.curves["objective"] != full.curves["objective"]
        assert half.curves["objective"] == pytest.approx(full.curves["objective"], rel=0.03)
