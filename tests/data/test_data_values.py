"""What a cell means: the same in every format, and at every entry point."""

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook
from sklearn.datasets import load_digits

import cllbench
from cllbench.cli import main
from cllbench.data.datasets.catalogue import load_dataset
from cllbench.data.datasets.sources import open_source
from cllbench.data.datasets.splits import Task
from cllbench.data.tables.numbers import read_numbers
from cllbench.data.tables.options import Reading
from cllbench.data.tables.reader import read_table
from cllbench.data.tables.values import Names, spellings
from cllbench.errors import InputError
from cllbench.messages import warn
from cllbench.survey.features import encoded, feature_headings
from cllbench.survey.options import SurveyOptions
from cllbench.survey.sheets import read_sheet

WORDS = [
    "NA",
    "None",
    "null",
    "ID",
    "label",
    "answer",
    "class",
    '"so',
    'a "b"',
    "x,y",
    "p;q",
    "é",
    "猫",
    "Total",
]
BANDS = ["100", "1,000", "10,000", "100,000", "2,0", "2", "007", "7", "1.10", "1.1"]
NUMBERS = [0.0, -1.0, 0.125, 1.234, 1e-7, 123456.5, 2.5, np.nan]
ROWS = 60


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def save(frame, path):
    if path.suffix in (".sav", ".dta"):
        getattr(pytest.importorskip("pyreadstat"), f"write_{path.suffix[1:]}")(frame, path)
    elif path.suffix == ".xlsx":
        frame.to_excel(path, index=False)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        separator, decimal = {".csv": ",.", ".tsv": "\t.", ".txt": ";,"}[path.suffix]
        frame.to_csv(path, index=False, sep=separator, decimal=decimal)
    return path


