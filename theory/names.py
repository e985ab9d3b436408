"""The names that the experiment writes into its records and the report reads back."""

CLASSES = ("linear", "table", "mlp")
PHIS = ("square", "logistic", "hinge", "sigmoid")
# The paper's claims are about these two, so they are always measured. The others are measured on request.
METHODS = ("cl", "cl-released")
OTHER_METHODS = ("cl-relu", "cl-guided", "supervised")
GROUPS = ("answered", "none", "all")
# The complexity is measured on each group, and on all rows with the repaired theorem's weights.
FORMS = (*GROUPS, "weighted")
TERMS = tuple(f"term_{kind}_{group}" for kind in ("complexity", "deviation") for group in GROUPS)
# The column of each form's estimate. Its standard error adds `_se`, and its proved bound `_upper`.
COMPLEXITIES = {form: "rademacher" if form == "all" else f"rademacher_{form}" for form in FORMS}

CLAIMS = {
    "lemma2": "Lemma 2",
    "theorem3": "Theorem 3",
    "lemma4": "Lemma 4 printed, mean",
    "lemma4_sum": "Lemma 4 printed, sum",
    "lemma4_repaired": "Lemma 4 repaired",
    "theorem5": "Theorem 5 printed, mean",
    "theorem5_sum": "Theorem 5 printed, sum",
    "theorem5_repaired": "Theorem 5 repaired",
    "fast_rate": "Fast-rate bound",
    "offset_mean": "Offset bound, mean",
    "offset_tail": "Offset bound, tail",
}

# The levels between the mean error of cl and Theorem 5, each named for the step of the proof that reaches it.
PROOF_STEPS = {
    "uniform": "uniform convergence",
    "groups": "splitting into groups",
    "symmetrised": "symmetrisation",
    "contracted": "contraction",
    "unweighted": "groups' weights left out",
    "norm": "the norm bound",
    "deviation": "the deviation terms",
}

MODELS = ("linear", "mlp")
NET_BOUNDS = ("paper", "pac-bayes", "pac-bayes-learned", "held-out")

# How a measured quantity relates to the true one.
EXACT, LOWER_ESTIMATE, ESTIMATE = "exact", "lower estimate", "estimate"
