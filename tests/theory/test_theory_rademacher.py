"""Rademacher estimates against enumeration of the signs, and ascent against exact suprema."""

import itertools

import numpy as np
import pytest
import torch
from small_problems import CPU, digits_setup, small_setup
from torch import nn

from theory import estimate_rademacher
from theory.classes.ascent import Schedule
from theory.classes.complexity import STEPS, FunctionClass, measure_complexity

X = np.random.default_rng(0).normal(size=(8, 2))[[0, 0, 1, 2, 3, 3, 3, 4]]
WEIGHTS = np.column_stack([np.ones(8), [3, 1, 1, 3, 1, 1, 3, 1]])


def enumerated(name, x, weights, B):
    """The complexity and its bound, over every vector of signs; `weights` is (rows, outputs)."""
    signs = np.array(list(itertools.product([-1, 1], repeat=len(x))))[:, None] * weights.T
    if name == "table":
        copies = (x[:, None] == np.unique(x, axis=0)).all(-1)
        value, upper = np.abs(signs @ copies).sum(-1), np.sqrt(weights.T**2 @ copies).sum(-1)
    else:
        value, upper = np.linalg.norm(signs @ x, axis=-1), np.sqrt(weights.T**2 @ (x**2).sum(1))
    return B * value.mean() / len(x), B * upper.mean() / len(x)


def rows_within(B):
    return lambda module: module.weight.renorm_(2, 0, B)


@pytest.mark.parametrize("name", ["linear", "table"])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_named_classes_against_enumeration(name, weights):
    value, upper = enumerated(name, X, np.ones((8, 1)) if weights is None else weights, 2)
    found = estimate_rademacher(name, X, B=2, weights=weights, draws=4000)
    assert abs(found.estimate - value) < 4 * found.standard_error < 0.04 * value
    assert (found.upper, found.exact) == (pytest.approx(upper), True)


def test_the_standard_error_is_the_spread_over_seeds():
    found = [estimate_rademacher("linear", X, B=1, seed=seed) for seed in range(200)]
    typical = np.sqrt(np.mean([each.standard_error**2 for each in found]))
    assert np.std([each.estimate for each in found]) == pytest.approx(typical, rel=0.2)
    assert all(each.estimate <= each.upper for each in found)


@pytest.mark.parametrize("name", ["linear", "table"])
def test_each_group_and_the_weighted_form_against_enumeration(name):
    setup = small_setup(rows=6)
    x, y, sampler = setup.population.x, setup.population.y, setup.sampler(1, 7)
    function_class = FunctionClass(name, x, 2, CPU)
    function_class.draws, expected = 1000, np.full((1000, 4, 2), np.nan)
    for index in range(function_class.draws):
        sample = sampler.sample(index)
        answered, none = (np.repeat(np.arange(6), counts) for counts in (sample.answered, sample.none))
        every, weights = np.concatenate([answered, none]), np.ones((7, 3))
        weights[np.arange(len(answered)), y[answered]] = weights[: len(answered), 2] = 3  # 2ρ − 1
        for form, rows in enumerate([answered, none, every, every]):
            if len(rows):
                expected[index, form] = enumerated(
                    name, x[rows], weights if form == 3 else np.ones((len(rows), 1)), 2
                )
    found, (value, upper) = measure_complexity(function_class, sampler), np.nanmean(expected, axis=0).T
    assert found.upper == pytest.approx(upper)
    assert (np.abs(found.estimate - value) < 4 * found.standard_error).all()
    assert (found.standard_error < 0.02 * value).all()


def test_ascent_on_linear_reaches_the_exact_supremum():
    function_class, generator = digits_setup().function_class("linear", 5.0), np.random.default_rng(0)
    signs = generator.choice([-1.0, 1.0], size=(32, 1797))
    reached = function_class.nets.correlate(signs, Schedule(STEPS), generator)
    shares = reached / function_class.suprema(signs, generator)
    assert 0.99 < shares.min() <= shares.max() < 1 + 1e-5


def test_ascent_on_mlp_nears_the_best_single_unit():
    # Under these norm limits the supremum puts all weight on one hidden unit, which a scan of angles finds.
    generator = np.random.default_rng(0)
    x, signs = generator.normal(size=(40, 2)), generator.choice([-1.0, 1.0], size=(32, 40))
    angles = np.linspace(0, 2 * np.pi, 20_000)
    exact = 3 * np.abs(signs @ np.maximum(x @ [np.cos(angles), np.sin(angles)], 0)).max(1)
    found = FunctionClass("mlp", x, 3, CPU).suprema(signs, generator)
    assert (found <= exact * (1 + 1e-4)).all()
    assert found.mean() > 0.95 * exact.mean()


def test_the_mlp_estimate_lies_under_its_bound_in_every_form():
    found = digits_setup().complexity("mlp", 5.0, 1, 10**4)
    assert (found.estimate > 0).all()
    assert (found.estimate + 3 * found.standard_error < found.upper).all()
    assert not estimate_rademacher("mlp", X, B=1).exact


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_module_reaches_the_complexity_of_its_class_and_is_left_alone(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    torch.manual_seed(0)
    module = nn.Linear(2, 2, bias=False)
    before = module.weight.detach().clone()
    arguments = {"project": rows_within(2), "weights": WEIGHTS, "draws": 150, "steps": 20, "device": device}
    found = estimate_rademacher(module, torch.tensor(X), **arguments)
    value, _ = enumerated("linear", X, WEIGHTS, 2)
    assert abs(found.estimate - value) < 4 * found.standard_error < 0.15 * value
    assert (found.upper, found.exact) == (None, False)
    assert torch.equal(module.weight, before)
    assert module.training


def test_a_module_with_frozen_layers_whole_number_inputs_and_a_box():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Embedding(6, 1), nn.Dropout(), nn.BatchNorm1d(1).requires_grad_(False))
    found = estimate_rademacher(module, np.arange(6), project=lambda m: m[0].weight.clamp_(-2, 2), draws=4)
    assert found.estimate == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "x", "arguments", "cause"),
    [
        ("liner", X, {"B": 1}, "Did you mean 'linear'"),
        ("linear", X, {}, "norm limit B"),
        ("linear", X, {"B": float("nan")}, "norm limit B"),
        ("linear", X[0], {"B": 1}, "shape"),
        ("linear", X[:0], {"B": 1}, "at least one row"),
        ("linear", X * np.nan, {"B": 1}, "finite"),
        ("linear", X, {"B": 1, "draws": 1}, "draws"),
        ("linear", X, {"B": 1, "draws": 10**12}, "limit"),
        ("linear", X, {"B": 1, "weights": [1, 2]}, "weights"),
        (nn.Linear(2, 1), X, {}, "project"),
        (nn.ReLU(), X, {"project": print}, "no weight"),
        (nn.Linear(2, 3), X, {"project": rows_within(1), "weights": WEIGHTS}, "3 outputs"),
        (nn.Linear(2, 1), X, {"project": lambda m: m.weight.fill_(np.nan), "draws": 2}, "not finite"),
    ],
)
def test_bad_input_names_its_cause(model, x, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        estimate_rademacher(model, x, **arguments)
