"""Training on a sheet, and predicting for new rows."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from cllbench.data.datasets.files import picture_table
from cllbench.data.datasets.sources import FEWEST_SENSITIVE_ROWS
from cllbench.data.features.columns import feature_warnings
from cllbench.data.features.encoding import Encoder
from cllbench.data.tables.options import Reading
from cllbench.data.tables.reader import read_table
from cllbench.data.tables.table import Table
from cllbench.errors import InputError
from cllbench.files import write_atomically
from cllbench.limits import require_fraction
from cllbench.mechanism.labels import recorded_arrays
from cllbench.messages import counted, say, some, warn
from cllbench.models.saved import TrainedModel, load_model, model_bytes
from cllbench.survey import printing
from cllbench.survey.certifying import assess
from cllbench.survey.columns import PREDICTION
from cllbench.survey.features import encoded, feature_headings
from cllbench.survey.files import check_outputs, write_sheet
from cllbench.survey.fitting import fit_predictor, held_out
from cllbench.survey.options import FitOptions
from cllbench.survey.sampling import Estimate
from cllbench.survey.shares import ShareEstimator
from cllbench.survey.sheets import Sheet, SheetLayout, read_sheet
from cllbench.version import VERSION

_FEWEST_ROWS = 3


def fit_sheet(
    path: Path,
    layout: SheetLayout,
    options: FitOptions,
    *,
    rates: tuple[float, float],
    listed: Sequence[str],
    holdout: float,
    delta: float,
    seed: int,
    out: Path,
    confusion: Path | None,
) -> None:
    require_fraction("--holdout", holdout)
    require_fraction("--delta", delta)
    check_outputs({"--out": out, "--confusion": confusion}, path, model="--out")
    sheet = read_sheet(path, layout, warn, rates)
    labels = sheet.labels
    if len(labels) < _FEWEST_ROWS:
        raise InputError(f"{path} has {len(labels)} responses: too few to train, select and certify on")
    seen, unseen = held_out(len(labels), holdout, seed, "certificate")
    if not (headings := feature_headings(sheet, listed)):
        raise InputError(f"{path} has no column of features to train on. `cllbench shares` needs none")
    encoder, features = encoded(sheet, headings, seen, options.device)
    if encoder is None:
        raise InputError(f"{path}: every feature gives the responses away, so there is nothing to train on")
    shares = ShareEstimator(labels).of(np.ones(len(labels), bool), delta)
    _describe(sheet, encoder, features, shares)
    items = encoder.tuned_items(sheet.responses.rows(seen)) if options.fine_tune else ()
    with printing.training_bar("training") as progress:
        fitted = fit_predictor(features[seen], labels[seen], options, seed, progress, encoder, items)
    if options.fine_tune and fitted.encoder:
        encoder = fitted.encoder
        # The first encoding has given every warning.
        features = encoder.encode(sheet.responses, lambda _: None, options.device)

    predictor = fitted.predictor
    scores = predictor.scores(features)
    certificate, assessed = assess(sheet, unseen, scores[unseen].argmax(1), delta, "held-out rows", confusion)
    about = {
        "cllbench": VERSION,
        "L": labels.L,
        "evasive": labels.design.evasive,
        "careless": labels.design.careless,
        "method": fitted.method,
        "lr": fitted.lr,
        "epoch": fitted.epoch,
        "params": fitted.params,
        "seed": seed,
        "certificate": asdict(certificate) | {"delta": delta, "rows": len(unseen)},
    }
    write_atomically(out, model_bytes(TrainedModel(sheet.classes.names, about, encoder, predictor)))
    posteriors = labels.design.sensitive_posteriors(predictor.probabilities(scores), *recorded_arrays(labels))
    printing.show_lines(
        [
            f"Trained `{fitted.method}` on {fitted.training_rows:,} rows; {fitted.validation_rows:,} more "
            f"chose the learning rate ({fitted.lr:g}) and the epoch ({fitted.epoch}).",
            "",
            *assessed,
            "",
            f"Estimated shares, from all {len(labels):,} responses:",
            *printing.share_lines(shares, sheet.classes, delta),
            printing.exposure_line(posteriors, sheet.classes),
        ]
    )
    say(f"wrote {out}")


def _describe(sheet: Sheet, encoder: Encoder, features: np.ndarray, shares: Estimate) -> None:
    n, classes = len(sheet.labels), sheet.classes
    sizes = f"{n:,} responses, {classes.K + 1:,} classes, {counted(encoder.width, 'feature')}"
    say(f"{sizes}; sensitive: {classes.sensitive!r}")
    for line in encoder.descriptions():
        say(f"  {line}")
    for warning in feature_warnings(features, encoder):
        warn(warning)
    if (rows := max(0, round(n * shares.value[-1]))) < FEWEST_SENSITIVE_ROWS:
        warn(f"the sensitive class may have too few rows to learn: its estimated share makes {rows}")


def predict_table(
    model_path: Path, path: Path, reading: Reading, *, id_column: str | None, device: str, out: Path
) -> None:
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
        raise InputError(f"--ignore names {some(needed)}, which the model needs")
    forced, categorical = ({*map(table.require, flags.categorical)} for flags in (reading, encoder))
    if others := sorted(forced & used - categorical):
        raise InputError(f"--categorical names {some(others)}, which the model does not read as categories")
    scores = predictor.scores(encoder.encode(table, warn, device))
    result = pd.DataFrame(predictor.probabilities(scores).round(6), columns=[f"p_{n}" for n in names])
    result.insert(0, PREDICTION, np.array(names, dtype=object)[scores.argmax(1)])
    spare = [name for name in table.headings if name not in used | ignored and name not in result.columns]
    files = [table.require(encoder.pictures.column)] if encoder.pictures else []
    ids = pd.DataFrame({name: table.column(name) for name in table.id_headings(spare, id_column) + files})
    write_sheet(out, pd.concat([ids.reset_index(drop=True), result], axis=1))
    say(f"wrote {out}: {len(result):,} predictions")
    say("Averages of these are biased. For a share or an odds ratio, use `cllbench shares` or `regress`.")


def _check_media(table: Table, encoder: Encoder, reading: Reading) -> None:
    """The model knows its own, so these flags can only repeat them."""
    texts = encoder.texts.columns if encoder.texts else ()
    if others := sorted({*map(table.require, reading.text)} - {*map(table.require, texts)}):
        raise InputError(f"--text names {some(others)}, which the model does not read as text")
    embedding = encoder.texts and encoder.texts.model and encoder.texts.model.embedding
    if reading.encoder_prefix not in (None, embedding.prompt if embedding else ""):
        raise InputError(
            f"--encoder-prefix {reading.encoder_prefix!r} is not what the model was trained with"
        )
    if reading.image_size not in (None, encoder.pictures and encoder.pictures.side):
        raise InputError(f"--image-size {reading.image_size} is not what the model was trained with")
