"""What `--data` means: a built-in name, a plug-in's name, or a path.

A public data set is read from a local copy if there is one, and otherwise downloaded from OpenML.
"""

import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from cllbench.data.datasets.arrays import from_parts
from cllbench.data.datasets.dataset import Dataset
from cllbench.data.datasets.files import FILE_SUFFIXES, LABEL_HEADINGS, read_path, with_encoded_images
from cllbench.data.datasets.folders import visible
from cllbench.data.tables.options import AS_WRITTEN, Reading
from cllbench.errors import InputError, unknown
from cllbench.messages import say, warn

FOLDER_VARIABLE = "CLLBENCH_DATA"
Loader = TypeVar("Loader", bound=Callable[[], tuple[Any, Any]])
_registered: dict[str, Callable[[], tuple[Any, Any]]] = {}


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


_BUILT_IN = {
    "digits": "handwritten digits, 8 x 8; ships with scikit-learn (Alpaydin and Kaynak, UCI)",
    "gaussian": "a synthetic mixture for any K and n, with a known Bayes accuracy",
    **{name: entry.description for name, entry in CATALOGUE.items()},
}


def register_dataset(name: str) -> Callable[[Loader], Loader]:
    """Make a function's data available as `--data NAME`.

    The function takes no arguments and returns `(features, labels)`. Features are (rows, d) numbers or
    images, as (rows, height, width) or (rows, channels, height, width). Labels are strings or integers.
    Data with a test split of its own returns two such pairs: `(training, test)`.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError('register_dataset needs a name, as in @register_dataset("mine")')
    if name_key(name) in map(name_key, _BUILT_IN):
        raise InputError(f"{name!r} is a built-in data set; choose another name")

    def register(function: Loader) -> Loader:
        _registered[name.strip().casefold()] = function
        return function

    return register


def dataset_names() -> dict[str, str]:
    """Return each name that `--data` accepts, with one line about it."""
    registered = {
        name: (f.__doc__ or "").strip().partition("\n")[0] or "from a plug-in"
        for name, f in _registered.items()
    }
    return _BUILT_IN | registered


def dataset_path(spec: str) -> Path | None:
    """Return the file or folder that `load_dataset` would read, if it would read one."""
    name = _known_name(spec)
    if name is None:
        return Path(spec).expanduser()
    return local_copy(name) if name in CATALOGUE else None


def _known_name(spec: str) -> str | None:
    return {name_key(known): known for known in dataset_names()}.get(name_key(spec))


def load_dataset(
    spec: str, label: str | None = None, reading: Reading = AS_WRITTEN, device: str = "auto"
) -> Dataset:
    """Load a name or a path. `label` is a table's column of classes. A name wins over a path."""
    dataset = _loaded(spec, label, reading, device)
    if _known_name(spec) or not dataset.notes:
        warn_of_table_flags(dataset.name, reading)
    return dataset if dataset.raw else with_encoded_images(dataset, reading, device)


def warn_of_table_flags(name: str, reading: Reading) -> None:
    """Not an error, as they may be meant for another data set of the same command."""
    for flag in ("ignore", "categorical", "missing", "text"):
        if getattr(reading, flag):
            warn(f"--{flag} is for a table that is given by its path, so it does nothing to {name}")


def _digits() -> Dataset:
    """Read scikit-learn's file of digits. Importing its loader would take longer than a small run does."""
    package = find_spec("sklearn")
    assert package is not None and package.origin is not None
    table = np.loadtxt(Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz", delimiter=",")
    return from_parts("digits", "digits", [(table[:, :-1].reshape(-1, 8, 8), table[:, -1].astype(int))])


def _loaded(spec: str, label: str | None, reading: Reading, device: str) -> Dataset:
    name = _known_name(spec)
    if name == "digits":
        return _digits()
    if name == "gaussian":
        raise InputError("gaussian is drawn anew for each K and n, so it cannot be used as a fixed table")
    if name in CATALOGUE:
        return load_named(name, label)
    if name in _registered:
        pair = _registered[name]()
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            wanted = "(features, labels), or such a pair for training and one for testing"
            raise InputError(f"data set {name!r} must return {wanted}; got {type(pair).__name__}")
        has_split = all(isinstance(part, tuple) and len(part) == 2 for part in pair)
        return from_parts(name, f"data set {name!r}", pair if has_split else [pair])
    path = Path(spec).expanduser()
    if spec and path.exists():
        return read_path(path, label, reading, device)
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"file not found: {spec}")
    raise unknown("data set", spec, dataset_names())
