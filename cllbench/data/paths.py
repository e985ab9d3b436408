"""A data set from a file or a folder, in whichever format it has."""

import re
from collections.abc import Sequence
from pathlib import Path

from cllbench.data.arrays import PARTS, from_parts, read_npz
from cllbench.data.dataset import Dataset
from cllbench.data.folders import cifar_parts, idx_parts, picture_groups, visible
from cllbench.data.imagery import from_picture_files
from cllbench.data.reading import Reading
from cllbench.data.spelling import some
from cllbench.data.tables import TABLE_SUFFIXES
from cllbench.data.tabular import LABEL_HEADINGS, from_tables
from cllbench.errors import InputError
from cllbench.messages import say

FILE_SUFFIXES = (*TABLE_SUFFIXES, ".npz")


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
            say(f"{folder}: left out {some(spare)}")
        return dataset
    raise InputError(
        f"{folder} holds no data set: expected IDX files, one subfolder of pictures for each class, "
        "or a train and a test table"
    )
