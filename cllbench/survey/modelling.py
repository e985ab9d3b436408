"""Training on a sheet, and predicting for new rows."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from cllbench.certificate import certify
from cllbench.data.encoding import fit_encoder
from cllbench.data.tables import some
from cllbench.errors import InputError
from cllbench.files import write_atomically
from cllbench.messages import progress_bar, say, warn
from cllbench.survey import printing
from cllbench.survey.columns import PREDICTION, is_response
from cllbench.survey.files import check_output, read_unguarded, write_sheet
from cllbench.survey.fitting import FitOptions, fit_predictor, held_out
from cllbench.survey.ids import id_headings
from cllbench.survey.planning import require_fraction
from cllbench.survey.sheets import Sheet, SheetLayout, read_sheet
from cllbench.trained import TrainedModel, load_model, model_bytes
from cllbench.version import VERSION

_FEWEST_ROWS = 3


def fit_sheet(
    path: Path,
    layout: SheetLayout,
    options: FitOptions,
    *,
    ignore: Sequence[str],
    holdout: float,
    delta: float,
    seed: int,
    out: Path,
) -> None:
    require_fraction("--holdout", holdout)
    require_fraction("--delta", delta)
    check_output(out, path, sheet=False)
    sheet = read_sheet(path, layout, warn)
    labels, table = sheet.labels, sheet.table.rows(sheet.rows)
    if len(labels) < _FEWEST_ROWS:
        raise InputError(f"{path} has {len(labels)} responses: too few to train, select and certify on")
    seen, unseen = held_out(len(labels), holdout, seed, "certificate")
    encoder = fit_encoder(table.rows(seen), _feature_headings(sheet, ignore), warn)
    features = encoder.encode(table, warn)
    say(f"{len(labels):,} responses; {len(encoder.names):,} features: {some(encoder.names)}")
    if encoder.categorical:
        say(f"read as categories: {some(encoder.categorical)}")

    bar = progress_bar()
    task = bar.add_task("training", total=1)

    def advance(share_done: float) -> None:
        bar.start()  # only now, so that a bad option leaves its message and no bar
        bar.update(task, completed=share_done)

    try:
        fitted = fit_predictor(features[seen], labels[seen], options, seed, advance)
    finally:
        if bar.live.is_started:
            bar.stop()
    certificate = certify(fitted.predictor.scores(features[unseen]).argmax(1), labels[unseen], delta=delta)
    about = {
        "cllbench": VERSION,
        "L": labels.L,
        "method": fitted.method,
        "lr": fitted.lr,
        "epoch": fitted.epoch,
        "params": fitted.params,
        "seed": seed,
        "certificate": asdict(certificate) | {"delta": delta, "rows": len(unseen)},
    }
    write_atomically(out, model_bytes(TrainedModel(sheet.classes.names, about, encoder, fitted.predictor)))
    printing.show_lines(
        [
            f"Trained `{fitted.method}` on {fitted.training_rows:,} rows; {fitted.validation_rows:,} more "
            f"chose the learning rate ({fitted.lr:g}) and the epoch ({fitted.epoch}).",
            "",
            *printing.certificate_lines(certificate, labels[unseen], delta, "held-out rows"),
            "",
            *printing.share_lines(labels, sheet.classes, delta),
        ]
    )
    say(f"wrote {out}")


def _feature_headings(sheet: Sheet, ignore: Sequence[str]) -> list[str]:
    ignored = {sheet.table.require(name) for name in ignore}
    suspects = [name for name in sheet.others if is_response(name) and name not in ignored]
    if sheet.ids or suspects:
        say(f"not features: {some([*sheet.ids, *suspects])}")
    return [name for name in sheet.others if name not in ignored and name not in suspects]


def predict_table(model_path: Path, path: Path, *, id_column: str | None, out: Path) -> None:
    check_output(out, model_path, path)
    model = load_model(model_path)
    names, encoder, predictor = model.classes, model._encoder, model._predictor
    if encoder is None:
        raise InputError(
            f"{model_path} was trained on arrays, not on a table: open it with cllbench.load_model"
        )
    table = read_unguarded(path, encoder.names)
    scores = predictor.scores(encoder.encode(table, warn))
    result = pd.DataFrame(predictor.probabilities(scores).round(6), columns=[f"p_{n}" for n in names])
    result.insert(0, PREDICTION, np.array(names, dtype=object)[scores.argmax(1)])
    used = set(map(table.require, encoder.names))
    spare = [name for name in table.names if name not in used and name not in result.columns]
    ids = table.frame[id_headings(table, spare, id_column)].reset_index(drop=True)
    write_sheet(out, pd.concat([ids, result], axis=1))
    say(f"wrote {out}: {len(result):,} predictions")
