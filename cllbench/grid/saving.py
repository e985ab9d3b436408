"""The files of `--save`. A worker makes them as bytes, since it may not share the command's disk."""

import io
from collections.abc import Collection

import numpy as np

from cllbench.data.sources import Source
from cllbench.grid.cells import task_of
from cllbench.grid.learner import Concealment
from cllbench.grid.rows import LoadedSplit
from cllbench.labels import recorded_arrays
from cllbench.models.predictor import Predictor
from cllbench.study.columns import AXES
from cllbench.study.store import Record
from cllbench.trained import TrainedModel, model_bytes
from cllbench.version import VERSION

PREDICTIONS_FORMAT = 1


def saved_files(
    kinds: Collection[str],
    record: Record,
    source: Source,
    rows: LoadedSplit,
    predictor: Predictor,
    scores: np.ndarray,
) -> dict[str, bytes]:
    """`scores` are the model's outputs on the test rows."""
    classes, files = source.class_names(task_of(record)), {}
    if "weights" in kinds:
        about = {"cllbench": VERSION} | {name: record[name] for name in (*AXES, "lr", "epoch", "params")}
        files["weights"] = model_bytes(TrainedModel(classes, about, rows.split.training.encoder, predictor))
    if "predictions" in kinds:
        answers, shown = recorded_arrays(rows.test_labels(Concealment.of_cell(record)))
        np.savez_compressed(
            file := io.BytesIO(),
            allow_pickle=False,
            format=PREDICTIONS_FORMAT,
            classes=np.array(classes, dtype=str),
            rows=rows.split.test.rows,
            y=rows.split.test.y,
            answers=answers,
            shown=np.asarray(shown),
            outputs=scores.astype(np.float32),
            probabilities=predictor.probabilities(scores),
            predicted=scores.argmax(1),
            **{f"curve.{name}": np.array(curve, dtype=float) for name, curve in record["curves"].items()},
        )
        files["predictions"] = file.getvalue()
    return files
