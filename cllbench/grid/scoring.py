"""What is recorded of a cell once its trial has been chosen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cllbench.certificate import certify
from cllbench.grid.jobs import Job
from cllbench.grid.learner import Concealment
from cllbench.grid.rows import LoadedSplit
from cllbench.losses.margins import MARGINS
from cllbench.losses.risk import concealed_risk
from cllbench.models.dense import layer_norms
from cllbench.models.registry import build_stack, model_named
from cllbench.models.stack import CellRows
from cllbench.study.store import Record
from cllbench.training.selection import Trial, best_trial
from cllbench.training.trainer import stack_spec

DIVERGED = "diverged: the objective or the outputs stopped being finite at every learning rate"


def score_cells(
    job: Job, splits: Mapping[int, LoadedSplit], trials: Sequence[Sequence[Trial]]
) -> list[Record]:
    """One record for each of the job's cells, given its trials."""
    chosen = [best_trial(own) for own in trials]
    # Cells that learn from true labels share their trials.
    distinct = {id(own): (own, cell["seed"]) for own, cell in zip(chosen, job.cells, strict=True) if own}
    outputs = dict(zip(distinct, _outputs(job, splits, list(distinct.values())), strict=True))
    is_dense = model_named(job.architecture.model).module is None
    records = []
    for cell, own, best in zip(job.cells, trials, chosen, strict=True):
        if best is None:
            records.append(cell | {"status": DIVERGED})
            continue
        rows = splits[cell["seed"]]
        norms = {"layer_norms": layer_norms(best.weights) if is_dense else None, **rows.input_norms}
        scores = _scores(cell, rows, *outputs[id(best)]) | _history(best, own, len(rows.test))
        records.append(cell | {"status": "ok"} | scores | norms)
    return records


def _outputs(
    job: Job, splits: Mapping[int, LoadedSplit], seeded_trials: Sequence[tuple[Trial, int]]
) -> list[tuple[Tensor, Tensor]]:
    """Each trial's outputs on the training and the test rows, (rows, K+1) on the CPU."""
    if not seeded_trials:
        return []
    trials, seeds = zip(*seeded_trials, strict=True)
    spec = replace(stack_spec(job.recipe, len(trials), splits[seeds[0]].test.device), rates=1, compile=False)
    stack = build_stack(job.architecture, spec, seeds)
    stack.load({name: torch.stack([trial.weights[name] for trial in trials]) for name in trials[0].weights})
    parts = [splits[seed].training for seed in seeds], [splits[seed].test for seed in seeds]
    return list(zip(*(CellRows(stack, features).outputs()[0].cpu().mT for features in parts), strict=True))


def _scores(cell: Record, rows: LoadedSplit, on_training: Tensor, on_test: Tensor) -> Record:
    K, concealment, y = cell["K"], Concealment.of_cell(cell), rows.split.test.y
    predicted, labels = on_test.numpy().argmax(1), rows.training_labels(concealment)
    certificate, right = certify(predicted, rows.test_labels(concealment)), predicted == y
    phi = cell["phi"] if cell["phi"] in MARGINS else "square"
    return {
        "accuracy": _share(right),
        "sensitive_recall": _share(right[y == K]),
        "sensitive_precision": _share(right[predicted == K]),
        "error_estimate": certificate.error,
        "error_lower": certificate.lower,
        "error_upper": certificate.upper,
        "bayes_accuracy": rows.bayes_accuracy,
        "sensitive_share": _share(rows.split.training.y == K),
        "n_answered": int(np.count_nonzero(labels.answers < K)),
        "n_validation": len(rows.validation),
        "n_test": len(y),
        "risk_phi": phi,
        "train_risk": _finite(
            float(concealed_risk(on_training, labels.answers, design=labels.design, phi=phi))
        ),
        # At L = K the estimator is the plain loss on true labels.
        "test_risk": _finite(float(concealed_risk(on_test, torch.from_numpy(y), L=K, phi=phi))),
    }


def _history(best: Trial, trials: Sequence[Trial], n_test: int) -> Record:
    def accuracies(trial: Trial) -> np.ndarray:
        # Through the count of right rows, so that an epoch's figure is exactly what `accuracy` would be.
        return np.rint((1 - np.array(trial.curves["monitored_error"])) * n_test) / n_test

    curves = {name: curve for name, curve in best.curves.items() if name != "monitored_error"}
    curves["test_accuracy"] = accuracies(best).tolist()
    return {
        "lr": best.rate,
        "epoch": best.epoch,
        "validation_error": best.validation_error,
        "last_accuracy": _finite(curves["test_accuracy"][-1]),
        "oracle": _finite(float(np.fmax.reduce(np.concatenate([accuracies(trial) for trial in trials])))),
        "curves": {name: [float(f"{value:.5g}") for value in curve] for name, curve in curves.items()},
    }


def _share(flags: np.ndarray) -> float | None:
    return np.count_nonzero(flags) / len(flags) if len(flags) else None


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
