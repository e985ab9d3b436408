"""The columns of a `run` record. docs/formats.md says what each holds."""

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

# Stored but left out of results.csv. The norms are None for models other than `linear` and `mlp`.
DIAGNOSTICS = (
    "layer_norms",  # each with its bias as one more column: Frobenius, but the largest row norm in the last
    "input_norm_max",  # over the training rows, each with a 1 appended
    "input_norm_rms",
    "seconds",  # the cell's share of its stack's time
)

# One value an epoch, for the selected rate. `N` is absent for a method that has none.
CURVES = ("objective", "N", "validation_error", "test_accuracy")

RESULT_COLUMNS = (*AXES, "status", *SCORES, *RECIPE, *VERSIONS)
