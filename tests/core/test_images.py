"""Pixels, their scaling and their augmentation, against plain references."""

import numpy as np
import pytest
import torch
from torch import nn

import cllbench
from cllbench.data.datasets.arrays import from_parts
from cllbench.data.datasets.sources import DatasetSource
from cllbench.data.datasets.splits import Task
from cllbench.data.features.images import PixelScale, distort, flip_and_shift
from cllbench.errors import InputError
from cllbench.grid.rows import Concealment, LoadedSplit, TrainingSetup, train_setups
from cllbench.methods.objective import Batch, Objective
from cllbench.methods.params import combinations
from cllbench.methods.registry import METHODS
from cllbench.models.modules import ModuleStack
from cllbench.models.registry import Architecture
from cllbench.models.stack import StackSpec
from cllbench.training.recipe import Recipe
from tests.core.stacks import step_of, training_of

SHAPE, CPU = (3, 8, 10), torch.device("cpu")
# Each position and channel has a mean of its own.
PIXELS = np.random.default_rng(0).integers(
    0, np.linspace(20, 256, 240).astype(int).reshape(SHAPE), (100, *SHAPE)
)
PIXELS[:, -1, -1, -1] = 255
IMAGES = torch.tensor(PIXELS / 255).float()


def split(seed=0, **options):
    source = DatasetSource(from_parts("made", "made", [(PIXELS, np.arange(100) % 3)]))
    return source.split(Task(2, "2"), 60, seed, **options)


def weak_views(image):
    padded = nn.functional.pad(image, [1] * 4, "replicate")
    crops = [padded[:, top : top + 8, left : left + 10] for top in range(3) for left in range(3)]
    return torch.stack([*crops, *(crop.flip(2) for crop in crops)])


def which_view(image, view):
    distances = (weak_views(image) - view).abs().amax((1, 2, 3))
    assert distances.min() < 1e-5
    return int(distances.argmin())


def test_flip_and_shift_equals_slicing():
    moved = flip_and_shift(IMAGES[:3], torch.tensor([[0, 0, 0], [-1, 1, 0], [1, 0, 1]]))
    assert list(map(which_view, IMAGES, moved)) == [4, 2, 16]


@pytest.mark.parametrize(("mirror", "kinds"), [(True, 18), (False, 9)])
def test_the_weak_policy_draws_every_flip_and_shift(mirror, kinds):
    views = cllbench.augment(
        IMAGES[:1].expand(300, -1, -1, -1), "weak", mirror=mirror, generator=torch.Generator().manual_seed(0)
    )
    assert {which_view(IMAGES[0], view) for view in views} == set(range(kinds))


@pytest.mark.parametrize("policy", ["weak", "strong"])
def test_a_policy_is_seeded_and_keeps_its_input_and_the_range(policy):
    def views(seed):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            return cllbench.augment(images, policy)

    images = IMAGES.clone()
    assert torch.equal(views(0), views(0)) and not torch.equal(views(0), views(1))
    assert views(0).shape == images.shape and views(0).min() >= 0 and views(0).max() <= 1
    assert torch.equal(images, IMAGES)


def test_the_strong_policy_covers_a_patch_of_each_image():
    views = cllbench.augment(torch.zeros(50, 1, 20, 20), "strong", generator=torch.Generator().manual_seed(0))
    covered = (views == 0.5).float().mean((1, 2, 3))
    assert covered.min() > 0 and covered.max() <= 0.16 and views[views != 0.5].max() < 1e-3


@pytest.mark.parametrize(
    ("images", "policy", "cause"),
    [
        (IMAGES, "wek", "Did you mean 'weak'"),
        (IMAGES.flatten(1), "weak", r"\(100, 240\)"),
        (torch.tensor(PIXELS), "weak", "int64"),
        (PIXELS, "weak", "ndarray"),
    ],
)
def test_bad_arguments_of_augment_are_named(images, policy, cause):
    with pytest.raises(InputError, match=cause):
        cllbench.augment(images, policy)


@pytest.mark.parametrize("by_channel", [False, True])
def test_features_give_back_the_stored_pixels(by_channel):
    training = split(by_channel=by_channel).training
    scale, features = PixelScale(*torch.tensor(training.black_and_white)), torch.tensor(training.features)
    stored = IMAGES[training.rows]
    torch.testing.assert_close(scale.images(features), stored, rtol=0, atol=1e-6)
    assert torch.equal(scale.images(features) == 0, stored == 0)
    torch.testing.assert_close(scale.features(stored), features)


