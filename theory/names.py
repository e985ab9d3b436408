"""The names that the settings choose among. The command line imports this, so it loads nothing slow."""

CLASSES = ("linear", "table", "mlp")
PHIS = ("square", "logistic", "hinge", "sigmoid")
MODELS = ("linear", "mlp")
# The paper's claims are about these two, so they are always measured. Others are measured on request.
METHODS = ("cl", "cl-released")
