"""A data set from a file or a folder, in whichever format it has."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cllbench.data.arrays import from_parts, read_npz
from cllbench.data.dataset import Dataset
from cllbench.data.encoding import fit_encoder
from cllbench.data.folders import cifar_parts, idx_parts, picture_parts, visible
from cllbench.data.reading import AS_WRITTEN, Reading
from cllbench.data.spelling import folded, near_duplicates
from cllbench.data.tables import TABLE_SUFFIXES, Table, read_table
from cllbench.errors import InputError
from cllbench.messages import say

LABEL_HEADINGS = ("label", "class", "target")
FILE_SUFFIXES = (*TABLE_SUFFIXES, ".npz")


def read_path(path: Path, label: str | None, usual: Sequence[str] = LABEL_HEADINGS) -> Dataset:
    """Without `label`, a table's labels are in the one column that has a `usual` heading."""
    if path.is_dir():
        return _read_folder(path, label, usual)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if re.search(r"idx\d[-._]ubyte", path.name):
        raise InputError(f"{path} is one IDX file: give the folder that holds the images and the labels")
    if path.suffix.lower() in (".pkl", ".pickle", ".pt", ".pth", ".joblib"):
        raise InputError(f"{path} is a pickle, and pickles are never loaded: save it as .npz or CSV")
    return _read_tables(path.stem, [path], label, usual)


def _read_folder(folder: Path, label: str | None, usual: Sequence[str]) -> Dataset:
    name = folder.absolute().name
    raw = folder / "raw"  # where torchvision keeps the IDX files
    if (
        parts := idx_parts(folder)
        or (raw.is_dir() and idx_parts(raw))
        or cifar_parts(folder)
        or picture_parts(folder)
    ):
        return from_parts(name, str(folder), parts)
    tables = [path for path in visible(folder) if path.suffix.lower() in TABLE_SUFFIXES]
    train, test = (
        [p for p in tables if re.search(f"(^|[-_. ]){part}$", p.stem.lower())] for part in ("train", "test")
    )
    if len(train) == len(test) == 1:
        return _read_tables(name, train + test, label, usual)
    raise InputError(
        f"{folder} holds no data set: expected IDX files, one subfolder of pictures for each class, "
        "or a train and a test table"
    )


def _read_tables(name: str, paths: Sequence[Path], label: str | None, usual: Sequence[str]) -> Dataset:
    labelled = [labelled_table(path, label, usual) for path in paths]
    first, label_column = labelled[0]
    notes: list[str] = []  # held back, so that an error is the only line
    encoder = fit_encoder(
        first, [heading for heading in first.names if heading != label_column], notes.append
    )
    parts = [
        (encoder.encode(table, notes.append), np.asarray(table.text(column))) for table, column in labelled
    ]
    dataset = from_parts(name, str(paths[0]), parts)
    notes += near_duplicates(dataset.classes, f"{paths[0]}, the classes") + encoder.fates()
    for note in notes:
        say(note)
    return replace(dataset, encoder=encoder)


def labelled_table(
    path: Path, label: str | None, usual: Sequence[str] = LABEL_HEADINGS, reading: Reading = AS_WRITTEN
) -> tuple[Table, str]:
    """The rows of a table that have a label, and the heading of the labels."""
    table = read_table(path, usual if label is None else [label], reading)
    if label is None:
        candidates = [heading for heading in table.names if folded(heading) in usual]
        if len(candidates) != 1:
            listed = ", ".join(table.names[:20]) + (", ..." if len(table.names) > 20 else "")
            raise InputError(f"{path}: name the column of classes with --label. Its columns: {listed}")
        label = candidates[0]
    column = table.require(label)
    text = table.text(column)
    for row in np.flatnonzero(text == column):
        if list(table.frame.iloc[row].astype(str)) == table.names:
            raise InputError(f"{table.where(int(row))} repeats the header")
    empty = (text == "").to_numpy(bool)
    if empty.all():
        raise InputError(f"{path}: column {column!r} is empty")
    if empty.any():
        first = table.where(int(empty.argmax()))
        say(f"left out {empty.sum():,} rows with nothing in column {column!r}; the first is {first}")
    return table.rows(~empty) if empty.any() else table, column
