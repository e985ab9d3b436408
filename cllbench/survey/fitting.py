"""From features and concealed labels to a predictor, through the benchmark's trainer and selection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch

from cllbench.data.features.scaling import fit_scaling, narrowed
from cllbench.devices import resolve_device, usual_settings
from cllbench.errors import InputError, unknown
from cllbench.identity import derived_seed
from cllbench.losses.plain import MARGINS
from cllbench.mechanism.labels import ConcealedLabels
from cllbench.methods.objective import Method
from cllbench.methods.params import Params, combinations
from cllbench.methods.registry import method_named
from cllbench.models.predictor import Predictor
from cllbench.models.registry import MODELS, Architecture
from cllbench.survey.options import FitOptions
from cllbench.training.recipe import Recipe
from cllbench.training.search import Pass, calibrate, search
from cllbench.training.selection import HeldOut, Trial, best_trial
from cllbench.training.trainer import train_stack

# What "auto" means. Without shown sets, `phi` may also name a margin function, which only the second has.
_DEFAULT_METHOD, _METHOD_WITH_MARGINS = "cllbench", "cl-relu"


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
    """Draw the rows that are kept and the rows that are set aside, with at least one of each."""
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
    models = [name for name, model in MODELS.items() if not model.smallest_image]
    if options.model not in models:
        raise unknown("model", options.model, models)
    device = resolve_device(options.device)
    if len(labels) < 2:
        raise InputError("1 sample is too few: training and selection each need rows of their own")
    training, validation = held_out(len(labels), options.validation_fraction, seed, "validation")
    rows = narrowed(features[training])
    scaling = fit_scaling(rows, blocks, None if options.scaling == "auto" else options.scaling == "shared")

    def scaled(part: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(scaling.apply(part))).to(device)

    architecture = Architecture(options.model, (features.shape[1],), labels.K + 1, options.width)
    recipe = Recipe(options.epochs, options.lr, options.batch_size, options.weight_decay, select="likelihood")
    choices = [
        {"width": options.width, "weight_decay": options.weight_decay, "params": params}
        for params in combinations(method.params)
    ]
    # Modules train one at a time, as in a benchmark on a CPU.
    rates_at_once = len(options.lr) if MODELS[options.model].module is None else 1
    inputs, held = scaled(rows), [HeldOut(scaled(features[validation]), labels[validation])]
    passes = len(choices) * len(options.lr) // rates_at_once
    ticks, epochs = count(1), passes * method.stages * options.epochs

    def train(step: Pass) -> list[list[Trial]]:
        members = [method.member(inputs, labels[training], phi, seed, step.params)]
        return train_stack(
            step.architecture, members, held, step.recipe, on_epoch=lambda _: progress(next(ticks) / epochs)
        )

    best = best_trial(search(architecture, recipe, choices, rates_at_once, train)[0])
    if best is None:
        raise InputError(f"training diverged at every learning rate of {options.lr}; try a lower one")
    _, (temperature,) = calibrate(architecture, recipe, [best], [seed], held)
    predictor = Predictor.of_weights(architecture, best.weights, seed, scaling, temperature)
    sizes = len(training), len(validation)
    return Fitted(predictor, method.name, best.rate, best.epoch, best.choices["params"], *sizes)


def _chosen_method(options: FitOptions, labels: ConcealedLabels) -> tuple[Method, str]:
    wants_margin = labels.shown is None and options.phi in MARGINS
    default = _METHOD_WITH_MARGINS if wants_margin else _DEFAULT_METHOD
    method = method_named(default if options.method == "auto" else options.method)
    if method.needs == "true labels":
        raise InputError(f"the method {method.name!r} needs true labels, which a survey does not have")
    if method.requires_shown and labels.shown is None:
        raise InputError(f"the method {method.name!r} needs the shown sets; without them try {default!r}")
    if options.phi is not None and options.phi not in method.losses:
        raise unknown(f"phi for {method.name}", options.phi, method.losses)
    return method, options.phi or next(iter(method.losses))
