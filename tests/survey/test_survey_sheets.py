"""Sheets as they come back from spreadsheets, and the checks of how the survey was run."""

import numpy as np
import pandas as pd
import pytest
from survey_samples import LABELS, NAMES, filled_sheet

from cllbench import ConcealedLabels, Survey, conceal, shares
from cllbench.errors import InputError
from cllbench.fields import from_flags
from cllbench.survey.assumptions import tested_assumptions as assumptions
from cllbench.survey.classes import Classes
from cllbench.survey.features import feature_headings
from cllbench.survey.options import SurveyOptions
from cllbench.survey.sheets import read_sheet

SHEET, TRUTH = filled_sheet(60)
EXPECTED = conceal(TRUTH, K=3, L=2, seed=0)


@pytest.fixture
def read(tmp_path):
    def read(content, **layout):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / "sheet.csv").write_bytes(text.encode())
        notes = []
        layout = from_flags(SurveyOptions, {"classes": LABELS} | layout)
        return read_sheet(tmp_path / "sheet.csv", layout, notes.append), notes

    return read


def with_cell(row, column, value):
    changed = SHEET.copy()
    changed.loc[row, column] = value
    return changed


def in_one_column(mark):
    return SHEET.assign(shown=SHEET.shown_2 + mark + SHEET.shown_1).drop(columns=["shown_1", "shown_2"])


RETURNED_AS = {
    "clean": SHEET,
    "capitals": SHEET.assign(answer=SHEET.answer.str.upper(), shown_1=SHEET.shown_1.str.title()),
    "spaces": SHEET.assign(answer=" " + SHEET.answer.str.replace(" ", "\u00a0 ") + " "),
    "full stops": SHEET.assign(answer=SHEET.answer + "."),
    "decomposed accents": SHEET.assign(answer=SHEET.answer.str.normalize("NFD")),
    "None": SHEET.replace("none", "None"),
    "None of these": SHEET.replace("none", "None of these"),
    "none of the above": SHEET.replace("none", "none of the above"),
    "headings": SHEET.rename(columns={"answer": " Answer", "shown_1": "Shown 1", "shown_2": "SHOWN2"}),
    "one column, commas": in_one_column(", "),
    "one column, bars": in_one_column("|"),
    "European Excel": "\ufeffSurvey\r\n\r\n"
    + SHEET.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
}


@pytest.mark.parametrize("form", RETURNED_AS)
def test_a_sheet_reads_the_same_however_it_was_typed(read, form):
    sheet, notes = read(RETURNED_AS[form])
    np.testing.assert_array_equal(sheet.labels.answers, EXPECTED.answers)
    np.testing.assert_array_equal(sheet.labels.shown, EXPECTED.shown)
    assert (sheet.ids, sheet.others, notes) == (["id"], ["sleep", "pain", "region"], [])


def test_numbered_classes_survive_a_spreadsheet(read):
    sheet, _ = read("shown_1,answer\n01,1.0\n2,none\n10,10\n", classes=None)
    assert sheet.labels.K == 3
    assert [sheet.classes.code(name) for name in ("1", "2", "10")] == [0, 1, 2]
    assert sheet.labels.answers.tolist() == [0, 3, 2]


def test_an_empty_answer_is_counted_and_left_out(read):
    sheet, notes = read(with_cell([3, 10, 11, 12], "answer", ["", "  ", "NA", "-99"]), missing="-99")
    np.testing.assert_array_equal(sheet.labels.answers, np.delete(EXPECTED.answers, [3, 10, 11, 12]))
    assert notes[0].startswith("non-response: 4 of 60 rows")


@pytest.mark.parametrize(
    ("content", "layout", "message"),
    [
        (with_cell(3, "answer", "astma"), {}, "line 5: unknown answer 'astma'. Did you mean 'asthma'"),
        (with_cell(3, "answer", "N/A"), {}, "line 5: unknown answer 'N/A'.*--none.*--missing"),
        (SHEET.replace("asthma", "NA"), {"classes": None}, "shown and answered as a label is"),
        (SHEET, {"none": "asthma"}, "shown to only some rows"),
        (SHEET, {"none": "gout", "sensitive": "gout"}, "also the name of a class"),
        (with_cell(3, "answer", "gout"), {"sensitive": "gout"}, "line 5: the answer 'gout' is the sensitive"),
        (
            with_cell(3, ["shown_1", "shown_2", "answer"], LABELS),
            {},
            "line 5: the answer 'Migräne' was not shown",
        ),
        (with_cell(3, "shown_1", "gout"), {}, "line 5: unknown shown label 'gout'"),
        (SHEET.replace("asthma", "None"), {"classes": None}, "the class 'None' cannot be told from"),
        (SHEET.drop(columns="answer"), {}, "unknown column 'answer'"),
        (SHEET.assign(answer=""), {}, "every answer is empty"),
        (SHEET[["sleep", "answer"]], {}, "give their number with --L"),
        (SHEET[["sleep", "answer"]], {"classes": None}, "no column 'shown'"),
        (SHEET, {"K": 4}, "--K is 4, but --classes names 3"),
    ],
)
def test_a_fault_is_named_with_its_line(read, content, layout, message):
    with pytest.raises(InputError, match=message):
        read(content, **layout)


@pytest.mark.parametrize("heading", ["ID", "respondent", "Participant no", "user_id", "Nr"])
def test_an_id_is_never_a_feature(read, heading):
    sheet, _ = read(SHEET.rename(columns={"id": heading}))
    assert (sheet.ids, sheet.others) == ([heading], ["sleep", "pain", "region"])


