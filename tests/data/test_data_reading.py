"""The flags that say how to read a table, its other formats, and what each kind of column becomes."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

from cllbench.data.datasets.catalogue import load_dataset
from cllbench.data.datasets.sources import DatasetSource
from cllbench.data.datasets.splits import Task
from cllbench.data.features.columns import fit_encoder
from cllbench.data.features.scaling import ScalingRule, fit_scaling, narrowed
from cllbench.data.tables.options import Reading
from cllbench.data.tables.table import Table
from cllbench.errors import InputError

ROWS = 40
NOISE = np.random.default_rng(0).normal(size=ROWS).round(2)
SORTED = pd.DataFrame({"x": NOISE, "label": np.arange(ROWS) // 20})
PETS = pd.DataFrame(
    {"age": [7, 77, 3], "sleep": [8.5, 77, -9], "town": ["Zürich", "Bern", "Bern"], "label": [*"aba"]}
)


@pytest.fixture
def load(tmp_path):
    def load(content, name="table.csv", **flags):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset(str(tmp_path / name), None, Reading.of(flags))

    return load


def test_ignore_and_categorical_decide_a_column(load):
    data = load(PETS.rename(columns={"sleep": "a, b"}), ignore='"A, b",town', categorical="age")
    assert data.features.tolist() == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("missing", "age", "said"),
    [("77,-9", np.nan, "1 of 'age', 2 of 'sleep'"), ("sleep=77,-9", 77, ": 2 of 'sleep'")],
)
def test_missing_empties_its_values_in_every_column_or_in_one(load, missing, age, said):
    data = load(PETS, missing=missing)
    np.testing.assert_array_equal(data.features[:, :2], [[7, 8.5], [age, np.nan], [3, np.nan]])
    assert data.notes[-1].endswith(said)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_an_encoding_is_asked_for_and_then_used(load, encoding):
    content = PETS.to_csv(index=False).encode(encoding)
    with pytest.raises(InputError, match="--encoding cp1252"):
        load(content)
    assert load(content, encoding=encoding).encoder == load(PETS).encoder


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, r"--missing 5\+, .*--categorical 'no of pets', .*--ignore 'no of pets'"),
        ({"ignore": "no of pet"}, "Did you mean 'no of pets'"),
        ({"ignore": "no of pets", "text": "no of pets"}, "both --ignore and --text"),
        ({"text": "label"}, "'label' .* cannot be a feature"),
        ({"encoding": "hex"}, "--encoding: 'hex' is not a text encoding"),
        ({"image_size": 8}, "has none"),
        ({"image_size": 10**6}, "--image-size"),
        ({"encoder": "some/model"}, "no pictures and no --text column"),
    ],
)
def test_a_refusal_names_the_flag(load, flags, message):
    with pytest.raises(InputError, match=message):
        load("no of pets,label\n1,a\n2,b\n5+,a\n", **flags)


def test_a_workbook_reads_as_its_csv(load, capsys):
    book = Workbook()
    for row in (["Pets"], [], list(PETS), *PETS.to_numpy().tolist()):
        book.active.append([None, *row])
    book.create_sheet("About", 0).append(["Made by me"])
    book.save(file := io.BytesIO())
    assert DatasetSource(load(file.getvalue(), "table.xlsx")).digest == DatasetSource(load(PETS)).digest
    assert "of its 2 sheets, only 'Sheet' is read" in capsys.readouterr().err
    for row in (["x", "y", "label"], ["1.300", "1,5", "a"], [900, 2, "b"]):
        book["About"].append(row)
    book.save(file := io.BytesIO())
    with pytest.raises(InputError, match="the point may mark thousands"):
        load(file.getvalue(), "table.xlsx")


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_spss_and_stata_files_read_as_their_labels(load, tmp_path, monkeypatch, suffix):
    write = getattr(pytest.importorskip("pyreadstat"), f"write_{suffix}")
    labels = {"town": {1: "Zürich", 2: "Bern"}}
    write(PETS.assign(town=[1, 2, 2]), tmp_path / f"t.{suffix}", variable_value_labels=labels)
    assert DatasetSource(load(None, f"t.{suffix}")).digest == DatasetSource(load(PETS)).digest
    with pytest.raises(InputError, match=f"not a readable .{suffix} file"):
        load(b"not such a file", f"t.{suffix}")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"pip install 'cllbench\[stats\]'"):
        load(None, f"t.{suffix}")


NUMBERED = {
    "index": SORTED.reset_index(),
    "Unnamed: 0.1": SORTED.assign(**{"Unnamed: 0.1": range(ROWS)}),
    "Case no.": SORTED.assign(**{"Case no.": np.arange(ROWS) * 7 + 1000}),
    "X": SORTED.set_axis(range(1, ROWS + 1)).reset_index(names="X").iloc[::-1],
    "voucher": SORTED.assign(voucher=[f"{'QX ' * (i % 4 == 0)}{1000 + i}" for i in range(ROWS)]),
}


@pytest.mark.parametrize("heading", NUMBERED)
def test_row_numbers_and_codes_are_left_out_by_name(load, heading):
    data = load(NUMBERED[heading])
    assert data.encoder.names == ["x"]
    assert f"column {heading!r} names the rows" in data.notes[-1]


def test_a_parquet_index_is_no_feature_but_a_measurement_called_index_is(load):
    assert load(SORTED.set_axis(pd.Index(NOISE, name="subject")).to_parquet(), "t.parquet").encoder.names == [
        "x"
    ]
    assert load(SORTED.assign(index=NOISE)).encoder.names == ["x", "index"]


def test_the_summary_says_what_was_read_and_warns(load, capsys):
    DatasetSource(
        load(SORTED.assign(visit=range(500, 540), sex=[*"mf"] * 20, id=NOISE), ignore="x")
    ).describe(["1"])
    assert capsys.readouterr().err.splitlines() == [
        "table: 40 rows, 2 classes, 3 features; sensitive: '1' (20 rows)",
        "  read as numbers: 'visit'",
        "  read as categories: 'sex'",
        "  left out by --ignore: 'x'",
        "  column 'id' names the rows, so it is not a feature",
        "warning: table: column 'visit' looks like row numbers, which give the class away in a sorted table; "
        "if so, --ignore visit",
    ]
    DatasetSource(load(SORTED.assign(x=1).iloc[:23])).describe(["1"])
    said = capsys.readouterr().err
    assert "too few rows to learn: '1' (3 rows)" in said and "every feature is constant" in said


def test_free_text_is_named_as_such_but_stock_answers_are_categories(load):
    remarks = [f"Call me on 555-01{i}" if i % 8 == 0 else "" for i in range(ROWS)]
    agreement = ["Neither agree nor disagree", "I do not know"] * 20
    data = load(SORTED.assign(q1=agreement, q2=remarks, comments=["I take a pill", ""] * 20))
    assert data.encoder.names == ["x", "q1"]
    assert sum("is free text" in note and "--text" in note for note in data.notes) == 2


def test_a_category_of_one_row_is_not_named_for_a_model(load):
    encoder = load(SORTED.assign(drug=["none"] * 39 + ["sertraline"])).encoder
    assert encoder.features[1].categories == ("none", "")


def test_dates_that_repeat_are_one_number(load):
    data = load(SORTED.assign(day=["1970-01-03", "1970-01-01 12:00", "NA", "2024-01-01"] * 10))
    np.testing.assert_array_equal(data.features[:4, 1], [2, 0.5, np.nan, 19723])
    assert "holds dates" in load(SORTED.assign(day=["01/02/2024", "3 Feb 2024"] * 20)).notes[-1]


def test_rare_categories_are_not_blown_up_and_only_their_cells_get_new_keys(load):
    plain, towns = (
        DatasetSource(load(SORTED)),
        DatasetSource(load(SORTED.assign(town=[f"t{i % 13}" for i in range(ROWS)]))),
    )
    features = towns.split(Task(1, "1"), 25, 0).training.features
    assert features[:, 0].std() == pytest.approx(1)
    assert np.ptp(features[:, 1:], axis=0).max() == pytest.approx(1)
    assert plain.digest == plain.population_digest and towns.digest != towns.population_digest


def test_only_in_a_sparse_matrix_are_rare_values_scaled_by_their_largest():
    counts = np.diag(np.arange(2.0, 22))
    scaled = fit_scaling(counts).apply(counts)
    assert np.ptp(scaled, axis=0) == pytest.approx(np.ones(20))
    assert ScalingRule.of(np.column_stack([counts[:, 0], NOISE[:20]])).sparse.size == 0


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.npz"])
def test_a_large_offset_costs_no_precision(load, tmp_path, name):
    frame = SORTED.assign(x=1_700_000_000 + np.arange(ROWS) % 7)
    frame.to_parquet(tmp_path / "t.parquet")
    np.savez(tmp_path / "t.npz", x=frame[["x"]], y=frame["label"])
    training = (
        DatasetSource(load(frame if name == "t.csv" else None, name)).split(Task(1, "1"), 25, 0).training
    )
    seconds = training.rows % 7
    assert training.features[:, 0] == pytest.approx((seconds - seconds.mean()) / seconds.std(), abs=1e-6)


def test_what_float32_holds_well_stays_float32():
    assert narrowed(np.column_stack([NOISE, np.full(ROWS, 0.1), 1.7e9 + 1e8 * NOISE])).dtype == np.float32


def test_labels_that_programs_write_for_numbers(load, capsys):
    data = load("x,label\n1,1.0e+01\n2,nan\n3,9.000000000000000000e+00\n4,10\n5,NA\n")
    assert (data.classes, data.labels.tolist()) == (("9", "10"), [1, 0, 1])
    assert "left out 2 rows with 'nan' or 'NA'" in capsys.readouterr().err
    assert load("x,label\n1,1E1\n2,1A1\n").classes == ("1A1", "1E1")


def test_parts_must_share_classes_and_validation_rows_join_training(load, tmp_path, capsys):
    (tmp_path / "d").mkdir()
    for part, rows in (
        ("train", "1,a\n2,b\n"),
        ("val", "3,a\n"),
        ("test", "4,a.\n5,b.\n"),
        ("more", "6,a\n"),
    ):
        (tmp_path / "d" / f"{part}.csv").write_text("x,label\n" + rows)
    with pytest.raises(InputError, match="share no class"):
        load(None, "d")
    (tmp_path / "d" / "test.csv").write_text("x,label\n4,a\n5,c\n")
    assert load(None, "d").is_test.tolist() == [False, False, False, True, True]
    said = capsys.readouterr().err
    assert "cannot be learned: 'c'" in said and "left out 'more.csv'" in said


def test_an_npz_keeps_its_validation_arrays_and_names_the_rest(load, tmp_path, capsys):
    parts = {"train": [1, 2], "val": [3], "test": [4]}
    arrays = {f"{part}_images": np.c_[x] for part, x in parts.items()}
    np.savez(tmp_path / "t.npz", **arrays, **{f"{p}_labels": np.c_[x] % 2 for p, x in parts.items()}, age=[1])
    data = load(None, "t.npz")
    assert (data.features.ravel().tolist(), data.is_test.tolist()) == ([1, 2, 3, 4], [False] * 3 + [True])
    assert "left out the arrays 'age'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        ([True, False], [1, 0]),
        ([1, 0], [True, False]),
        ([1.0, 0.0], ["TRUE", "false"]),
        (pd.Categorical([10, 2]), [10.0, 2.0]),
        (pd.Categorical([10.0, 2.0]), [10, 2]),
        (pd.Categorical(["02134", "10001"]), [2134, 10001]),
        (pd.to_datetime(["2024-01-02", "2023-05-06"]), ["2024-01-02", "2023-05-06"]),
    ],
)
def test_a_column_of_another_type_is_read_as_it_was_fitted(fitted, later):
    first, second = (Table(pd.DataFrame({"a": values}), "X") for values in (fitted, later))
    encoder = fit_encoder(first, ["a"], pytest.fail)
    assert encoder.encode(second, pytest.fail).tolist() == encoder.encode(first, pytest.fail).tolist()
