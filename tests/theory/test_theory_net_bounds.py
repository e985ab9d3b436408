"""`cllbench bounds`: each formula by hand, coverage on a known population, and the command."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binom, entropy
from small_problems import CPU
from torch.distributions import Normal, kl_divergence

import cllbench
from cllbench.cli import main
from theory.claims import NET_BOUNDS
from theory.nets import experiment, formulas, training
from theory.nets.training import Inputs, LabelledRows

DESIGN = cllbench.Design(4, 1)
Y = np.arange(200) % 5
FEATURES = np.random.default_rng(0).normal(size=(200, 5)) + 2 * np.eye(5)[Y]


@pytest.fixture(autouse=True)
def short_training(unstamped, monkeypatch):
    """A bound holds however badly its net was trained."""
    monkeypatch.setattr(training, "STEPS", 10)
    monkeypatch.setattr(experiment, "NETS_DRAWN", 20_000)


def kl(q, p):
    return entropy([q, 1 - q], [p, 1 - p])


@pytest.mark.parametrize(("rate", "budget"), [(0, 0.1), (0.02, 0.01), (0.7, 1)])
def test_the_inverse_of_kl(rate, budget):
    upper = formulas.kl_upper(rate, budget)
    assert upper > rate and kl(rate, upper) == pytest.approx(budget)


def test_pac_bayes_pays_for_the_rows_and_for_the_draws():
    on_rows = formulas.kl_upper(0.05, math.log(1 / 0.01) / (400 * 7))
    found = formulas.pac_bayes_bound(DESIGN, 0.05, draws=7, kl=12, n=400, delta=0.1)
    assert kl(on_rows, found / 4) == pytest.approx((12 + math.log(2 * 20 / 0.09)) / 400)


def test_the_held_out_bound_spends_delta_on_one_side():
    assert binom.cdf(3, 50, formulas.held_out_bound(DESIGN, 3, 50, 0.1) / 4) == pytest.approx(0.1)


def test_the_papers_route_by_hand():
    # The norms count as 1 and 4, which take 1/2 and 1/12 of δ. So M = 8, C = 81, L_φ = 18 and dev₃ = 1/10.
    found = formulas.paper_bound(DESIGN, 0.5, [0.3, 2.5], np.array([10.0, 30]), 2, 100, 24 * 3 / math.e**2)
    complexity, width = 2.66511 * 4 * 20 / 100, 81 * (1 + 4 * 4 / 5)
    assert found == pytest.approx(5 / 2 * (0.5 + 2 * 18 * complexity + 3 * width / 10), rel=1e-5)


def test_what_the_paper_route_is_fed(monkeypatch):
    inputs, labels = Inputs(FEATURES[:50], pixels=False), cllbench.conceal(Y, K=4, L=1, seed=0)
    rows, layers = LabelledRows.of(inputs(FEATURES), labels, CPU), [torch.linspace(-1, 1, 30).reshape(5, 6)]
    monkeypatch.setattr(training, "train_on_risk", lambda *_: layers)
    monkeypatch.setattr(formulas, "paper_bound", lambda *given: given)
    bounds = experiment.NetBounds(
        "linear", DESIGN, inputs.largest_norm, rows, (rows.x, torch.tensor(Y)), 0.05, 0
    )
    _, risk, norms, weighted, largest, *_ = bounds.record()["paper"]["value"]
    assert risk == pytest.approx(float(cllbench.concealed_risk(rows.x @ layers[0].T, labels.answers, L=1)))
    assert norms == pytest.approx([np.linalg.norm(layers[0][0])])
    heavy = (labels.answers < 4)[:, None] & ((labels.answers[:, None] == np.arange(5)) | (np.arange(5) == 4))
    assert weighted**2 == pytest.approx(rows.x.square().sum(1).numpy() @ np.where(heavy, 7, 1) ** 2, rel=1e-5)
    assert np.linalg.norm(inputs(1e3 * FEATURES), axis=1) == pytest.approx(largest)


def test_a_noisy_net_predicts_as_nets_with_drawn_weights_do():
    generator = torch.Generator().manual_seed(0)
    means = [torch.randn(shape, generator=generator) for shape in ((4, 2), (3, 4))]
    net, x = training.NoisyNet(means, [mean.abs() / 2 + 0.3 for mean in means]), torch.tensor([[1.0, -2]])
    first, last = (
        m + d * torch.randn(20_000, *m.shape, generator=generator) for m, d in zip(*net, strict=True)
    )
    # Where no hidden unit is active the outputs tie, and a noisy net picks at random.
    outputs = (last @ (first @ x.T).relu())[..., 0] + 1e-12 * torch.randn(20_000, 3, generator=generator)
    found = [net.mean_cost(x, cost[None], 20_000, generator) for cost in torch.eye(3)]
    assert found == pytest.approx(outputs.argmax(1).bincount() / 20_000, abs=0.015)

    prior = training.prior_around([mean + 0.01 for mean in means])
    parts = [kl_divergence(Normal(m, d), Normal(c, u)).sum() for m, d, c, u in zip(*net, *prior, strict=True)]
    assert float(net.divergence_from(prior)) == pytest.approx(float(sum(parts)), rel=1e-5)


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_over_repeated_samples_no_bound_is_exceeded_too_often(model):
    """The test rows are the whole population, so each test error is the net's true error."""
    inputs, found = Inputs(FEATURES, pixels=False), []
    x = inputs(FEATURES)
    population = torch.tensor(x, dtype=torch.float32), torch.tensor(Y)
    for seed in range(10):
        drawn = np.random.default_rng([seed, 1]).integers(200, size=3000)
        rows = LabelledRows.of(x[drawn], cllbench.conceal(Y[drawn], K=4, L=1, seed=seed), CPU)
        record = experiment.NetBounds(
            model, DESIGN, inputs.largest_norm, rows, population, 0.05, seed
        ).record()
        found.append([[record[name]["value"], record[name]["test_error"]] for name in NET_BOUNDS])
    values, errors = np.array(found).T
    assert ((errors > values).sum(1) <= binom.ppf(0.99, 10, 0.05)).all()
    # So the test has power: without ρ, all but the paper's bound would be exceeded every time.
    assert (errors > values / 4)[1:].all()


