from functools import partial
from itertools import combinations, product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cllbench import conceal, concealed_risk, likelihood_loss
from tests import plain

CORRECTIONS = [None, "relu", "abs"]
LOSSES = [*product(plain.PHI, CORRECTIONS), ("likelihood", None)]


def example(n=24, K=4, L=2, seed=0, dtype=torch.float64, negative=False):
    generator = torch.Generator().manual_seed(seed)
    labels = conceal(torch.randint(K + 1, (n,), generator=generator), K=K, L=L, seed=seed)
    outputs = torch.randn(n, K + 1, generator=generator, dtype=dtype)
    # Calling every none row sensitive, and no answered row, is the overfit that drives N below zero.
    lean = (
        torch.where(labels.answers == K, 1.0, -3.0)
        if negative
        else torch.where(labels.answers == K, -3.0, 1.0)
    )
    outputs = outputs * 0.3 - 1
    outputs[:, K] += lean + 1
    if negative:
        outputs[labels.answers < K, :K] += 2
    return outputs.requires_grad_(), labels


def pair(labels, phi, correction):
    """The package's loss and the plain one, as functions of the outputs."""
    s = labels.answers
    if phi == "likelihood":
        return lambda f: likelihood_loss(f, s, labels.shown), lambda f: plain.likelihood(f, s, labels.shown)
    ours = partial(concealed_risk, answers=s, L=labels.L, phi=phi, correction=correction)
    return ours, lambda f: plain.risk(f, s, labels.L, phi, correction)


def with_gradient(loss, outputs):
    value = loss(outputs)
    return value, torch.autograd.grad(3 * value, outputs)[0]


@pytest.mark.parametrize("phi", plain.PHI)
@pytest.mark.parametrize("K", [1, 2, 5])
def test_theorem_3_by_enumerating_the_shown_sets(phi, K):
    f = torch.randn(1, K + 1, dtype=torch.float64, generator=torch.Generator().manual_seed(K))
    for y, L in product(range(K + 1), range(1, K + 1)):
        answers = torch.tensor([y if y in chosen else K for chosen in combinations(range(K), L)])
        expectation = concealed_risk(f.expand(len(answers), -1), answers, L=L, phi=phi)
        assert expectation.item() == pytest.approx(
            plain.row_losses(f, torch.tensor([y]), phi).item(), rel=1e-12
        )


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(LOSSES), st.integers(1, 40), st.integers(1, 70), st.booleans(), st.data())
def test_values_and_gradients_match_the_plain_formula(loss, n, K, negative, data):
    outputs, labels = example(n, K, data.draw(st.integers(1, K)), seed=n, negative=negative)
    ours, reference = pair(labels, *loss)
    torch.testing.assert_close(with_gradient(ours, outputs), with_gradient(reference, outputs))


@pytest.mark.parametrize(("phi", "correction"), [(phi, "abs") for phi in [*plain.PHI, "likelihood"]])
@pytest.mark.parametrize(("n", "K"), [(40_001, 9), (9_001, 99)])
def test_large_float32_batches_match_float64(phi, correction, n, K):
    outputs, labels = example(n, K, 3, dtype=torch.float32, negative=K > 9)
    ours, reference = pair(labels, phi, correction)
    value, gradient = with_gradient(ours, outputs)
    exact_value, exact_gradient = with_gradient(reference, outputs.double())
    assert value.dtype == torch.float32
    assert value.item() == pytest.approx(exact_value.item(), rel=1e-5)
    assert (gradient - exact_gradient).abs().max() < 1e-5 * exact_gradient.abs().max()


@pytest.mark.parametrize("scale", [5, 100])
@pytest.mark.parametrize("K", [4, 200])
@pytest.mark.parametrize("phi", [*plain.PHI, "likelihood"])
def test_plain_backward_matches_at_every_scale_and_width(phi, K, scale):
    outputs, labels = example(K=K)
    outputs = (outputs.detach() * scale).requires_grad_()
    ours, reference = pair(labels, phi, None)
    ours(outputs).backward()
    value, gradient = with_gradient(reference, outputs)
    torch.testing.assert_close((ours(outputs), 3 * outputs.grad), (value, gradient))


