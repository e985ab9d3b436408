"""The fused float32 kernel, against the plain formulas in float64."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import cllbench
from bench.baselines import candidates, plain_likelihood
from cllbench import concealed_risk, likelihood_loss
from cllbench.errors import InputError
from cllbench.losses import checks, fused
from tests import plain
from tests.core.test_losses import LOSSES, example, pair, with_gradient

NAMES = [*plain.PHI, "likelihood"]
LAYOUTS = {
    "classes innermost": lambda f: f,
    "rows innermost": lambda f: f.T.contiguous().T,
    "neither": lambda f: torch.stack([f, f], dim=2)[..., 0],
}


def public(name, labels, **options):
    if name == "likelihood":
        return lambda f: likelihood_loss(f, labels.answers, labels.shown, **options)
    return lambda f: concealed_risk(f, labels.answers, L=labels.L, phi=name, **options)


def assert_matches(losses, outputs):
    found = with_gradient(losses[0], outputs.detach().requires_grad_())
    expected = with_gradient(losses[1], outputs.detach().double().requires_grad_())
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=1e-4, atol=1e-5 * theirs.abs().max().item())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("phi", "correction"), LOSSES)
def test_every_layout_and_every_partial_tile(phi, correction, layout):
    for n, K in [(1, 1), (7, 6), (8, 7), (9, 8), (255, 9), (257, 16), (40, 70)]:
        for negative in (False, True):
            outputs, labels = example(n, K, (K + 1) // 2, dtype=torch.float32, negative=negative)
            assert_matches(pair(labels, phi, correction), LAYOUTS[layout](outputs))


@pytest.mark.parametrize("guess", [None, -1, 1])
@pytest.mark.parametrize(("phi", "correction"), LOSSES)
def test_rows_shared_among_threads_whatever_sign_of_n_is_guessed(phi, correction, guess, monkeypatch):
    if guess:
        monkeypatch.setattr("cllbench.losses.risk._Risk._likely_sign", lambda self, arrays: guess)
    monkeypatch.setattr("cllbench.losses.dispatch._VALUES_PER_THREAD", 100)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    for negative in (False, True):
        outputs, labels = example(101, 9, 2, dtype=torch.float32, negative=negative)
        assert_matches(pair(labels, phi, correction), outputs)


@pytest.mark.parametrize("scale", [30, 300, 30_000])
def test_the_likelihood_of_an_answer_that_the_model_all_but_rules_out(scale):
    outputs, labels = example(50, 9, 4, dtype=torch.float32)
    in_log_space = partial(plain_likelihood, possible=candidates(labels.answers, labels.shown))
    assert_matches((public("likelihood", labels), in_log_space), outputs * scale)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", NAMES)
def test_each_row_s_value_and_a_weighted_gradient(name, dtype):
    outputs, labels = example(19, 9, 3, dtype=dtype)
    weights = torch.arange(19.0)

    def row_by_row(f):
        return sum(w * pair(labels[i : i + 1], name, None)[1](f[i : i + 1]) for i, w in enumerate(weights))

    each_row = public(name, labels, reduction="none")
    assert_matches((lambda f: (each_row(f) * weights).sum(), row_by_row), outputs)
    torch.testing.assert_close(public(name, labels, reduction="sum")(outputs), each_row(outputs).sum())


def test_a_correction_has_no_value_for_a_row():
    outputs, labels = example()
    with pytest.raises(InputError, match="whole batch"):
        concealed_risk(outputs, labels.answers, L=2, correction="abs", reduction="none")


@pytest.mark.parametrize("correction", [None, "relu", "abs"])
@pytest.mark.parametrize("size", [1e19, 1e30])
def test_an_overflow_gives_inf(size, correction):
    outputs, labels = example(300, 9, 1, dtype=torch.float32)
    value = concealed_risk(outputs * 0 + size * 100, labels.answers, L=1, correction=correction)
    value.backward()
    assert value == torch.inf


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_overwriting_shown_before_a_second_backward_pass_is_an_error(dtype):
    outputs, labels = example(dtype=dtype)
    shown = labels.shown.clone()
    value = likelihood_loss(outputs, labels.answers, shown)
    value.backward(retain_graph=True)
    shown.fill_(True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


@pytest.mark.parametrize("name", NAMES)
def test_a_vmapped_loss_runs_the_kernel_once(name, monkeypatch):
    entry, calls = "likelihood" if name == "likelihood" else "risk", []
    real = getattr(fused, entry)
    monkeypatch.setattr(fused, entry, lambda *arguments: calls.append(1) or real(*arguments))
    outputs, labels = example(dtype=torch.float32)
    stacked = torch.stack([outputs, 2 * outputs, -outputs])
    values = torch.func.vmap(public(name, labels))(stacked)
    assert len(calls) == 1
    torch.testing.assert_close(values, torch.stack([pair(labels, name, None)[1](f) for f in stacked]))


def test_torch_s_private_calls_still_tell_how_a_loss_is_run():
    seen = []

    def look(f):
        seen.append((checks.is_traced(), checks.can_read(f), checks.is_only_vmapped(f)))
        return f.sum()

    for transformed in (look, torch.func.vmap(look), torch.func.vmap(torch.func.grad(look))):
        transformed(torch.ones(2, 3))
    assert seen == [(False, True, False), (True, False, True), (True, False, False)]


def test_a_read_only_install_compiles_once_with_no_compiler(tmp_path):
    package = shutil.copytree(
        Path(cllbench.__file__).parent, tmp_path / "cllbench", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in the place of the cache's folder stops even root from writing there.
    (package / "losses" / "__pycache__").touch()
    program = "from cllbench.losses import fused; print(fused.__file__, len(fused.risk.stats.cache_hits))"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
    environment |= {"PATH": "", "HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    for hits, edited in ((0, None), (1, None), (0, "simd.py")):
        if edited:
            with (package / "losses" / edited).open("a") as file:
                file.write("# An edit to inlined code.\n")
        said = subprocess.check_output(
            [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
        )
        assert said == f"{package / 'losses' / 'fused.py'} {hits}\n"
