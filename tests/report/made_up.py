"""Made-up `run` records in a real store, so that the report is tested without training."""

import itertools
import math
import random

from cllbench.identity import content_key
from cllbench.study.columns import IDEAL_DESIGN, USUAL_RECIPE
from cllbench.study.store import Plan, Store

_CELL = {
    "data": "digits", "sensitive": "9", "prior": None, "K": 9, "L": 1, "n": 500, "method": "cl",
    "phi": "square", "model": "mlp", "seed": 0, "epochs": 20, "rates": [0.001, 0.01], "width": 128,
    "widths": [128], "weight_decays": [0.01], "trials": 2, **USUAL_RECIPE,
    "depth": None, "batch_size": 256, "weight_decay": 0.01, "select": "caught", "precision": "fp32",
    "augment": None, "method_version": "1", "model_version": "1", "worst_posterior": None, **IDEAL_DESIGN,
    "fine_tune": None, "encoder_lr_factor": None,
}  # fmt: skip


def grid(**axes):
    """Every combination of the values in `axes`; a value that is no list or range stands alone."""
    values = [v if isinstance(v, list | range) else [v] for v in axes.values()]
    return [dict(zip(axes, combination, strict=True)) for combination in itertools.product(*values)]


def store_cells(folder, cells, *, skipped=(), config=None, curves=True):
    """Each of `cells` overrides columns and scores. A status of "missing" is planned but not stored."""
    planned, records = [], []
    for overrides in cells:
        cell = {name: overrides.get(name, value) for name, value in _CELL.items()}
        cell["data_hash"] = overrides.get("data_hash", content_key(cell["data"]))
        cell["needs"] = overrides.get("needs", "true labels" if cell["method"] == "supervised" else "answers")
        cell["key"] = overrides.get("key", content_key(cell))
        planned.append(cell)
        status = overrides.get("status", "ok")
        if status != "missing":
            records.append(
                cell | {"status": status} | (_scores(cell, curves) if status == "ok" else {}) | overrides
            )
    made_with = {
        "date": "2030-01-01T00:00:00+00:00",
        "commit": "abc123",
        "hardware": "a CPU",
        "torch": "2.13",
    }
    with Store(folder, "run").writing() as store:
        store.save_plan(Plan(config or {"data": ["digits"]}, made_with, planned, list(skipped)))
        for start in range(0, len(records), 500):
            store.add(records[start : start + 500])
    return folder


def _scores(cell, curves):
    noise, skill = random.Random(cell["key"]), random.Random(cell["method"]).uniform(1, 4)
    answered = cell["n"] * (3 if cell["method"] == "supervised" else cell["L"] / cell["K"])
    accuracy = min(0.97, max(0.05, 0.98 - skill / math.sqrt(answered) + noise.gauss(0, 0.015)))
    scores = {
        "lr": 0.01, "epoch": 12, "accuracy": accuracy, "oracle": accuracy + noise.uniform(0, 0.01 * skill),
        "sensitive_recall": noise.uniform(0.6, 0.9), "sensitive_precision": noise.uniform(0.5, 0.9),
        "error_estimate": 1 - accuracy, "error_lower": max(0, 0.93 - accuracy),
        "error_upper": min(1, 1.1 - accuracy),
        "validation_error": noise.random(), "last_accuracy": accuracy - 0.01, "bayes_accuracy": None,
        "sensitive_share": 1 / (cell["K"] + 1), "n_answered": int(answered),
        "n_validation": 288, "n_test": 360,
        "risk_phi": "square", "train_risk": noise.gauss(0, 1), "test_risk": noise.random(),
        "layer_norms": [noise.random(), noise.random()], "input_norm_max": noise.random(),
        "input_norm_rms": noise.random(), "seconds": noise.random(),
    }  # fmt: skip
    if curves:
        fading = [math.exp(-epoch / (2 * skill)) for epoch in range(cell["epochs"])]
        scores["curves"] = {"objective": fading, "test_accuracy": [accuracy * (1 - left) for left in fading]}
        if cell["method"].startswith("cl"):
            scores["curves"]["N"] = [left - 0.3 for left in fading]
    return scores
