"""Methods with a risk of their own, further corrections, and a plug-in's class."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import log_softmax, softmax
from small_problems import CPU, least_on_balls, loss, small_setup

import cllbench
import theory
from bench.cramer_rao import information, softmax_floor, square_floor
from cllbench.cli import main
from cllbench.methods.registry import METHODS
from cllbench.report.text import number
from cllbench.study.results import load_study
from theory.bounds.registered import REGISTERED_BOUNDS
from theory.classes.registered import REGISTERED_CLASSES
from theory.measure.errors import measure_other, measure_own_risk
from theory.measure.estimators import fit_corrected
from theory.measure.experiment import PopulationCache
from theory.measure.own_risk import answers_alone, with_shown_sets
from theory.population import Sample, build_population
from theory.report import anatomy, gap
from theory.report.frames import TheoryResults

PLUG_IN = """
import torch, cllbench, theory

@cllbench.register_method("<mine>", convex=True, params={"scale": [1, 2]})
def mine(outputs, batch):
    t = cllbench.label_vectors(cllbench.ConcealedLabels(batch.answers, design=batch.design))
    return batch.params["scale"] * (outputs @ torch.eye(batch.K + 1) - (2 * t - 1)).square().mean()

@theory.register_class("ball")
def ball(inputs, outputs, B):
    return torch.nn.Linear(inputs, outputs, bias=False), lambda net: net.weight.renorm_(2, 0, B)

@theory.register_bound("paired_tail", method="<mine>")
def false(point):
    return 0.01 / point.n

@theory.register_bound("loose", method="likelihood")
def loose(point):
    return 100 / point.n if point.L == 2 else None
