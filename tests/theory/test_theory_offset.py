"""The offset bound, the proof's steps and the one-sample estimate, against enumeration and plain search."""

import itertools
import math

import numpy as np
import pytest
from small_problems import PHI, charged, check_of, loss, small_setup

import cllbench
from theory import estimate_error
from theory.bounds import suprema
from theory.bounds.suprema import SupremumDraws, measure_offset, offset_weights
from theory.bounds.theorem5 import Bounds
from theory.claims import EXACT, FAILS, LOWER_ESTIMATE, UNDECIDED, verdict
from theory.measure.steps import measure_steps
from theory.population import Sample, true_weights


def candidates(problem):
    """Many values of one output on the rows. For `table`, of one output on one row."""
    x, B = problem.population.x, problem.B
    if problem.function_class.name == "table":
        return np.eye(len(x))[:, None] * np.linspace(-B, B, 161)[:, None]
    w = (np.linspace(0, B, 31)[:, None] * np.exp(1j * np.linspace(0, 2 * np.pi, 151))).ravel()
    return (np.stack([w.real, w.imag], axis=1) @ x.T)[None]


def searched(problem, weights):
    """An objective's least and greatest value. The outputs add up, so each is searched with the rest at 0."""
    y, values = problem.population.y, candidates(problem)
    at_zero = charged(np.zeros((len(y), 3)), y, weights, problem.phi)
    each = (
        np.array([charged(values[..., None] * unit, y, weights, problem.phi) for unit in np.eye(3)]) - at_zero
    )
    return at_zero + each.min(-1).sum(), at_zero + each.max(-1).sum()


@pytest.mark.parametrize(
    ("name", "phi"), [("linear", "square"), ("linear", "logistic"), *(("table", p) for p in PHI)]
)
@pytest.mark.parametrize("n", [8, 200])
def test_the_supremum_against_a_search(name, phi, n):
    setup = small_setup(rows=6, features=1)
    problem, weights = setup.problem(name, 2, phi), offset_weights(setup.sampler(1, n), 0)
    assert (weights.sum(0) < 0).any() or n > 8
    expected = charged(problem.best_outputs, setup.population.y, weights, phi) - searched(problem, weights)[0]
    (found,) = problem.gains(weights[None], n)
    if problem.supremum_kind == EXACT:
        assert found == pytest.approx(expected, rel=0.01)
    else:
        assert 0.5 * expected < found < 1.01 * expected


def test_a_nets_supremum_is_a_lower_estimate_that_refutes_nothing():
    setup = small_setup()
    problem, sampler = setup.problem("mlp", 4, "square"), setup.sampler(1, 50)
    draws = measure_offset(problem, sampler, 1, 0.05)
    # The table holds every net of the class, and its best function has less risk.
    table, weights = setup.problem("table", 4, "square"), [offset_weights(sampler, i) for i in range(100)]
    most = [(each * problem.best_losses).sum() - table.extremes(each)[0] for each in weights]
    assert (draws.values <= most).all() and draws.values.mean() > problem.measure(sampler, 0).errors[0]
    assert draws.kind == LOWER_ESTIMATE and "lower estimate" in draws.notes()[0]


@pytest.mark.parametrize(("kind", "expected"), [(EXACT, FAILS), (LOWER_ESTIMATE, UNDECIDED)])
def test_only_an_exact_supremum_can_be_refuted(kind, expected):
    problem, values = small_setup().problem("linear", 2, "square"), np.linspace(0, 0.01, 100)
    checks = SupremumDraws("offset", values, kind, 0.05).checks(values + 0.1, np.zeros(100), problem, EXACT)
    assert [verdict(check | {"delta": 0.05}) for check in checks] == [expected] * 2


@pytest.mark.parametrize("name", ["linear", "table"])
def test_the_bound_over_every_sample_and_sign(name):
    """With two draws from three rows, the error and Z each have a law that can be written out."""
    setup = small_setup(rows=3, features=1)
    problem, limit = setup.problem(name, 1, "square"), setup.sampler(1, 2).limit
    chances = np.concatenate([limit.answered, limit.none])
    errors, suprema = [], []
    for pair in itertools.product(np.flatnonzero(chances), repeat=2):
        each = np.array([Sample(*np.eye(6)[i].reshape(2, 3), 2).unbiased() / 2 for i in pair])
        chance = chances[list(pair)].prod()
        errors.append((problem.fit(each.sum(0), 2).error, chance))
        signs = np.array(list(itertools.product([-1, 1], repeat=2)))
        weights = np.tensordot(math.sqrt(2) - (2 + math.sqrt(2)) * signs, each, 1)
        suprema += [(value, chance / 4) for value in problem.gains(weights, 2)]
    (error, p), (Z, q) = np.array(errors).T, np.array(suprema).T
    # Hinges span the convex increasing functions.
    assert all(p @ (error - t).clip(min=0) <= q @ (Z - t).clip(min=0) for t in [0, *error])
    drawn = measure_offset(problem, setup.sampler(1, 2), 200, 0.05)
    assert abs(drawn.values.mean() - q @ Z) < 3 * drawn.columns()["offset_se"] < 0.25 * q @ Z


@pytest.mark.parametrize(("name", "phi"), [("linear", "square"), ("table", "hinge")])
def test_over_repeated_samples_the_tail_form_is_exceeded_rarely_enough(name, phi):
    point = {"class": name, "B": 1.0, "phi": phi, "L": 1, "n": 30, "repeats": 100, "delta": 0.25}
    check = check_of(small_setup().measure(point), "offset_tail")
    assert check["mean"] > 0 and check["exceeded"] <= 0.25 * check["trials"]


