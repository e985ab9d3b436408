"""A data set from a file or a folder, in whichever format it has."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.datasets.arrays import PARTS, from_parts, labelled_parts, read_npz
from cllbench.data.datasets.dataset import Dataset, Raw, RawMatrix, RawPixels, hash_matrix
from cllbench.data.datasets.folders import cifar_parts, files_under, idx_parts, picture_groups, visible
from cllbench.data.features.columns import candidate_features, choose_encoder
from cllbench.data.features.encoding import Encoder, side_by_side
from cllbench.data.features.media import PICTURE_COLUMN, Pictures, models_for
from cllbench.data.features.pictures import PICTURE_SUFFIXES, picture_hash, read_headers
from cllbench.data.features.pretrained import text_hash
from cllbench.data.features.scaling import narrowed
from cllbench.data.features.tfidf import term_counts
from cllbench.data.tables.options import AS_WRITTEN, Reading
from cllbench.data.tables.reader import TABLE_SUFFIXES, read_table
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import Names, folded, name_warnings
from cllbench.errors import InputError, unknown
from cllbench.messages import counted, first_few, quoted, say

FILE_SUFFIXES = (*TABLE_SUFFIXES, ".npz")
LABEL_HEADINGS = ("label", "class", "target")


def read_path(
    path: Path, label: str | None, reading: Reading, device: str, usual: Sequence[str] = LABEL_HEADINGS
) -> Dataset:
    """Without `label`, a table's labels are in the one column that has a `usual` heading."""
    if path.is_dir():
        return _read_folder(path, label, reading, device, usual)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if re.search(r"idx\d[-._]ubyte", path.name):
        raise InputError(f"{path} is one IDX file: give the folder that holds the images and the labels")
    if path.suffix.lower() in (".pkl", ".pickle", ".pt", ".pth", ".joblib"):
        raise InputError(f"{path} is a pickle, and pickles are never loaded: save it as .npz or CSV")
    return from_tables(path.stem, [[path]], label, reading, device, usual)


def _read_folder(
    folder: Path, label: str | None, reading: Reading, device: str, usual: Sequence[str]
) -> Dataset:
    name = folder.absolute().name
    raw = folder / "raw"  # where torchvision keeps the IDX files
    if parts := idx_parts(folder) or (raw.is_dir() and idx_parts(raw)) or cifar_parts(folder):
        return from_parts(name, str(folder), parts)
    tables = [path for path in visible(folder) if path.suffix.lower() in TABLE_SUFFIXES]
    named = {path: re.split("[-_. ]", path.stem.lower())[-1] for path in tables}
    train, test = ([path for path in tables if named[path] == part] for part in ("train", "test"))
    # Beside subfolders of pictures, two tables win only where they are said to hold the labels.
    if not (label and len(train) == len(test) == 1) and (groups := picture_groups(folder)):
        return from_picture_files(name, str(folder), groups, reading, device)
    if len(train) == len(test) == 1:
        train += [path for path in tables if named[path] in PARTS and named[path].startswith("val")]
        dataset = from_tables(name, [train, test], label, reading, device, usual)
        if spare := [path.name for path in tables if path not in train + test]:
            say(f"{folder}: left out {quoted(spare)}")
        return dataset
    raise InputError(
        f"{folder} holds no data set: expected IDX files, one subfolder of pictures for each class, "
        "or a train and a test table"
    )


def from_tables(
    name: str,
    parts: Sequence[Sequence[Path]],
    label: str | None,
    reading: Reading,
    device: str,
    usual: Sequence[str],
) -> Dataset:
    """Read the files of one part, or of a training and a test part. The first decides the columns."""
    labelled = [[labelled_table(path, label, usual, reading) for path in paths] for paths in parts]
    tables = [table for part in labelled for table, _ in part]
    first, label_column = labelled[0][0]
    names = [np.concatenate([table.names(column) for table, column in part]) for part in labelled]
    labels, classes, is_test = labelled_parts(names, first.source)

    notes: list[str] = []  # held back, so that an error is the only line
    reported = first.require(reading.respondent_label) if reading.respondent_label else None
    if reported == label_column:
        raise InputError(f"--respondent-label names {reported!r}, which holds the true labels")
    others = [heading for heading in first.headings if heading not in (label_column, reported)]
    headings = candidate_features(first, others, reading, notes.append)
    encoder = choose_encoder(first, headings, notes.append, reading, device)
    limits.require_at_most(f"values in {first.source}", len(labels) * encoder.width, limits.VALUES)
    plain = narrowed(np.concatenate([encoder.plain(table, notes.append) for table in tables]))
    blocks, hashes, counts = [plain], [], None
    items: dict[str, Sequence[Any]] = {}
    if pictures := encoder.pictures:
        paths = items["pictures"] = [path for table in tables for path in pictures.of(table)]
        hashes.append([picture_hash(path) if path else text_hash("") for path in paths])
        blocks.append(pictures.features(paths, device))
    if encoder.texts:
        texts = items["texts"] = [text for table in tables for text in encoder.texts.of(table)]
        hashes.append(list(map(text_hash, texts)))
        if encoder.texts.model:
            blocks.append(encoder.texts.features(texts, device))
        else:
            counts = term_counts(texts)

    ignored = [f"left out by --ignore: {quoted(reading.ignore)}"] if reading.ignore else []
    notes = [*encoder.descriptions(), *ignored, *notes, *name_warnings(classes, "the classes")]
    shown = tuple(note.removeprefix(first.source).lstrip(":, ") for note in notes)
    raw = RawMatrix(plain, *map(hash_matrix, hashes)) if hashes else None
    dataset = Dataset(
        name, side_by_side(blocks), labels, classes, encoder.image_shape, is_test, encoder, raw, counts, shown
    )
    if reported:
        # Test rows are scored on their true labels, so a file of them need not have the column.
        stated = np.concatenate([_respondent_labels(table, reported, classes) for table, _ in labelled[0]])
        dataset = replace(dataset, respondent_labels=np.append(stated, labels[len(stated) :]))
    return replace(dataset, class_codes=class_codes(first, label_column), items=items)


