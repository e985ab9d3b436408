"""What is recorded of a cell once its trial has been chosen, and the files of `--save`."""

import io
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllbench.data.datasets.sources import Source
from cllbench.data.features.encoding import Encoder
from cllbench.grid.jobs import Job
from cllbench.grid.rows import Concealment, LoadedSplit, TrainingSetup, task_of
from cllbench.losses.plain import MARGINS
from cllbench.losses.risk import concealed_risk
from cllbench.mechanism.certificate import error_certificate
from cllbench.mechanism.labels import recorded_arrays
from cllbench.models.dense import layer_norms
from cllbench.models.predictor import Predictor
from cllbench.models.registry import model_named
from cllbench.models.saved import TrainedModel, model_bytes
from cllbench.models.tuned import head_and_encoder
from cllbench.study.columns import AXES
from cllbench.study.store import Record
from cllbench.training.metrics import classification_scores, share
from cllbench.training.search import calibrate
from cllbench.training.selection import Trial, best_trial
from cllbench.version import VERSION

DIVERGED = "diverged: the objective or the outputs stopped being finite at every learning rate"
PREDICTIONS_FORMAT = 1


class _Outputs(NamedTuple):
    """A chosen trial's (rows, K+1) outputs on the CPU, and the temperature that suits its validation rows."""

    training: Tensor
    test: Tensor
    temperature: float


def score_cells(
    job: Job, source: Source, splits: Mapping[int, LoadedSplit], trials: Sequence[Sequence[Trial]]
) -> list[Record]:
    """Make a record for each of the job's cells from its trials. What is to be saved is under `files`."""
    chosen = list(map(best_trial, trials))
    # Cells that learn from true labels share their trials.
    by_width: dict[int | None, dict[TrainingSetup, Trial]] = defaultdict(dict)
    for cell, best in zip(job.cells, chosen, strict=True):
        if best:
            by_width[best.choices["width"]][TrainingSetup.of_cell(cell)] = best
    outputs = dict(pair for alike in by_width.values() for pair in _outputs(job, splits, alike))
    model = model_named(job.architecture.model)
    records = []
    for cell, searched, best in zip(job.cells, trials, chosen, strict=True):
        if best is None:
            records.append(cell | {"status": DIVERGED})
            continue
        rows, found = splits[cell["seed"]], outputs[TrainingSetup.of_cell(cell)]
        architecture = replace(job.architecture, width=best.choices["width"])
        scaling, scores = rows.split.training.scaling, found.test.double().numpy()
        weights, tuned = head_and_encoder(best.weights)
        predictor = Predictor.of_weights(architecture, weights, cell["seed"], scaling, found.temperature)
        norms = {
            "layer_norms": layer_norms(best.weights) if model.is_dense and not tuned else None,
            **({} if model.is_boosted else rows.input_norms),
        }
        record = cell | {"status": "ok"} | best.choices | _history(best, searched, len(rows.test)) | norms
        record |= _scores(cell, rows, found, predictor.probabilities(scores))
        if job.save:
            encoder = rows.split.training.encoder
            encoder = encoder.fine_tuned(tuned) if encoder and tuned else encoder
            record["files"] = saved_files(job.save, record, source, rows, encoder, predictor, scores)
        records.append(record)
    return records


def _outputs(
    job: Job, splits: Mapping[int, LoadedSplit], chosen: Mapping[TrainingSetup, Trial]
) -> Iterator[tuple[TrainingSetup, _Outputs]]:
    """Calibrate trials of one width, and find their outputs."""
    loaded = [splits[setup.seed] for setup in chosen]
    validation = [splits[setup.seed].held_out(setup.concealment, job.recipe.select) for setup in chosen]
    seeds = [setup.seed for setup in chosen]
    architecture = replace(job.architecture, tunable=loaded[0].tunable)
    outputs, temperatures = calibrate(architecture, job.recipe, list(chosen.values()), seeds, validation)
    training = outputs([split.training for split in loaded])
    test = outputs([split.test for split in loaded])
    found = map(_Outputs, training.cpu().mT, test.cpu().mT, temperatures)
    return zip(chosen, found, strict=True)


def _scores(cell: Record, rows: LoadedSplit, outputs: _Outputs, probabilities: np.ndarray) -> Record:
    K, concealment, y = cell["K"], Concealment.of_cell(cell), rows.split.test.y
    predicted, labels = outputs.test.numpy().argmax(1), rows.training_labels(concealment)
    certificate = error_certificate(predicted, rows.test_labels(concealment))
    phi = cell["phi"] if cell["phi"] in MARGINS else "square"
    return classification_scores(predicted, probabilities, y) | {
        "temperature": outputs.temperature,
        "error_estimate": certificate.error,
        "error_lower": certificate.lower,
        "error_upper": certificate.upper,
        "bayes_accuracy": rows.bayes_accuracy,
        "sensitive_share": share(rows.split.training.y == K),
        "n_answered": int(np.count_nonzero(labels.answers < K)),
        "n_validation": len(rows.validation),
        "n_test": len(y),
        "risk_phi": phi,
        "train_risk": _finite(
            float(concealed_risk(outputs.training, labels.answers, design=labels.design, phi=phi))
        ),
        # At L = K the estimator is the plain loss on true labels.
        "test_risk": _finite(float(concealed_risk(outputs.test, torch.from_numpy(y), L=K, phi=phi))),
    }


def _history(best: Trial, trials: Sequence[Trial], n_test: int) -> Record:
    def accuracies(trial: Trial) -> np.ndarray:
        # Through the count of right rows, so that an epoch's figure is exactly what `accuracy` would be.
        return np.rint((1 - np.array(trial.curves["monitored_error"])) * n_test) / n_test

    curves = {name: curve for name, curve in best.curves.items() if name != "monitored_error"}
    last = oracle = None
    if "monitored_error" in best.curves:
        curves["test_accuracy"] = accuracies(best).tolist()
        last = _finite(curves["test_accuracy"][-1])
        oracle = _finite(float(np.fmax.reduce(np.concatenate([accuracies(trial) for trial in trials]))))
    return {
        "lr": best.rate,
        "epoch": best.epoch,
        "validation_error": best.validation_error,
        "validation_loss": best.criterion if "validation_loss" in curves else None,
        "last_accuracy": last,
        "oracle": oracle,
        "curves": {name: [float(f"{value:.5g}") for value in curve] for name, curve in curves.items()},
    }


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def saved_files(
    kinds: Collection[str],
    record: Record,
    source: Source,
    rows: LoadedSplit,
    encoder: Encoder | None,
    predictor: Predictor,
    scores: np.ndarray,
) -> dict[str, bytes]:
    """Return the files of `--save`, by kind. `scores` are the model's outputs on the test rows."""
    classes, files = source.class_names(task_of(record)), {}
    if "weights" in kinds:
        about = {"cllbench": VERSION} | {name: record[name] for name in (*AXES, "lr", "epoch", "params")}
        files["weights"] = model_bytes(TrainedModel(classes, about, encoder, predictor))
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
            **({} if shown is None else {"shown": shown}),
            outputs=scores.astype(np.float32),
            probabilities=predictor.probabilities(scores),
            predicted=scores.argmax(1),
            **{f"curve.{name}": np.array(curve, dtype=float) for name, curve in record["curves"].items()},
        )
        files["predictions"] = file.getvalue()
    return files
