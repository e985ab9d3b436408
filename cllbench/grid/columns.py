"""The columns of results.csv. docs/formats.md says what each holds, and what else a record stores."""

# The axes of a grid. `prior` is None where the data's own sensitive share is kept.
AXES = ("data", "sensitive", "prior", "K", "L", "n", "method", "phi", "model", "seed")

# Whatever else affects a result. Cells that differ in any of these are never averaged together.
# A setting that does not apply to a cell's model is None; `rates` is text, such as "0.001,0.01".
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

RESULT_COLUMNS = (*AXES, "status", *SCORES, *RECIPE, *VERSIONS)