@pytest.mark.parametrize("negative", [False, True])
@pytest.mark.parametrize(("phi", "correction"), LOSSES)
@pytest.mark.parametrize("K", [2, 3])
def test_gradcheck_and_gradgradcheck(K, phi, correction, negative):
    outputs, labels = example(6, K, 1, negative=negative)
    ours, _ = pair(labels, phi, correction)
    assert torch.autograd.gradcheck(ours, outputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours, outputs)


@pytest.mark.parametrize("phi", plain.PHI)
@pytest.mark.parametrize("L", [1, 2])
def test_each_correction_fires_where_n_is_negative(phi, L):
    outputs, labels = example(n=60, L=L, negative=True)
    P, N = plain.parts(outputs, labels.answers, labels.L, phi)
    assert N < 0
    values = [concealed_risk(outputs, labels.answers, L=labels.L, phi=phi, correction=c) for c in CORRECTIONS]
    torch.testing.assert_close(values, [P + N, P, P - N])


@pytest.mark.parametrize("answer", [0, 3])
@pytest.mark.parametrize(("phi", "correction"), LOSSES)
def test_one_sided_batches_and_huge_outputs_stay_finite(phi, correction, answer):
    labels = conceal(torch.full((8,), answer), K=3, L=3, seed=0)
    outputs = (torch.randn(8, 4, generator=torch.Generator().manual_seed(0)) * 1e4).requires_grad_()
    value, gradient = with_gradient(pair(labels, phi, correction)[0], outputs)
    assert value.isfinite()
    assert gradient.isfinite().all()


@pytest.mark.parametrize("phi", [*plain.PHI, "likelihood"])
def test_transforms_agree_with_eager_mode(phi):
    outputs, labels = example(dtype=torch.float32, negative=True)
    ours, _ = pair(labels, phi, "abs")
    expected = with_gradient(ours, outputs)

    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(with_gradient(compiled, outputs), expected)
    gradients, values = torch.func.vmap(torch.func.grad_and_value(ours))(torch.stack([-outputs, outputs]))
    torch.testing.assert_close((values[1], 3 * gradients[1]), expected)
    transposed = outputs.detach().T.contiguous().T.requires_grad_()
    torch.testing.assert_close(with_gradient(ours, transposed), expected)


@pytest.mark.parametrize("phi", [*plain.PHI, "likelihood"])
@pytest.mark.parametrize("n", [500, 50_000])
def test_bfloat16_autocast_sums_in_float32(phi, n):
    outputs, labels = example(n=n, dtype=torch.float32)
    ours, _ = pair(labels, phi, "abs")
    narrow = outputs.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        value, gradient = with_gradient(ours, narrow)
    assert (value.dtype, gradient.dtype) == (torch.float32, torch.bfloat16)
    assert value.item() == pytest.approx(ours(narrow.double()).item(), rel=1e-5)


@pytest.mark.parametrize("phi", ["square", "likelihood"])
def test_a_graph_can_be_used_twice_and_inputs_are_left_alone(phi):
    outputs, labels = example()
    before = outputs.detach().clone()
    value = pair(labels, phi, "abs")[0](outputs)
    first, second = (torch.autograd.grad(value, outputs, retain_graph=True)[0] for _ in range(2))
    torch.testing.assert_close(first, second)
    assert torch.equal(outputs, before)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f, s: concealed_risk(f, s, L=3), "1..K"),
        (lambda f, s: concealed_risk(f, s, L=1.5), "1..K"),
        (lambda f, s: concealed_risk(f, s + 1, L=1), "row 1 holds 3"),
        (lambda f, s: concealed_risk(f, s - 1, L=1), "row 0 holds -1"),
        (lambda f, s: concealed_risk(f, s[:1], L=1), "shape"),
        (lambda f, s: concealed_risk(f[0], s, L=1), "shape"),
        (lambda f, s: concealed_risk(f, s.float(), L=1), "integers"),
        (lambda f, s: concealed_risk(f, s, L=1, phi="sqare"), "'square'"),
        (lambda f, s: concealed_risk(f, s, L=1, correction="max"), "correction"),
        (lambda f, s: likelihood_loss(f, s, None), "shown sets"),
        (lambda f, s: likelihood_loss(f, s + 1, torch.ones(2, 2).bool()), "row 1 holds 3"),
        (lambda f, s: likelihood_loss(f, s, torch.ones(2, 3).bool()), "shape"),
        (lambda f, s: likelihood_loss(f, s, torch.tensor([[False, True], [True, False]])), "row 0 answers 0"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(torch.zeros(2, 3), torch.tensor([0, 2]))
