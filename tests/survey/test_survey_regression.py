"""Formulas, tests and standard errors of odds ratios, against plain references."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import fractional_matrix_power
from scipy.optimize import approx_fprime, fsolve
from scipy.special import expit
from survey_samples import NAMES, SENSITIVE

from bench.survey_intervals import few_clusters
from cllbench import Survey, conceal, label_vectors

N = 1500
RANDOM = np.random.default_rng(2)
PEOPLE = pd.DataFrame(
    {
        "age": RANDOM.uniform(2, 7, N),
        "town": RANDOM.choice(["a", "b", "c"], N),
        "sex": RANDOM.choice(["f", "m"], N),
        "grade": RANDOM.integers(1, 4, N),
        "psu": np.arange(N) % 12,
    }
)
Y = np.where(RANDOM.random(N) < expit(0.4 * PEOPLE.age - 2.8), 3, RANDOM.integers(3, size=N))
LABELS = conceal(Y, K=3, L=2, seed=0)
SHEET = PEOPLE.assign(
    shown=["|".join(NAMES[:3][row]) for row in LABELS.shown],
    answer=np.where(LABELS.answers == 3, "none", NAMES[LABELS.answers]),
)
T = label_vectors(LABELS)[:, 3]


def regress(on, sheet=SHEET, flags=(), **options):
    return Survey(sheet, SENSITIVE, guide=False, **dict(flags)).regress(on, **options)


def solved(z, weight=lambda p: 1):
    """The root, each row's score, and the bread from a numerical derivative."""

    def scores(b):
        return z * (weight(expit(z @ b)) * (T - expit(z @ b)))[:, None]

    b = fsolve(lambda b: scores(b).sum(0), np.zeros(z.shape[1]), xtol=1e-11)
    return b, scores(b), np.linalg.inv(approx_fprime(b, lambda b: scores(b).sum(0), 1e-7))


def test_a_formula_gives_the_terms_the_tests_and_the_names_of_a_plain_fit():
    found = regress("depression ~ log(Age) * SEX + C(town, contr.treatment('b')) + C(grade)")
    male, log_age = PEOPLE.sex == "m", np.log(PEOPLE.age)
    columns = {"log(age)": log_age, "sex=m": male, "town=a": PEOPLE.town == "a", "town=c": PEOPLE.town == "c"}
    columns |= {"grade=2": PEOPLE.grade == 2, "grade=3": PEOPLE.grade == 3, "log(age):sex=m": log_age * male}
    b, scores, bread = solved(np.column_stack([np.ones(N), *columns.values()]))
    covariance, freedom = bread @ (N * np.cov(scores.T)) @ bread.T, N - 1 - 7
    errors = np.sqrt(np.diag(covariance))
    assert found.term.tolist() == list(columns) and set(found.df) == {freedom} and set(found.n) == {N}
    expected = np.c_[np.exp(b), errors, 2 * stats.t.sf(np.abs(b / errors), freedom)][1:]
    np.testing.assert_allclose(found[["odds_ratio", "se", "p_value"]], expected, rtol=1e-4)
    wald = b[3:5] @ np.linalg.inv(covariance[3:5, 3:5]) @ b[3:5]
    assert found.query("variable == 'town'").joint_p_value.tolist() == pytest.approx(
        [stats.f.sf(wald / 2, 2, freedom)] * 2, rel=1e-4
    )


def test_efficient_weights_solve_their_equations_and_their_derivative_is_in_the_sandwich():
    z, noise = np.c_[np.ones(N), PEOPLE.age], 0.3
    for _ in range(10):
        b, scores, bread = solved(z, lambda p, noise=noise: p * (1 - p) / (p * (1 - p) + noise))
        p = expit(z @ b)
        noise = np.mean((T - p) ** 2 - p * (1 - p))
    found = regress("age", efficient=True).iloc[0]
    error = np.sqrt((bread @ (N * np.cov(scores.T)) @ bread.T)[1, 1])
    assert [np.log(found.odds_ratio), found.se] == pytest.approx([b[1], error], rel=1e-5)


def test_the_correction_for_few_clusters_is_kauermann_and_carrolls():
    z = np.c_[np.ones(N), PEOPLE.age, PEOPLE.psu]
    b, _, bread = solved(z)
    p, totals = expit(z @ b), []
    for cluster in range(12):
        own, variances = z[PEOPLE.psu == cluster], (p * (1 - p))[PEOPLE.psu == cluster]
        scaled = own * np.sqrt(variances)[:, None]
        power = fractional_matrix_power(np.eye(len(own)) + scaled @ bread @ scaled.T, -0.5).real
        totals.append(scaled.T @ power @ ((T - p)[PEOPLE.psu == cluster] / np.sqrt(variances)))
    errors = np.sqrt(np.diag(bread @ (12 * np.cov(np.transpose(totals))) @ bread.T))
    found = regress("age,psu", flags={"cluster": "psu"})
    np.testing.assert_allclose(found.se, errors[1:], rtol=1e-4)
    assert found.df[0] == 12 - 1 - 2


