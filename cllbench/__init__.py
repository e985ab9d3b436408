"""Learning from concealed labels. The names in `__all__` are the public API; submodules are private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cllbench.certificate import certify
    from cllbench.classifier import ConcealedLabelClassifier
    from cllbench.data.loading import register_dataset
    from cllbench.design import Design
    from cllbench.experiments import load, run
    from cllbench.labels import ConcealedLabels, conceal, label_vectors
    from cllbench.losses.likelihood import likelihood_loss
    from cllbench.losses.risk import concealed_risk
    from cllbench.nn import ConcealedRisk, LikelihoodLoss
    from cllbench.plugins import register_method, register_model
    from cllbench.survey.shares import shares
    from cllbench.trained import load_model

__all__ = [
    "ConcealedLabelClassifier",
    "ConcealedLabels",
    "ConcealedRisk",
    "Design",
    "LikelihoodLoss",
    "certify",
    "conceal",
    "concealed_risk",
    "label_vectors",
    "likelihood_loss",
    "load",
    "load_model",
    "register_dataset",
    "register_method",
    "register_model",
    "run",
    "shares",
]

# Loaded on first use, so that `cllbench --help` does not wait for torch.
_HOMES = {
    "ConcealedLabelClassifier": "classifier",
    "ConcealedLabels": "labels",
    "ConcealedRisk": "nn",
    "Design": "design",
    "LikelihoodLoss": "nn",
    "certify": "certificate",
    "conceal": "labels",
    "concealed_risk": "losses.risk",
    "label_vectors": "labels",
    "likelihood_loss": "losses.likelihood",
    "load": "experiments",
    "load_model": "trained",
    "register_dataset": "data.loading",
    "register_method": "plugins",
    "register_model": "plugins",
    "run": "experiments",
    "shares": "survey.shares",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cllbench' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"cllbench.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
