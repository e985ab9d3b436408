"""The columns of results.csv. docs/formats.md says what each holds."""

from collections.abc import Iterable, Mapping
from typing import Any

# The axes of a grid. `prior` is None where the data's own sensitive share is kept.
AXES = ("data", "sensitive", "prior", "K", "L", "n", "method", "phi", "model", "seed")

# The axes of the design beside K and L, at their defaults: the paper's design, with its sets recorded.
IDEAL_DESIGN: dict[str, Any] = {
    "evasive": 0.0,
    "careless": 0.0,
    "told": "yes",
    "spread": 0,
    "skew": 1.0,
    "recorded": "yes",
}
DESIGN = tuple(IDEAL_DESIGN)

# These are None, or absent from an older record, unless an encoder is fine-tuned.
FINE_TUNING = ("fine_tune", "encoder_lr_factor")
# Whatever else affects a result. Cells that differ in any of these are never averaged together.
# A setting that does not apply to a cell's model is None.
RECIPE = (
    *("epochs", "rates", "widths", "depth", "layers", "batch_size", "weight_decays", "optimizer", "schedule"),
    *("validation", "select", "precision", "augment", *FINE_TUNING, "thin"),
)
# The training settings that `--vary` takes, each with the columns that follow from it.
VARIABLE = {
    "lr": ("rates",),
    "width": ("widths",),
    "weight_decay": ("weight_decays",),
    "optimizer": ("optimizer", "rates", "weight_decays"),
    "augment": ("augment", "model_version"),
    "fine_tune": FINE_TUNING,
    **{name: (name,) for name in ("epochs", "depth", "layers", "batch_size", "schedule", "validation")},
    **{name: (name,) for name in ("select", "precision", "encoder_lr_factor")},
}
# How the column of a varied setting or parameter begins.
VARIED = "vary_"
# The lists of values to search, and the column of the one that selection chose.
SEARCHED = {"rates": "lr", "widths": "width", "weight_decays": "weight_decay"}
# These add nothing to a key at such a value, which cells of format 2 and earlier all had.
USUAL_RECIPE: dict[str, Any] = {
    "layers": 1,
    "optimizer": "adamw",
    "schedule": "cosine",
    "validation": None,
    "thin": None,
}
VERSIONS = ("data_hash", "method_version", "model_version")

# Absent unless `status` is "ok", and None where undefined.
SCORES = (
    "lr",
    "epoch",
    "accuracy",
    "sensitive_recall",
    "sensitive_precision",
    "error_estimate",
    "error_lower",
    "error_upper",
    "validation_error",
    "last_accuracy",  # at the last epoch of the selected rate
    "oracle",  # the best test accuracy over every rate and epoch; it chooses nothing
    "bayes_accuracy",
    "sensitive_share",  # of the training rows
    "n_answered",
    "n_validation",
    "n_test",
    "risk_phi",  # the φ of the next two
    "train_risk",  # P + N on the training rows
    "test_risk",  # the one-vs-rest loss on the true test labels
)

# What follows from a cell's axes and its data's hash, and so is no part of its key.
DERIVED = ("needs", "worst_posterior", "encoder", "epsilon", "respondent_label")

# What `--audit` adds to a cell.
LEAKS = ("leak_advantage", "leak_odds", "leak_exposed", "leak_exposed_before")

# What `--save` can keep. Each is also a column, which holds the file's path.
SAVED = ("predictions", "weights")

# A new column goes last, so that none moves.
RESULT_COLUMNS = (
    *(*AXES, "status", *SCORES),
    *("epochs", "rates", "width", "depth", "batch_size", "weight_decay", "select", "precision", "augment"),
    *(*VERSIONS, "evasive", "careless", "told", "spread", "skew", "needs", "worst_posterior"),
    *("balanced_accuracy", "sensitive_f1", "sensitive_auc", "calibration_error", "temperature", "seconds"),
    *("params", "param_grid", "param_overrides", "widths", "weight_decays", "trials", "validation_loss"),
    *("layers", "optimizer", "schedule", "validation", *SAVED, "encoder"),
    *("recorded", "epsilon", "respondent_label", *LEAKS, *FINE_TUNING, "declaration", "thin", "sensitive_ap"),
)


def values_text(values: Iterable[float] | None) -> str | None:
    """Write a list as keys and results.csv have it: `0.001,0.01`."""
    return None if values is None else ",".join(map(repr, values))


def varied_columns(cell: Mapping[str, Any]) -> dict[str, Any]:
    return {VARIED + name: value for name, value in (cell.get("varied") or {}).items()}


def non_default_axes(cell: Mapping[str, Any]) -> dict[str, Any]:
    """Return the axes on which a design is not the default. With no error there is nothing to be told."""
    found = {axis: cell[axis] for axis, ideal in IDEAL_DESIGN.items() if cell.get(axis, ideal) != ideal}
    if not found.keys() & {"evasive", "careless"}:
        found.pop("told", None)
    return found
