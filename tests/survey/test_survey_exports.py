"""Sheets from Qualtrics, SPSS and Stata, and sheets with awkward names, against the same plain survey."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from survey_samples import LABELS, SENSITIVE, filled_sheet, read

from cllbench import ConcealedLabelClassifier, load_model
from cllbench.data.datasets.catalogue import load_dataset

SHEET, TRUTH = filled_sheet(300)
CHOICES = [*LABELS, "None of these"]
CODES = dict(zip([*LABELS, "none"], [1, 2, 3, 4], strict=True))
RANDOM = np.random.default_rng(1)
COIN = RANDOM.integers(2, size=300)


def shares(command, flags):
    command.ok(f"shares {flags} --sensitive {SENSITIVE} --no-pilot --out out.csv")
    return pd.read_csv("out.csv", keep_default_na=False, dtype={"group": str, "class": str})


@pytest.fixture
def plain(command):
    SHEET.to_csv("plain.csv", index=False)
    return sorted(shares(command, "plain.csv").share)


def positions(stem="Q5_DO"):
    """One column a choice, with its place in a random order if it was shown."""
    shown = np.array(
        [(SHEET.shown_1 == name) | (SHEET.shown_2 == name) for name in LABELS] + [[True] * 300]
    ).T
    places = np.where(shown, np.random.default_rng(0).random(shown.shape), 2).argsort(1).argsort(1) + 1
    return (
        pd.DataFrame(places, columns=[f"{stem}_{code}" for code in range(1, 5)]).where(shown).astype("Int64")
    )


def write_export(body, questions=None, ids=True):
    metadata = {"StartDate": "2024-03-01", "Status": 0, "ResponseId": "R_" + SHEET.id.astype(str)}
    frame = pd.concat([pd.DataFrame(metadata | {"LocationLatitude": RANDOM.random(300)}), body], axis=1)
    texts = {"StartDate": "Start Date"} | (questions or {})
    above = [[texts.get(name, name) for name in frame], [f'{{"ImportId":"{name}"}}' for name in frame]]
    heading = pd.DataFrame(above[: 1 + ids], columns=frame.columns).to_csv(index=False)
    trials = "".join(
        frame[:2].assign(Status=status).to_csv(index=False, header=False) for status in (1, 2, 8, 17)
    )
    Path("export.csv").write_text(heading + trials + frame.to_csv(index=False, header=False), "utf-8")
    return frame


ORDER_TEXTS = {
    f"Q5_DO_{code}": f"Why - really? - Display Order - {text}" for code, text in enumerate(CHOICES, 1)
}


@pytest.mark.parametrize(
    ("answers", "questions", "flags"),
    [
        (SHEET.answer.map(CODES), None, "--none 4"),
        (SHEET.answer.map(CODES), None, "--none 4 --shown Q5_DO"),
        (SHEET.answer.map(CODES), ORDER_TEXTS, ""),
        (SHEET.answer.map(CODES), ORDER_TEXTS, "--none 4 --classes 1,2,3"),
        (SHEET.answer.replace("none", "None of these"), ORDER_TEXTS, ""),
    ],
)
def test_a_split_display_order_holds_positions(command, plain, answers, questions, flags):
    write_export(positions().assign(Q5=answers), questions)
    assert sorted(shares(command, f"export.csv --answer Q5 {flags}").share) == plain


def test_a_split_display_order_that_cannot_be_read_is_refused(command):
    write_export(positions().assign(Q5=SHEET.answer))
    assert "do not say which choice" in command.error("shares export.csv --answer Q5")
    write_export(positions().replace(3, -99).assign(Q5=SHEET.answer.map(CODES)))
    assert "holds '-99', which is not a position" in command.error("shares export.csv --answer Q5")


def test_a_display_order_that_was_cut_into_columns_holds_labels(command, plain):
    write_export(pd.DataFrame({"Q5": SHEET.answer, "Q5_DO_1": SHEET.shown_1, "Q5_DO_2": SHEET.shown_2}))
    assert sorted(shares(command, "export.csv --answer Q5").share) == plain


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_entry_point_leaves_out_the_same_metadata(command):
    timing = [f"Q2_{name}" for name in ("First Click", "Last Click", "Page Submit", "Click Count")]
    browser = [f"Q3_{name}" for name in ("Browser", "Version", "Operating System", "Resolution")]
    kept = ["what_do_you_eat", "things_to_do", "favourite_browser", "q_age", "Q1", "Q1"]
    headings = [*timing, *browser, "Q_RecaptchaScore", "FL_4_DO_Block1", "Block1_DO_Q1", *kept]
    body = pd.DataFrame(RANDOM.random((300, len(headings))), columns=headings)
    kept[-2:] = ["Q1 (1)", "Q1 (2)"]

    frame = write_export(body.assign(Q5=SHEET.answer, Q5_DO=SHEET.shown_1 + "|" + SHEET.shown_2))
    assert "left out 8 rows" in command.ok("fit export.csv --answer Q5 --epochs 1 --method cl").err
    assert load_model("model.npz")._encoder.names == kept
    assert load_dataset("export.csv", "Q5").encoder.names == kept
    frame.drop(columns="Q5").to_csv("frame.csv", index=False)
    model = ConcealedLabelClassifier(LABELS, 2, epochs=1).fit(pd.read_csv("frame.csv"), SHEET.answer)
    assert model._encoder.names == [*kept[:-2], "Q1", "Q1.1"]


def test_a_legacy_export_has_its_names_in_the_second_row(command, plain):
    names = [
        "ResponseID",
        "ResponseSet",
        "Name",
        "ExternalDataReference",
        "EmailAddress",
        "IPAddress",
        "Status",
    ]
    texts = [*names, "Sleep?", "Timing-First Click", "Timing-Page Submit", "Why?", "Display Order: Why?"]
    columns = ["R_" + SHEET.id.astype(str), "Default", "Anonymous", "", "", "192.0.2.1", 0, SHEET.sleep]
    columns += [RANDOM.random(300), RANDOM.random(300), SHEET.answer, SHEET.shown_1 + "|" + SHEET.shown_2]
    headings = [*(f"V{place}" for place in range(1, 8)), "Q1", "Q2_1", "Q2_3", "Q5", "DO-Q-Q5"]
    frame = pd.DataFrame(dict(zip(headings, columns, strict=True)))
    pd.concat([pd.DataFrame([texts], columns=headings), frame]).to_csv("legacy.csv", index=False)
    assert sorted(shares(command, "legacy.csv --answer Q5").share) == plain
    command.ok("fit legacy.csv --answer Q5 --epochs 1 --method cl")
    assert load_model("model.npz")._encoder.names == ["Q1"]


def write_coded(suffix, columns, labels, **options):
    """The survey with its labels as codes, and 97 for none."""
    codes = CODES | {"none": 97}
    frame = SHEET[["shown_1", "shown_2", "answer"]].map(codes.get).assign(**columns)
    names = {code: name for name, code in codes.items()} | {97: "Keine", 99: "Refused"}
    write = getattr(pytest.importorskip("pyreadstat"), f"write_{suffix}")
    write(frame, f"sheet.{suffix}", variable_value_labels={"answer": names} | labels, **options)
    return f"sheet.{suffix}"


@pytest.mark.parametrize("flags", ["--none 97", "--none keine", "--none 97 --classes 1,2,3"])
@pytest.mark.parametrize(
    ("suffix", "options"), [("dta", {}), ("sav", {}), ("sav", {"missing_ranges": {"answer": [97, 99]}})]
)
def test_a_flag_may_give_a_code_or_its_label(command, plain, flags, suffix, options):
    found = shares(command, f"{write_coded(suffix, {}, {}, **options)} {flags}")
    assert sorted(found.share) == plain
    assert ("asthma" in set(found["class"])) == ("--classes" not in flags)


@pytest.mark.parametrize("missing", ["99", "Refused", "answer=99"])
def test_missing_reaches_a_code_that_has_a_label(command, missing):
    answers = SHEET.answer.map(CODES | {"none": 97}).mask(SHEET.id <= 20, 99)
    sheet = write_coded("sav", {"answer": answers}, {})
    assert "from 280 responses" in command.ok(f"shares {sheet} --none 97 --missing {missing}").out


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_a_few_value_labels_leave_a_column_a_number(command, suffix):
    columns = {"age": RANDOM.integers(80, 90, 300), "stress": RANDOM.integers(1, 6, 300), "sex": COIN + 1}
    labels = {"age": {89: "89 or older"}, "stress": {1: "low", 5: "high"}, "sex": {1: "m", 2: "f"}}
    sheet = write_coded(suffix, columns, labels)
    said = command.ok(f"regress {sheet} --none 97 --on age,stress,sex --no-pilot --out out.csv").err
    assert read("out.csv").term.tolist() == ["age", "stress", "sex=m"]
    assert "'age' is read as numbers, with 89 = '89 or older'" in said


def test_codes_that_share_a_label_stay_apart(command):
    psu = np.arange(300) % 6
    SHEET.assign(psu=psu).to_csv("plain.csv", index=False)
    expected = shares(command, "plain.csv --cluster psu")
    sheet = write_coded("sav", {"psu": psu}, {"psu": {code: "NS"[code % 2] for code in range(6)}})
    assert sorted(shares(command, f"{sheet} --none 97 --cluster psu").lower) == sorted(expected.lower)
    assert shares(command, f"{sheet} --none 97 --by psu").group.nunique() == 7


def test_answers_that_share_a_label_stay_apart(command, plain):
    sheet = write_coded("sav", {}, {"answer": {1: "flu", 2: "Other", 3: "Other", 97: "none"}})
    assert sorted(shares(command, sheet).share) == plain


def test_labels_that_are_numbers_are_the_values_and_come_before_codes(command):
    days = RANDOM.integers(5, size=300)
    SHEET.assign(days=days).to_csv("plain.csv", index=False)
    sheet = write_coded("sav", {"days": 2 * days + 1}, {"days": {2 * day + 1: str(day) for day in range(5)}})
    plain, coded = (
        command.ok(f"regress {name} --on days --missing days=3 --no-pilot").out
        for name in ("plain.csv", f"{sheet} --none 97")
    )
    assert plain == coded


def test_conceal_takes_a_sensitive_code_and_writes_names_for_categories(command):
    labels = {"label": {0: "a", 1: "b", 2: "c", 3: "d"}, "sex": {0: "m", 1: "f"}, "age": {89: "89+"}}
    frame = pd.DataFrame({"sex": COIN, "age": RANDOM.integers(80, 90, 300), "label": TRUTH})
    pytest.importorskip("pyreadstat").write_sav(frame, "t.sav", variable_value_labels=labels)
    assert "--sensitive b" in command.ok("conceal t.sav --sensitive 1").err
    sheet = read("concealed.csv")
    assert set(sheet.sex) == {"m", "f"} and sheet.age.tolist() == frame.age.astype(str).tolist()


@pytest.mark.parametrize("groups", [["500", "500,000"], ["EU", "NA"], ["2", "2,0"]])
def test_groups_keep_their_spelling(command, groups):
    SHEET.assign(group=np.array(groups)[COIN]).to_csv("sheet.csv", index=False)
    assert shares(command, "sheet.csv --by group").group.unique().tolist() == ["", *groups]


def test_na_among_numbers_is_missing_and_among_words_is_pointed_out(command):
    SHEET.assign(a=np.array(["1", "NA"])[COIN], b=np.array(["f", "NA"])[COIN]).to_csv("s.csv", index=False)
    assert shares(command, "s.csv --by a").group.unique().tolist() == ["", "1", "(missing)"]
    assert "give --missing NA" in command.ok("shares s.csv --by b --no-pilot").err
    assert shares(command, "s.csv --by b --missing NA").group.unique().tolist() == ["", "f", "(missing)"]


@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize("mark", [",", ", ", ";"])
@pytest.mark.parametrize(
    "names", [["2", "1", "0"], ["flu, cold", "flu", "a; b"], ["100", "1,000", "100,000"]]
)
def test_a_list_is_split_between_its_labels(command, plain, names, mark, stated):
    renamed = SHEET.replace(dict(zip(LABELS, names, strict=True)))
    renamed.assign(shown=renamed.shown_1 + mark + renamed.shown_2).drop(
        columns=["shown_1", "shown_2"]
    ).to_csv("sheet.csv", index=False)
    classes = ",".join(f'"{name}"' for name in names)
    found = shares(command, f"sheet.csv --classes '{classes}'" if stated else "sheet.csv")
    assert sorted(found.share) == plain and set(found["class"]) == {*names, SENSITIVE}


def test_what_may_be_a_list_of_codes_is_pointed_out_and_copied_unchanged(command):
    picks = RANDOM.choice(["1", "2", "3", "1,2", "2,3"], 300)
    SHEET.assign(Q7=picks).to_csv("sheet.csv", index=False)
    assert (
        "If '1,2' lists two codes, give --categorical Q7"
        in command.ok("regress sheet.csv --on Q7 --no-pilot").err
    )
    pd.DataFrame({"Q7": picks}).to_csv("people.csv", index=False)
    command.ok("assign people.csv --K 3 --out new.csv")
    assert read("new.csv").Q7.tolist() == picks.tolist()


@pytest.mark.parametrize("cells", [["12%", "5"], ["57,653", "9"], [[1], [2]]])
def test_an_unreadable_column_stops_only_a_command_that_uses_it(command, cells):
    SHEET[["id", "shown_1", "shown_2", "answer"]].assign(odd=cells * 150).to_parquet("s.parquet")
    assert "the guide model does without column 'odd'" in command.ok("shares s.parquet --vectors v.csv").err
    for line in ("regress s.parquet --on odd", "shares s.parquet --features odd", "fit s.parquet"):
        assert "--ignore odd" in command.error(line)


def test_a_cluster_that_gave_no_answer_still_counts(command):
    psu = np.arange(300) % 6
    sheet = SHEET.assign(psu=psu, stratum=psu // 3, weight=(psu % 3 > 0) * 1)
    sheet.to_csv("weighted.csv", index=False)
    sheet.assign(answer=sheet.answer.where(sheet.weight > 0)).to_csv("silent.csv", index=False)
    flags = "--stratum stratum --cluster psu"
    expected = shares(command, f"weighted.csv {flags} --weight weight")
    pd.testing.assert_frame_equal(shares(command, f"silent.csv {flags}"), expected)