def _respondent_labels(table: Table, name: str, classes: Sequence[str]) -> np.ndarray:
    heading, known = table.require(name), Names(classes)
    rows, names = pd.factorize(table.names(heading))
    codes = [known.find(name) for name in names]
    if None in codes:
        stray = codes.index(None)
        cause = unknown("class", names[stray], classes) if names[stray] else "it is empty"
        raise InputError(f"{table.where(int((rows == stray).argmax()))}, column {heading!r}: {cause}")
    return np.array(codes)[rows]


def class_codes(table: Table, column: str) -> dict[str, str]:
    """Return the name of each code that has a value label."""
    labels = table.value_labels.get(column)
    return {code: labels.name(code) or code for code in labels.by_code} if labels else {}


def labelled_table(
    path: Path, label: str | None, usual: Sequence[str] = LABEL_HEADINGS, reading: Reading = AS_WRITTEN
) -> tuple[Table, str]:
    """Return the rows of a table that have a label, and the heading of the labels."""
    table = read_table(path, usual if label is None else [label], reading)
    if label is None:
        candidates = [heading for heading in table.headings if folded(heading) in usual]
        if len(candidates) != 1:
            listed = first_few(table.headings, 20)
            raise InputError(f"{path}: name the column of classes with --label. Its columns: {listed}")
        label = candidates[0]
    column = table.require(label)
    text = table.text(column)
    for row in np.flatnonzero(text == column):
        if list(table.frame.iloc[row].astype(str)) == table.headings:
            raise InputError(f"{table.where(int(row))} repeats the header")
    empty = table.names(column) == ""
    if empty.all():
        raise InputError(f"{path}: column {column!r} is empty")
    if not empty.any():
        return table, column
    held = " or ".join(repr(cell) if cell else "nothing" for cell in text[empty].unique())
    first = table.where(int(empty.argmax()))
    say(f"left out {empty.sum():,} rows with {held} in column {column!r}; the first is {first}")
    return table.rows(~empty), column


def from_picture_files(
    name: str, source: str, groups: Sequence[Sequence[tuple[Path, str]]], reading: Reading, device: str
) -> Dataset:
    """Read pictures with their classes, in one group or in a training and a test group."""
    labels, classes, is_test = labelled_parts([np.array([c for _, c in group]) for group in groups], source)
    paths = [path for group in groups for path, _ in group]
    model = models_for(["pictures"], reading, source).get("pictures")
    headers = read_headers(paths)
    pictures = Pictures.chosen(PICTURE_COLUMN, headers, reading.image_size, model, device)
    features = pictures.features(paths, device)
    raw: Raw | None = None
    if pictures.label:
        # Pictures that could be read as they are keep the splits that they would have then.
        shape = headers.channels, *next(iter(headers.sizes))
        if len(headers.sizes) == 1 and len(paths) * math.prod(shape) <= limits.VALUES:
            raw = RawPixels(paths, shape)
        else:
            raw = RawMatrix(hash_matrix(list(map(picture_hash, paths))))
    encoder, items = Encoder(pictures=pictures), {"pictures": paths}
    return Dataset(name, features, labels, classes, pictures.image_shape, is_test, encoder, raw, items=items)


def with_encoded_images(dataset: Dataset, reading: Reading, device: str) -> Dataset:
    """Apply `--image-size` and `--encoder` to a data set that is held as an array."""
    model = models_for(["pictures"] if dataset.image_shape else [], reading, dataset.name).get("pictures")
    if dataset.image_shape is None or not (model or reading.image_size):
        return dataset
    images = dataset.features.reshape(-1, *dataset.image_shape)
    known = images if dataset.is_test is None else images[~dataset.is_test]
    pictures = Pictures.of_arrays(known, reading.image_size, model, device)
    return replace(
        dataset,
        features=pictures.features(list(images), device),
        image_shape=pictures.image_shape,
        encoder=Encoder(pictures=pictures),
        raw=RawMatrix(dataset.features, image_shape=dataset.image_shape),
        notes=(),
        items={"pictures": list(images)},
    )


def picture_table(folder: Path, heading: str) -> Table:
    """List the pictures under a folder, as a table of their paths."""
    files = list(files_under(folder, set()))
    names = [path.relative_to(folder).as_posix() for path in files if path.suffix.lower() in PICTURE_SUFFIXES]
    if not names:
        raise InputError(f"{folder} holds no pictures")
    if len(names) < len(files):
        say(f"left out {counted(len(files) - len(names), 'file')} of {folder} for not being pictures")
    return Table(pd.DataFrame({heading: names}), str(folder), folder=folder)
