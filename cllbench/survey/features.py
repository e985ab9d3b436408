"""Which of a survey's columns are features: none that is a platform's metadata, or gives a response away."""

from collections.abc import Sequence

import numpy as np

from cllbench.data.features.columns import Kind, candidate_features, column_kind, fit_encoder
from cllbench.data.features.encoding import Encoder, Feature, Note
from cllbench.data.features.media import Pictures, Texts
from cllbench.data.tables.options import Reading
from cllbench.data.tables.table import Table
from cllbench.errors import InputError
from cllbench.mechanism.waves import Waves
from cllbench.messages import quoted, say, training_bar
from cllbench.survey.columns import is_response
from cllbench.survey.sheets import Sheet

_GUIDE_ROWS = 100


def feature_headings(sheet: Sheet) -> list[str]:
    """Return the columns of --features or else all possible ones, less the ignored and the sampling."""
    options = sheet.options
    ignored = {*map(sheet.table.require, options.ignore)}
    if options.features:
        headings = sheet.headings("--features", options.features)
        if unfit := [name for name in headings if name in (*sheet.ids, *sheet.sampled_by.values())]:
            say(f"not features: {quoted(unfit, 30)}")
        return [name for name in headings if name not in ignored and name not in unfit]
    if left_out := [*sheet.ids, *sheet.sampled_by.values(), *filter(is_response, sheet.others)]:
        say(f"not features: {quoted(left_out, 30)}")
    headings = [name for name in sheet.others if name not in ignored and name not in left_out]
    return candidate_features(sheet.table, headings, options, say)


def guide_probabilities(sheet: Sheet, note: Note) -> np.ndarray | None:
    """Fit the guide model, if the sheet allows one, and return each response's K+1 probabilities."""
    table, headings = sheet.responses.without(sheet.options.missing), feature_headings(sheet)
    if not sheet.options.features:
        headings = [name for name in headings if _is_readable(sheet, table, name, note)]
    if not any(_is_feature(sheet, table, name) for name in headings):
        return None
    if sheet.labels.shown is None or len(table) < _GUIDE_ROWS:
        say(f"the features are not used, as a guide model needs the shown labels and {_GUIDE_ROWS} responses")
        return None
    encoder, features = encoded(sheet, headings, np.arange(len(table)), note)
    if encoder is None:
        return None
    # Imported here, since nothing else in an analysis needs torch.
    from cllbench.training.guide import cross_fitted

    say(f"the guide model's features: {quoted(encoder.names)}")
    with training_bar("guide model") as progress:
        return cross_fitted(
            features, sheet.labels, sheet.options.seed, progress, sheet.options.model, encoder
        )


def _is_feature(sheet: Sheet, table: Table, heading: str) -> bool:
    is_forced = heading in map(table.require, (*sheet.options.categorical, *sheet.options.text))
    return is_forced or column_kind(table, heading) in (Kind.NUMBERS, Kind.DATES, Kind.CATEGORIES)


def _is_readable(sheet: Sheet, table: Table, heading: str, note: Note) -> bool:
    """Try a column by itself. Nobody asked the guide model for it, so it must not stop the analysis."""
    alone = Reading(categorical=sheet.options.categorical, missing=sheet.options.missing)
    try:
        if _is_feature(sheet, table, heading) and heading not in map(table.require, sheet.options.text):
            fit_encoder(table, [heading], lambda _: None, alone).plain(table, lambda _: None)
    except InputError as error:
        note(f"the guide model does without column {heading!r}. {error}")
        return False
    return True


def encoded(
    sheet: Sheet, headings: Sequence[str], rows: np.ndarray, note: Note, device: str = "auto"
) -> tuple[Encoder | None, np.ndarray]:
    """Encode every response, as learnt from and tested on `rows`. The encoder is None if all columns leak."""
    table = sheet.responses
    encoder = fit_encoder(table.rows(rows), headings, note, sheet.options, device)
    features = encoder.encode(table, note, device)
    kept = leak_free_inputs(features[rows], encoder, sheet.sample.waves[rows], note)
    return pruned_encoder(encoder, kept) if kept.any() else None, features.compress(kept, axis=1)


def pruned_encoder(encoder: Encoder, kept: np.ndarray) -> Encoder:
    """Return the encoder without the columns that `leak_free_inputs` did not keep."""
    parts = [part for part, span in _spans(encoder) if kept[span].all()]
    media = {
        name: medium if (medium := getattr(encoder, name)) in parts else None
        for name in ("pictures", "texts")
    }
    return encoder.model_copy(update={"features": tuple(f for f in parts if isinstance(f, Feature)), **media})


def leak_free_inputs(features: np.ndarray, encoder: Encoder | None, waves: Waves, note: Note) -> np.ndarray:
    """Mark the columns of `features` that pass the tests for leaks. `note` is told of the others."""
    width = features.shape[1]
    if encoder is None:
        columns = [(str(j), slice(j, j + 1), False) for j in range(width)]
    else:
        columns = [
            (quoted(part.columns), span, isinstance(part, Feature) and part.categories is not None)
            for part, span in _spans(encoder)
        ]
    kept = np.ones(width, bool)
    count = sum(1 if is_category else span.stop - span.start for _, span, is_category in columns)
    for name, span, is_category in columns:
        block = features[:, span]
        values = [np.where(block.any(1), block.argmax(1), np.nan)] if is_category else block.T
        if leak := next(filter(None, (waves.leak_in_feature(column, count) for column in values)), None):
            note(f"column {name} gives away {leak}, so it is not a feature")
            kept[span] = False
    return kept


def _spans(encoder: Encoder) -> list[tuple[Feature | Pictures | Texts, slice]]:
    return [(part, slice(*span)) for part, span in zip(encoder.parts, encoder.spans, strict=True)]
