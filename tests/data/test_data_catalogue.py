"""Named data sets. scikit-learn's real client runs, but against an OpenML that lives in this process."""

import hashlib
import io
import json
import re
from dataclasses import replace
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest

from cllbench.data.datasets.catalogue import CATALOGUE, load_dataset
from cllbench.data.datasets.sources import DatasetSource
from cllbench.data.datasets.splits import Task
from cllbench.errors import InputError


class Reply(io.BytesIO):
    def info(self):
        return {}


class StandIn:
    def __init__(self):
        self.replies, self.requests = {}, []

    def publish(self, number, features, labels):
        names, classes = [f"f{j}" for j in range(features.shape[1])], sorted(set(map(str, labels)))
        lines = ["@relation made-up", *(f"@attribute {name} numeric" for name in names)]
        lines += ["@attribute class {" + ",".join(classes) + "}", "@data"]
        arff = (
            "\n".join(lines)
            + "\n"
            + pd.DataFrame(features).assign(y=labels).to_csv(header=False, index=False)
        )
        columns = [
            {
                "index": str(index),
                "name": name,
                "data_type": "nominal" if name == "class" else "numeric",
                "is_target": str(name == "class").lower(),
                "is_ignore": "false",
                "is_row_identifier": "false",
                "number_of_missing_values": "0",
            }
            for index, name in enumerate([*names, "class"])
        ]
        description = {
            "id": str(number),
            "name": "made-up",
            "version": "1",
            "status": "active",
            "format": "ARFF",
            "description": "",
            "url": f"https://openml.invalid/download/{number}",
            "md5_checksum": hashlib.md5(arff.encode()).hexdigest(),
        }
        qualities = [{"name": "NumberOfInstances", "value": str(len(labels))}]
        self.replies = {
            f"data/{number}": json.dumps({"data_set_description": description}),
            f"features/{number}": json.dumps({"data_features": {"feature": columns}}),
            f"qualities/{number}": json.dumps({"data_qualities": {"quality": qualities}}),
            f"download/{number}": arff,
        }

    def urlopen(self, request):
        self.requests.append(re.search(r"\w+/\d+$", request.full_url)[0])
        if self.requests[-1] not in self.replies:
            raise URLError("no route to host")
        return Reply(self.replies[self.requests[-1]].encode())


@pytest.fixture(autouse=True)
def openml(tmp_path, monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr("sklearn.datasets._openml.urlopen", stand_in.urlopen)
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "cache"))
    monkeypatch.delenv("CLLBENCH_DATA", raising=False)
    return stand_in


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def use():
        (tmp_path / "local").mkdir()
        monkeypatch.setenv("CLLBENCH_DATA", str(tmp_path / "local"))
        return tmp_path / "local"

    return use


def made_up_pendigits():
    """The real set's shape, with the official test split's class counts in the last rows."""
    labels = np.append(np.arange(7494) % 10, np.repeat(range(10), CATALOGUE["pendigits"].test_counts))
    return np.random.default_rng(0).integers(0, 101, (10_992, 16)), labels


@pytest.mark.parametrize(
    ("name", "number", "width", "image_shape", "test_rows"),
    [
        ("mnist", 554, 784, (1, 28, 28), 10),
        ("fashion-mnist", 40996, 784, (1, 28, 28), 10),
        ("kuzushiji-mnist", 41982, 784, (1, 28, 28), 10),
        ("cifar-10", 40927, 3072, (3, 32, 32), 10),
        ("letter", 6, 16, None, 0),
        ("pendigits", 32, 16, None, 10),
    ],
)
def test_each_name_is_downloaded_once(openml, monkeypatch, name, number, width, image_shape, test_rows):
    entry = CATALOGUE[name]
    monkeypatch.setitem(CATALOGUE, name, replace(entry, rows=30, test_counts=(1,) * len(entry.test_counts)))
    features, labels = np.random.default_rng(0).integers(0, 256, (30, width)), np.arange(30) % 10
    openml.publish(number, features, labels)
    data = load_dataset(name)
    np.testing.assert_array_equal(data.features, features)
    np.testing.assert_array_equal(data.labels, labels)
    assert data.image_shape == image_shape
    assert data.is_test.tolist() == [False] * 20 + [True] * 10 if test_rows else data.is_test is None
    if image_shape is None:
        asked = len(openml.requests)
        np.testing.assert_array_equal(load_dataset(name.upper()).features, features)
        assert len(openml.requests) == asked


def test_classes_may_be_quoted_words(openml):
    openml.publish(6, np.ones((4, 16), int), ["'A'", "B", "'A'", "C"])
    assert load_dataset("letter").classes == ("A", "B", "C")


def test_a_local_copy_gets_the_same_split_with_no_download(openml, folder, capsys):
    features, labels = made_up_pendigits()
    openml.publish(32, features, labels)
    downloaded, asked = DatasetSource(load_dataset("pendigits")), len(openml.requests)
    pd.DataFrame(features).add_prefix("x").assign(digit=labels).to_csv(
        folder() / "PenDigits.csv", index=False
    )
    local = DatasetSource(load_dataset("pendigits"))
    assert (local.digest, len(openml.requests), capsys.readouterr().err) == (downloaded.digest, asked, "")
    for ours, theirs in zip(*(s.split(Task(9, "9"), 500, 0) for s in (local, downloaded)), strict=True):
        np.testing.assert_array_equal(ours.features, theirs.features)
    assert len(ours.features) == 3498


def test_a_copy_that_cannot_have_the_official_split_says_so(folder, capsys):
    features, labels = made_up_pendigits()
    path = folder() / "pendigits.npz"
    np.savez(path, x=features, y=np.sort(labels))
    load_dataset("pendigits")
    assert "differ from the official test split" in capsys.readouterr().err
    np.savez(path, x=features[:100], y=labels[:100])
    assert load_dataset("pendigits").is_test is None
    assert "official test split is not used" in capsys.readouterr().err
    np.savez(path, x=features[:, :5], y=labels)
    with pytest.raises(InputError, match="has 5 features, but pendigits has 16"):
        load_dataset("pendigits")


def test_offline_the_error_says_how_to_supply_the_file():
    with pytest.raises(InputError, match=r"cannot download letter .* CLLBENCH_DATA .* letter\.csv"):
        load_dataset("letter")


def test_a_download_that_is_cut_short_is_refused(openml):
    openml.publish(6, np.ones((30, 16), int), np.arange(30) % 2)
    openml.replies["download/6"] = openml.replies["download/6"][:-200]
    with pytest.raises(InputError, match=r"cannot download letter .*md5"):
        load_dataset("letter")


def test_a_data_folder_that_does_not_exist_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("CLLBENCH_DATA", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="absent, which is not a folder"):
        load_dataset("letter")


def test_digits_needs_no_download(openml):
    data = load_dataset("digits")
    assert (data.features.shape, data.image_shape, openml.requests) == ((1797, 64), (1, 8, 8), [])
