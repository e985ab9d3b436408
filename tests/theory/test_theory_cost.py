"""The cost of concealment: its bounds against exact enumeration, and their use in a plan."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from small_problems import check_of, least_on_balls, loss, objective, small_setup

import cllbench
from cllbench import Design
from cllbench.cli import main
from theory import concealment_cost
from theory.bounds import cost
from theory.claims import FAILS, HOLDS, verdict
from theory.classes.ball import square_loss

X = np.random.default_rng(0).normal(size=(5, 1))
WITH_INTERCEPT = np.column_stack([X, np.ones(5)])
DESIGNS = [
    Design(2, 1),
    Design(2, 1, chances=[0.2, 0.8]),
    Design(2, [1, 2], evasive=0.3),
    Design(2, 1, careless=0.2, evasive=0.1),
]


def exact_costs(design, y, B):
    """The cost after every combination of the five rows' answers, and its chance."""
    truth, found = square_loss(WITH_INTERCEPT, np.eye(3)[y] / 5), []
    least = truth.value(truth.minimiser(B).w)
    for answers in map(np.array, itertools.product(range(3), repeat=5)):
        if chance := design.transition(answers)[range(5), y].prod():
            fit = square_loss(WITH_INTERCEPT, design.label_vectors(answers, None) / 5).minimiser(B)
            found.append((truth.value(fit.w) - least, chance))
    return np.array(found).T


@pytest.mark.parametrize("design", DESIGNS, ids=repr)
@pytest.mark.parametrize("y", [[0, 0, 0, 0, 0], [0, 1, 2, 1, 0]])
@pytest.mark.parametrize("B", [None, 0.7])
def test_both_bounds_over_every_combination_of_answers(design, y, B):
    costs, chances = exact_costs(design, y, B or 1e6)
    for delta in (0.5, 0.2, 0.05, 0.001):
        found = concealment_cost(X, design, delta=delta, B=B)
        assert chances @ costs <= found.mean * (1 + 1e-9) and chances[costs > found.bound].sum() <= delta
    if B is None and not any(y):
        # The rarest class, with no limit on the norm, is the worst case.
        assert chances @ costs == pytest.approx(found.mean)


def test_the_papers_design_has_the_stated_mean_and_beats_cantelli():
    x, rho, n = np.random.default_rng(0).normal(size=(4000, 19)), 4, 4000
    basis = np.linalg.qr(np.column_stack([x, np.ones(n)]))[0]
    h, s2, fourth = ((basis**2).sum(1) ** 2).sum(), rho - 1, ((rho - 1) ** 4 + rho - 1) / rho
    cantelli = 8 * (s2 * 20 + np.sqrt(19 * (2 * s2**2 * (20 - h) + (fourth - s2**2) * h))) / (n * 5)
    found = concealment_cost(x, Design(4, 1))
    assert found.mean == pytest.approx(8 * s2 * 20 / (n * 5)) and found.bound < 0.9 * cantelli
    # The least careless rate rules the Chernoff bound out.
    assert concealment_cost(x, Design(4, 1, careless=1e-12)).bound == pytest.approx(cantelli)
    # With many rows it is the Chernoff bound of a χ² variable.
    ratio = brentq(lambda r: 10 * (r - 1 - np.log(r)) - np.log(20), 1, 9)
    many = cost.Leverages.with_intercept(x, 4).cost(Design(4, 1), 1e9, 0.05)
    assert many.bound / many.mean == pytest.approx(ratio, rel=0.01)


@pytest.mark.parametrize("rho", [1.25, 2, 9])
def test_the_chernoff_bound_exceeds_that_of_the_exact_moments(rho):
    hat = WITH_INTERCEPT @ np.linalg.pinv(WITH_INTERCEPT)
    named = np.array(list(itertools.product([0, 1], repeat=5)))
    chances, u = np.where(named, 1 / rho, 1 - 1 / rho).prod(1), rho * named - 1
    exponents, _ = cost._log_moments(rho)
    moments = np.log(np.exp(exponents[:, None] * ((u @ hat) * u).sum(1)) @ chances)
    exact = 8 * ((moments + np.log(20)) / exponents).min()
    assert exact <= cost._chernoff(rho, np.diag(hat), np.diag(hat), 0.05) <= 1.15 * exact


