"""`cllbench predict`: a saved model's classes and probabilities for new rows."""

from pathlib import Path

import numpy as np
import pandas as pd

from cllbench.data.datasets.files import picture_table
from cllbench.data.features.encoding import Encoder
from cllbench.data.tables.options import Reading
from cllbench.data.tables.reader import read_table
from cllbench.data.tables.table import Table
from cllbench.data.tables.writer import check_outputs, write_table
from cllbench.errors import InputError
from cllbench.messages import quoted, say, warn
from cllbench.models.saved import load_model
from cllbench.report.survey.models import FLAGS_EVERYONE
from cllbench.survey.columns import PREDICTION


def predict_table(
    model_path: Path,
    path: Path,
    reading: Reading,
    *,
    id_column: str | None,
    threshold: float | None,
    device: str,
    out: Path,
) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold is a chance from 0 to 1, got {threshold:g}")
    check_outputs({"--out": out}, model_path, path)
    model = load_model(model_path, encoder=reading.encoder)
    names, encoder, predictor = model.classes, model._encoder, model._predictor
    if encoder is None:
        raise InputError(
            f"{model_path} was trained on arrays, not on a table: open it with cllbench.load_model"
        )
    is_folder = path.is_dir() and encoder.pictures and len(encoder.names) == 1
    table = picture_table(path, encoder.names[0]) if is_folder else read_table(path, encoder.names, reading)
    _check_media(table, encoder, reading)
    used, ignored = ({*map(table.require, names)} for names in (encoder.names, reading.ignore))
    if needed := sorted(used & ignored):
        raise InputError(f"--ignore names {quoted(needed)}, which the model needs")
    forced, categorical = ({*map(table.require, flags.categorical)} for flags in (reading, encoder))
    if others := sorted(forced & used - categorical):
        raise InputError(f"--categorical names {quoted(others)}, which the model does not read as categories")
    scores = predictor.scores(encoder.encode(table, warn, device))
    probabilities = predictor.probabilities(scores)
    result = pd.DataFrame(probabilities.round(6), columns=[f"p_{name}" for name in names])
    if threshold is not None:
        # `screen` finds its thresholds among the written chances, which are rounded.
        result["flagged"] = (result.iloc[:, -1] >= threshold).astype(int)
    elif model.threshold is not None:
        result["flagged"] = (probabilities[:, -1] >= model.threshold).astype(int)
        if model.threshold == 0:
            warn(FLAGS_EVERYONE)
    result.insert(0, PREDICTION, np.array(names, dtype=object)[scores.argmax(1)])
    spare = [name for name in table.headings if name not in used | ignored and name not in result.columns]
    files = [table.require(encoder.pictures.column)] if encoder.pictures else []
    ids = pd.DataFrame({name: table.column(name) for name in table.id_headings(spare, id_column) + files})
    write_table(out, pd.concat([ids.reset_index(drop=True), result], axis=1))
    say(f"wrote {out}: {len(result):,} predictions")
    say("Averages of these are biased. For a share or an odds ratio, use `cllbench shares` or `regress`.")


def _check_media(table: Table, encoder: Encoder, reading: Reading) -> None:
    """The model knows its own, so these flags can only repeat them."""
    texts = encoder.texts.columns if encoder.texts else ()
    if others := sorted({*map(table.require, reading.text)} - {*map(table.require, texts)}):
        raise InputError(f"--text names {quoted(others)}, which the model does not read as text")
    embedding = encoder.texts and encoder.texts.model and encoder.texts.model.embedding
    if reading.encoder_prefix not in (None, embedding.prompt if embedding else ""):
        raise InputError(
            f"--encoder-prefix {reading.encoder_prefix!r} is not what the model was trained with"
        )
    if reading.image_size not in (None, encoder.pictures and encoder.pictures.side):
        raise InputError(f"--image-size {reading.image_size} is not what the model was trained with")
