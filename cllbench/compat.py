"""All that opens what an earlier release stored: pickles, results, checkpoints and models.

tests/released holds such files. Importing the package imports this module, so it loads nothing slow.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Pickles name a class or function by its module. These are the released modules that have moved.
_MOVED = {
    "cllbench.certificate": "cllbench.mechanism.certificate",
    "cllbench.classifier": "cllbench.survey.classifier",
    "cllbench.data.encoding": "cllbench.data.features.encoding",
    "cllbench.data.loading": "cllbench.data.datasets.catalogue",
    "cllbench.data.media": "cllbench.data.features.media",
    "cllbench.data.pretrained": "cllbench.data.features.pretrained",
    "cllbench.data.scaling": "cllbench.data.features.scaling",
    "cllbench.data.tfidf": "cllbench.data.features.tfidf",
    "cllbench.design": "cllbench.mechanism.design",
    "cllbench.experiments": "cllbench.grid.experiment",
    "cllbench.labels": "cllbench.mechanism.labels",
    "cllbench.nn": "cllbench.losses.nn",
    "cllbench.plugins": "cllbench.methods.plugins",
    "cllbench.survey.predictor": "cllbench.models.predictor",
    "cllbench.survey.shares": "cllbench.survey.estimates",
    "cllbench.trained": "cllbench.models.saved",
    "theory.own_bounds": "theory.bounds.registered",
    "theory.rademacher": "theory.measure.estimates",
    "theory.refit": "theory.measure.estimates",
}

# The attributes that a pickle may lack, at the values that mean what its release did.
LATER_LOSS_ATTRIBUTES = {"design": None, "reduction": "mean"}
LATER_CLASSIFIER_ATTRIBUTES = {
    **dict.fromkeys(("design", "ignore", "categorical", "missing", "text", "encoder", "image_size")),
    "encoder_prefix": None,
    "fine_tune": False,
    "_fitted_design": None,
    "_inputs": slice(None),
}


class _MovedModules:
    """An import hook that answers an old path with the new module, which is imported only then."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])


def keep_old_module_paths() -> None:
    sys.meta_path.append(_MovedModules())


def labels_state(state: dict[str, Any], design_of: Callable[[int, int], object]) -> dict[str, Any]:
    """The first release pickled `ConcealedLabels` with K and L in place of a design."""
    if "design" in state:
        return state
    return {"answers": state["answers"], "shown": state["shown"], "design": design_of(state["K"], state["L"])}


def with_default_fields(state: dict[Any, Any], fields: Mapping[str, Any]) -> dict[Any, Any]:
    """Give a pickled part of an encoder the default of each field that was added since."""
    return state | {"__dict__": {name: field.default for name, field in fields.items()} | state["__dict__"]}


def run_cell(cell: dict[str, Any], format: int) -> dict[str, Any]:
    """Bring a `run` cell or record from a store of that format up to date."""
    for migration in (_from_store_1, _from_store_2, _from_store_3)[format - 1 :]:
        cell = migration(cell)
    return cell


def _from_store_1(cell: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew one design, held the rates as text, and did not say what a method needs."""
    design = {"evasive": 0.0, "careless": 0.0, "told": "yes", "spread": 0, "skew": 1.0}
    rates = [float(rate) for rate in cell["rates"].split(",")]
    # No other method could be given true labels through the public interface.
    needs = "true labels" if cell["method"] == "supervised" else None
    return cell | design | {"rates": rates, "needs": needs}


def _from_store_2(cell: dict[str, Any]) -> dict[str, Any]:
    """Format 2 knew one optimiser and one hidden layer, and searched only the rates."""
    recipe = {"optimizer": "adamw", "schedule": "cosine", "validation": None}
    searched = {"widths": cell["width"] and [cell["width"]], "weight_decays": [cell["weight_decay"]]}
    layers = 1 if cell["model"] == "mlp" else None
    return cell | recipe | searched | {"layers": layers, "trials": len(cell["rates"])}


def _from_store_3(cell: dict[str, Any]) -> dict[str, Any]:
    """Format 3 always recorded the shown sets, and thinned all rows to a prior."""
    return cell | {"recorded": "yes", "thin": None}


def stored_method_version(method: Any, prepare_state: Callable[[], Mapping[str, Any]]) -> str:
    """Return the version in the keys of a method from a plug-in's file.

    Stores of format 2 and earlier left an nn.Parameter in a plug-in's state untrained. The file's hash is the
    same as it was then, so such a method needs a mark, or it would be served those cells.
    """
    return method.version + "+trained" if _once_froze_parameters(method, prepare_state) else method.version


def _once_froze_parameters(method: Any, prepare_state: Callable[[], Mapping[str, Any]]) -> bool:
    functions = next(iter(method.losses.values())).options
    if method.params or functions.prepare is None or functions.prepare_takes_batch:
        return False
    try:
        return any(tensor.requires_grad for tensor in prepare_state().values())
    except (Exception, SystemExit):
        return True  # It cannot be ruled out. If training meets the same error, the cell records it.


def changed_default(stored: Mapping[str, Any], given: set[str]) -> str | None:
    """Return a warning if the stored cells were made under the first release's default selection."""
    if stored.get("select") == "caught" and "select" not in given:
        return "the stored cells were selected by caught, not likelihood: --select caught reuses them"
    return None


def checkpoint_arrays(archive: Mapping[str, Any], state: Mapping[str, Any]) -> Mapping[str, Any]:
    """In format 1 the method `cllbench` had a stack to itself, so no axis of cells, and kept logarithms."""
    import numpy as np

    if archive["format"] != 1 or "objective0.partners" not in archive or "objective0.weights" not in state:
        return archive
    arrays = {**archive, "objective0.weights": np.exp(archive["objective0.log_weights"])}
    shapes = {name: tensor.shape for name, tensor in state.items() if name.startswith("objective0.")}
    return arrays | {name: arrays[name].reshape(shape) for name, shape in shapes.items()}


def is_first_cnn(model: str, weights: Mapping[str, Any]) -> bool:
    """Models of format 2 hold a `cnn` without batch norm."""
    return model == "cnn" and not any(name.endswith("running_mean") for name in weights)


def model_1_probabilities(link: str, scores: Any) -> Any:
    """Models of format 1 may have the link `logistic` or `simplex`, which invert their loss's minimiser."""
    import numpy as np
    from scipy.special import log_expit, softmax

    if link == "logistic":
        return softmax(log_expit(scores), axis=1)
    # The square loss is least at f = 2p − 1. Projecting that p onto the simplex keeps its order.
    values = (scores - scores.max(1, keepdims=True)) / 2
    excess = np.cumsum(-np.sort(-values, axis=1), axis=1) - 1
    shift = (excess / np.arange(1, values.shape[1] + 1)).max(1, keepdims=True)
    return np.maximum(values - shift, 0)
