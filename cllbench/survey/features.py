"""Which of a survey's columns are features: none that is a platform's metadata, or gives a response away."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from cllbench.data.features.columns import candidate_features, fit_encoder
from cllbench.data.features.encoding import Encoder, Feature, Note
from cllbench.data.features.media import Pictures, Texts
from cllbench.errors import InputError
from cllbench.mechanism.labels import ConcealedLabels
from cllbench.mechanism.leaks import LeakTests
from cllbench.messages import say, some, warn
from cllbench.survey.columns import is_response
from cllbench.survey.sheets import Sheet


def feature_headings(sheet: Sheet, listed: Sequence[str]) -> list[str]:
    """Return the columns that --features lists or else those that may be features, less those of --ignore."""
    ignored = {*map(sheet.table.require, sheet.reading.ignore)}
    if listed:
        return [name for name in other_headings(sheet, "--features", listed) if name not in ignored]
    if left_out := [*sheet.ids, *filter(is_response, sheet.others)]:
        say(f"not features: {some(left_out, 30)}")
    headings = [name for name in sheet.others if name not in ignored and name not in left_out]
    return candidate_features(sheet.table, headings, sheet.reading, say)


def other_headings(sheet: Sheet, flag: str, names: Sequence[str]) -> list[str]:
    headings = list(dict.fromkeys(map(sheet.table.require, names)))
    for heading in headings:
        if heading not in sheet.others:
            raise InputError(f"{flag} cannot take {heading!r}, which holds ids, answers or shown labels")
    return headings


def encoded(
    sheet: Sheet, headings: Sequence[str], rows: np.ndarray, device: str = "auto"
) -> tuple[Encoder | None, np.ndarray]:
    """Encode every response, as learnt from and tested on `rows`. The encoder is None if all columns leak."""
    table = sheet.responses
    encoder = fit_encoder(table.rows(rows), headings, warn, sheet.reading, device)
    features = encoder.encode(table, warn, device)
    kept = harmless_inputs(features[rows], encoder, sheet.labels[rows], warn)
    return sound_encoder(encoder, kept) if kept.any() else None, features.compress(kept, axis=1)


def sound_encoder(encoder: Encoder, kept: np.ndarray) -> Encoder:
    """Return the encoder without the columns that `harmless_inputs` did not keep."""
    sound = [part for part, span in _spans(encoder) if kept[span].all()]
    media = {
        name: medium if (medium := getattr(encoder, name)) in sound else None
        for name in ("pictures", "texts")
    }
    return encoder.model_copy(update={"features": tuple(f for f in sound if isinstance(f, Feature)), **media})


def harmless_inputs(
    features: np.ndarray, encoder: Encoder | None, labels: ConcealedLabels, note: Note
) -> np.ndarray:
    """Mark the columns of `features` that pass the tests for leaks. `note` is told of the others."""
    width = features.shape[1]
    if encoder is None:
        columns = [(str(j), slice(j, j + 1), False) for j in range(width)]
    else:
        columns = [
            (some(part.columns), span, isinstance(part, Feature) and part.categories is not None)
            for part, span in _spans(encoder)
        ]
    tests, kept = LeakTests(labels), np.ones(width, bool)
    count = sum(1 if is_category else span.stop - span.start for _, span, is_category in columns)
    for name, span, is_category in columns:
        block = features[:, span]
        values = [np.where(block.any(1), block.argmax(1), np.nan)] if is_category else block.T
        if leak := next(filter(None, (tests.feature(column, count) for column in values)), None):
            note(f"column {name} gives away {leak}, so it is not a feature")
            kept[span] = False
    return kept


def _spans(encoder: Encoder) -> list[tuple[Feature | Pictures | Texts, slice]]:
    ends = pairwise(accumulate((part.width for part in encoder.parts), initial=0))
    return [(part, slice(*span)) for part, span in zip(encoder.parts, ends, strict=True)]
