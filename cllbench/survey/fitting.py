"""From features and concealed labels to a predictor, through the benchmark's trainer and selection."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch

from cllbench.data.scaling import Scaling
from cllbench.devices import resolve_device
from cllbench.errors import InputError, unknown
from cllbench.identity import derived_seed
from cllbench.labels import ConcealedLabels
from cllbench.losses.margins import MARGINS
from cllbench.methods.objective import Method
from cllbench.methods.registry import method_named
from cllbench.models.registry import Architecture
from cllbench.recipe import CHECKS, DEFAULT_WIDTH, Recipe
from cllbench.survey.predictor import Layer, Link, Predictor
from cllbench.training.selection import HeldOut, best_trial
from cllbench.training.trainer import train_stack

# What "auto" means. bench/survey_classifier.py compares the candidates.
METHOD_WITH_SHOWN = "cllbench"
METHOD_WITHOUT_SHOWN = "cl-relu"

_MODELS = ("mlp", "linear")
_SCALINGS = ("auto", "columns", "shared")


@dataclass(frozen=True)
class FitOptions:
    method: str = "auto"
    phi: str | None = None
    model: str = "mlp"
    width: int = DEFAULT_WIDTH
    epochs: int = Recipe.epochs
    lr: tuple[float, ...] = Recipe.rates
    batch_size: int = Recipe.batch_size
    weight_decay: float = Recipe.weight_decay
    scaling: str = "auto"
    validation_fraction: float = 0.2
    device: str = "auto"

    def __post_init__(self) -> None:
        for kind, name, known in (("model", self.model, _MODELS), ("scaling", self.scaling, _SCALINGS)):
            if name not in known:
                raise unknown(kind, name, known)
        for name, check in CHECKS.items():
            try:
                object.__setattr__(self, name, check(getattr(self, name)))
            except InputError as error:
                raise InputError(f"{name} {error}") from None
        if not isinstance(self.validation_fraction, Real) or not 0 < float(self.validation_fraction) < 1:
            raise InputError(
                f"validation_fraction must lie between 0 and 1, got {self.validation_fraction!r}"
            )


@dataclass(frozen=True, eq=False)
class Fitted:
    predictor: Predictor
    method: str
    lr: float
    epoch: int
    training_rows: int
    validation_rows: int


def held_out(n: int, fraction: float, seed: int, purpose: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are kept and the rows that are set aside, at random, with at least one of each."""
    order = np.random.default_rng(derived_seed(purpose, seed)).permutation(n)
    count = min(n - 1, max(1, round(n * fraction)))
    return np.sort(order[count:]), np.sort(order[:count])


def fit_predictor(
    features: np.ndarray,
    labels: ConcealedLabels,
    options: FitOptions,
    seed: int,
    on_epoch: Callable[[int], None] = lambda epochs_done: None,
) -> Fitted:
    """Train at each rate, and keep the rate and epoch of least estimated error on held-out rows."""
    method, phi = _chosen_method(options, labels)
    device = resolve_device(options.device)
    if len(labels) < 2:
        raise InputError("1 sample is too few: training and selection each need rows of their own")
    training, validation = held_out(len(labels), options.validation_fraction, seed, "validation")
    rows = features[training]
    shared = share_a_range(rows) if options.scaling == "auto" else options.scaling == "shared"
    scaling = Scaling.fit(rows, pixels=shared)

    def scaled(part: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(scaling.apply(part))).to(device)

    (trials,) = train_stack(
        Architecture(options.model, (features.shape[1],), labels.K + 1, options.width),
        [method.member(scaled(rows), labels[training], phi, seed)],
        [HeldOut(scaled(features[validation]), labels[validation])],
        Recipe(options.epochs, options.lr, options.batch_size, options.weight_decay),
        on_epoch=on_epoch,
    )
    best = best_trial(trials)
    if best is None:
        raise InputError(f"training diverged at every learning rate of {options.lr}; try a lower one")
    predictor = Predictor(scaling, _layers(best.weights), _link(phi))
    return Fitted(predictor, method.name, best.rate, best.epoch, len(training), len(validation))


def share_a_range(features: np.ndarray) -> bool:
    """Whether most columns that vary span one and the same range, as pixels or ratings do.

    Such columns have one unit. Scaling each by itself would blow up the few that hardly vary. Columns of
    two values, such as one-hot categories, say nothing about units and do not count towards the majority.
    """
    lowest, highest = np.fmin.reduce(features), np.fmax.reduce(features)
    varies = highest > lowest
    if not varies.any():
        return False
    low, high = lowest[varies].min(), highest[varies].max()
    graded = ((features > low) & (features < high)).any(0)
    return bool(np.mean(((lowest == low) & (highest == high) & graded)[varies]) > 0.5)


def _chosen_method(options: FitOptions, labels: ConcealedLabels) -> tuple[Method, str]:
    default = METHOD_WITHOUT_SHOWN if labels.shown is None else METHOD_WITH_SHOWN
    name = str(options.method).strip().casefold()
    method = method_named(default if name == "auto" else name)
    if method.needs == "true labels":
        raise InputError(f"the method {method.name!r} needs true labels, which a survey does not have")
    if method.needs == "shown" and labels.shown is None:
        raise InputError(f"the method {method.name!r} needs the shown sets; without them try {default!r}")
    if options.phi is not None and options.phi not in method.losses:
        raise unknown(f"phi for {method.name}", options.phi, method.losses)
    return method, options.phi or next(iter(method.losses))


def _link(phi: str) -> Link:
    return "logistic" if phi == "logistic" else "simplex" if phi in MARGINS else "softmax"


def _layers(weights: Mapping[str, torch.Tensor]) -> tuple[Layer, ...]:
    first = weights["first"].numpy()
    layers = [Layer(first[:, :-1].copy(), first[:, -1].copy())]
    if "last" in weights:
        layers.append(Layer(weights["last"].numpy(), weights["bias"].numpy().ravel()))
    return tuple(layers)