def awkward(seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "word": random.choice([*random.choice(WORDS, 5), "plain", ""], ROWS),
            "band": random.choice([*random.choice(BANDS, 5), "2"], ROWS),
            "amount": np.append(random.choice(NUMBERS, ROWS - 1), 0.5),
            "count": random.integers(0, 2000, ROWS),
        }
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt", "xlsx", "parquet", "sav", "dta"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_awkward_values_come_back_and_give_one_set_of_features_everywhere(folder, seed, suffix):
    frame, reading = awkward(seed), Reading(categorical="band")
    labelled = save(frame.assign(label=["a", "b"] * (ROWS // 2)), folder / f"labelled.{suffix}")
    table = read_table(labelled, ["label"])
    for heading in ("word", "band"):
        assert table.names(heading).tolist() == frame[heading].tolist()
    for heading in ("amount", "count"):
        np.testing.assert_array_equal(read_numbers(table, heading), frame[heading])

    one_hot = [pd.get_dummies(frame[h].replace("", None)).sort_index(axis=1) for h in ("word", "band")]
    one_hot[0] *= one_hot[0].sum() > 1  # the category of a single row is not kept
    expected = pd.concat([*one_hot, frame[["amount", "count"]]], axis=1).to_numpy(float)
    of_run = load_dataset(str(labelled), None, reading).features
    answers = np.random.default_rng(seed).choice(["a", "none"], ROWS)
    path = save(frame.assign(shown="a", answer=answers), folder / f"sheet.{suffix}")
    sheet = read_sheet(path, SurveyOptions(**dict(reading)), lambda note: None)
    of_fit = encoded(sheet, feature_headings(sheet), np.arange(ROWS), warn)[1]
    model = cllbench.ConcealedLabelClassifier(["a"], 1, categorical="band", method="cl", epochs=1)
    of_classifier = model.fit(frame, answers)._features(frame, reset=False)[0]
    for features in (of_run, of_fit, of_classifier):
        np.testing.assert_allclose(features, expected, rtol=1e-6)


def test_run_and_the_classifier_scale_a_table_of_pixels_by_one_number(folder):
    frame = load_digits(as_frame=True).frame
    source = open_source(str(save(frame, folder / "pixels.csv")))
    labels = cllbench.conceal(frame.target.to_numpy(), K=9, L=3, seed=0)
    model = cllbench.ConcealedLabelClassifier(9, 3, method="cl", epochs=1).fit(frame.iloc[:, :64], labels)
    of_run = source.split(Task(9, "9"), 1000, 0).training.scaling.multiplier
    np.testing.assert_allclose(of_run, 1 / np.sqrt(frame.iloc[:, :64].var().mean()), rtol=0.02)
    np.testing.assert_allclose(model._predictor.scaling.multiplier, of_run, rtol=0.02)
    assert source.digest != source.population_digest


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        ("100 1,000 10,000 100,000", "100 1,000 10,000 100,000"),
        ("100 1.000 100.000", "100 1.000 100.000"),
        ("0.000 1.000 2.000", "0 1 2"),
        ("1,0 2,0 2,5", "1 2 2,5"),
        ("2 2,0 1,2", "2 2,0 1,2"),
        ("10 10.0 1.0e+01 1E1 010", "10 10 10 1E1 010"),
    ],
)
def test_a_name_loses_only_what_a_program_added(cells, names):
    spelt = spellings(cells.split())
    assert [spelt[cell] for cell in cells.split()] == names.split()


def test_a_typed_name_finds_one_class_or_none():
    known = Names(["cat", "Cat", "dog", "2", "100", "100,000", "3.000"])
    typed = ["Cat", "CAT", " Dog. ", "2.0", "02", "100,000", "2,000", "3"]
    assert list(map(known.find, typed)) == [1, None, 2, 3, 3, 5, None, 6]


@pytest.mark.parametrize(("typed", "name"), [("2.0", "2"), ("1,000", "1,000")])
def test_run_and_conceal_find_the_same_sensitive_class(folder, capsys, typed, name):
    save(pd.DataFrame({"x": np.arange(ROWS) % 7, "label": ["2", "1,000", "1"] * 20}), folder / "t.csv")
    assert main(["run", "--data", "t.csv", "--sensitive", typed, "--method", "cl", "--dry-run"]) == 0
    assert main(["conceal", "t.csv", "--sensitive", typed]) == 0
    said = capsys.readouterr().err
    assert f"sensitive: {name!r}" in said and f"--sensitive {name}\n" in said


@pytest.mark.parametrize("word", ["ID", "label"])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_row_of_data_is_never_the_header(folder, word, suffix):
    frame = pd.DataFrame({"name": [f"p{i}" for i in range(10)], "state": ["WA"] * 4 + [word] + ["OR"] * 5})
    table = read_table(save(frame, folder / f"t.{suffix}"), [word])
    assert table.frame.to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("title", ["Pets", "Pets,2024,", "made by,me,today"])
def test_what_stands_above_the_header_is_named(folder, capsys, title):
    (folder / "t.csv").write_text(f"{title}\nx,y,label\n1,2,a\n3,4,b\n")
    assert read_table(folder / "t.csv", ["label"]).headings == ["x", "y", "label"]
    assert f"skipped 1 row above the header, starting with '{title.split(',')[0]}'" in capsys.readouterr().err


@pytest.mark.parametrize(("header", "end"), [("name,age,", ",x"), ("name,age,,", ",x,y"), ("name,age", ",")])
def test_a_header_that_is_narrower_than_its_rows_is_still_the_header(folder, header, end):
    (folder / "t.csv").write_text(header + "".join(f"\np{age},{age}{end}" for age in range(5)))
    assert read_table(folder / "t.csv", ["id"]).text("age").tolist() == [*"01234"]


def test_a_full_width_title_above_words_gives_way_to_the_labels_heading(folder):
    (folder / "t.csv").write_text("Var1,Var2\ncolour,label\nred,a\nblue,b\n")
    assert read_table(folder / "t.csv", ["label"]).headings == ["colour", "label"]


@pytest.mark.parametrize("header", ["text\tlabel", "Reviews\ntext\tlabel", "text\tlabel\t"])
def test_tab_separated_text_need_not_be_quoted(folder, header):
    texts = ['"Great', "plain", 'so it ends"', '"A" is fine', 'a 5" nail'] * 3
    (folder / "t.tsv").write_text(header + "".join(f"\n{text}\ta" for text in texts) + '\n"end\ta\t')
    assert read_table(folder / "t.tsv", ["label"]).text("text").tolist() == [*texts, '"end']


def test_merged_cells_hold_their_value_but_a_merged_title_stays_a_title(folder):
    book = Workbook()
    for row in (["Pets"], ["town", "x", "y"], ["Bern", 1, 2], [None, 3], [None, 5, 6], ["Chur", 7, 8]):
        book.active.append(row)
    for cells in ("A1:C1", "A3:A5", "B4:C4"):
        book.active.merge_cells(cells)
    book.save(folder / "t.xlsx")
    found = read_table(folder / "t.xlsx").frame.to_dict("list")
    assert found == {"town": ["Bern"] * 3 + ["Chur"], "x": [*"1357"], "y": [*"2368"]}


@pytest.mark.parametrize(
    ("header", "cause", "ignored"),
    [("x,y,y,label", "2 columns are called 'y'", "y"), ("x,y,,label", "no heading", "y,column 3")],
)
def test_an_unreadable_column_can_be_left_out(folder, header, cause, ignored):
    (folder / "t.csv").write_text(f"{header}\n1,2,3,a\n4,5,6,b\n")
    with pytest.raises(InputError, match=f"{cause}.*--ignore"):
        load_dataset("t.csv")
    assert load_dataset("t.csv", None, Reading(ignore=ignored)).features.tolist() == [[1], [4]]


@pytest.mark.parametrize(
    "heading", ["timestamp", "treatment_complete", "Status", "respondent", "message_rating"]
)
def test_a_heading_alone_drops_no_column(folder, heading):
    values = ["Agree", "Disagree", "Neither agree nor disagree"] if "rating" in heading else [0, 1, 1]
    frame = pd.DataFrame({"record_id": range(ROWS), heading: values * 20, "label": ["a", "b"] * 30})
    assert load_dataset(str(save(frame, folder / "t.csv"))).encoder.names == [heading]


@pytest.mark.parametrize(("decimals", "copies", "warns"), [(3, 3, True), (3, 1, False), (0, 3, False)])
def test_copies_of_rows_are_pointed_out_unless_chance_explains_them(folder, capsys, decimals, copies, warns):
    frame = pd.DataFrame(np.random.default_rng(0).random((100, 3)).round(decimals), columns=[*"xyz"])
    save(pd.concat([frame.assign(label=["a", "b"] * 50)] * copies), folder / "t.csv")
    open_source("t.csv").describe(["b"])
    assert ("200 of 300 rows repeat" in capsys.readouterr().err) == warns
