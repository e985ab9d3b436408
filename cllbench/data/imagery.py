"""A data set of pictures: as they are, resized, or through a pretrained model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.arrays import labelled_parts
from cllbench.data.dataset import Dataset
from cllbench.data.encoding import Encoder
from cllbench.data.folders import files_under
from cllbench.data.media import PICTURE_COLUMN, Pictures, models_for
from cllbench.data.pictures import PICTURE_SUFFIXES, picture_hash, read_headers
from cllbench.data.raw import Raw, RawMatrix, RawPixels, hash_matrix
from cllbench.data.reading import Reading
from cllbench.data.tables import Table
from cllbench.errors import InputError
from cllbench.messages import counted, say


def from_picture_files(
    name: str, source: str, groups: Sequence[Sequence[tuple[Path, str]]], reading: Reading, device: str
) -> Dataset:
    """`groups` has each file and its class, for one part or for a training and a test part."""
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
    return Dataset(
        name, features, labels, classes, pictures.image_shape, is_test, Encoder(pictures=pictures), raw
    )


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
    )


def picture_table(folder: Path, heading: str) -> Table:
    """The pictures under a folder, as a table of their paths."""
    files = list(files_under(folder, set()))
    names = [path.relative_to(folder).as_posix() for path in files if path.suffix.lower() in PICTURE_SUFFIXES]
    if not names:
        raise InputError(f"{folder} holds no pictures")
    if len(names) < len(files):
        say(f"left out {counted(len(files) - len(names), 'file')} of {folder} for not being pictures")
    return Table(pd.DataFrame({heading: names}), str(folder), folder=folder)