@pytest.mark.filterwarnings("ignore:There is no interval")
def test_a_term_has_no_more_degrees_of_freedom_than_its_clusters_give():
    site = np.select([PEOPLE.psu == 0, PEOPLE.psu < 3], ["one", "two"], "many")
    survey = Survey(SHEET.assign(site=site), SENSITIVE, guide=False, cluster="psu")
    found, gaps = survey.regress("age + site"), survey.differences("site").query("`class` == @SENSITIVE")
    assert (
        found.df.tolist() == [8, 0, 1]
        and np.isinf(found.upper[1])
        and gaps.p_value.isna().tolist() == [True, False]
    )
    assert gaps.p_value.iloc[1] == pytest.approx(2 * stats.t.sf(abs(gaps.difference / gaps.se).iloc[1], 1))


def test_a_rare_number_of_0_or_1_spares_the_other_terms():
    rare = (np.arange(N) < 40) & (LABELS.answers < 3)
    with pytest.warns(UserWarning, match="'rare=1': those rows are left out"):
        found = regress("age + rare", SHEET.assign(rare=1 * rare))
    assert found.odds_ratio[0] == pytest.approx(regress("age", SHEET[~rare]).odds_ratio[0])


def test_intervals_cover_with_few_clusters_only_once_corrected():
    random = np.random.default_rng(0)
    covered = pd.DataFrame(few_clusters(8, True, random) for _ in range(150)).mean()
    assert covered["design's df"] < covered["less the terms"] < 0.93 < covered["corrected"] < 0.985


def test_too_many_terms_for_the_clusters_keep_their_estimates():
    with pytest.warns(UserWarning, match="use up the sample's degrees of freedom"):
        found = regress("age + town", SHEET.assign(psu=PEOPLE.psu % 3), {"cluster": "psu"})
    np.testing.assert_allclose(found.odds_ratio, regress("age + town").odds_ratio)
    assert (found.lower == 0).all() and np.isinf(found.upper).all() and found.p_value.isna().all()


@pytest.mark.parametrize("heading", ["age-group", "C", "scale", "a, b", "x.y", "class", "_1_", "log(x)"])
def test_any_heading_works_in_a_list_and_in_backticks(heading):
    sheet, expected = SHEET.rename(columns={"town": heading}), regress("sex,town")
    for on in (f'sex,"{heading}"', f"sex + `{heading}`", ["sex", heading]):
        found = regress(on, sheet)
        assert found.term.tolist() == ["sex=m", f"{heading}=b", f"{heading}=c"]
        np.testing.assert_allclose(found.odds_ratio, expected.odds_ratio)


def test_a_sheets_text_is_never_evaluated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "{open('ran','w')}"
    sheet = SHEET.replace({"town": {"b": f"`{code}]:_0_"}}).rename(columns={"town": f"`+{code}+`"})
    assert regress([f"`+{code}+`"], sheet).term[0] == f"`+{code}+`=a"
    with pytest.raises(ValueError, match="--on"):
        regress(".", sheet)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("on", "message"),
    [
        ("age,twon", "unknown column 'twon'. Did you mean 'town'"),
        ("sex + age-grop", "unknown column 'grop'"),
        ("age +", "Operator `\\+`"),
        ("age - 1", "with its intercept"),
        ("sex ~ age", "the right side of one formula"),
        ("lg(age)", "`lg\\(age\\)`.*'lg' is not defined"),
        ("log(grade - 1)", r"row \d+: the term log\(grade - 1\) is not a finite number"),
        ("C(town, contr.treatment('z'))", "z"),
        ("C(town, levels=['a', 'b'])", "categories outside"),
        ("C(age) * town", "too many terms"),
        ("age + answer", "--on cannot take 'answer'"),
        ("", "name the columns"),
    ],
)
def test_a_bad_formula_is_refused_in_the_users_words(on, message):
    with pytest.raises(ValueError, match=message) as error:
        regress(on)
    assert "_0_" not in str(error.value) and "\x1b" not in str(error.value)


def test_a_reference_with_too_few_cases_gets_a_better_one(command):
    # These rows all name a label, so their estimated share is below 0.
    rare = (np.arange(N) < 40) & (LABELS.answers < 3)
    SHEET.assign(town=np.where(rare, "a", np.where(np.arange(N) % 4, "c", "b"))).to_csv(
        "sheet.csv", index=False
    )
    printed = command.ok("regress sheet.csv --no-guide --on town,age").out
    assert (
        "The reference town=a has too few cases" in printed
        and f"from {N - rare.sum():,} responses" in printed
    )
    better = printed.partition("instead: write ")[2].partition(" in the formula")[0]
    assert better == "C(town, contr.treatment('c'))"
    assert (
        "too few cases" not in command.ok(f'regress sheet.csv --no-guide --on "{better}" --out out.csv').out
    )
    assert pd.read_csv("out.csv").pinned_down.tolist() == [False, True]


def test_a_case_with_no_estimate_spares_the_intervals_together(command):
    SHEET.to_csv("sheet.csv", index=False)
    printed = command.ok("regress sheet.csv --no-guide --on age --evasive 0,0.5 --out out.csv").out
    found = pd.read_csv("out.csv")
    assert found.odds_ratio.isna().tolist() == [False, True]
    row = [line for line in printed.splitlines() if line.startswith("age")][-1]
    assert row.endswith(f"{found.lower[0]:.2f} to {found.upper[0]:.2f}")
