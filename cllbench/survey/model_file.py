"""The saved model: an `.npz` archive of plain arrays and one JSON header. Nothing in it is pickled."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from cllbench.data.arrays import ARCHIVE_ERRORS, read_member
from cllbench.data.encoding import Encoder, Feature
from cllbench.data.scaling import Scaling
from cllbench.errors import InputError
from cllbench.files import atomic_file
from cllbench.survey.classes import Classes
from cllbench.survey.predictor import Layer, Link, Predictor

FORMAT = 1


@dataclass(frozen=True, eq=False)
class SavedModel:
    classes: Classes
    encoder: Encoder
    predictor: Predictor
    # How it was trained and certified: for people to read, and never needed to predict.
    about: dict[str, Any]


class _Header(BaseModel):
    format: int
    labels: tuple[str, ...]
    sensitive: str
    features: tuple[Feature, ...] = Field(min_length=1)
    layers: int = Field(ge=1)
    link: Link
    about: dict[str, Any]


def save_model(model: SavedModel, path: Path) -> None:
    predictor = model.predictor
    header = _Header(
        format=FORMAT,
        labels=model.classes.labels,
        sensitive=model.classes.sensitive,
        features=model.encoder.features,
        layers=len(predictor.layers),
        link=predictor.link,
        about=model.about,
    )
    arrays: dict[str, Any] = {"centre": predictor.scaling.centre, "multiplier": predictor.scaling.multiplier}
    for index, layer in enumerate(predictor.layers):
        arrays |= {f"weight{index}": layer.weight, f"bias{index}": layer.bias}
    with atomic_file(path) as file:
        np.savez(file, header=np.array(header.model_dump_json().encode()), **arrays)


def load_model(path: Path) -> SavedModel:
    if not path.is_file():
        raise InputError(f"model file not found: {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            content = json.loads(read_member(archive, "header.npy").item())
            if content["format"] != FORMAT:
                raise InputError(
                    f"{path} has format {content['format']!r}, but this cllbench reads {FORMAT}: upgrade it"
                )
            return _assembled(_Header.model_validate(content), archive)
    except InputError:
        raise
    except (*ARCHIVE_ERRORS, KeyError, TypeError) as error:
        cause = str(error).splitlines()[0] if str(error) else "it ends early"
        raise InputError(f"{path} is damaged, or is not a model that `cllbench fit` saved: {cause}") from None


def _assembled(header: _Header, archive: zipfile.ZipFile) -> SavedModel:
    def array(name: str, *shape: int | None) -> np.ndarray:
        values = read_member(archive, f"{name}.npy")
        fits = values.ndim == len(shape) and all(
            n in (None, m) for n, m in zip(shape, values.shape, strict=True)
        )
        if not fits or values.dtype.kind != "f" or not np.isfinite(values).all():
            raise ValueError(f"its array {name!r} does not fit the rest")
        return values

    classes, encoder = Classes(header.labels, header.sensitive), Encoder(features=header.features)
    scaling = Scaling(array("centre", encoder.width), array("multiplier", encoder.width))
    layers, inputs = [], encoder.width
    for index in range(header.layers):
        weight = array(f"weight{index}", classes.K + 1 if index == header.layers - 1 else None, inputs)
        inputs = len(weight)
        layers.append(Layer(weight, array(f"bias{index}", inputs)))
    return SavedModel(classes, encoder, Predictor(scaling, tuple(layers), header.link), header.about)
