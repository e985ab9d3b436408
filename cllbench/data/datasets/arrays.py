"""From arrays of features and labels to a checked data set, and the `.npz` files that hold such arrays."""

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.datasets.dataset import Dataset
from cllbench.data.features.encoding import feature_array, rectangular
from cllbench.data.features.scaling import narrowed
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import sorted_names
from cllbench.errors import InputError
from cllbench.files import ARCHIVE_ERRORS, read_member
from cllbench.messages import quoted, say, warn

LabelledArrays = tuple[np.ndarray, np.ndarray]  # features and labels

_FEW_CLASSES = 30
# What the parts of a data set are called. Validation rows are drawn anew, so theirs join the training rows.
PARTS = {"train": 0, "training": 0, "val": 0, "valid": 0, "validation": 0, "test": 1, "testing": 1}
_KEYS = ("x", "features", "images", "data"), ("y", "labels", "label", "target")


def coded_labels(labels: Any, source: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's index into the sorted classes, and those classes."""
    rows, names = pd.factorize(Table(pd.DataFrame({"label": labels}), source).names("label"))
    limits.require_at_most(f"classes in {source}", len(names), limits.CLASSES)
    if (absent := names == "").any():
        raise InputError(f"{source}: row {int(absent[rows].argmax())} has no label")
    classes = sorted_names(names)
    if len(classes) < 2:
        raise InputError(f"{source} needs at least two classes, but has {len(classes)}")
    if len(classes) > max(_FEW_CLASSES, len(rows) / 2):
        raise InputError(
            f"{source} has {len(classes):,} classes in {len(rows):,} rows: are they ids or measurements?"
        )
    position = {name: index for index, name in enumerate(classes)}
    return np.array([position[name] for name in names], dtype=np.int64)[rows], classes


def labelled_parts(
    parts: Sequence[np.ndarray], source: str
) -> tuple[np.ndarray, tuple[str, ...], np.ndarray | None]:
    """Code the labels of one part, or of a training and a test part, and mark the test part's rows."""
    labels, classes = coded_labels(np.concatenate(parts), source)
    if len(parts) == 1:
        return labels, classes, None
    is_test = np.arange(len(labels)) >= len(parts[0])
    trained, tested = ([classes[code] for code in np.unique(labels[rows])] for rows in (~is_test, is_test))
    unseen = sorted_names({*tested} - {*trained})
    if len(unseen) == len(tested):
        raise InputError(
            f"{source}: the training rows ({quoted(trained, 4)}) and the test rows ({quoted(tested, 4)}) "
            "share no class. Spell the labels alike"
        )
    if unseen:
        warn(f"{source}: only the test rows have these classes, which cannot be learned: {quoted(unseen)}")
    return labels, classes, is_test


def from_parts(name: str, source: str, parts: Sequence[tuple[Any, Any]]) -> Dataset:
    """Build a data set from one (features, labels) pair, or from a training pair and a test pair."""
    checked = [_checked(source, features, labels) for features, labels in parts]
    shape, test_shape = checked[0][0].shape[1:], checked[-1][0].shape[1:]
    if shape != test_shape:
        raise InputError(f"{source}: training rows have shape {shape}, but test rows {test_shape}")
    counts = [len(labels) for _, labels in checked]
    limits.require_at_most(f"values in {source}", sum(counts) * math.prod(shape), limits.VALUES)
    labels, classes, is_test = labelled_parts([labels for _, labels in checked], source)
    features = narrowed(np.concatenate([features for features, _ in checked]).reshape(len(labels), -1))
    features = np.ascontiguousarray(features)
    infinite = np.isinf(features).any(1)
    if infinite.any():
        raise InputError(
            f"{source}: row {int(infinite.argmax())} holds a value that is infinite or too large"
        )
    image_shape = (shape[0], shape[1], shape[2]) if len(shape) == 3 else None
    return Dataset(name, features, labels, classes, image_shape, is_test)


def _checked(source: str, features: Any, labels: Any) -> LabelledArrays:
    features, labels = feature_array(source, features), rectangular(source, labels)
    if labels.shape not in ((len(features),), (len(features), 1)):
        raise InputError(f"{source}: {len(features)} rows need one label each, got shape {labels.shape}")
    return features, labels.ravel()


def read_npz(path: Path) -> Dataset:
    """Read `x` and `y`; or `x_train`, `y_train`, `x_test` and `y_test`, and perhaps `x_val` and `y_val`."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy").casefold(): name for name in archive.namelist()}
            used = {part: [_member(path, members, keys, part) for keys in _KEYS] for part in _parts(members)}
            groups: dict[int, list[LabelledArrays]] = {}
            for part, names in used.items():
                features, labels = (read_member(archive, name) for name in names)
                groups.setdefault(PARTS.get(part, 0), []).append((features, labels))
    except InputError:
        raise
    except ARCHIVE_ERRORS as error:
        raise InputError(f"{path} is not a readable .npz file: {error}") from None
    dataset = from_parts(path.stem, str(path), [_joined(path, group) for group in groups.values()])
    if spare := [key for key, name in members.items() if not any(name in names for names in used.values())]:
        say(f"{path}: left out the arrays {quoted(spare)}")
    return dataset


def _parts(members: dict[str, str]) -> list[str]:
    if not any(members.keys() & _spellings(keys, part) for keys in _KEYS for part in ("train", "test")):
        return [""]
    held = (part for part in PARTS if part.startswith("val") and members.keys() & _spellings(_KEYS[0], part))
    return ["train", *held, "test"]


def _joined(path: Path, parts: list[LabelledArrays]) -> LabelledArrays:
    if len(parts) == 1:
        return parts[0]
    for features, labels in parts:
        _checked(str(path), features, labels)
        if features.shape[1:] != (shape := parts[0][0].shape[1:]):
            raise InputError(
                f"{path}: training rows have shape {shape}, but validation rows {features.shape[1:]}"
            )
    return np.concatenate([x for x, _ in parts]), np.concatenate([y.ravel() for _, y in parts])


def _spellings(keys: Sequence[str], part: str) -> list[str]:
    return [name for key in keys for name in ((f"{key}_{part}", f"{part}_{key}") if part else (key,))]


def _member(path: Path, members: dict[str, str], keys: Sequence[str], part: str) -> str:
    for spelling in (spellings := _spellings(keys, part)):
        if spelling in members:
            return members[spelling]
    raise InputError(f"{path} has no array {spellings[0]!r}; it holds: {', '.join(members) or 'nothing'}")
