"""From arrays of features and labels to a checked data set, and the `.npz` files that hold such arrays."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.dataset import Dataset
from cllbench.data.spelling import class_name as class_name
from cllbench.data.tables import as_text
from cllbench.errors import InputError

LabelledArrays = tuple[np.ndarray, np.ndarray]  # features and labels

_FEW_CLASSES = 30
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
_CHANNELS = (1, 3, 4)
_FEATURE_KEYS = ("x", "features", "images", "data")
_LABEL_KEYS = ("y", "labels", "label", "target")
# What a damaged archive, or a damaged header of an array in it, can raise.
ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    SyntaxError,
    TokenError,
)


def sorted_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers first, in order of size, and then words."""
    return tuple(sorted(set(names), key=lambda n: (0, Decimal(n), n) if _NUMBER.fullmatch(n) else (1, 0, n)))


def coded_labels(labels: Any, source: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's index into the sorted classes, and those classes."""
    rows, cells = pd.factorize(as_text(pd.Series(labels)))
    limits.require_at_most(f"classes in {source}", len(cells), limits.CLASSES)
    names = [class_name(cell) for cell in cells]
    if "" in names:
        raise InputError(f"{source}: row {int((rows == names.index('')).argmax())} has no label")
    classes = sorted_classes(names)
    if len(classes) < 2:
        raise InputError(f"{source} needs at least two classes, but has {len(classes)}")
    if len(classes) > max(_FEW_CLASSES, len(rows) / 2):
        raise InputError(
            f"{source} has {len(classes):,} classes in {len(rows):,} rows: are they ids or measurements?"
        )
    position = {name: index for index, name in enumerate(classes)}
    return np.array([position[name] for name in names], dtype=np.int64)[rows], classes


def from_parts(name: str, source: str, parts: Sequence[tuple[Any, Any]]) -> Dataset:
    """A data set from one (features, labels) pair, or from a training pair and a test pair."""
    checked = [_checked(source, features, labels) for features, labels in parts]
    shape, test_shape = checked[0][0].shape[1:], checked[-1][0].shape[1:]
    if shape != test_shape:
        raise InputError(f"{source}: training rows have shape {shape}, but test rows {test_shape}")
    counts = [len(labels) for _, labels in checked]
    limits.require_at_most(f"values in {source}", sum(counts) * math.prod(shape), limits.VALUES)
    labels, classes = coded_labels(np.concatenate([labels for _, labels in checked]), source)
    with np.errstate(over="ignore"):
        features = np.concatenate([features for features, _ in checked], dtype=np.float32)
    features = np.ascontiguousarray(features.reshape(len(labels), -1))
    infinite = np.isinf(features).any(1)
    if infinite.any():
        raise InputError(
            f"{source}: row {int(infinite.argmax())} holds a value that is infinite or too large"
        )
    image_shape = (shape[0], shape[1], shape[2]) if len(shape) == 3 else None
    is_test = np.arange(len(labels)) >= counts[0] if len(parts) == 2 else None
    return Dataset(name, features, labels, classes, image_shape, is_test)


def feature_array(source: str, features: Any) -> np.ndarray:
    """As (rows, d) or (rows, channels, height, width)."""
    features = _array(source, features)
    if features.dtype.kind not in "biuf":
        raise InputError(f"{source}: features must be numbers, got values of type {features.dtype}")
    if not 2 <= features.ndim <= 4 or features.size == 0:
        raise InputError(f"{source}: features must be (rows, d) or images, got shape {features.shape}")
    if features.ndim == 4 and features.shape[3] in _CHANNELS and features.shape[3] < features.shape[1]:
        return features.transpose(0, 3, 1, 2)
    return features[:, None] if features.ndim == 3 else features


def _checked(source: str, features: Any, labels: Any) -> LabelledArrays:
    features, labels = feature_array(source, features), _array(source, labels)
    if labels.shape not in ((len(features),), (len(features), 1)):
        raise InputError(f"{source}: {len(features)} rows need one label each, got shape {labels.shape}")
    return features, labels.ravel()


def _array(source: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{source}: the rows differ in shape ({error})") from None


def read_npz(path: Path) -> Dataset:
    """Arrays `x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy").casefold(): name for name in archive.namelist()}
            has_split = any("train" in key or "test" in key for key in members)
            parts = [
                (
                    read_member(archive, _member(path, members, _FEATURE_KEYS, part)),
                    read_member(archive, _member(path, members, _LABEL_KEYS, part)),
                )
                for part in (("train", "test") if has_split else ("",))
            ]
    except InputError:
        raise
    except ARCHIVE_ERRORS as error:
        raise InputError(f"{path} is not a readable .npz file: {error}") from None
    return from_parts(path.stem, str(path), parts)


def _member(path: Path, members: dict[str, str], keys: Sequence[str], part: str) -> str:
    spellings = [name for key in keys for name in ((f"{key}_{part}", f"{part}_{key}") if part else (key,))]
    for spelling in spellings:
        if spelling in members:
            return members[spelling]
    raise InputError(f"{path} has no array {spellings[0]!r}; it holds: {', '.join(members) or 'nothing'}")


def read_member(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    """One array of an archive. Its header is checked first, since a few bytes can declare any size."""
    with archive.open(member) as file:
        version = np.lib.format.read_magic(file)
        read_header = (
            np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
        place = f"{member} in {archive.filename}"
        if dtype.hasobject:
            raise InputError(f"{place} is pickled, and pickles are never loaded: save numbers or strings")
        limits.require_at_most(
            f"values of {place}", math.prod(shape) * max(1, dtype.itemsize // 8), limits.VALUES
        )
        if math.prod(shape) * dtype.itemsize > archive.getinfo(member).file_size:
            raise InputError(f"{place} is truncated")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