def test_the_tail_mean_and_its_standard_error():
    assert SupremumDraws("offset", np.arange(1.0, 101), EXACT, 0.05).tail()[0] == pytest.approx(98)
    assert SupremumDraws("offset", np.arange(1.0, 101), EXACT, 0.055).tail()[0] == pytest.approx(
        (490 + 95 / 2) / 5.5
    )
    tails = [
        SupremumDraws("offset", z, EXACT, 0.05).tail()
        for z in np.random.default_rng(0).exponential(size=(200, 400))
    ]
    values, errors = np.array(tails).T
    assert values.mean() == pytest.approx(1 + math.log(20), rel=0.02)
    assert values.std() == pytest.approx(errors.mean(), rel=0.15)


def test_a_tail_too_thin_to_estimate_is_left_empty_with_a_note(monkeypatch):
    monkeypatch.setattr(suprema, "DRAWS", 3)
    setup = small_setup()
    problem = setup.problem("table", 1, "square")
    draws = measure_offset(problem, setup.sampler(1, 30), 2, 1e-6)
    assert [check["claim"] for check in draws.checks(np.zeros(2), np.zeros(2), problem, EXACT)] == [
        "offset_mean"
    ]
    assert draws.notes() == ["offset_tail needs 5,000,000 repeats at this delta"]


@pytest.mark.parametrize("name", ["linear", "table"])
def test_the_proofs_suprema_against_a_search(name):
    setup = small_setup(rows=6, features=1)
    problem, sampler = setup.problem(name, 2, "square"), setup.sampler(1, 60)
    sample, y = sampler.sample(0), setup.population.y
    signs, sizes = sample.signed(sampler.generator("symmetrisation", 0)), sample.sizes
    unbiased = np.array([2 * sample.answered, sample.none - sample.answered]) / 60
    groups = [
        [2 * signs.answered / sizes[0], 0 * y],
        [0 * y, 2 * signs.none / sizes[1]],
        [0 * y, (signs.answered + signs.none) / 60],
    ]
    bounds, complexity = Bounds(2, 2, 9, 6, 0.05), np.array([0.3, 0.2, 0.1])
    levels = measure_steps(problem, sampler, bounds, np.ones((1, 3)), sizes[None], complexity, complexity)
    uniform = np.abs(searched(problem, true_weights(setup.population) - unbiased)).max()
    assert levels["uniform"] == pytest.approx(2 * uniform, rel=0.01)
    assert levels["symmetrised"] == pytest.approx(
        2 * sum(np.ptp(searched(problem, g)) for g in groups), rel=0.01
    )
    assert [levels[step] for step in ("groups", "contracted", "unweighted")] == pytest.approx([6, 26.4, 14.4])


@pytest.mark.parametrize("design", [{}, {"careless": 0.2}])
def test_one_sample_estimates_the_mean_error_of_plain_least_squares(design):
    population, generator = small_setup(rows=60, features=4).population, np.random.default_rng(0)
    x, y = population.x, population.y

    def risk(rows, vectors):
        return loss(x @ np.linalg.lstsq(x[rows], 2 * vectors - 1)[0], y, "square").mean()

    errors, estimates = [], []
    for seed in range(60):
        rows = generator.integers(60, size=600)
        labels = cllbench.conceal(y[rows], K=2, L=1, seed=seed, **design)
        vectors = labels.design.label_vectors(labels.answers, None)
        errors.append(risk(rows, vectors) - risk(np.arange(60), np.eye(3)[y]))
        estimates.append(estimate_error(x[rows], labels, B=1e3, draws=2, seed=seed).estimate)
    assert np.mean(estimates) == pytest.approx(np.mean(errors), rel=0.2)


LABELS = cllbench.ConcealedLabels([0, 2, 1], K=2, L=1)


def test_the_estimate_over_every_half_of_three_rows():
    x, targets = np.array([1.0, 2, -1]), 2 * cllbench.label_vectors(LABELS) - 1

    def fitted(kept):
        w = (x * kept @ targets / (x * kept @ x)).clip(-2, 2) if any(kept) else np.zeros(3)
        return np.square(np.outer(x, w) - targets).mean()

    expected = np.mean([fitted(kept) for kept in itertools.product([0, 1], repeat=3)]) - fitted([1, 1, 1])
    found = estimate_error(x[:, None], LABELS, B=2, draws=400)
    assert abs(found.estimate - expected) < 3 * found.standard_error < 0.2 * expected


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"x": np.ones(3)}, "shape"),
        ({"x": np.ones((4, 2))}, "n = 3 labels"),
        ({"x": np.full((3, 2), np.nan)}, "finite"),
        ({"x": np.full((3, 2), 1e200)}, "limit"),
        ({"x": np.ones((3, 10_001))}, "limit"),
        ({"labels": [0, 2, 1]}, "ConcealedLabels"),
        ({"B": 0}, "B must"),
        ({"B": "5"}, "B must"),
        ({"draws": 1}, "draws"),
        ({"draws": 10**9}, "limit"),
    ],
)
def test_bad_input_names_its_cause(changed, cause):
    with pytest.raises(ValueError, match=cause):
        estimate_error(**{"x": np.ones((3, 2)), "labels": LABELS, "B": 1} | changed)
