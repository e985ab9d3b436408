import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cllbench import limits
from cllbench.cli import main
from cllbench.data.datasets.catalogue import load_dataset
from cllbench.data.tables.reader import read_table
from cllbench.errors import InputError

CLEAN = "size,weight,colour,kind\n1,0.5,red,cat\n2,,blue,dog\n3,-1.25,,café\n1200,4,red,dog\n"
FEATURES = [[1, 0.5, 0, 1], [2, np.nan, 1, 0], [3, -1.25, 0, 0], [1200, 4, 0, 1]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def load(tmp_path):
    def load(content, label="kind", name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset(str(tmp_path / name), label)

    return load


def assert_is_the_clean_table(data):
    np.testing.assert_array_equal(data.features, np.array(FEATURES, np.float32))
    assert data.classes == ("café", "cat", "dog")
    assert data.labels.tolist() == [1, 2, 0, 2]


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n,,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("kind", "KIND "),
    "title": "Pets of 2024\n\n" + CLEAN,
    "padded title": "Pets,,,\n,,,\n" + CLEAN,
    "title with the label's name": "kind\n" + CLEAN,
    "export details": "exported by,me\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "row numbers": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "missing as NA": CLEAN.replace("2,,", "2,NA,"),
    "exponent": CLEAN.replace("1200", "1.2E+3"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it_reads_as_the_clean_one(load, form):
    assert_is_the_clean_table(load(SAVED_AS[form]))


REFUSED = {
    "line 3: column 'size' holds 'two'": CLEAN.replace("\n2,", "\ntwo,"),
    "line 2: column 'weight' holds 'inf'": CLEAN.replace("0.5", "inf"),
    "holds '1e60', which is too large": CLEAN.replace("0.5", "1e60"),
    "holds '50%'": CLEAN.replace("0.5", "50%"),
    "holds '−0.5'": CLEAN.replace("0.5", "−0.5").replace("-1.25", "−1.25"),
    r"holds '\(0.5\)'": CLEAN.replace("0.5", "(0.5)").replace("-1.25", "(1.25)"),
    "line 5: .* the comma may mark thousands": CLEAN.replace("1200", '"1,200"'),
    "line 5: .* the point may mark thousands": EUROPEAN.replace("1200", "1.200"),
    "'1,200', where the comma": CLEAN.replace(",", ";").replace("1200", "1,200"),
    "mixes points and commas": EUROPEAN.replace("0,5", "0.5"),
    "line 6 starts with 'Total'": CLEAN + "Total,3.25,,\n",
    "line 3: 3 cells, but the header has 4": CLEAN.replace("2,,", "2,"),
    "line 3: 5 cells": CLEAN.replace("2,,", "2,,,"),
    "line 2: a quotation mark": CLEAN.replace("red", '"red', 1),
    "line 6 repeats the header": CLEAN + CLEAN,
    "2 columns are called 'size'": CLEAN.replace("weight", "size"),
    "column 2 holds values but has no heading": CLEAN.replace("weight", ""),
    "unknown column 'kind'. Did you mean 'kinds'": CLEAN.replace("kind", "kinds"),
    "no rows below its header": CLEAN.splitlines()[0],
    "is empty": "",
    "at least two classes": "size,kind\n1,cat\n2,cat\n",
    "no column of features": "id,kind\n1,cat\n2,dog\n",
    "not UTF-8 text": CLEAN.encode("cp1252"),
    "save it as CSV UTF-8": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_table_that_could_be_misread_is_refused_by_name(load, message):
    with pytest.raises(InputError, match=message):
        load(REFUSED[message])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x,y,kind\n1.200,1,a\n1,1,b\n", 1.2),
        ("x;y;kind\n1,200;1;a\n1;1;b\n", 1.2),
        ("x;y;kind\n1.200;0.5;a\n1;1;b\n", 1.2),
        ("x\ty\tkind\n1,200\t0,5\ta\n1\t1\tb\n", 1.2),
    ],
)
def test_three_decimals_are_read_where_the_table_shows_its_decimal_mark(load, text, value):
    assert load(text).features[0, 0] == np.float32(value)


def test_words_that_libraries_take_for_missing_are_classes(load):
    names = ["None", "NA", "null", "nan", "<b>", "=1+1", "a_$b^{", "猫", "Total", "Total"]
    data = load("kind,x\n" + "".join(f"{name},{i}\n" for i, name in enumerate(names)))
    assert [data.classes[label] for label in data.labels] == names


def test_numbers_sort_as_numbers_and_may_have_gaps(load):
    data = load("x,kind\n1,10\n2,9\n3,-1\n4,10.0\n5,other\n")
    assert data.classes == ("-1", "9", "10", "other")
    assert data.labels.tolist() == [2, 1, 0, 2, 3]


def test_bands_of_numbers_are_categories(load):
    assert load("age,kind\n18-24,a\n65+,b\n25-34,a\n").features.tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]


def test_what_is_left_out_or_kept_apart_is_said(load, capsys):
    rows = [f"{i},12:{max(i, 1):02},{i % 3},{['cat', 'Cat', 'dog', ''][i % 4]}\n" for i in range(40)]
    data = load("PassengerId,time,x,kind\n" + "".join(rows))
    assert data.features.shape == (30, 1)
    said = capsys.readouterr().err + " ".join(data.notes)
    for words in ("'PassengerId' names the rows", "'time' names the rows", "left out 10", "'Cat' and 'cat'"):
        assert words in said


def test_the_label_column_is_found_by_its_usual_name_or_asked_for(load):
    assert_is_the_clean_table(load(CLEAN.replace("kind", "Class"), label=None))
    with pytest.raises(InputError, match=r"--label\. Its columns: size, weight, colour, kind"):
        load(CLEAN, label=None)


def test_parquet_reads_as_the_same_table(load, tmp_path):
    load(CLEAN)
    frame = pd.read_csv(tmp_path / "table.csv").astype({"kind": "category"}).set_axis([7, 3, 9, 1])
    assert_is_the_clean_table(load(frame.to_parquet(), name="table.parquet"))
    with pytest.raises(InputError, match="not a readable Parquet file"):
        load(frame.to_parquet()[:-20], name="table.parquet")
    with pytest.raises(InputError, match="column 'size' holds list"):
        load(frame.assign(size=[[1]] * 4).to_parquet(), name="table.parquet")


def test_a_train_and_a_test_table_keep_their_split(tmp_path):
    (tmp_path / "train.csv").write_text("x,colour,label\n1,red,a\n2,blue,b\n")
    (tmp_path / "test.csv").write_text("label;colour;x\nb;Red;3\n")
    data = load_dataset(str(tmp_path))
    assert data.features.tolist() == [[1, 0, 1], [2, 1, 0], [3, 0, 1]]
    assert data.is_test.tolist() == [False, False, True]


@pytest.mark.parametrize("limit", ["TABLE_BYTES", "COLUMNS", "VALUES", "CATEGORIES", "CLASSES"])
def test_each_limit_is_enforced(load, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match=r"past the limit of 1\b"):
        load(CLEAN)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('ab ,;|"\t\n猫', max_size=5), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_cells_come_back_as_a_csv_writer_wrote_them(tmp_path_factory, cells, separator):
    path = tmp_path_factory.mktemp("round") / "table.csv"
    pd.DataFrame({"row": "r", "text": cells, "kind": "k"}).to_csv(path, sep=separator, index=False)
    assert read_table(path, ["kind"]).text("text").tolist() == [cell.strip() for cell in cells]


@pytest.mark.parametrize(
    ("content", "data", "label", "cause"),
    [
        (CLEAN, "absent.csv", "kind", "file not found: absent.csv"),
        (CLEAN, "table.csv", "knd", "Did you mean 'kind'?"),
        (CLEAN.replace("0.5", "\x1b[2J"), "table.csv", "kind", r"holds '\x1b[2J'"),
        (CLEAN, "digts", "kind", "Did you mean 'digits'?"),
    ],
)
def test_run_exits_2_with_one_line(tmp_path, monkeypatch, capsys, content, data, label, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.csv").write_text(content, encoding="utf-8")
    assert main(["run", "--data", data, "--label", label, "--out", "out"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
