from itertools import combinations

import pytest
import torch

from cllbench import ConcealedLabels, conceal
from cllbench.data.datasets.gaussian import Gaussian
from cllbench.grid.conformance import Conformance
from cllbench.methods.registry import METHODS
from tests import plain
from tests.core.stacks import objective_of

FROM_THE_LITERATURE = [
    (name, phi) for name, m in METHODS.items() if name != "cllbench" and m.runs_by_default for phi in m.losses
]


@pytest.mark.parametrize("lean", [2.0, -2.0], ids=["N<0", "N>0"])
@pytest.mark.parametrize(("name", "phi"), FROM_THE_LITERATURE)
def test_each_method_equals_its_formula(name, phi, lean, each_form):
    K, generator = 5, torch.Generator().manual_seed(0)
    labels = conceal(torch.randint(K + 1, (60,), generator=generator), K=K, L=2, seed=0)
    outputs = torch.randn(60, K + 1, generator=generator, dtype=torch.float64) * 0.5
    sign = torch.where(labels.answers == K, lean, -lean)[:, None]
    outputs = (outputs + sign * torch.tensor([-0.5] * K + [0.5])).requires_grad_()
    if phi in plain.PHI:
        N = plain.parts(outputs, labels.answers, 2, phi, group_means="released" in name)[1]
        assert (N < 0) == (lean > 0) or ("released" in name and phi == "sigmoid")
    value, descended = plain.objective(name, phi, outputs, labels)
    expected = value, torch.autograd.grad(descended, outputs)[0]
    torch.testing.assert_close(objective_of(name, phi, labels)(outputs), expected, rtol=1e-4, atol=1e-6)


def test_proden_trains_towards_its_last_prediction():
    labels = conceal(torch.arange(30) % 5, K=4, L=2, seed=0)
    first, second = torch.randn(2, 30, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    step = objective_of("proden", None, labels)
    step(first)
    weights = first.softmax(1) * plain.candidates(labels.answers, labels.shown)
    expected = -(weights / weights.sum(1, keepdim=True) * second.log_softmax(1)).sum(1).mean()
    assert step(second)[0].item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("phi", plain.PHI)
@pytest.mark.parametrize("L", [1, 2, 3])
def test_enumeration_finds_cl_unbiased_and_cl_released_biased(phi, L):
    K = 4
    f = torch.randn(K + 1, K + 1, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    # One row of each class, under every shown set.
    sets = list(combinations(range(K), L))
    answers = [y if y in chosen else K for chosen in sets for y in range(K + 1)]
    labels, outputs = ConcealedLabels(answers, K=K, L=L), f.repeat(len(sets), 1)
    true_risk = plain.row_losses(f, torch.arange(K + 1), phi).mean().item()
    assert objective_of("cl", phi, labels)(outputs)[0].item() == pytest.approx(true_risk, rel=1e-5)
    assert objective_of("cl-released", phi, labels)(outputs)[0].item() != pytest.approx(true_risk, rel=0.1)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_conforms(name):
    assert list(Conformance(Gaussian(), "mlp").faults(name)) == []


def test_a_method_is_given_shown_sets_only_if_it_needs_them():
    labels = conceal([0, 1, 2], K=2, L=1, seed=0)
    assert METHODS["forward"].member(None, labels).labels.shown is None
    assert vars(METHODS["likelihood"].member(None, labels).labels).keys() == {"answers", "shown", "design"}
