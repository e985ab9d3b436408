"""A trained model and its file: an `.npz` archive of plain arrays and one JSON header, with no pickle.

An input is `(x − centre) × multiplier`, or 0 if x is missing. `linear` and `mlp` have the arrays `weight0`,
`bias0` and so on, with a ReLU between layers. Trees have `trees`, the bytes of LightGBM's text, and read
unscaled inputs. Other models have `module.NAME`, TF-IDF has `tfidf.*`, and a fine-tuned encoder has
`encoder.NAME`. The array `header` is UTF-8 JSON, with these keys:

- `labels` and `sensitive` name the outputs.
- `features` gives each column's `name`, `dates` and `categories`, in order. A number or date is one input,
  and a category is one 0/1 input for each value. `missing` holds the values of `--missing`.
- `pictures` and `texts` give their columns, size, and any encoder's `name` and `revision`. Their inputs
  follow the others. A folder's `name` is its whole path. An encoder's `embedding` gives its pooling, prompt
  and dense layers, unless it takes just the mean or the first token.
- `tuned_weights` names the weights of a fine-tuned encoder.
- `layers` counts the layers, or else `module` says what builds the module.
- `tree_categories` gives the inputs of each category. Trees read them as one code, before all other inputs.
- `threshold`, if set, is the least sensitive probability that is flagged.
- `link` is `softmax`, of the scores over `temperature`. Format 1 has no temperature, and two more links.
  `logistic` is sigmoids divided by their sum. `simplex` is the probability vector nearest to (f + 1)/2.
- `about` records the training and the certificate. Prediction does not use it.
"""

import io
import json
import zipfile
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from cllbench.data.features.encoding import Encoder, Feature, feature_array
from cllbench.data.features.media import Pictures, Texts
from cllbench.data.features.scaling import Scaling
from cllbench.data.features.tfidf import BUCKETS, TFIDF_WIDTH, Tfidf
from cllbench.errors import InputError
from cllbench.files import ARCHIVE_ERRORS, read_member
from cllbench.messages import warn_caller
from cllbench.models.predictor import Layer, Link, Predictor, StoredModule
from cllbench.models.trees import Trees

FORMAT = 3


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """What `cllbench fit` and `cllbench run --save weights` keep.

    X is a data frame with the columns that the model was trained on, or an array of unscaled features.
    A model of texts or pictures alone also takes a list of texts or of files.

    Attributes:
        classes: the insensitive classes' names, and then the sensitive one's.
        about: how it was trained and certified.
        threshold: if one was stored, a row is flagged when its sensitive probability is at least this.
    """

    classes: tuple[str, ...]
    about: dict[str, Any]
    _encoder: Encoder | None
    _predictor: Predictor
    threshold: float | None = None

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """`weight0`, `bias0` and so on for `linear` and `mlp`; for a module, its `state_dict`.

        Trees have one entry, `trees`, with the bytes of LightGBM's text.
        """
        if trees := self._predictor.trees:
            return {"trees": trees.text}
        if module := self._predictor.module:
            return dict(module.weights)
        layers = enumerate(self._predictor.layers)
        return {f"{name}{index}": array for index, layer in layers for name, array in layer._asdict().items()}

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the model's (n, K+1) outputs."""
        features = self._encoder.encode_values(X, warn_caller) if self._encoder else None
        if features is None:
            features = feature_array("X", X)
            features = features.reshape(len(features), -1)
        width = len(self._predictor.scaling.centre)
        if features.shape[1] != width:
            raise InputError(f"X has {features.shape[1]} features, but the model takes {width}")
        return self._predictor.scores(features)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predictor.probabilities(self.decision_function(X))

    def predict(self, X: Any) -> np.ndarray:
        return np.array(self.classes, dtype=object)[self.decision_function(X).argmax(1)]


class _ModuleHeader(BaseModel):
    model: str
    input_shape: tuple[int, ...]
    outputs: int
    width: int | None
    depth: int | None
    seed: int
    weights: tuple[str, ...]


class _Header(BaseModel):
    """Earlier formats may lack the fields that have a default."""

    format: int
    labels: tuple[str, ...] = Field(min_length=1)
    sensitive: str
    features: tuple[Feature, ...] | None
    missing: tuple[str, ...] = ()
    pictures: Pictures | None = None
    texts: Texts | None = None
    layers: int = Field(ge=0)
    link: Link
    temperature: float = Field(1.0, gt=0, allow_inf_nan=False)
    module: _ModuleHeader | None = None
    tree_categories: tuple[tuple[int, int], ...] | None = None
    tuned_weights: tuple[str, ...] = ()
    threshold: float | None = Field(None, ge=0, le=1)
    about: dict[str, Any]


