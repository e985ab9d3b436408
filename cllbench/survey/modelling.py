"""Training a model on a sheet, and judging it on held-out rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cllbench.data.features.columns import feature_warnings
from cllbench.data.features.encoding import Encoder, Note
from cllbench.errors import InputError
from cllbench.mechanism.labels import recorded_arrays
from cllbench.messages import counted, say, training_bar
from cllbench.models.registry import warn_of_idle_options
from cllbench.models.saved import TrainedModel
from cllbench.survey.certifying import Assessment, assess
from cllbench.survey.features import encoded, feature_headings
from cllbench.survey.options import USUAL_RECALL, JudgingOptions
from cllbench.survey.planning import ANSWERS_TO_LEARN
from cllbench.survey.screening import Screening, screened
from cllbench.survey.sheets import Sheet
from cllbench.training.fitting import Fitted, fit_predictor, held_out
from cllbench.training.recipe import FitOptions
from cllbench.version import VERSION

_FEWEST_ROWS = 3


class Training(NamedTuple):
    sheet: Sheet
    model: TrainedModel
    fitted: Fitted
    # These two are on the held-out rows.
    screening: Screening
    assessment: Assessment
    posteriors: np.ndarray  # each respondent's chance of being sensitive, given the model and their response


def train(sheet: Sheet, options: FitOptions, judging: JudgingOptions, note: Note) -> Training:
    warn_of_idle_options(options.model, options.model_fields_set)
    labels, source, seed, delta = sheet.labels, sheet.table.source, sheet.options.seed, sheet.options.delta
    if len(labels) < _FEWEST_ROWS:
        raise InputError(f"{source} has {len(labels)} responses: too few to train, select and certify on")
    seen, unseen = held_out(len(labels), judging.holdout, seed, "certificate")
    if not (headings := feature_headings(sheet)):
        raise InputError(f"{source} has no column of features to train on. `cllbench shares` needs none")
    encoder, features = encoded(sheet, headings, seen, note, options.device)
    if encoder is None:
        raise InputError(f"{source}: every feature gives the responses away, so there is nothing to train on")
    _describe(
        sheet, encoder, features, len(seen) * (1 - options.validation_fraction), judging.known_share, note
    )
    items = encoder.tuned_items(sheet.responses.rows(seen)) if options.fine_tune else ()
    with training_bar("training") as progress:
        fitted = fit_predictor(features[seen], labels[seen], options, seed, progress, encoder, items)
    if options.fine_tune and fitted.encoder:
        encoder = fitted.encoder
        # The first encoding has given every warning.
        features = encoder.encode(sheet.responses, lambda _: None, options.device)

    predictor = fitted.predictor
    scores = predictor.scores(features)
    probabilities, is_unseen = predictor.probabilities(scores), np.isin(np.arange(len(labels)), unseen)
    assessment = assess(sheet.sample, scores.argmax(1), is_unseen, delta)
    # The model has not seen the held-out rows, so it is their guide.
    guided = replace(sheet.sample, guide=None if labels.shown is None else probabilities)
    recall, known = judging.recall or USUAL_RECALL, judging.known_share
    screening = screened(
        guided, probabilities[:, -1], recall=recall, known_share=known, delta=delta, rows=is_unseen
    )
    certificate = dict(zip(("error", "lower", "upper"), assessment.error, strict=True))
    about = {
        "cllbench": VERSION,
        "L": labels.L,
        "evasive": labels.design.evasive,
        "careless": labels.design.careless,
        "model": fitted.model,
        "method": fitted.method,
        "lr": fitted.lr,
        "epoch": fitted.epoch,
        "params": fitted.params,
        "seed": seed,
        "certificate": certificate | {"delta": delta, "rows": assessment.rows},
    }
    threshold = None
    if judging.recall:
        about |= {"recall": judging.recall, "assured": judging.assured}
        threshold = screening.assured_threshold if judging.assured else screening.threshold
        # The lowest score stands for flagging everyone, also those who score lower still.
        threshold = threshold if threshold > screening.curve["threshold"].min() else 0.0
    posteriors = [
        wave.labels.design.sensitive_posteriors(probabilities[wave.rows], *recorded_arrays(wave.labels))
        for wave in sheet.sample.waves
    ]
    model = TrainedModel(sheet.classes.names, about, encoder, predictor, threshold)
    return Training(sheet, model, fitted, screening, assessment, np.concatenate(posteriors))


def _describe(
    sheet: Sheet,
    encoder: Encoder,
    features: np.ndarray,
    trained: float,
    known_share: float | None,
    note: Note,
) -> None:
    n, classes, shares = len(sheet.labels), sheet.classes, sheet.shares
    sizes = f"{n:,} responses, {classes.K + 1:,} classes, {counted(encoder.width, 'feature')}"
    say(f"{sizes}; sensitive: {classes.sensitive!r}")
    for line in encoder.descriptions():
        say(f"  {line}")
    for warning in feature_warnings(features, encoder):
        note(warning)
    share = known_share or shares.value[-1]
    if (answers := trained * share / sheet.labels.design.largest_weight) < ANSWERS_TO_LEARN:
        note(
            f"the sensitive class may have too few rows to learn: n·π·L/K is about {answers:.0f}, from "
            f"{trained:,.0f} training rows and a share of {share:.1%}. It usually takes {ANSWERS_TO_LEARN} "
            "or more"
        )
    if sheet.labels.shown is None and len({design.L for design in sheet.sample.designs}) > 1:
        note(
            "without shown labels, training takes every wave to have the mean L. That may mislead the model "
            "where a feature differs between waves. The certificate uses each wave's own"
        )
