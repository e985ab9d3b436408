"""`Survey` from Python, and its report."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from survey_samples import NAMES, SENSITIVE, filled_sheet, people

from cllbench import Survey, conceal, label_vectors, load_model
from cllbench.report.survey import figures

SHEET, Y = filled_sheet(600)
RANDOM = np.random.default_rng(1)
SHEET = SHEET.assign(sex=RANDOM.choice(["f", "m"], 600), w=RANDOM.uniform(1, 3, 600), psu=np.arange(600) % 20)
TARGETS = label_vectors(conceal(Y, K=3, L=2, seed=0))[:, 3]


def survey(sheet=SHEET, **flags):
    return Survey(sheet, SENSITIVE, guide=False, **flags)


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("shares --by region --out", lambda found: found.shares("region")),
        (
            "shares --by region --against south --differences",
            lambda found: found.differences("region", "south"),
        ),
        (
            "regress --on 'region * sex' --efficient --out",
            lambda found: found.regress("region*sex", efficient=True),
        ),
        ("shares --by sex --vectors", lambda found: found.vectors("sex")),
    ],
)
def test_a_command_writes_the_frame_that_python_returns(command, line, call):
    SHEET.to_csv("sheet.csv", index=False)
    flags = f"--sensitive {SENSITIVE} --weight w --cluster psu --evasive 0.01,0.05 --no-pilot"
    command.ok(f"{line} out.csv sheet.csv {flags}")
    written = pd.read_csv("out.csv", keep_default_na=False)
    found = call(survey(weight="w", cluster="psu", evasive=[0.01, 0.05]))
    pd.testing.assert_frame_equal(found, written, check_dtype=False)


@pytest.mark.parametrize(
    "frame",
    [
        SHEET.set_index("id"),
        SHEET.set_axis([7] * 600),
        SHEET.astype({"answer": "category", "region": "category"}),
        SHEET.assign(shown=SHEET[["shown_1", "shown_2"]].to_numpy().tolist()).drop(
            columns=["shown_1", "shown_2"]
        ),
    ],
    ids=["ids as the index", "a repeated index", "categories", "lists"],
)
def test_a_frame_is_read_as_people_hold_it(frame):
    before = frame.copy()
    pd.testing.assert_frame_equal(survey(frame).shares("region"), survey().shares("region"))
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: survey(wieght="w"), "unknown flag 'wieght'. Did you mean 'weight'"),
        (lambda: survey(SHEET.to_numpy()), "a file or a data frame"),
        (lambda: survey(SHEET[:0]), "is empty"),
        (lambda: survey().differences("region", "east"), "unknown group 'east'"),
        (lambda: survey().differences(None), "name their column"),
        (lambda: survey().fit(epoks=1), "Did you mean 'epochs'"),
        (lambda: survey().fit(weight="w"), "give weight to Survey"),
        (lambda: survey().certify(NAMES[Y[:5]]), "has 5 rows"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="non-response") as caught:
        survey(SHEET.assign(answer=SHEET.answer.mask(SHEET.id == 1)))
    assert caught[0].filename == __file__


def test_several_columns_are_crossed_unless_the_text_is_one_heading(command):
    SHEET.assign(**{"sex,region": SHEET.sex}).to_csv("sheet.csv", index=False)
    groups = []
    for flags in ("--by region --by sex", "--by region,sex", "--by sex,region"):
        command.ok(f"shares sheet.csv --no-guide {flags} --out out.csv")
        groups.append(pd.read_csv("out.csv").query("`class` == 'sensitive'").dropna().set_index("group"))
    pd.testing.assert_frame_equal(groups[0], groups[1])
    assert list(groups[0].index) == ["north,f", "north,m", "south,f", "south,m"]
    expected = pd.Series(TARGETS).groupby([SHEET.region, SHEET.sex])
    np.testing.assert_allclose(groups[0][["share", "n"]], expected.agg(["mean", "size"]))
    assert list(groups[2].index) == ["f", "m"]


def test_a_difference_matches_welchs_test():
    found = survey().differences("sex").iloc[-1]
    welch = stats.ttest_ind(TARGETS[SHEET.sex == "m"], TARGETS[SHEET.sex == "f"], equal_var=False)
    assert (found.group, found.against, found["class"]) == ("m", "f", SENSITIVE)
    expected = [*welch.confidence_interval(), welch.pvalue]
    assert [found.lower, found.upper, found.p_value] == pytest.approx(expected, abs=1e-3)


def test_a_group_in_one_cluster_has_no_interval_for_its_difference():
    found = survey(SHEET.assign(first=SHEET.psu == 0), cluster="psu").differences("first").iloc[-1]
    assert (found.lower, found.upper) == (-1, 1) and np.isnan(found.p_value)


def test_fit_returns_a_model_that_never_saw_the_sampling(tmp_path):
    flags = {"method": "likelihood", "model": "linear", "epochs": 20, "lr": 0.1}
    sampled = survey(SHEET.assign(year=Y.size * [1]), weight="w", cluster="psu", wave="year")
    for features in (None, "sleep,pain,w,psu"):
        model = sampled.fit(out=tmp_path / "m.npz", features=features, ignore="sex,region", **flags)
        new, truth = people(500, seed=1)
        predicted = load_model(tmp_path / "m.npz").predict(new[["sleep", "pain"]])
        assert np.mean(predicted == NAMES[truth]) > 0.9
    assert model.about["certificate"]["rows"] == 120


def test_a_certificate_with_weights_is_for_the_weighted_population():
    wrong = np.arange(600) % 2 == 0
    sheet = SHEET.assign(w=np.where(wrong, 1, 9), prediction=NAMES[np.where(wrong, (Y + 1) % 4, Y)])
    plain, weighted = (survey(sheet, **flags).certify().iloc[0] for flags in ({}, {"weight": "w"}))
    assert plain.lower < 0.5 < plain.upper and weighted.lower < 0.1 < weighted.upper < 0.2
    assert weighted.estimate == pytest.approx(plain.estimate / 5)
    pd.testing.assert_frame_equal(survey().certify(sheet.prediction), survey(sheet).certify())


def test_the_report_has_every_part_and_keeps_text_as_text(command):
    sheet = SHEET.assign(
        region=SHEET.region.replace("north", "<script>$x$"), answer=SHEET.answer.mask(SHEET.id < 31)
    )
    Path("private").mkdir()
    sheet.replace({"id": {40: 41}}).to_csv("private/sheet.csv", index=False)
    flags = f"--sensitive {SENSITIVE} --no-guide --weight w --cluster psu --by region --on region+sex"
    said = command.ok(f"analyse private/sheet.csv {flags} --out client").err
    page = Path("client/report.html").read_text("utf-8")
    assert re.findall(r"<h2>\d\. (.*)</h2>", page) == [
        f"The share of {SENSITIVE}",
        "Groups",
        "Odds ratios",
        "If some answers are untrue",
        "The design, and what it protects",
        "Who responded",
        "Checks",
        "Methods",
    ]
    share = np.average(TARGETS[30:], weights=SHEET.w[30:])
    for words in (
        f"An estimated {share:.1%}",
        "rate of 95.0%",
        "exactly one class",
        "20 clusters",
        "repeats an id",
    ):
        assert words in page
    assert "<script>" not in page and "private" not in page and "://" not in page and "could not" not in said
    assert page.count("<img") == 4 and pd.read_csv("client/odds_ratios.csv").n.tolist() == [570, 570]


def test_a_report_takes_a_title_and_judges_the_scores_that_it_is_given(command):
    SHEET.to_csv("sheet.csv", index=False)
    scores = np.random.default_rng(0).random(len(SHEET))
    pd.DataFrame({"id": SHEET.id, f"p_{SENSITIVE}": scores})[::-1].to_csv("scores.csv", index=False)
    flags = f"--sensitive {SENSITIVE} --no-guide --recall 0.7"
    (auc,) = re.findall(r"AUC for .*\)", command.ok(f"screen sheet.csv scores.csv {flags}").out)
    command.ok(f"analyse sheet.csv --scores scores.csv {flags} --title '<Staff> & us' --out client")
    page = Path("client/report.html").read_text("utf-8")
    assert auc in page and "wanted recall of 70%" in page and "Trained" not in page
    assert "<h1>&lt;Staff&gt; &amp; us</h1>" in page


def test_a_report_given_only_a_recall_trains_its_model_as_fit_does(command):
    SHEET.to_csv("sheet.csv", index=False)
    flags = f"--sensitive {SENSITIVE} --model linear --recall 0.7 --known-share 0.2"
    (auc,) = re.findall(r"AUC for .*\)", command.ok(f"fit sheet.csv {flags} --out fitted.npz").out)
    command.ok(f"analyse sheet.csv {flags} --out client")
    page = Path("client/report.html").read_text("utf-8")
    assert auc in page and "a known share of 20%" in page and "guide model" in page
    assert [path.name for path in Path().rglob("*.npz")] == ["fitted.npz"]


def test_a_report_reads_scores_with_the_flags_of_screen(command):
    SHEET.to_csv("sheet.csv", index=False)
    scores = pd.DataFrame({"id": SHEET.id, "größe": np.random.default_rng(0).random(len(SHEET))})
    scores.to_csv("scores.csv", index=False, encoding="cp1252")
    flags = "--no-guide --column größe --predictions-encoding cp1252 --known-share 0.2"
    (auc,) = re.findall(r"AUC for .*\)", command.ok(f"screen sheet.csv scores.csv {flags}").out)
    command.ok(f"analyse sheet.csv --scores scores.csv {flags} --out client")
    page = Path("client/report.html").read_text("utf-8")
    assert auc in page and "a known share of 20%" in page and "played no part in training" in page
    warned = command.ok(f"analyse sheet.csv --scores scores.csv {flags} --known-share 0.9").err
    assert "the answers contradict the known share" in warned
    assert "give --scores, --column or --recall" in command.error("analyse sheet.csv --known-share 0.2")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_report_draws_no_curve_for_a_group_that_is_too_small(tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(figures, "_draw_screening", lambda found, _: drawn.update(found.groups) or Figure())
    found = survey(SHEET.assign(team=np.where(SHEET.index < 5, "few", "many")))
    assert found.screen(np.random.default_rng(0).random(len(SHEET)), by="team").groups.keys() == {
        "few",
        "many",
    }
    found.report(tmp_path)
    assert drawn.keys() == {"many"}


def test_a_report_replaces_neither_its_sheet_nor_a_benchmarks(command):
    SHEET.to_csv("shares.csv", index=False)
    assert "would overwrite the input" in command.error("analyse shares.csv --out .")
    assert "is a file" in command.error("analyse shares.csv --out shares.csv")
    Path("study").mkdir()
    Path("study/provenance.json").touch()
    assert "report on a benchmark" in command.error("analyse shares.csv --out study")


def test_a_frames_index_lines_rows_up():
    part = SHEET.drop(columns="id").assign(truth=NAMES[Y], t=TARGETS).sample(300, random_state=0)
    np.testing.assert_allclose(part.t - survey(part).vectors()[f"t_{SENSITIVE}"], np.zeros(300))
    with pytest.raises(ValueError, match="index in another order"):
        survey(part).certify(part.truth.sort_index())
    part = part.rename_axis("id")
    assert survey(part).certify(part.truth.sort_index()).estimate[0] == 0


def test_ordered_categories_keep_their_order():
    found = survey(SHEET.assign(sex=pd.Categorical(SHEET.sex, ["m", "f"], ordered=True)))
    assert found.differences("sex").against[0] == "m" and found.regress(pd.Index(["sex"])).term[0] == "sex=f"
    assert found.differences("sex,region", against="f, south").against[0] == "f,south"