"""


@pytest.fixture(autouse=True)
def clean(few_draws, unstamped):
    before = dict(METHODS)
    yield
    for registry in (METHODS, REGISTERED_BOUNDS, REGISTERED_CLASSES):
        registry.clear()
    METHODS.update(before)


@pytest.fixture
def setup():
    return PopulationCache(small_setup().population, 0, CPU)


def errors_of(setup, method, name="linear", n=60, repeats=2):
    return measure_own_risk(setup.own_risk(name, 2, method, ()), setup.sampler(1, n), repeats, lambda: None)


def hinge(z):
    return np.maximum(0, 1 - z)


def plain_loss(method, f, answers, shown, rho):
    """Each loss as the manual writes it, for K = 2."""
    p, named, rows = softmax(f, 1), answers < 2, np.arange(len(f))
    possible = np.where(named[:, None], np.eye(3)[answers], np.column_stack([~shown, np.ones(len(f))]))
    return {
        "likelihood": lambda: -np.log((p * possible).sum(1)).mean(),
        "forward": lambda: -np.log(np.where(named, p[rows, answers] / rho, 1 - p[:, :2].sum(1) / rho)).mean(),
        "naive": lambda: -log_softmax(f, 1)[rows, answers].mean(),
        "answered-only": lambda: -log_softmax(f, 1)[rows, answers][named].mean(),
        "exp": lambda: (2 / (1 - possible).sum(1) * np.exp(-(p * possible).sum(1))).mean(),
        "area": lambda: (
            1.5 * rho * named * (hinge(f[rows, answers]) + hinge(-f[:, 2]))
            + hinge(f[:, 2])
            + hinge(-f[:, :2]).mean(1)
        ).mean(),
    }[method]()


@pytest.mark.parametrize("method", ["likelihood", "forward", "naive", "answered-only", "exp", "area"])
def test_the_error_against_a_plain_solver(setup, method):
    x, y, sampler = setup.population.x, setup.population.y, setup.sampler(1, 60)
    responses = answers_alone(setup.population, sampler.sample(0), sampler.design)
    rows, labels, counts = drawn = with_shown_sets(responses, y, sampler.generator("shown", 0))
    rows, answers, shown = (np.repeat(part, counts, axis=0) for part in (rows, labels.answers, labels.shown))

    def risk(w):
        return plain_loss(method, x @ w, y, np.ones((len(y), 2), bool), 1)

    own_risk, w = setup.own_risk("linear", 2, method, ()), np.random.default_rng(0).normal(size=(3, 3))
    value = own_risk.objective(drawn)(torch.from_numpy(x @ w))
    assert float(value) == pytest.approx(plain_loss(method, x[rows] @ w, answers, shown, 2))
    if method == "area":  # the plain solver cannot follow a hinge
        return
    least = risk(least_on_balls(risk, 2))
    fit = least_on_balls(lambda w: plain_loss(method, x[rows] @ w, answers, shown, 2), 2)
    true_fit = least_on_balls(lambda w: plain_loss(method, x[rows] @ w, y[rows], shown | True, 1), 2)
    found = errors_of(setup, method, repeats=1)
    assert found.values[0] == pytest.approx(risk(fit) - least, rel=0.02)
    assert found.more_columns["true_label_error_mean"] == pytest.approx(risk(true_fit) - least, rel=0.05)
    assert found.kind == ("exact" if method in ("naive", "answered-only") else "estimate")


def test_shown_sets_are_uniform_among_those_that_fit_the_answer():
    setup = small_setup(rows=5, K=4)
    sampler, y = setup.sampler(2, 200_000), setup.population.y
    responses = answers_alone(setup.population, sampler.sample(0), sampler.design)
    rows, labels, counts = with_shown_sets(responses, y, np.random.default_rng(0))
    assert len(rows) == 5 * 6 and (labels.shown.sum(1) == 2).all()
    assert (labels.answers == sampler.design.draw_answers(y[rows], labels.shown, 0)).all()
    assert counts == pytest.approx(200_000 / 30, rel=0.05)


@pytest.mark.parametrize(("method", "factor"), [("cl-abs", -1), ("nrpr", -0.2), ("nnpu", 0)])
def test_a_corrected_risk_against_a_plain_solver(setup, method, factor):
    x, y, sampler = setup.population.x, setup.population.y, setup.sampler(1, 30)
    problem = setup.problem("linear", 5, "square")

    def terms(w, index):
        weights = sampler.sample(index).unbiased()
        return weights[0] @ loss(x @ w, y, "square"), weights[1] @ loss(x @ w, 2, "square")

    index = next(
        i for i in range(50) if terms(least_on_balls(lambda w, i=i: sum(terms(w, i)), 5), i)[1] < -0.02
    )
    fit = least_on_balls(lambda w: (t := terms(w, index))[0] + max(t[1], factor * t[1]), 5)
    found = measure_other(problem, sampler, index + 1, method)
    assert found.values[index] == pytest.approx(problem.error_of(x @ fit), rel=0.02)
    assert found.values[index] != pytest.approx(problem.measure(sampler, index).errors[0], rel=0.02)


@pytest.mark.parametrize("name", ["linear", "table"])
def test_a_plug_in_that_restates_cl_has_its_exact_errors(setup, name):
    @cllbench.register_method("restated", convex=True)
    def restated(outputs, batch):
        labels = cllbench.ConcealedLabels(batch.answers, design=batch.design)
        return (outputs - (2 * cllbench.label_vectors(labels) - 1)).square().mean()

    found, problem = errors_of(setup, "restated", name), setup.problem(name, 2, "square")
    assert found.kind == "exact"
    expected = [problem.measure(setup.sampler(1, 60), index).errors[0] for index in range(2)]
    assert found.values == pytest.approx(expected, rel=0.01)


def test_a_loss_that_only_claims_to_be_convex_is_an_estimate(setup):
    @cllbench.register_method("bent", convex=True)
    def bent(outputs, batch):
        return -outputs.softmax(1).gather(1, batch.answers[:, None]).square().mean()

    found = errors_of(setup, "bent")
    assert found.kind == "estimate" and "fell below one of its tangents" in found.notes()[1]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda f, batch: (f + torch.randn_like(f)).square().mean(), "draws random numbers"),
        (lambda f, batch: f.sum(1), "must return a scalar"),
        (lambda f, batch: batch.model(batch.features).sum(), "no model to call"),
        (lambda f, batch: f.sum() * torch.nan, "not finite"),
    ],
)
def test_a_faulty_loss_names_its_cause(setup, function, cause):
    cllbench.register_method("faulty")(function)
    with pytest.raises((ValueError, FloatingPointError), match=cause):
        errors_of(setup, "faulty")


def test_a_net_is_fitted_to_any_loss(setup):
    few, many = (errors_of(setup, "forward", "mlp", n, repeats=1) for n in (10, 10**6))
    assert few.kind == "estimate" and few.values[0] > 3 * many.values[0]


def test_a_class_gets_the_features_in_their_own_order():
    for rows, width in ((12, 2), (6, 9)):
        y = np.arange(rows) % 3
        x = np.random.default_rng(0).normal(size=(rows, width)) + y[:, None]
        features = small_setup(rows=rows, features=width).population.features()
        assert np.ptp(features[:, -1]) < 1e-12 and np.ptp(features[:, :-1] / (x - x.mean(0))) < 1e-9


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda inputs, outputs, B: torch.nn.Linear(inputs, outputs), "must return a module, and a function"),
        (lambda inputs, outputs, B: (torch.nn.Linear(inputs, 1), print), "1 outputs, where 3 are needed"),
        (lambda inputs, outputs, B: (torch.nn.Linear(inputs, outputs), lambda net: net.w), "AttributeError"),
        (lambda inputs, outputs: None, "TypeError"),
    ],
)
def test_a_faulty_class_names_its_cause(setup, build, cause):
    theory.register_class("faulty")(build)
    with pytest.raises(ValueError, match=f"the class 'faulty': .*{cause}"):
        setup.problem("faulty", 1, "square")


@pytest.mark.parametrize("name", ["Linear", "../up", "two words", 3])
def test_a_class_needs_a_free_and_plain_name(name):
    with pytest.raises(ValueError, match="class"):
        theory.register_class(name)


def test_a_plug_ins_method_class_and_bounds_end_to_end(tmp_path, sketched, capsys):
    (tmp_path / "mine.py").write_text(PLUG_IN)
    y = np.arange(30) % 3
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)) + y[:, None]).add_prefix("x")
    features.assign(label=y).to_csv(tmp_path / "t.csv", index=False)
    words = ["theory", "--data", tmp_path / "t.csv", "--plugin", tmp_path / "mine.py", "--out", tmp_path]
    words += [
        "--class",
        "linear,ball",
        "--L",
        "2",
        "--n",
        "100,1e9",
        "--repeats",
        "4",
        "--method",
        "cl,cl-guided",
    ]
    assert main(list(map(str, words))) == 2
    assert "choose one, as in --param scale=1" in capsys.readouterr().err
    assert main([*map(str, words), "--param", "scale=2"]) == 0
    printed = capsys.readouterr()
    assert "could not draw" not in printed.err and "left out of 2 grid points" in printed.err
    errors = printed.out.partition("Fails")[0]
    assert "cl-guided" in errors and "cl-released" not in errors
    said = " ".join(printed.out.split())
    assert "for <mine> on linear" in said and "error of likelihood exceeds loose in 0 of 8 repeats" in said

    rows = pd.read_csv(tmp_path / "theory.csv").set_index(["class", "n", "method"]).sort_index()
    cl = rows.at[("linear", 100, "cl"), "error_mean"]
    assert rows.at[("linear", 100, "<mine>"), "error_mean"] == pytest.approx(2 * cl, rel=0.01)
    assert rows.at[("ball", 100, "cl"), "error_mean"] == pytest.approx(cl, rel=0.02)
    assert rows["paired_tail"].isna().all() and rows["bound_paired_tail"].count() == 2
    assert rows.loc["ball", "theorem5"].isna().all() and rows.loc["ball", "theorem5_estimated"].count() == 2
    beyond = rows.loc["linear", 10**9, "likelihood"]
    assert np.isnan(beyond["error_mean"]) and "measured up to n = 3,333,333" in beyond["note"]
    for name in ("theory_checks.csv", "theory_repeats.csv"):
        assert "encoder" in pd.read_csv(tmp_path / name)
    results = TheoryResults(load_study([tmp_path], "theory"))
    figure = gap.at_real_sizes(results)
    assert {"loose", "paired_tail"} <= {text.get_text() for text in figure.axes[0].texts}
    slacks = {axes.get_title(): axes.texts[0].get_text() for axes in anatomy.slack(results, 0).axes}
    likelihood = rows.loc["linear", 100, "likelihood"]
    assert slacks["loose, for likelihood, n = 10²"] == number(
        likelihood["bound_loose"] / likelihood["error_q95"]
    )
    assert "loose, for likelihood" in (tmp_path / "tables/exponents.md").read_text("utf-8")


@pytest.mark.parametrize("recorded", [False, True])
def test_the_information_is_the_curvature_of_the_mean_log_likelihood(recorded):
    logits, design = torch.tensor([0.3, -1.0, 0.8, 0.0], dtype=torch.float64), cllbench.Design(3, 2)
    sets = [np.isin(range(3), chosen) for chosen in itertools.combinations(range(3), 2)]
    y, shown = np.repeat(range(4), 3), np.tile(sets, (4, 1))
    weights = torch.tensor(design.likelihoods(design.draw_answers(y, shown, 0), shown if recorded else None))
    chances = logits.softmax(0)[y] / 3
    hessian = torch.autograd.functional.hessian(lambda f: -chances @ (weights @ f.softmax(0)).log(), logits)
    assert information(logits.softmax(0).numpy()[None], 2, recorded=recorded)[0] == pytest.approx(
        hessian.numpy()
    )


def test_the_floors_without_features_are_those_of_a_share():
    x, probabilities = np.ones((1, 1)), np.array([[0.25, 0.25, 0.5]])
    # Each harmless share has the variance p(2 − p), and the sensitive one that of their sum.
    assert square_floor(x, probabilities, 1, recorded=False) == pytest.approx((2 * 0.4375 + 0.75) / 0.625)
    # The excess cross-entropy weighs each share's variance by 1/p.
    assert softmax_floor(x, probabilities, 1, recorded=False) == pytest.approx((2 * 1.75 + 1.5) / 2)


@pytest.mark.parametrize(
    ("method", "name", "B", "n"), [("naive", "table", 20, 20), ("area", "linear", 20, 10**8)]
)
def test_a_flat_or_unsolved_convex_loss_is_an_estimate(method, name, B, n):
    setup = small_setup(rows=30)
    found = measure_own_risk(setup.own_risk(name, B, method, ()), setup.sampler(1, n), 2, lambda: None)
    assert found.kind == "estimate" and "did not settle" in found.notes()[1]


@pytest.mark.parametrize(
    ("B", "n", "kind"), [(1000, 15, "estimate"), (2, 15, "exact"), (1000, 10**4, "exact")]
)
def test_logistic_fits_of_a_separable_sample_are_estimates(B, n, kind):
    setup = small_setup(rows=30)
    assert (
        measure_other(setup.problem("linear", B, "logistic"), setup.sampler(1, n), 2, "supervised").kind
        == kind
    )


def test_a_row_whose_weights_cancel_still_counts():
    problem = PopulationCache(build_population(np.array([[0.0], [1]]), np.array([0, 1]), 2), 0, CPU).problem(
        "linear", 5, "square"
    )
    weights = Sample(np.array([1, 4]), np.array([3, 0]), 2.0).unbiased()
    P, N = (weights * problem.losses(fit_corrected(problem, weights, 8, -1).outputs())).sum(1)
    assert P + abs(N) == pytest.approx(0.0763, abs=1e-4)