def test_only_the_span_of_the_features_matters():
    x = np.random.default_rng(0).normal(size=(50, 3))
    changed = np.column_stack([x * [1e-30, 1, 1e30] + [0, 1e6, 0], x[:, 0], np.zeros(50), np.full(50, 7)])
    plain, found = (concealment_cost(rows, Design(3, 1)) for rows in (x, pd.DataFrame(changed)))
    assert (found.mean, found.bound) == pytest.approx((plain.mean, plain.bound))
    # A limit on the norm that cannot bind must not hide the small columns beside a huge one.
    assert concealment_cost(x * [1e14, 1, 1], Design(3, 1), B=1e3).bound == pytest.approx(plain.bound)
    assert concealment_cost(x, Design(3, 3)).bound == 0
    assert concealment_cost(x, Design(3, 1), B=0.1).bound < 0.5 * plain.bound


def test_the_measured_cost_against_a_plain_solver():
    setup = small_setup()
    x, y, sample = setup.population.x, setup.population.y, setup.sampler(1, 40).sample(0)

    def true_risk(w):
        return loss(x @ w, y, "square") @ (sample.answered + sample.none) / 40

    fit = least_on_balls(lambda w: objective(x @ w, y, sample, "cl", "square"), 2)
    expected = true_risk(fit) - true_risk(least_on_balls(true_risk, 2))
    assert setup.problem("linear", 2, "square").cost(sample) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("factor", "expected"), [(1, HOLDS), (1 / 8, FAILS)])
def test_a_wrong_constant_fails_both_forms(monkeypatch, few_draws, factor, expected):
    moments = cost._noise_moments
    monkeypatch.setattr(cost, "_noise_moments", lambda d: (factor * moments(d)[0], factor**2 * moments(d)[1]))
    point = {"class": "linear", "B": 100.0, "phi": "square", "L": 1, "n": 10**4, "repeats": 30, "delta": 0.05}
    record = small_setup(rows=60, features=8).measure(point)
    assert [verdict(check_of(record, claim)) for claim in ("cost_mean_bound", "cost_bound")] == [expected] * 2


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"x": np.ones(3)}, "shape"),
        ({"x": [[1.0], [np.nan]]}, "finite"),
        ({"x": [["a"]]}, "finite numbers"),
        ({"design": (3, 1)}, "must be a cllbench.Design"),
        ({"design": None}, "must be a cllbench.Design"),
        ({"delta": "0.05"}, "delta must be a number"),
        ({"delta": 1}, "strictly between"),
        ({"B": 0}, "B must"),
    ],
)
def test_bad_input_names_its_cause(changed, cause):
    with pytest.raises(ValueError, match=cause):
        concealment_cost(**{"x": X, "design": Design(3, 1)} | changed)


@pytest.mark.parametrize("delta", ["0.05", None, [0.05], np.array([0.05, 0.1])])
def test_a_delta_that_is_no_number_is_bad_input_everywhere(delta):
    labels = cllbench.conceal(np.arange(90) % 3, K=2, L=1, seed=0)
    for call in (cllbench.certify, cllbench.screen):
        with pytest.raises(ValueError, match="delta must be a number"):
            call(np.arange(90) % 3, labels, delta=delta)


@pytest.fixture
def features(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    frame.assign(town=list("xy") * 20).to_csv(tmp_path / "features.csv", index=False)
    return frame.assign(town=[0, 1] * 20), tmp_path / "features.csv"


def test_a_plan_gives_the_fewest_rows_at_which_the_bound_meets_the_cost(features, capsys):
    frame, path = features
    target = concealment_cost(np.tile(frame, (25, 1)), Design(3, 1, evasive=0.1)).bound
    planned = cllbench.plan(trial=path, K=3, cost=target * (1 + 1e-9), evasive=0.1)["rows_for_cost"]
    assert planned[0] == 1000 and planned.is_monotonic_decreasing
    assert main(["plan", str(path), "--shares", "0.5,0.3,0.2", "--cost", "0.01"]) == 0
    assert "at a cost of concealment of 0.01" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--cost 0.01", "needs a table"),
        ("{} --cost 0.01", "label"),
        ("{} --cost 0.01 --K 3 --categorical a", "more rows than features"),
        ("{} --cost 0 --K 3", "--cost"),
        ("{} --cost 0.01 --K 3 --label town", "leave out --K"),
    ],
)
def test_a_plan_of_a_cost_refuses_bad_input(features, capsys, words, cause):
    assert main(["plan", *(word.format(features[1]) for word in words.split())]) == 2
    assert cause in capsys.readouterr().err
