"""The public data sets known by name: a local copy if there is one, else OpenML's, cached."""

import os
import re
import warnings
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path

import numpy as np

from cllbench.data.arrays import from_parts
from cllbench.data.dataset import Dataset
from cllbench.data.folders import visible
from cllbench.data.paths import FILE_SUFFIXES, read_path
from cllbench.data.reading import AS_WRITTEN
from cllbench.data.tabular import LABEL_HEADINGS
from cllbench.errors import InputError
from cllbench.messages import say, warn

FOLDER_VARIABLE = "CLLBENCH_DATA"


@dataclass(frozen=True)
class Entry:
    description: str
    openml_id: int
    rows: int
    width: int
    # Each class's rows in the official test split, which comes last. Empty where there is none.
    test_counts: tuple[int, ...] = ()
    image_shape: tuple[int, int, int] | None = None
    label_headings: tuple[str, ...] = ()
    other_names: tuple[str, ...] = ()
    # What the classes 0, 1, ... are called in copies that use words.
    class_words: tuple[str, ...] = ()


_GREY = (1, 28, 28)
_EVEN = (1000,) * 10
CATALOGUE = {
    "mnist": Entry(
        "handwritten digits, 28 x 28 (LeCun, Cortes and Burges)",
        554,
        70_000,
        784,
        (980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009),
        _GREY,
        other_names=("mnist_784",),
    ),
    "fashion-mnist": Entry("clothing, 28 x 28 (Xiao, Rasul and Vollgraf)", 40996, 70_000, 784, _EVEN, _GREY),
    "kuzushiji-mnist": Entry(
        "cursive Japanese characters, 28 x 28 (Clanuwat et al.)",
        41982,
        70_000,
        784,
        _EVEN,
        _GREY,
        other_names=("kmnist",),
    ),
    "cifar-10": Entry(
        "colour photographs, 32 x 32 (Krizhevsky, Nair and Hinton)",
        40927,
        60_000,
        3072,
        _EVEN,
        (3, 32, 32),
        other_names=("cifar-10-batches-bin",),
        class_words=(
            "airplane",
            "automobile",
            "bird",
            "cat",
            "deer",
            "dog",
            "frog",
            "horse",
            "ship",
            "truck",
        ),
    ),
    "letter": Entry(
        "26 capital letters, 16 features (David J. Slate, UCI)",
        6,
        20_000,
        16,
        label_headings=("letter", "lettr"),
    ),
    "pendigits": Entry(
        "pen strokes of digits, 16 features (Alpaydin and Alimoglu, UCI)",
        32,
        10_992,
        16,
        (363, 364, 364, 336, 364, 335, 336, 364, 336, 336),
        label_headings=("digit",),
    ),
}


def name_key(name: str) -> str:
    """`Fashion_MNIST` and `fashion-mnist` are one name."""
    return re.sub(r"[-_ ]", "", name.casefold())


def load_named(name: str, label: str | None) -> Dataset:
    entry = CATALOGUE[name]
    path = local_copy(name)
    if path is None:
        return _as_published(name, _fetched(name, entry), f"OpenML data set {entry.openml_id}")
    copy = read_path(path, label, AS_WRITTEN, "cpu", LABEL_HEADINGS + entry.label_headings)
    return _as_published(name, copy, str(path))


def local_copy(name: str) -> Path | None:
    if not os.environ.get(FOLDER_VARIABLE):
        return None
    folder = Path(os.environ[FOLDER_VARIABLE]).expanduser()
    if not folder.is_dir():
        raise InputError(f"{FOLDER_VARIABLE} is {folder}, which is not a folder")
    keys = {name_key(other) for other in (name, *CATALOGUE[name].other_names)}
    for path in visible(folder):
        stem = path.stem if path.suffix.lower() in FILE_SUFFIXES else path.name if path.is_dir() else ""
        if name_key(stem) in keys:
            return path
    return None


def _fetched(name: str, entry: Entry) -> Dataset:
    from sklearn.datasets import fetch_openml

    try:
        with warnings.catch_warnings(action="ignore"):
            features, labels = fetch_openml(
                data_id=entry.openml_id,
                return_X_y=True,
                as_frame=False,
                parser="pandas",
                # scikit-learn 1.9 fails on categories that pandas 3.1 reads as numbers, such as digits.
                read_csv_kwargs={"dtype": None},
                n_retries=1,
                delay=0.5,
            )
    except (OSError, HTTPException, ValueError, KeyError, EOFError) as error:
        raise InputError(
            f"cannot download {name} (OpenML data set {entry.openml_id}): {error}. To work offline, set "
            f"{FOLDER_VARIABLE} to a folder that holds {name}.csv, {name}.npz, {name}.parquet or a folder "
            f"{name} of IDX files or pictures"
        ) from None
    return from_parts(name, name, [(features, np.strings.strip(labels.astype(str), "'"))])


def _as_published(name: str, dataset: Dataset, source: str) -> Dataset:
    """Give a copy the name, image shape, class names and test split of the original."""
    entry = CATALOGUE[name]
    rows, width = dataset.features.shape
    if width != entry.width:
        raise InputError(f"{source} has {width} features, but {name} has {entry.width}")
    is_test = dataset.is_test
    if rows != entry.rows:
        split = ", so the official test split is not used" if entry.test_counts and is_test is None else ""
        say(f"{source} has {rows:,} rows, but {name} has {entry.rows:,}{split}")
    elif not entry.test_counts:
        is_test = None
    elif is_test is None:
        is_test = np.arange(rows) >= rows - sum(entry.test_counts)
        if tuple(np.bincount(dataset.labels[is_test])) != entry.test_counts:
            warn(
                f"the last {is_test.sum():,} rows of {source} are used for testing, but their "
                "classes differ from the official test split's. Supply a train and a test file to use it"
            )
    classes = dataset.classes
    if classes == entry.class_words:
        classes = tuple(str(index) for index in range(len(classes)))
    return replace(dataset, name=name, classes=classes, image_shape=entry.image_shape, is_test=is_test)