def test_no_bound_counts_a_row_that_its_prior_or_its_net_was_trained_on(monkeypatch):
    trained, counted, train = [], [], training.train_on_likelihood
    monkeypatch.setattr(
        training, "train_on_likelihood", lambda w, rows, g: trained.append(rows) or train(w, rows, g)
    )
    monkeypatch.setattr(training, "train_posterior", lambda prior, rows, *_: counted.append(rows) or prior)
    rows = LabelledRows.of(np.arange(200.0)[:, None], cllbench.conceal(Y, K=4, L=1, seed=0), CPU)
    record = experiment.NetBounds("linear", DESIGN, 200, rows, (rows.x, torch.tensor(Y)), 0.05, 0).record()
    spans = [(int(part.x[0]), int(part.x[-1])) for part in (trained[0], counted[1], trained[1])]
    assert spans == [(0, 99), (100, 199), (0, 159)]
    assert [record[name]["rows"] for name in NET_BOUNDS] == [200, 200, 100, 40]


def bounds(out, *words, features=FEATURES, test_labels=Y[150:]):
    data = out.with_suffix(".npz")
    np.savez(data, x_train=features[:150], y_train=Y[:150], x_test=features[150:], y_test=test_labels)
    return main(["bounds", "--data", str(data), "--device", "cpu", "--out", str(out), *words])


def test_the_command_reports_and_resumes(tmp_path, sketched, capsys, monkeypatch):
    out, words = tmp_path / "out", ["--K", "2,4", "--L", "3", "--n", "10,all,500"]
    assert bounds(out, *words) == 0
    said, rows = capsys.readouterr(), pd.read_csv(out / "bounds.csv")
    assert "could not draw" not in said.err and "has 120 training rows" in said.err and "held-out" in said.out
    assert " ".join(rows.columns[:9]) == "data K L n model seed bound value test_error"
    assert rows["bound"].tolist() == [*NET_BOUNDS] * 4 and rows["n"].unique().tolist() == [10, 120]
    assert (out / "figures" / "net_bounds.png").exists() and rows["value"].notna().all()

    monkeypatch.setattr("theory.report.nets.bound_sections", lambda study: [])
    assert bounds(out, *words, "--model", "linear", "--seeds", "2") == 0
    assert "2 of 4 grid points are already stored" in capsys.readouterr().err
    assert main(["status", str(out)]) == 0
    assert "bounds: 4 done" in capsys.readouterr().out


def test_test_labels_move_no_bound_and_training_rows_move_no_input(tmp_path, monkeypatch):
    monkeypatch.setattr("theory.report.nets.bound_sections", lambda study: [])
    others, fit = [], Inputs.__init__
    monkeypatch.setattr(
        Inputs, "__init__", lambda self, x, **options: others.append(x) or fit(self, x, **options)
    )
    features, words = np.where(np.eye(5)[Y] > 0, np.nan, FEATURES), ["--model", "linear", "--n", "20,all"]
    assert bounds(tmp_path / "a", *words, features=features) == 0
    assert bounds(tmp_path / "b", *words, features=features, test_labels=np.roll(Y[150:], 1)) == 0
    first, second = (pd.read_csv(tmp_path / name / "bounds.csv") for name in "ab")
    assert first["value"].equals(second["value"]) and not first["test_error"].equals(second["test_error"])
    assert np.isnan(others[0]).any() and np.array_equal(others[0], others[1], equal_nan=True)


def test_a_failed_cell_is_named_in_the_report(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "train_on_risk", lambda *_: 1 / 0)
    assert bounds(tmp_path / "out") == 1
    assert "ZeroDivisionError" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--model cnn", "Choices: linear, mlp"),
        ("--n 3", "limits of 10"),
        ("--n 1e6", "has 120 training rows"),
        ("--data gaussian --n 1e9", "limit"),
        ("--data gaussian --K 5000", "too many classes"),
        ("--L 5", "L = 5 is outside"),
        ("--seeds 0", "--seeds"),
        ("--seeds 9999", "too many cells"),
        ("--delta 0.9", "--delta"),
    ],
)
def test_bad_input_is_one_line_and_leaves_the_folder_alone(tmp_path, capsys, words, cause):
    assert bounds(tmp_path / "out", *words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "out").exists()
