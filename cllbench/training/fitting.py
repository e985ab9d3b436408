"""From features and concealed labels to a predictor, through the benchmark's trainer and selection."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch

from cllbench.data.features.encoding import Encoder
from cllbench.data.features.scaling import ScalingRule, fit_scaling, narrowed
from cllbench.devices import resolve_device, usual_settings
from cllbench.errors import InputError, unknown
from cllbench.identity import derived_seed
from cllbench.losses.plain import MARGINS
from cllbench.mechanism.labels import ConcealedLabels, recorded_arrays
from cllbench.methods.objective import Method
from cllbench.methods.params import Params
from cllbench.methods.plugins import CALLBACKS
from cllbench.methods.registry import method_named
from cllbench.models.predictor import Predictor
from cllbench.models.registry import BOOSTED_LEAVES, BOOSTED_RATES, MODELS, Architecture
from cllbench.models.trees import lightgbm
from cllbench.models.tuned import head_and_encoder, with_places
from cllbench.training.callbacks import Callbacks, EpochReport, Scores
from cllbench.training.recipe import FitOptions, Recipe
from cllbench.training.search import SearchStep, calibrate, search, search_choices
from cllbench.training.selection import HeldOut, Trial, best_trial
from cllbench.training.trainer import train_stack

# What "auto" means. Without shown sets, `phi` may also name a margin function, which only the second has.
_DEFAULT_METHOD, _METHOD_WITH_MARGINS = "cllbench", "cl-relu"
_SHARES_A_SCALE = {"auto": None, "columns": False, "shared": True}


@dataclass(frozen=True, eq=False)
class Fitted:
    predictor: Predictor
    model: str
    method: str
    log_likelihoods: np.ndarray  # of each validation row's response
    lr: float
    epoch: int
    params: Params
    training_rows: int
    validation_rows: int
    # As it was given, or with the weights that fine-tuning chose.
    encoder: Encoder | None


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
    encoder: Encoder | None = None,
    items: Sequence[Any] = (),
) -> Fitted:
    """Search the models, rates and the method's parameters; keep what makes the held-out answers likeliest.

    The same rows then set the temperature that calibrates the probabilities. `encoder` gave the features.
    Fine-tuning needs `items`, each row's text or picture.
    """
    methods = {model: _chosen_method(model, options, labels) for model in options.model}
    if len(labels) < 2:
        raise InputError("1 sample is too few: training and selection each need rows of their own")

    def advance(done: int, share: float) -> None:
        progress((done + share) / len(methods))

    fits = (
        _fit_model(model, *chosen, features, labels, options, seed, partial(advance, done), encoder, items)
        for done, (model, chosen) in enumerate(methods.items())
    )
    return best_fit(list(fits))


def best_fit(fits: Sequence[Fitted]) -> Fitted:
    """Keep the first model, with trees last, unless another is likelier by over one standard error.

    A few hundred concealed rows say little, and trees can lose far more than they can win.
    """
    best, *others = sorted(fits, key=lambda fitted: fitted.predictor.trees is not None)
    for other in others:
        gains = other.log_likelihoods - best.log_likelihoods
        if gains.mean() > gains.std() / math.sqrt(len(gains)):
            best = other
    return best


def _fit_model(
    name: str,
    method: Method,
    phi: str,
    features: np.ndarray,
    labels: ConcealedLabels,
    options: FitOptions,
    seed: int,
    progress: Callable[[float], None],
    encoder: Encoder | None,
    items: Sequence[Any],
) -> Fitted:
    training, validation = held_out(len(labels), options.validation_fraction, seed, "validation")
    model, device, rows = MODELS[name], resolve_device(options.device), narrowed(features[training])
    rates, widths = options.lr, BOOSTED_LEAVES if model.is_boosted else [options.width]
    if model.is_boosted:
        device, scaling = torch.device("cpu"), ScalingRule(as_read=True).fit(rows)
        rates = rates if "lr" in options.model_fields_set else BOOSTED_RATES
    else:
        scaling = fit_scaling(rows, encoder.blocks if encoder else (), _SHARES_A_SCALE[options.scaling])
    tunable = encoder.tunable(items, scaling) if encoder and options.fine_tune else None
    image_shape = encoder.image_shape if encoder else None
    black_and_white = scaling.black_and_white(rows, image_shape) if image_shape else None

    def scaled(part: np.ndarray, places: np.ndarray) -> torch.Tensor:
        inputs = torch.from_numpy(np.ascontiguousarray(scaling.apply(part))).to(device)
        return with_places(inputs, places) if tunable else inputs

    architecture = Architecture(
        name,
        (features.shape[1],),
        labels.K + 1,
        options.width,
        tunable=tunable,
        categories=encoder.category_spans if encoder else (),
    )
    recipe = Recipe(
        options.epochs, rates, options.batch_size, options.weight_decay, fine_tune=options.fine_tune
    )
    choices = search_choices(widths, [options.weight_decay], method.params)
    # Modules train one at a time, as in a benchmark on a CPU.
    rates_at_once = len(rates) if model.is_dense and not tunable else 1
    inputs = scaled(rows, training)
    held = [HeldOut(scaled(features[validation], validation), labels[validation])]
    steps = len(choices) * len(rates) // rates_at_once
    ticks, epochs = count(1), steps * method.stages * options.epochs
    callbacks = Callbacks(CALLBACKS.values())
    settings = dict(options) | {
        "model": name,
        "method": method.name,
        "K": labels.K,
        "L": labels.L,
        "n": len(training),
    }

    def train(step: SearchStep) -> list[list[Trial]]:
        def tell(epoch: int, scores: list[list[Scores]]) -> None:
            for trial, found in zip(step.trial_settings, scores[0], strict=True):
                callbacks.tell(EpochReport(settings | {"seed": seed} | trial, epoch, found))

        return train_stack(
            step.architecture,
            [method.member(inputs, labels[training], phi, seed, step.params, black_and_white)],
            held,
            step.recipe,
            on_epoch=lambda _: progress(next(ticks) / epochs),
            on_scores=tell if callbacks.active else None,
        )

    best = best_trial(search(architecture, recipe, choices, rates_at_once, train)[0])
    if best is None:
        raise InputError(f"training diverged at every learning rate, down to {min(rates):g}; try a lower one")
    outputs, (temperature,) = calibrate(architecture, recipe, [best], [seed], held)
    probabilities = (outputs([held[0].features])[0].T.double() / temperature).softmax(1).cpu().numpy()
    likelihoods = (probabilities * labels.design.likelihoods(*recorded_arrays(held[0].labels))).sum(1)
    weights, tuned = head_and_encoder(best.weights)
    encoder = encoder.fine_tuned(tuned) if encoder and tuned else encoder
    predictor = Predictor.of_weights(architecture, weights, seed, scaling, temperature)
    return Fitted(
        predictor,
        model=name,
        method=method.name,
        log_likelihoods=np.log(likelihoods.clip(min=np.finfo(float).tiny)),
        lr=best.rate,
        epoch=best.epoch,
        params=best.choices["params"],
        training_rows=len(training),
        validation_rows=len(validation),
        encoder=encoder,
    )


def _chosen_method(model: str, options: FitOptions, labels: ConcealedLabels) -> tuple[Method, str]:
    models = [name for name, known in MODELS.items() if not known.smallest_image]
    if model not in models:
        raise unknown("model", model, models)
    wants_margin = labels.shown is None and options.phi in MARGINS
    default = _METHOD_WITH_MARGINS if wants_margin else _DEFAULT_METHOD
    if MODELS[model].is_boosted:
        lightgbm()
        default = "forward" if labels.shown is None else "likelihood"
    method = method_named(default if options.method == "auto" else options.method)
    if method.needs == "true labels":
        raise InputError(f"the method {method.name!r} needs true labels, which a survey does not have")
    if method.requires_shown and labels.shown is None:
        raise InputError(f"the method {method.name!r} needs the shown sets; without them try {default!r}")
    if options.fine_tune and method.refusal_to_fine_tune:
        raise InputError(method.refusal_to_fine_tune)
    if options.phi is not None and options.phi not in method.losses:
        raise unknown(f"phi for {method.name}", options.phi, method.losses)
    phi = options.phi or next(iter(method.losses))
    if refusal := MODELS[model].refusal_of(method.name, phi, fine_tune=options.fine_tune):
        raise InputError(refusal)
    return method, phi
