"""Learning from concealed labels. The names in `__all__` are the public API; submodules are private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cllbench.compat import keep_old_module_paths

if TYPE_CHECKING:
    from cllbench.data.datasets.catalogue import register_dataset
    from cllbench.data.features.images import augment
    from cllbench.grid.experiment import load, run
    from cllbench.losses.likelihood import likelihood_loss
    from cllbench.losses.nn import ConcealedRisk, LikelihoodLoss
    from cllbench.losses.risk import concealed_risk
    from cllbench.mechanism.certificate import certify
    from cllbench.mechanism.design import Design
    from cllbench.mechanism.labels import ConcealedLabels, conceal, label_vectors
    from cllbench.mechanism.leakage import leakage
    from cllbench.methods.plugins import register_callback, register_method, register_model
    from cllbench.models.saved import load_model
    from cllbench.survey.classifier import ConcealedLabelClassifier, sensitive_auc
    from cllbench.survey.estimates import shares
    from cllbench.survey.interface import Survey
    from cllbench.survey.planning import plan
    from cllbench.survey.screening import screen

__all__ = [
    "ConcealedLabelClassifier",
    "ConcealedLabels",
    "ConcealedRisk",
    "Design",
    "LikelihoodLoss",
    "Survey",
    "augment",
    "certify",
    "conceal",
    "concealed_risk",
    "label_vectors",
    "leakage",
    "likelihood_loss",
    "load",
    "load_model",
    "plan",
    "register_callback",
    "register_dataset",
    "register_method",
    "register_model",
    "run",
    "screen",
    "sensitive_auc",
    "shares",
]

# Loaded on first use, so that `cllbench --help` does not wait for torch.
_HOMES = {
    "ConcealedLabelClassifier": "survey.classifier",
    "ConcealedLabels": "mechanism.labels",
    "ConcealedRisk": "losses.nn",
    "Design": "mechanism.design",
    "LikelihoodLoss": "losses.nn",
    "Survey": "survey.interface",
    "augment": "data.features.images",
    "certify": "mechanism.certificate",
    "conceal": "mechanism.labels",
    "concealed_risk": "losses.risk",
    "label_vectors": "mechanism.labels",
    "leakage": "mechanism.leakage",
    "likelihood_loss": "losses.likelihood",
    "load": "grid.experiment",
    "load_model": "models.saved",
    "plan": "survey.planning",
    "register_callback": "methods.plugins",
    "register_dataset": "data.datasets.catalogue",
    "register_method": "methods.plugins",
    "register_model": "methods.plugins",
    "run": "grid.experiment",
    "screen": "survey.screening",
    "sensitive_auc": "survey.classifier",
    "shares": "survey.estimates",
}

keep_old_module_paths()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cllbench' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"cllbench.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