def model_bytes(model: TrainedModel) -> bytes:
    encoder, predictor, module = model._encoder, model._predictor, model._predictor.module
    module_header = None
    if module:
        module_header = _ModuleHeader(**module.architecture, seed=module.seed, weights=tuple(module.weights))
    tuned = encoder.tuned_weights if encoder else {}
    header = _Header(
        format=FORMAT,
        labels=model.classes[:-1],
        sensitive=model.classes[-1],
        **(dict(encoder) if encoder else {"features": None}),
        layers=len(predictor.layers),
        link=predictor.link,
        temperature=predictor.temperature,
        module=module_header,
        tree_categories=tuple(predictor.trees.categories) if predictor.trees else None,
        tuned_weights=tuple(tuned),
        threshold=model.threshold,
        about=model.about,
    )
    arrays: dict[str, Any] = {"centre": predictor.scaling.centre, "multiplier": predictor.scaling.multiplier}
    prefix = "module." if module else ""
    arrays |= {prefix + name: array for name, array in model.weights.items()}
    arrays |= {f"encoder.{name}": array for name, array in tuned.items()}
    if encoder and encoder.texts and encoder.texts.reduction:
        arrays |= {f"tfidf.{name}": array for name, array in encoder.texts.reduction._asdict().items()}
    file = io.BytesIO()
    np.savez(file, header=np.array(header.model_dump_json().encode()), **arrays)
    return file.getvalue()


def load_model(path: str | PathLike[str], *, encoder: str | PathLike[str] | None = None) -> TrainedModel:
    """Open a model that `cllbench fit` or `cllbench run --save weights` wrote.

    `encoder` is where its pretrained encoder is now, if that was a folder and has moved.
    """
    if not Path(path).is_file():
        raise InputError(f"model file not found: {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            content = json.loads(read_member(archive, "header.npy").item())
            if content["format"] not in range(1, FORMAT + 1):
                raise InputError(
                    f"{path} has format {content['format']!r}, but cllbench reads up to {FORMAT}: upgrade it"
                )
            model = _assembled(_Header.model_validate(content), archive)
    except InputError:
        raise
    except (*ARCHIVE_ERRORS, KeyError, TypeError) as error:
        cause = str(error).splitlines()[0] if str(error) else "it ends early"
        raise InputError(f"{path} is damaged, or is not a model that cllbench saved: {cause}") from None
    if encoder is None:
        return model
    return replace(model, _encoder=(model._encoder or Encoder()).relocated(fspath(encoder), str(path)))


def _assembled(header: _Header, archive: zipfile.ZipFile) -> TrainedModel:
    def array(name: str, *shape: int | None, kind: str = "f") -> np.ndarray:
        values = read_member(archive, f"{name}.npy")
        fits = values.ndim == len(shape) and all(
            n in (None, m) for n, m in zip(shape, values.shape, strict=True)
        )
        if not fits or values.dtype.kind != kind or not np.isfinite(values).all():
            raise ValueError(f"its array {name!r} does not fit the rest")
        return values

    classes = (*header.labels, header.sensitive)
    encoder = (
        None if header.features is None else Encoder(**{k: getattr(header, k) for k in Encoder.model_fields})
    )
    if encoder and encoder.texts and not encoder.texts.model:
        terms = array("tfidf.terms", None, kind="i")
        if ((terms < 0) | (terms >= BUCKETS)).any():
            raise ValueError("its array 'tfidf.terms' does not fit the rest")
        idf, components = array("tfidf.idf", len(terms)), array("tfidf.components", len(terms), TFIDF_WIDTH)
        encoder = encoder.with_tfidf(Tfidf(terms, idf, components))
    if encoder and header.tuned_weights:
        encoder = encoder.fine_tuned(
            {k: read_member(archive, f"encoder.{k}.npy") for k in header.tuned_weights}
        )
    centre = array("centre", encoder.width if encoder else None)
    inputs = len(centre)
    scaling, layers, module = Scaling(centre, array("multiplier", inputs)), [], None
    for index in range(header.layers):
        weight = array(f"weight{index}", len(classes) if index == header.layers - 1 else None, inputs)
        inputs = len(weight)
        layers.append(Layer(weight, array(f"bias{index}", inputs)))
    spans = header.tree_categories
    trees = None if spans is None else Trees(array("trees", None, kind="u"), spans)
    if sum(map(bool, (layers, header.module, trees))) != 1:
        raise ValueError("it needs one of layers, a module and trees")
    if not all(0 <= start < stop <= len(centre) for start, stop in spans or ()):
        raise ValueError("its categories do not fit the rest")
    if stored := header.module:
        weights = {name: read_member(archive, f"module.{name}.npy") for name in stored.weights}
        module = StoredModule(stored.model_dump(exclude={"seed", "weights"}), stored.seed, weights)
    predictor = Predictor(scaling, tuple(layers), header.link, header.temperature, module, trees)
    return TrainedModel(classes, header.about, encoder, predictor, header.threshold)
