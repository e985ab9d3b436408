"""Languages, waves, decoys and skipped answers, in populations that hold every outcome in its exact share."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

import cllbench
from cllbench import ConcealedLabels, Design, Survey

LABELS, SHARES = ["a", "b", "c"], [0.4, 0.3, 0.2, 0.1]
pytestmark = pytest.mark.filterwarnings("ignore:non-response")


def population(L, shares=SHARES, careless=0.0, size=600):
    """Each class with each shown set and each answer. A careless pick is among L + 2 options."""
    rows = []
    for shown in (sets := list(combinations(LABELS, L))):
        for name, share in zip([*LABELS, "ill"], shares, strict=True):
            people, truth = size * share / len(sets), name if name in shown else "none"
            answers = [(truth, 1 - careless), *((pick, careless / (L + 2)) for pick in (*shown, "none", "x"))]
            for answer, chance in answers:
                assert people * chance == pytest.approx(round(people * chance))
                rows += [("|".join(shown), answer, name)] * round(people * chance)
    return pd.DataFrame(rows, columns=["shown", "answer", "truth"])


def survey(sheet, **flags):
    return Survey(sheet, "ill", guide=False, **flags)


def in_two_languages():
    sheet = population(1)
    return pd.concat([sheet, sheet.replace({"a": "Ä, oder so", "b": "B2", "c": "C2", "none": "Keins"})])


def test_two_languages_are_refused_and_then_merged(command):
    in_two_languages().replace("Keins", "none").to_csv("sheet.csv", index=False)
    for line in ("shares", "regress --on truth", "analyse", "fit", "certify --column truth"):
        refusal = command.error(f"{line} sheet.csv --sensitive ill")
        assert "'ill' at -80.0%" in refusal and "--relabel" in refusal
    in_two_languages().to_csv("sheet.csv", index=False)
    relabel = """--relabel '"ä, oder so=a",b2=b' --relabel C2=c,Keins=none,Z=a"""
    said = command.ok(f"shares sheet.csv --no-guide {relabel} --out out.csv").err
    np.testing.assert_allclose(pd.read_csv("out.csv").share, SHARES)
    assert "--relabel names 'Z', which is neither" in said


def test_a_share_below_0_by_chance_passes_and_one_beyond_chance_warns():
    def labels(named):
        return ConcealedLabels([0] * named + [1] * named + [2] * (1000 - 2 * named), K=2, L=1)

    with pytest.warns(UserWarning, match="99.9% interval lies below 0") as caught:
        # Of 1,000 fair coins, 553 heads is the first count whose tail is under 0.0005.
        assert cllbench.shares(labels(276)).share[2] == 0
        assert not caught
        cllbench.shares(labels(277))
    with pytest.raises(ValueError, match="share of 'c' at -"):
        survey(population(2, [0.4, 0.4, 0, 0.2]), careless=0.15)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"relabel": "a=b"}, "'a' and 'b' were shown together"),
        ({"relabel": "a=b,b=z"}, "and that again"),
        ({"relabel": "a"}, "needs a name on each side"),
        ({"relabel": "a=y,a=z"}, "given as both"),
        ({"decoy": "c"}, "was not shown, but everyone must see it"),
        ({"decoy": "ill"}, "neither a class nor none"),
        ({"decoy": "None of these"}, "neither a class nor none"),
        ({"decoy": "x", "careless": 0.1}, "leave out --careless"),
        ({"L": "1,2"}, "name each wave's"),
        ({"L": {"2023": 1}}, "name their column with --wave"),
        ({"L": "2022=1", "wave": "year"}, "unknown wave '2022'"),
        ({"L": 1, "wave": "year"}, "wave '2023': L is 1, but no row"),
        ({"wave": "answer"}, "cannot take 'answer'"),
        ({"wave": "gap"}, "--wave 'gap' is empty"),
    ],
)
@pytest.mark.filterwarnings("ignore:no answer or shown label is the decoy")
def test_bad_fieldwork_flags(flags, message):
    with pytest.raises(ValueError, match=message):
        survey(population(2).assign(year=2023, gap=""), **flags)


def two_waves():
    later = population(2, [0.3, 0.2, 0.2, 0.3]).assign(year=2024, w=3)
    return pd.concat([later, population(1).assign(year=2023, w=1)]).sample(frac=1, random_state=0)


@pytest.mark.parametrize("flags", [{}, {"classes": LABELS, "L": "2023=1,2024=2"}], ids=["shown", "alone"])
def test_each_wave_has_its_own_design(flags):
    sheet = two_waves().drop(columns="shown" if flags else [])
    waves = survey(sheet, wave="year", weight="w", **flags)
    found = waves.shares("year").query("`class` == 'ill'")
    np.testing.assert_allclose(found.share, [0.25, 0.1, 0.3])
    assert waves.regress("C(year)").odds_ratio[0] == pytest.approx(0.3 / 0.7 * 9)
    assert waves.certify(["a"] * len(sheet)).estimate[0] == pytest.approx(1 - 0.325)


@pytest.mark.filterwarnings("ignore:wave .* non-response")
def test_the_report_gives_each_wave_s_response_rate(tmp_path):
    sheet = two_waves()
    first, second = (len(wave) for _, wave in sheet.groupby("year"))
    silent = sheet[sheet.year == sheet.year.max()].assign(answer="")
    survey(pd.concat([sheet, silent]), wave="year", weight="w").report(tmp_path)
    rows = [
        line.split(" | ")[1:] for line in (tmp_path / "tables/responses.md").read_text().splitlines()[-2:]
    ]
    assert rows == [[f"{first:,}", f"{first:,}", "100.0% |"], [f"{2 * second:,}", f"{second:,}", "50.0% |"]]


def test_waves_that_are_not_declared_get_the_advice_to():
    with pytest.warns(UserWarning, match="give --wave"), pytest.raises(ValueError, match="with --wave"):
        survey(two_waves(), weight="w")


def test_fit_keeps_a_feature_that_differs_between_waves(command):
    sheet = two_waves()
    sheet.assign(late=sheet.year - 2023).to_csv("sheet.csv", index=False)
    found = command.ok("fit sheet.csv --wave year --weight w --method likelihood --epochs 20 --lr 0.03")
    assert "read as numbers: 'late'\n" in found.err and "Every interval is approximate" in found.out
    assert cllbench.load_model("model.npz").about["certificate"]["error"] < 0.1


@pytest.mark.parametrize("form", ["not listed", "listed", "answers alone"])
@pytest.mark.parametrize(("L", "careless"), [(1, 0.15), (2, 0.2)])
def test_a_decoy_measures_careless_answers_and_removes_their_bias(form, L, careless):
    sheet, flags = population(L, careless=careless), {}
    if form == "listed":
        sheet["shown"] = "X|" + sheet.shown
    if form == "answers alone":
        sheet, flags = sheet.drop(columns="shown"), {"classes": LABELS, "L": L}
    found = survey(sheet, decoy="x", **flags)
    shares = found.shares()
    np.testing.assert_allclose(shares[["share", "careless"]], [[share, careless] for share in SHARES])
    assert set(shares.interval) == {"approximate"} and set(shares.n) == {600}
    assert found.certify(column="truth").estimate.tolist() == pytest.approx([0, 1, 1], abs=1e-9)


def test_the_likelihoods_with_a_decoy_are_the_populations():
    sheet, design = population(2, careless=0.2), Design(3, 2, careless=0.2).with_decoy(None)
    sheet = sheet.replace({"answer": {"x": "none"}})
    answers = np.arange(4)
    np.testing.assert_allclose(
        design.transition(answers), pd.crosstab(sheet.answer, sheet.truth, normalize="columns")
    )
    given = sheet[sheet.shown == "a|b"]
    found = design.likelihoods(answers[[0, 1, 3]], np.tile([True, True, False], (3, 1)))
    np.testing.assert_allclose(found, pd.crosstab(given.answer, given.truth, normalize="columns"))


@pytest.mark.parametrize("careless", [0, 0.2])
def test_an_interval_carries_the_uncertainty_of_the_decoys_rate(careless):
    sheet = population(2, careless=careless).assign(shown=lambda rows: rows.shown + "|x")
    counts = np.c_[sheet.answer == "c", sheet.answer == "x", sheet.shown.str.contains("c")]

    def share(rates):
        return 1.5 * (rates[0] - rates[1] * rates[2]) / (1 - 4 * rates[1])

    slopes = approx_fprime(counts.mean(0), share)
    # The rate's variance counts four picks more than were seen.
    variance = slopes @ (np.cov(counts.T) / 600 + np.diag([0, 4 / 600**2, 0])) @ slopes
    found = survey(sheet, decoy="x").shares().iloc[2]
    assert found.upper - found.share == pytest.approx(1.96393 * np.sqrt(variance), rel=1e-5)


def test_an_odds_ratio_carries_that_uncertainty_too():
    high = population(2, [0.3, 0.2, 0.2, 0.3], 0.2).assign(high=1)
    sheet = pd.concat([population(2, careless=0.2).assign(high=0), high])
    named, group = sheet.answer.isin(LABELS), sheet.high == 1
    counts = np.c_[named & group, named & ~group, group, sheet.answer == "x"]

    def log_odds_ratio(rates):
        shares = 1 - 1.5 * (rates[:2] / [rates[2], 1 - rates[2]] - 2 * rates[3]) / (1 - 4 * rates[3])
        return -np.diff(np.log(shares / (1 - shares)))[0]

    slopes = approx_fprime(counts.mean(0), log_odds_ratio)
    variance = slopes @ (np.cov(counts.T) / 1200 + np.diag([0, 0, 0, 4 / 1200**2])) @ slopes
    found = survey(sheet, decoy="x").regress("high").iloc[0]
    assert [found.odds_ratio, found.se] == pytest.approx([0.3 / 0.7 * 9, np.sqrt(variance)], rel=1e-4)


def test_the_table_of_untrue_answers_corrects_for_those_who_skip(command):
    sheet = population(2)
    nones = sheet.index[sheet.answer == "none"]
    sheet.loc[nones[::10], "answer"] = ""
    sheet.to_csv("sheet.csv", index=False)
    lines = command.ok("shares sheet.csv --no-guide").out.splitlines()
    rates, shares = (next(line.split() for line in lines if line.startswith(w)) for w in ("skipped", "all"))
    assert shares[1] == "6.2%" and shares[rates.index("10%")] == "10.0%"
    np.testing.assert_allclose(survey(sheet, skipped=0.1).shares().share, SHARES)


def test_skipping_that_shows_in_the_shown_sets_is_corrected_once_and_is_no_leak():
    sheet = population(2, [0.6, 0.2, 0.1, 0.1], size=30_000).sample(frac=1, random_state=0)
    nones = sheet[sheet.answer == "none"]
    sheet = sheet.drop(nones.index[nones.groupby(["shown", "truth"]).cumcount() % 10 < 3])
    with pytest.warns(UserWarning, match="not uniform") as caught:
        found = survey(sheet, skipped=0.3)
    np.testing.assert_allclose(found.shares("truth").share[:4], [0.6, 0.2, 0.1, 0.1])
    assert found.certify(column="truth").estimate[0] == 0 and len(caught) == 1


@pytest.mark.parametrize(
    ("L", "flags", "said", "unsaid"),
    [
        (3, {}, "nothing is concealed", "coin"),
        (3, {"evasive": 0.05}, "only if a coin did force", "nothing is concealed"),
        (2, {"evasive": 0.05}, "so it has no limit", "coin"),
    ],
)
def test_the_report_claims_only_the_protection_that_the_design_gives(tmp_path, L, flags, said, unsaid):
    sheet = population(L).assign(team=["chief", *["staff"] * 599])
    with pytest.warns(UserWarning, match="1 group of fewer than 10"):
        page = survey(sheet, **flags).report(tmp_path, by="team").read_text("utf-8")
    text = re.sub(r'src="[^"]*"', "", page) + (tmp_path / "shares.csv").read_text()
    assert said in text and unsaid not in text and "staff" in text and "chief" not in text
