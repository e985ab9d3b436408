"""The parts of the method `cllbench`, each against a plain reference, and the whole at its edges."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.functional import normalize

from cllbench import ConcealedLabels, Design, conceal
from cllbench.data.datasets.sources import open_source
from cllbench.data.datasets.splits import Task
from cllbench.errors import InputError
from cllbench.methods import neighbours as search
from cllbench.methods.diffusion import DiffusionOptions, diffuse
from cllbench.methods.neighbours import Graph
from cllbench.methods.objective import Batch
from cllbench.methods.registry import METHODS
from cllbench.methods.shares import shrunk_shares
from cllbench.models.registry import MODELS, Architecture
from cllbench.training.batches import plan_epoch
from cllbench.training.recipe import Recipe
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


def small_problem(n=40, K=3, L=1, d=5, recorded=True):
    labels = conceal(np.arange(n) % (K + 1), K=K, L=L, seed=0)
    return normal(n, d), labels if recorded else without_sets(labels)


def without_sets(labels):
    return ConcealedLabels(labels.answers, design=labels.design)


either = pytest.mark.parametrize("recorded", [True, False], ids=["shown sets", "answers alone"])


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


@pytest.mark.parametrize("balance", [0, 0.3])
def test_diffusion_equals_a_plain_loop(balance):
    found, shares = nearest(normal(50, 3), 4), torch.tensor([0.6, 0.3, 0.1])
    candidates = (normal(50, 3, seed=1) > 0).index_fill(1, torch.tensor(2), True).float()
    first, matrix, factors = normal(50, 3, seed=2).softmax(1), dense_graph(*found), 1
    beliefs = normalize(first * candidates, p=1)
    for _ in range(7):
        beliefs = normalize(matrix @ beliefs * factors * candidates, p=1)
        factors = (factors * (50 * shares + 1) / (beliefs.sum(0) + 1)) ** balance
    beliefs = normalize((normalize(matrix @ beliefs * factors, p=1) + 0.05 / 3) * candidates, p=1)
    (diffused,) = diffuse(first[None], graph_of(*found), candidates[None], shares[None], 7, balance)
    torch.testing.assert_close(diffused, beliefs)
    assert torch.equal(diffused > 0, candidates > 0)


def test_sharpening_squares_the_beliefs_and_gives_the_sensitive_class_its_share():
    graph, shares = graph_of(*nearest(normal(500, 3), 4)), torch.tensor([[0.3, 0.3, 0.4]])
    first, ones = (normal(1, 500, 3, seed=2) + torch.tensor([1, 0, 0])).softmax(2), torch.ones(1, 500, 3)
    # Less the doubt, which is spread over all classes at the end.
    plain, sharp = (1.05 * diffuse(first, graph, ones, shares, 0, 0, power)[0] - 0.05 / 3 for power in (0, 2))
    assert plain[:, 2].mean() < 0.3
    assert sharp[:, 2].mean().item() == pytest.approx(0.4, abs=1e-3)
    torch.testing.assert_close(sharp[:, 0] / sharp[:, 1], (plain[:, 0] / plain[:, 1]) ** 2, rtol=1e-3, atol=0)


def three_clusters():
    """Their classes, and a function from likelihoods and a balance to the classes that diffusion believes."""
    classes, equal = torch.arange(3).repeat_interleave(20), torch.ones(1, 60, 3) / 3
    graph = graph_of(*nearest(normal(60, 2) + 30 * classes[:, None], 10))
    return classes, lambda own, balance: diffuse(equal, graph, own[None], equal[:, 0], 60, balance)[0].argmax(
        1
    )


def test_one_answer_names_a_cluster_and_exclusions_name_the_sensitive_one():
    (classes, believed), candidates = three_clusters(), torch.ones(60, 3)
    candidates[0, 1:] = candidates[20, ::2] = candidates[40, 0] = candidates[41, 1] = 0
    assert torch.equal(believed(candidates, 0), classes)


def test_balance_keeps_a_careless_answer_from_taking_the_sensitive_cluster():
    (classes, believed), likelihoods = three_clusters(), torch.ones(60, 3)
    likelihoods[:4, 1:] = likelihoods[20:24, ::2] = 0.1
    likelihoods[40, 1:] = 0.5
    assert believed(likelihoods, 0)[41:].tolist() == [0] * 19
    assert torch.equal(believed(likelihoods, 0.1)[41:], classes[41:])


def test_shrunk_shares_equal_the_posterior_mean_of_the_joint_normal_law():
    K, n = 4, 900
    y = np.random.default_rng(0).choice(K + 1, n, p=[0.3, 0.25, 0.2, 0.15, 0.1])
    labels = conceal(y, K=K, L=1, seed=0)
    counts = np.bincount(labels.answers)[:K]
    excess, noise = K * counts / n - 0.2, np.diag((K / n) ** 2 * (counts + 1))
    means, evidence = [], []
    for spread in (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6):
        prior = (0.2 * spread) ** 2 * (np.eye(K + 1) - 0.2)
        means.append(0.2 + prior[:, :K] @ np.linalg.solve(prior[:K, :K] + noise, excess))
        evidence.append(multivariate_normal(cov=prior[:K, :K] + noise).pdf(excess))
    np.testing.assert_allclose(shrunk_shares(labels), np.average(means, axis=0, weights=evidence))


@pytest.mark.parametrize("design", [{}, {"careless": 0.1, "evasive": 0.1, "chances": [0.2, 0.3, 0.5]}])
def test_with_many_rows_shrunk_shares_are_the_true_ones(design):
    shares = [0.5, 0.3, 0.15, 0.05]
    y = np.random.default_rng(0).choice(4, 400_000, p=shares)
    # The sensitive share's standard error is under 0.004.
    np.testing.assert_allclose(shrunk_shares(conceal(y, K=3, L=1, seed=0, **design)), shares, atol=0.012)


def test_equal_rows_choose_different_neighbours():
    features, labels = small_problem(200)
    neighbours = finished(started(features * 0, labels)).objectives[0][0].state["neighbours"]
    assert len(neighbours[:, 0].unique()) > 150


@either
def test_the_weights_change_in_each_round_and_only_then(recorded):
    training = started(*small_problem(recorded=recorded), replace(SHORT, epochs=10))
    weights, changed = training.objectives[0][0].state["weights"], []
    for _ in range(10):
        before = weights.clone()
        training.run_epoch()
        changed.append(not torch.equal(before, weights))
    assert np.flatnonzero(changed).tolist() == ([2, 4] if recorded else [1, 2, 3, 4])
    torch.testing.assert_close(weights.sum(3), torch.ones(2, 1, 40))


@pytest.mark.parametrize(
    "options", [{"balance": 1.5}, {"rounds": 0.5}, {"neighbours": 0}, {"pace": 0}], ids=str
)
def test_an_impossible_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        DiffusionOptions(**options)


def test_the_step_is_the_gradient_of_the_weighted_likelihood():
    features, labels = small_problem()
    objective = finished(started(features, labels)).objectives[0][0]
    indices, outputs = torch.tensor([5, 0, 33, 7]), normal(2, 1, 4, 4)
    step = step_of(objective, outputs, Batch(indices[None], features[None, indices]))
    weights = objective.state["weights"][:, :, indices].mT
    with torch.enable_grad():
        value = -(weights * outputs.requires_grad_().softmax(2)).sum(2).log().mean(2)
        torch.testing.assert_close(step, (value, *torch.autograd.grad(value.sum(), outputs)))


def test_from_answers_alone_it_descends_their_likelihood_and_then_the_cross_entropy_with_its_beliefs():
    features, labels = small_problem(recorded=False)
    training = started(features, labels)
    objective, indices = training.objectives[0][0], torch.tensor([5, 0, 33, 7, 1, 2, 8])
    batch, outputs = Batch(indices[None], features[None, indices]), normal(2, 1, 4, 7)
    answers = torch.as_tensor(labels.answers)[indices]
    assert 0 < (answers == 3).sum() < 7
    _, in_warm_up = step_of(objective, outputs, batch)
    finished(training)
    afterwards = step_of(objective, outputs, batch)
    with torch.enable_grad():
        named = outputs.requires_grad_().softmax(2)[:, 0, :3] / 3
        of_answers = torch.cat([named, 1 - named.sum(1, keepdim=True)], 1)[:, answers, torch.arange(7)]
        torch.testing.assert_close(in_warm_up, *torch.autograd.grad(-of_answers.log().mean(1).sum(), outputs))
        value = -(objective.state["weights"][:, :, indices].mT * outputs.log_softmax(2)).sum(2).mean(2)
        torch.testing.assert_close(afterwards, (value, *torch.autograd.grad(value.sum(), outputs)))


@either
def test_only_answers_alone_give_early_epochs_a_handicap(recorded):
    features, labels = small_problem(recorded=recorded)
    (trials,) = train_stack(
        Architecture("mlp", (5,), 4, width=8),
        [METHODS["cllbench"].member(features, labels)],
        [HeldOut(normal(40, 5, seed=1), labels)],
        Recipe(20, (0.01, 0.03, 0.1), batch_size=16),
    )
    losses = np.array([trial.curves["validation_loss"] for trial in trials])
    plain, late = ((40 * losses + nats * np.linspace(0.95, 0, 20))[:, ::-1].argmin(1) for nats in (0, 10))
    assert (plain != late).any()
    assert [trial.epoch for trial in trials] == (20 - (plain if recorded else late)).tolist()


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
@either
def test_degenerate_problems_stay_finite(n, K, d, scale, recorded):
    features, labels = small_problem(n, K, 1, d, recorded)
    assert not any(trial.diverged for trial in finished(started(features * scale, labels)).trials()[0])


def test_a_diverged_rate_leaves_the_other_as_it_was():
    both, alone = (
        finished(started(*small_problem(), replace(SHORT, rates=rates))).trials()[0]
        for rates in ((1e-2, 1e30), (1e-2,))
    )
    assert both[1].diverged and both[0].curves == alone[0].curves


@either
def test_its_state_is_enough_to_resume_inside_an_epoch(recorded):
    first, second = (started(*small_problem(recorded=recorded)) for _ in range(2))
    first.run_epoch()
    first.objectives[0][0].begin_epoch(1)
    batches, _ = first._batches[0]
    batches.load(plan_epoch(1, [0], 40, SHORT, (5,)), 0)
    first._step(lambda: first._update(batches, [batches.indices]))
    for name, tensor in second._state().items():
        tensor.copy_(first._state()[name])
    second.steps_done = first.steps_done
    torch.testing.assert_close(finished(second).stack.weights, finished(first).stack.weights, rtol=0, atol=0)


@pytest.mark.parametrize("model", [name for name in MODELS if name != "trees"])
def test_every_model_trains_past_the_warm_up(model):
    training = started(*small_problem(16, d=64), replace(SHORT, augment=True), model=model, shape=(1, 8, 8))
    assert not any(trial.diverged for trial in finished(training).trials()[0])


@either
def test_no_value_is_read_back_from_the_device(recorded):
    _, labels = small_problem(24, recorded=recorded)
    with FakeTensorMode(allow_non_fake_inputs=True):
        training = finished(started(torch.empty(24, 64, device="meta"), labels))
        neighbours, _ = nearest(torch.empty(50, 3, device="meta"), 4, block_rows=20)
    assert {tensor.device.type for tensor in (neighbours, *training._state().values())} == {"meta"}


@pytest.mark.parametrize(
    ("rival", "seen"), [("likelihood", lambda labels: labels), ("cl-relu", without_sets)]
)
def test_it_beats_its_rival_on_digits(rival, seen):
    source, errors = open_source("digits"), {"cllbench": 0.0, rival: 0.0}
    task = Task(9, source.sensitive_named(None))
    for seed in range(3):
        training, validation, _ = source.split(task, source.all_rows(task), seed=100 + seed)
        features, held_out = torch.from_numpy(training.features), torch.from_numpy(validation.features)
        for name in errors:
            (trials,) = train_stack(
                Architecture("mlp", (64,), 10, width=128),
                [METHODS[name].member(features, seen(training.concealed(Design(9, 1))), seed=seed)],
                [HeldOut(held_out, seen(validation.concealed(Design(9, 1))))],
                Recipe(),
                monitor=[HeldOut(held_out, validation.concealed(Design(9, 9)))],
            )
            chosen = best_trial(trials)
            errors[name] += chosen.curves["monitored_error"][chosen.epoch - 1]
    assert errors["cllbench"] < 0.75 * errors[rival]
