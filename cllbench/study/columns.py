"""The columns of results.csv. docs/formats.md says what each holds, and what else a record stores."""

from collections.abc import Iterable, Mapping
from typing import Any

# The axes of a grid. `prior` is None where the data's own sensitive share is kept.
AXES = ("data", "sensitive", "prior", "K", "L", "n", "method", "phi", "model", "seed")

# The axes of the design beside K and L, at the values of the paper's setting.
IDEAL_DESIGN: dict[str, Any] = {"evasive": 0.0, "careless": 0.0, "told": "yes", "spread": 0, "skew": 1.0}
DESIGN = tuple(IDEAL_DESIGN)

# Whatever else affects a result. Cells that differ in any of these are never averaged together.
# A setting that does not apply to a cell's model is None.
RECIPE = ("epochs", "rates", "width", "depth", "batch_size", "weight_decay", "select", "precision", "augment")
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

# What follows from a cell's axes, and so is no part of its key.
DERIVED = ("needs", "worst_posterior")

RESULT_COLUMNS = (*AXES, "status", *SCORES, *RECIPE, *VERSIONS, *DESIGN, *DERIVED)


def rates_text(rates: Iterable[float]) -> str:
    """As keys and results.csv have them: `0.001,0.01`."""
    return ",".join(map(repr, rates))


def departures(cell: Mapping[str, Any]) -> dict[str, Any]:
    """The axes on which a cell's design is not the paper's. With no error there is nothing to be told."""
    found = {axis: cell[axis] for axis, ideal in IDEAL_DESIGN.items() if cell.get(axis, ideal) != ideal}
    if not found.keys() & {"evasive", "careless"}:
        found.pop("told", None)
    return found
