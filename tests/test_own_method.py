"""The parts of the method `cllbench`, each against a plain reference, and the whole at its edges."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from cllbench import Design, conceal
from cllbench.data.sources import open_source
from cllbench.data.splits import Task
from cllbench.methods import neighbours as search
from cllbench.methods.diffusion import diffuse
from cllbench.methods.graph import Graph
from cllbench.methods.objective import Batch
from cllbench.methods.registry import METHODS
from cllbench.models.registry import MODELS, Architecture
from cllbench.recipe import Recipe
from cllbench.training.batches import plan_epoch
from cllbench.training.selection import HeldOut, best_trial
from cllbench.training.trainer import train_stack
from tests.core.stacks import step_of, training_of

SHORT = Recipe(epochs=3, batch_size=16)


def nearest(points, *arguments, **options):
    return [part[0] for part in search.nearest(points[None], *arguments, **options)]


def graph_of(neighbours, distances):
    return Graph.joining(neighbours[None], distances[None])


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def squared_distances(points):
    return torch.cdist(points.double(), points.double()).square().fill_diagonal_(torch.inf)


def dense_graph(neighbours, distances):
    weights = torch.zeros(len(neighbours), len(neighbours))
    weights.scatter_(1, neighbours, torch.exp(-4 * distances / distances[:, -1:]))
    weights = weights + weights.T
    return weights / weights.sum(1, keepdim=True)


def started(features, labels, recipe=SHORT, method="cllbench", model="mlp", shape=None):
    architecture = Architecture(model, shape or (features.shape[1],), labels.K + 1, width=8, depth=8)
    return training_of(architecture, [METHODS[method].member(features, labels)], recipe)


def finished(training):
    while training.steps_done < training.recipe.epochs * training.steps_per_epoch:
        training.run_epoch()
    return training


def small_problem(n=40, K=3, L=1, d=5):
    return normal(n, d), conceal(np.arange(n) % (K + 1), K=K, L=L, seed=0)


@pytest.fixture(autouse=True)
def as_the_trainer_runs():
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        yield


@pytest.mark.parametrize(("n", "k"), [(2, 1), (11, 10), (17, 10), (160, 10), (333, 5)])
def test_the_search_equals_sorting_every_distance(n, k):
    points = normal(n, 6)
    neighbours, distances = nearest(points, k)
    expected = squared_distances(points).sort(1)
    assert torch.equal(neighbours, expected.indices[:, :k])
    torch.testing.assert_close(distances.double(), expected.values[:, :k], atol=1e-4, rtol=0)


def test_the_search_in_blocks_gives_true_distances_and_most_true_neighbours():
    points = normal(1001, 3) * torch.tensor([4.0, 1.0, 1.0])
    neighbours, distances = nearest(points, 5, block_rows=300)
    exact = squared_distances(points)
    torch.testing.assert_close(distances.double(), exact.gather(1, neighbours), atol=1e-3, rtol=0)
    found = (neighbours == exact.argmin(1, keepdim=True)).any(1).float().mean()
    # Blocks drawn at random would find a quarter.
    assert 0.8 < found < 1


def test_principal_components_keep_the_leading_variance():
    centred = normal(300, 30) * 0.7 ** torch.arange(30) @ torch.linalg.qr(normal(30, 30, seed=1)).Q
    leading = torch.linalg.svdvals(centred)[:4].square().sum().item()
    assert search.principal_components(centred[None], 4).square().sum().item() == pytest.approx(
        leading, rel=0.01
    )


def test_the_metric_equals_its_formula():
    features = points = normal(200, 4) @ normal(4, 4, seed=1)
    for _ in range(2):
        differences = features[:, None] - features[squared_distances(points).argsort(1)[:, :5]]
        scatter = torch.einsum("nki,nkj->ij", differences, differences)
        points = torch.linalg.solve(4 * scatter / scatter.trace() + 0.3 * torch.eye(4), features.T).T
    torch.testing.assert_close(search.local_metric(features[None], 2)[0], points, atol=1e-3, rtol=1e-3)


def test_the_graph_equals_a_dense_matrix():
    found = nearest(normal(50, 3), 4)
    torch.testing.assert_close(graph_of(*found).average(torch.eye(50)), dense_graph(*found))


def test_diffusion_equals_a_plain_loop():
    found = nearest(normal(50, 3), 4)
    candidates = (normal(50, 3, seed=1) > 0).index_fill(1, torch.tensor(2), True).float()
    first = beliefs = normal(50, 3, seed=2).softmax(1)
    for matrix in [torch.eye(50)] + [dense_graph(*found)] * 7:
        beliefs = torch.nn.functional.normalize(matrix @ beliefs * candidates, p=1)
    diffused = diffuse(first, graph_of(*found), candidates, 7)
    torch.testing.assert_close(diffused, beliefs)
    assert torch.equal(diffused > 0, candidates > 0)


def test_one_answer_names_a_cluster_and_exclusions_name_the_sensitive_one():
    classes = torch.arange(3).repeat_interleave(20)
    graph = graph_of(*nearest(normal(60, 2) + 30 * classes[:, None], 10))
    candidates = torch.ones(60, 3)
    candidates[0, 1:] = candidates[20, ::2] = candidates[40, 0] = candidates[41, 1] = 0
    assert torch.equal(diffuse(torch.ones(60, 3), graph, candidates, 60).argmax(1), classes)


def test_the_step_is_the_gradient_of_the_weighted_likelihood():
    features, labels = small_problem()
    objective = finished(started(features, labels)).objectives[0][0]
    indices, outputs = torch.tensor([5, 0, 33, 7]), normal(2, 1, 4, 4)
    step = step_of(objective, outputs, Batch(indices[None], features[None, indices]))
    weights = objective.state["weights"][:, :, indices].mT
    with torch.enable_grad():
        value = -(weights * outputs.requires_grad_().softmax(2)).sum(2).log().mean(2)
        torch.testing.assert_close(step, (value, *torch.autograd.grad(value.sum(), outputs)))


def test_the_noise_is_another_rows_difference_from_a_neighbour():
    features, labels = small_problem(K=4, L=1)
    objective = finished(started(features, labels)).objectives[0][0]
    indices = torch.tensor([5, 9])
    moves = objective.inputs(Batch(indices[None], objective.rows.tables[:, indices]))[:, 0, :-1] - features[5]
    for rate, move in enumerate(moves):
        differences = features[objective.state["neighbours"][:, rate, 0, 9]] - features[9]
        assert (0.5 * (1 - 1 / 4) * differences - move).norm(dim=1).min() < 1e-5 < move.norm()


@pytest.mark.parametrize(("L", "same_epochs"), [(1, 2), (3, 10)])
def test_it_is_likelihood_in_the_warm_up_and_throughout_when_all_is_shown(L, same_epochs):
    own, plain = (
        finished(started(*small_problem(L=L), replace(SHORT, epochs=10), method)).curves["objective"]
        for method in ("cllbench", "likelihood")
    )
    same = torch.isclose(own, plain, rtol=1e-5).flatten(1).all(1)
    assert same.tolist() == [True] * same_epochs + [False] * (10 - same_epochs)


@pytest.mark.parametrize("scale", [1, 0], ids=["distinct rows", "identical rows"])
@pytest.mark.parametrize(("n", "K", "d"), [(1, 3, 5), (2, 1, 1), (7, 30, 2), (12, 2, 100), (50, 1, 3)])
def test_degenerate_problems_stay_finite(n, K, d, scale):
    features, labels = small_problem(n, K, 1, d)
    assert not any(trial.diverged for trial in finished(started(features * scale, labels)).trials()[0])


def test_a_diverged_rate_leaves_the_other_as_it_was():
    both, alone = (
        finished(started(*small_problem(), replace(SHORT, rates=rates))).trials()[0]
        for rates in ((1e-2, 1e30), (1e-2,))
    )
    assert both[1].diverged and both[0].curves == alone[0].curves


def test_its_state_is_enough_to_resume_inside_an_epoch():
    first, second = (started(*small_problem()) for _ in range(2))
    first.run_epoch()
    first.objectives[0][0].begin_epoch(1)
    batches, update = first._steps[0]
    batches.load(plan_epoch(1, [0], 40, SHORT, (5,)), 0)
    first._step(update)
    for name, tensor in second._state().items():
        tensor.copy_(first._state()[name])
    second.steps_done = first.steps_done
    torch.testing.assert_close(finished(second).stack.weights, finished(first).stack.weights, rtol=0, atol=0)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_trains_past_the_warm_up(model):
    training = started(*small_problem(16, d=64), replace(SHORT, augment=True), model=model, shape=(1, 8, 8))
    assert not any(trial.diverged for trial in finished(training).trials()[0])


def test_no_value_is_read_back_from_the_device():
    _, labels = small_problem(24)
    with FakeTensorMode(allow_non_fake_inputs=True):
        training = finished(started(torch.empty(24, 64, device="meta"), labels))
        neighbours, _ = nearest(torch.empty(50, 3, device="meta"), 4, block_rows=20)
    assert {tensor.device.type for tensor in (neighbours, *training._state().values())} == {"meta"}


def test_it_beats_likelihood_on_digits():
    source, errors = open_source("digits"), {"cllbench": 0.0, "likelihood": 0.0}
    task = Task(9, source.sensitive_named(None))
    for seed in range(3):
        training, validation, _ = source.split(task, source.all_rows(task), seed=100 + seed)
        features, held_out = torch.from_numpy(training.features), torch.from_numpy(validation.features)
        for name in errors:
            (trials,) = train_stack(
                Architecture("mlp", (64,), 10, width=128),
                [METHODS[name].member(features, training.concealed(Design(9, 1)), seed=seed)],
                [HeldOut(held_out, validation.concealed(Design(9, 1)))],
                Recipe(),
                monitor=[HeldOut(held_out, validation.concealed(Design(9, 9)))],
            )
            chosen = best_trial(trials)
            errors[name] += chosen.curves["monitored_error"][chosen.epoch - 1]
    assert errors["cllbench"] < 0.75 * errors["likelihood"]


def test_the_page_shows_the_stored_ablation():
    root = Path(__file__).parents[1]
    command = [sys.executable, "-X", "utf8", "bench/ablation.py", "tables", "results/ablation/results.csv"]
    printed = subprocess.run(command, cwd=root, check=True, capture_output=True, encoding="utf-8").stdout
    page = (root / "docs/cllbench-method.md").read_text(encoding="utf-8")
    assert [table in page for table in printed.strip().split("\n\n")] == [True] * 3
