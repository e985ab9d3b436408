"""From features and concealed labels to a predictor, through the benchmark's trainer and selection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, product
from numbers import Real

import numpy as np
import torch

from cllbench.data.features.scaling import Scaling, narrowed
from cllbench.devices import resolve_device, usual_settings
from cllbench.errors import InputError, unknown
from cllbench.identity import derived_seed
from cllbench.mechanism.labels import ConcealedLabels
from cllbench.methods.objective import Method
from cllbench.methods.params import Params, combinations
from cllbench.methods.registry import method_named
from cllbench.models.predictor import Predictor
from cllbench.models.registry import MODELS, Architecture
from cllbench.training.recipe import CHECKS, DEFAULT_WIDTH, Recipe
from cllbench.training.selection import HeldOut, best_temperatures, best_trial
from cllbench.training.trainer import train_stack

# What "auto" means. bench/survey_classifier.py compares the candidates.
METHOD_WITH_SHOWN = "cllbench"
METHOD_WITHOUT_SHOWN = "cl-relu"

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
        models = [name for name, model in MODELS.items() if not model.smallest_image]
        for kind, name, known in (("model", self.model, models), ("scaling", self.scaling, _SCALINGS)):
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
    params: Params
    training_rows: int
    validation_rows: int


def held_out(n: int, fraction: float, seed: int, purpose: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are kept and the rows that are set aside, at random, with at least one of each."""
    order = np.random.default_rng(derived_seed(purpose, seed)).permutation(n)
    size = min(n - 1, max(1, round(n * fraction)))
    return np.sort(order[size:]), np.sort(order[:size])


@usual_settings()
def fit_predictor(
    features: np.ndarray,
    labels: ConcealedLabels,
    options: FitOptions,
    seed: int,
    progress: Callable[[float], None] = lambda share_done: None,
    blocks: Sequence[int] = (),
) -> Fitted:
    """Search the rates and the method's parameters; keep what makes the held-out answers likeliest.

    The same rows then set the temperature that calibrates the probabilities. `blocks` are an encoder's.
    """
    method, phi = _chosen_method(options, labels)
    device = resolve_device(options.device)
    if len(labels) < 2:
        raise InputError("1 sample is too few: training and selection each need rows of their own")
    training, validation = held_out(len(labels), options.validation_fraction, seed, "validation")
    rows = narrowed(features[training])
    shared = options.scaling == "shared" or (options.scaling == "auto" and not blocks and share_a_range(rows))
    scaling = Scaling.judged(rows, pixels=shared, blocks=blocks)

    def scaled(part: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(scaling.apply(part))).to(device)

    architecture = Architecture(options.model, (features.shape[1],), labels.K + 1, options.width)
    recipe = Recipe(options.epochs, options.lr, options.batch_size, options.weight_decay, select="likelihood")
    # Modules train one at a time, as in a benchmark on a CPU.
    rates = [options.lr] if MODELS[options.model].module is None else [(rate,) for rate in options.lr]
    searched, trials = list(product(combinations(method.params), rates)), []
    inputs, held = scaled(rows), HeldOut(scaled(features[validation]), labels[validation])
    ticks, epochs = count(1), len(searched) * method.stages * options.epochs
    for params, own_rates in searched:
        (trained,) = train_stack(
            architecture,
            [method.member(inputs, labels[training], phi, seed, params)],
            [held],
            replace(recipe, rates=own_rates),
            on_epoch=lambda _: progress(next(ticks) / epochs),
        )
        trials += [replace(trial, choices={"params": params}) for trial in trained]
    best = best_trial(trials)
    if best is None:
        raise InputError(f"training diverged at every learning rate of {options.lr}; try a lower one")
    predictor = Predictor.of_weights(architecture, best.weights, seed, scaling, 1.0)
    outputs = torch.from_numpy(predictor.scores(features[validation]).T[None]).float()
    predictor = replace(predictor, temperature=best_temperatures(outputs, [held.labels])[0])
    sizes = len(training), len(validation)
    return Fitted(predictor, method.name, best.rate, best.epoch, best.choices["params"], *sizes)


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