def test_scaling_by_channel_standardises_each_channel_alike_everywhere():
    training = split(by_channel=True).training
    stored = PIXELS[training.rows]
    expected = (stored - stored.mean((0, 2, 3), keepdims=True)) / stored.std((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(training.features.reshape(stored.shape), expected, atol=1e-5)


def test_the_trainer_shifts_the_pixels_and_not_the_mean_picture(monkeypatch):
    def inputs(objective, batch):
        seen.append((batch.indices.clone(), batch.inputs[..., :240].clone()))
        return batch.inputs

    seen, splits = [], {seed: LoadedSplit(split(seed), CPU) for seed in (0, 1)}
    monkeypatch.setattr(Objective, "inputs", inputs)
    setups = [TrainingSetup("cl", "square", Concealment(cllbench.Design(2, 1)), seed) for seed in splits]
    train_setups(splits, setups, Architecture("linear", SHAPE, 3), Recipe(1, augment=True))
    for loaded, indices, features in zip(splits.values(), *seen[0], strict=True):
        part = loaded.split.training
        pixels = torch.tensor((features.numpy() / part.scaling.multiplier + part.scaling.centre) / 255)
        assert len(set(map(which_view, IMAGES[part.rows[indices]], pixels.view(-1, *SHAPE)))) > 9


class Cosine(nn.Module):
    def __init__(self, gives_hidden):
        super().__init__()
        self.body, self.classes, self.gives_hidden = (
            nn.Linear(5, 7),
            nn.Parameter(torch.randn(3, 7)),
            gives_hidden,
        )

    def forward(self, rows):
        hidden = self.body(rows).tanh()
        outputs = nn.functional.normalize(hidden) @ nn.functional.normalize(self.classes).T
        return (outputs, hidden) if self.gives_hidden else outputs


def test_a_module_may_return_its_hidden_layer_and_no_wrong_layer_stands_in_for_it():
    def applied(module):
        stack = ModuleStack(module, (5,), 3, StackSpec(1, 1, CPU))
        bound = stack.bind(rows[None], training=False)
        bound.forward()
        torch.testing.assert_close(
            bound.outputs[0, 0].T, Cosine.forward(module, rows)[0 if module.gives_hidden else ...]
        )
        return stack.apply(dict(module.named_parameters()), rows, training=True, hidden=True)

    rows, module = torch.randn(4, 5), Cosine(gives_hidden=True)
    torch.testing.assert_close(applied(module), module(rows))
    assert applied(Cosine(gives_hidden=False))[1] is None


@pytest.mark.parametrize("recorded", [True, False])
def test_cllbench_s_two_views_equal_their_formula(recorded):
    labels = cllbench.conceal(np.arange(100) % 3, K=2, L=1, seed=0)
    labels = labels if recorded else cllbench.ConcealedLabels(labels.answers, design=labels.design)
    params = combinations(METHODS["cllbench"].params)[0] | {"strong_weight": 4.0}
    member = METHODS["cllbench"].member(IMAGES.flatten(1), labels, params=params)
    with torch.no_grad(), torch.random.fork_rng():
        torch.manual_seed(0)
        objective = training_of(Architecture("cnn", SHAPE, 3, 8), [member], Recipe(4, (0.1,))).lead
        objective.begin_epoch(1)
        batch, outputs = Batch(torch.arange(100)[None], IMAGES.flatten(1)[None]), torch.randn(200, 3)
        torch.manual_seed(1)
        views = objective.inputs(batch)[0].view(2, 100, *SHAPE)
        torch.manual_seed(1)
        shares, strong = torch.rand(100, 1) / 2, distort(IMAGES, tone=0.4)
    mixed_images = (1 - shares) * strong.flatten(1) + shares * strong.roll(1, 0).flatten(1)
    torch.testing.assert_close(views, torch.stack([IMAGES, mixed_images.view_as(IMAGES)]))

    beliefs, f = objective.state["weights"][0, 0], outputs.clone().requires_grad_()
    targets = nn.functional.normalize(beliefs * (outputs[:100].exp() if recorded else 1), p=1)
    running = 0.7 * nn.functional.normalize(objective.likelihoods[0], p=1) + 0.3 * targets
    sharp = nn.functional.normalize(running**3, p=1)
    mixed = (1 - shares) * sharp + shares * sharp.roll(1, 0)
    loss = nn.functional.cross_entropy(f[:100], targets) + 2 * nn.functional.cross_entropy(f[100:], mixed)
    value, gradient = step_of(objective, outputs.T.contiguous()[None, None], batch)
    torch.testing.assert_close((value[0, 0], gradient[0, 0].T), (loss, *torch.autograd.grad(loss, f)))
    torch.testing.assert_close(objective.state["running"][0, 0], running)
