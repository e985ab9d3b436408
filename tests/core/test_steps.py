"""What a step must be like for a GPU: the same calls on the same memory, with nothing large allocated."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bench.suite.measuring import peak_bytes
from cllbench import ConcealedLabels, conceal
from cllbench.methods.registry import METHODS
from cllbench.models.registry import Architecture
from cllbench.training.recipe import Recipe
from cllbench.training.trainer import Training
from tests.core.stacks import training_of

K, BATCH = 9, 128
STACKS = {
    "shared": [name for name, method in METHODS.items() if not method.exclusive],
    **{name: [name] for name, method in METHODS.items() if method.exclusive and not method.is_plug_in},
}


def started(names, model, seeds=2, recorded=True, **recipe):
    members = []
    for seed in range(seeds):
        features = torch.randn(3 * BATCH, 64, generator=torch.Generator().manual_seed(seed))
        labels = conceal(np.arange(3 * BATCH) % (K + 1), K=K, L=2, seed=seed)
        labels = labels if recorded else ConcealedLabels(labels.answers, design=labels.design)
        members += [METHODS[name].member(features, labels, seed=seed) for name in names]
    members.sort(key=lambda member: id(member.loss.objective))
    architecture = Architecture(model, (1, 8, 8), K + 1, width=32, depth=8)
    with torch.no_grad():
        return training_of(architecture, members, Recipe(4, batch_size=BATCH, **recipe))


class Transcript(TorchDispatchMode):
    """Each call with its scalars, and each tensor by its address or, if the step made it, by its number."""

    def __init__(self):
        super().__init__()
        self.calls, self._made, self._alive = [], {}, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        arguments = tree_leaves((args, kwargs))
        self.calls.append((function, [self._name(a) if torch.is_tensor(a) else a for a in arguments]))
        result = function(*args, **(kwargs or {}))
        given = {a.untyped_storage().data_ptr() for a in arguments if torch.is_tensor(a)}
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            self._alive.append(tensor)
            if (address := tensor.untyped_storage().data_ptr()) not in given:
                self._made.setdefault(address, f"new {len(self._made)}")
        return result

    def _name(self, tensor):
        address = tensor.untyped_storage().data_ptr()
        return self._made.get(address, address), tensor.storage_offset(), tensor.shape, tensor.stride()


def transcripts(training, monkeypatch):
    """Of every step but the first, over all epochs, with the tensor forms that a GPU would run."""
    monkeypatch.setattr("cllbench.losses.kernel.runs_fused", lambda outputs: False)
    found, real_step = [], Training._step

    def step(self, update):
        with Transcript() as transcript:
            real_step(self, update)
        found.append(transcript.calls)

    monkeypatch.setattr(Training, "_step", step)
    with torch.no_grad():
        for _ in range(training.recipe.epochs):
            training.run_epoch()
    return found[1:]


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("model", ["linear", "mlp", "resnet"])
def test_every_step_makes_the_same_calls_with_the_same_scalars_on_the_same_addresses(
    model, stack, monkeypatch
):
    names, seeds = (STACKS[stack][:1], 1) if model == "resnet" else (STACKS[stack], 2)
    first, *others = transcripts(started(names, model, seeds, augment=model != "linear"), monkeypatch)
    assert len(first) > 20
    assert len(others) == 10
    for other in others:
        assert other == first


def test_the_steps_of_cllbench_from_answers_alone_are_all_alike_too(monkeypatch):
    first, *others = transcripts(started(["cllbench"], "mlp", recorded=False), monkeypatch)
    assert others == [first] * 10


def test_a_scalar_that_changes_is_caught(monkeypatch):
    training = started(["cl"], "linear")
    real_step = training.optimisers["optimiser"].step
    training.optimisers["optimiser"].step = lambda: (real_step(), training.sums.add_(training.steps_done))
    first, second, *_ = transcripts(training, monkeypatch)
    assert first != second


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_step_allocates_far_less_than_its_outputs(model, stack):
    training = started(STACKS[stack], model, seeds=4 if stack == "shared" else 24)
    with torch.no_grad():
        training.run_epoch()
        ((batches, _),) = training._batches
        update = partial(training._update, batches, [batches.indices[c] for _, c in training.objectives])
        batches._position.zero_()
        outputs_bytes = 4 * training.totals[0].numel() * (K + 1) * BATCH
        assert peak_bytes(update, "cpu") < outputs_bytes / 4


def test_bf16_products_are_aligned(monkeypatch):
    first, *_ = transcripts(started(["cl"], "mlp", precision="bf16"), monkeypatch)
    columns = {
        shape[-1] for function, operands in first if "bmm" in str(function) for *_, shape, _ in operands
    }
    assert 72 in columns
    assert 65 not in columns


def test_a_stack_s_batch_norm_gets_float32_under_bf16(monkeypatch):
    types, real = set(), torch.nn.functional.batch_norm
    monkeypatch.setattr(
        "torch.nn.functional.batch_norm", lambda x, *a, **k: types.add(x.dtype) or real(x, *a, **k)
    )
    with torch.no_grad():
        started(["cl"], "resnet", seeds=1, precision="bf16").run_epoch()
    assert types == {torch.float32}
