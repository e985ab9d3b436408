"""From features and concealed labels to a predictor, through the benchmark's trainer and selection."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
import torch

from cllbench import limits
from cllbench.data.scaling import Scaling
from cllbench.devices import resolve_device
from cllbench.errors import InputError, unknown
from cllbench.identity import derived_seed
from cllbench.labels import ConcealedLabels
from cllbench.losses.margins import MARGINS
from cllbench.methods.objective import Method
from cllbench.methods.registry import method_named
from cllbench.models.registry import Architecture
from cllbench.survey.predictor import Layer, Link, Predictor
from cllbench.training.selection import Judge, best_trial
from cllbench.training.trainer import Recipe, train_stack

# What "auto" means. bench/survey_classifier.py compares the candidates.
METHOD_WITH_SHOWN = "cllbench"
METHOD_WITHOUT_SHOWN = "cl-relu"

_MODELS = ("mlp", "linear")
_SCALINGS = ("auto", "columns", "shared")


@dataclass(frozen=True)
class Options:
    method: str = "auto"
    phi: str | None = None
    model: str = "mlp"
    width: int = 128
    epochs: int = Recipe.epochs
    lr: float | Sequence[float] = Recipe.rates
    batch_size: int = Recipe.batch_size
    weight_decay: float = Recipe.weight_decay
    scaling: str = "auto"
    validation_fraction: float = 0.2
    device: str = "auto"

    def __post_init__(self) -> None:
        for kind, name, known in (("model", self.model, _MODELS), ("scaling", self.scaling, _SCALINGS)):
            if name not in known:
                raise unknown(kind, name, known)
        for name, most in (("width", limits.WIDTH), ("epochs", limits.EPOCHS), ("batch_size", limits.VALUES)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not 1 <= int(value) <= most:
                raise InputError(f"{name} must be a whole number in 1..{most:,}, got {value!r}")
        if not 1 <= len(self.rates) <= limits.RATES or not all(_within(r, 0, math.inf) for r in self.rates):
            raise InputError(f"lr must be 1 to {limits.RATES} positive numbers, got {self.lr!r}")
        if self.weight_decay != 0 and not _within(self.weight_decay, 0, math.inf):
            raise InputError(f"weight_decay must be 0 or more, got {self.weight_decay!r}")
        if not _within(self.validation_fraction, 0, 1):
            raise InputError(
                f"validation_fraction must lie between 0 and 1, got {self.validation_fraction!r}"
            )

    @property
    def rates(self) -> tuple[float, ...]:
        return tuple(np.ravel(self.lr).tolist())


def _within(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high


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
    options: Options,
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
        Architecture(options.model, (features.shape[1],), labels.K + 1, int(options.width)),
        [method.member(labels[training], phi)],
        scaled(rows),
        Judge(scaled(features[validation]), [labels[validation]]),
        Recipe(int(options.epochs), options.rates, int(options.batch_size), float(options.weight_decay)),
        seed,
        on_epoch=on_epoch,
    )
    best = best_trial(trials)
    if best is None:
        raise InputError(f"training diverged at every learning rate of {options.rates}; try a lower one")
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


def _chosen_method(options: Options, labels: ConcealedLabels) -> tuple[Method, str]:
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
