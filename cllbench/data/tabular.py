"""A data set from labelled tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cllbench import limits
from cllbench.data.arrays import absent_labels, labelled_parts
from cllbench.data.choosing import choose_encoder
from cllbench.data.dataset import Dataset
from cllbench.data.encoding import side_by_side
from cllbench.data.pictures import picture_hash
from cllbench.data.pretrained import text_hash
from cllbench.data.raw import RawMatrix, hash_matrix
from cllbench.data.reading import AS_WRITTEN, Reading
from cllbench.data.scaling import narrowed
from cllbench.data.spelling import folded, near_duplicates, some
from cllbench.data.tables import Table, read_table
from cllbench.data.tfidf import term_counts
from cllbench.errors import InputError
from cllbench.messages import say

LABEL_HEADINGS = ("label", "class", "target")


def from_tables(
    name: str,
    parts: Sequence[Sequence[Path]],
    label: str | None,
    reading: Reading,
    device: str,
    usual: Sequence[str],
) -> Dataset:
    """`parts` is the files of one part, or of a training and a test part. The first decides the columns."""
    labelled = [[labelled_table(path, label, usual, reading) for path in paths] for paths in parts]
    tables, (first, label_column) = [table for part in labelled for table, _ in part], labelled[0][0]
    texts_of_labels = [
        np.concatenate([np.asarray(t.text(column)) for t, column in part]) for part in labelled
    ]
    labels, classes, is_test = labelled_parts(texts_of_labels, first.source)

    notes: list[str] = []  # held back, so that an error is the only line
    encoder = choose_encoder(
        first, [h for h in first.names if h != label_column], notes.append, reading, device
    )
    limits.require_at_most(f"values in {first.source}", len(labels) * encoder.width, limits.VALUES)
    plain = narrowed(np.concatenate([encoder.plain(table, notes.append) for table in tables]))
    blocks, hashes, counts = [plain], [], None
    if pictures := encoder.pictures:
        paths = [path for table in tables for path in pictures.of(table)]
        hashes.append([picture_hash(path) if path else text_hash("") for path in paths])
        blocks.append(pictures.features(paths, device))
    if encoder.texts:
        texts = [text for table in tables for text in encoder.texts.of(table)]
        hashes.append(list(map(text_hash, texts)))
        if encoder.texts.model:
            blocks.append(encoder.texts.features(texts, device))
        else:
            counts = term_counts(texts)

    ignored = [f"left out by --ignore: {some(reading.ignore)}"] if reading.ignore else []
    notes = [*encoder.fates(), *ignored, *notes, *near_duplicates(classes, "the classes")]
    shown = tuple(note.removeprefix(first.source).lstrip(":, ") for note in notes)
    shape = pictures.image_shape if pictures and pictures.width == encoder.width else None
    raw = RawMatrix(plain, *map(hash_matrix, hashes)) if hashes else None
    return Dataset(name, side_by_side(blocks), labels, classes, shape, is_test, encoder, raw, counts, shown)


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
    empty = text.isin(absent_labels(text.unique())).to_numpy(bool)
    if empty.all():
        raise InputError(f"{path}: column {column!r} is empty")
    if not empty.any():
        return table, column
    held = " or ".join(repr(cell) if cell else "nothing" for cell in text[empty].unique())
    first = table.where(int(empty.argmax()))
    say(f"left out {empty.sum():,} rows with {held} in column {column!r}; the first is {first}")
    return table.rows(~empty), column