def test_other_headings_can_be_named(read):
    renamed = SHEET.rename(
        columns={"answer": "reply", "shown_1": "card 1", "shown_2": "card 2", "id": "code"}
    )
    sheet, _ = read(renamed.iloc[:, ::-1], answer="Reply", shown="card", id="code")
    assert (sheet.labels.L, sheet.others) == (2, ["region", "pain", "sleep"])


def test_sets_of_unequal_size_and_repeated_ids_are_named(read):
    changed = with_cell(3, ["shown_2", "answer"], ["NA", "none"]).replace({"id": {9: 8}})
    changed.loc[20, ["shown_1", "shown_2", "answer"]] = ["", "", "none"]
    sheet, notes = read(changed, classes=None)
    assert (len(sheet.labels), sheet.labels.L) == (59, pytest.approx(117 / 59))
    assert "1 of 60 rows were shown no label" in notes[0] and "line 22" in notes[0]
    assert "unequal size, from 1 to 2" in notes[1]
    with pytest.warns(UserWarning) as caught:
        Survey(changed, guide=False).shares()
    assert "row 8 repeats an id" in str(caught[-1].message)


@pytest.mark.parametrize("sets", [{"L": [1, 3]}, {"L": 1, "chances": [0.1, 0.3, 0.6]}], ids=str)
def test_the_design_is_read_from_the_sheet(read, sets):
    labels = conceal(np.arange(8000) % 4, K=3, seed=0, **sets)
    shown = ["|".join(NAMES[:3][row]) for row in labels.shown]
    sheet, notes = read(pd.DataFrame({"shown": shown, "answer": np.array([*LABELS, "none"])[labels.answers]}))
    found = shares(sheet.labels)
    assert len(sheet.labels) == 8000 and ((found.lower < 0.25) & (found.upper > 0.25)).all()
    assert len(notes) == 1 and ("approximate" in notes[0]) == ("chances" in sets)


def qualtrics():
    options = SHEET.shown_2 + "|None of these|" + SHEET.shown_1
    body = {"StartDate": "2024-03-01 09:00:00", "Status": "IP Address", "IPAddress": "192.0.2.1"}
    body |= {
        "ResponseId": "R_" + SHEET.id.astype(str),
        "Q1": SHEET.sleep,
        "Q5": SHEET.answer,
        "Q5_DO": options,
    }
    frame = pd.DataFrame(body)
    texts = [
        "Start Date",
        "Response Type",
        "IP Address",
        "Response ID",
        "Sleep?",
        "Why?",
        "Why? - Display Order",
    ]
    above = pd.DataFrame([texts, [f'{{"ImportId":"{name}"}}' for name in frame]], columns=frame.columns)
    return pd.concat([above, frame[:1].assign(Status="Survey Preview"), frame])


CODES = dict(zip([*LABELS, "none"], "1234", strict=True))
CODED = SHEET.replace(CODES)
EXPORTS = {
    "Qualtrics": (qualtrics(), {"answer": "Q5"}, ["Q1"]),
    "Qualtrics, two headings": (qualtrics().iloc[np.r_[0, 2:63]], {"answer": "Q5"}, ["Q1"]),
    "Google Forms": (
        in_one_column(";")
        .drop(columns=["id", "region"])
        .assign(Timestamp="2024/03/01", Username="a@example.org"),
        {},
        ["sleep", "pain"],
    ),
    "REDCap": (
        CODED.rename(columns={"id": "record_id"}).assign(redcap_event_name="one", form_complete=2),
        {"classes": None, "none": "4"},
        ["sleep", "pain", "region"],
    ),
    "codes for missing values that are also none, or a stated label": (
        CODED.replace({"answer": {"4": "99"}}),
        {"classes": "1,2,3", "none": "99", "missing": "3,99"},
        ["sleep", "pain", "region"],
    ),
    "no platform's": (SHEET.rename(columns={"region": "Status"}), {}, ["sleep", "pain", "Status"]),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_read_as_it_comes(read, name):
    content, layout, features = EXPORTS[name]
    sheet, notes = read(content, **layout)
    np.testing.assert_array_equal(sheet.labels.answers, EXPECTED.answers)
    np.testing.assert_array_equal(sheet.labels.shown, EXPECTED.shown)
    assert (feature_headings(sheet), notes) == (features, [])


def warnings_for(shown, y):
    K = shown.shape[1]
    answers = np.where(np.pad(shown, ((0, 0), (0, 1)))[np.arange(len(y)), y], y, K)
    labels = ConcealedLabels(answers, K=K, L=int(shown[0].sum()), shown=shown)
    return " ".join(filter(None, assumptions(labels, Classes.numbered(K)).values()))


def test_each_broken_assumption_is_named():
    random = np.random.default_rng(0)
    y, labels = random.integers(5, size=2000), np.eye(4, dtype=bool)
    favoured = labels[random.choice(4, 2000, p=[0.2, 0.2, 0.4, 0.2])]
    assert "not uniform: '2' was shown" in warnings_for(favoured, y)
    halves = np.array([[1, 1, 0, 0], [0, 0, 1, 1]], bool)[random.integers(2, size=2000)]
    assert "were shown together" in warnings_for(halves, y)
    own_class = labels[np.where(y < 4, y, random.integers(4, size=2000))]
    assert warnings_for(own_class, y).startswith("more answers than L/K allows")
    assert "no row answers '1'" in warnings_for(labels[random.integers(4, size=2000)], np.where(y == 1, 0, y))


def test_a_survey_that_was_run_correctly_is_rarely_warned_about():
    # With no sensitive row the answer rate sits at its limit. At most 0.002 of surveys should be flagged.
    y = np.arange(400) % 5
    assert sum(bool(warnings_for(conceal(y, K=5, L=2, seed=seed).shown, y)) for seed in range(500)) <= 5
