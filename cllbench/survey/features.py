"""Which of a survey's columns are features: none that is a platform's metadata, or gives a response away."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from cllbench.data.features.columns import fit_encoder
from cllbench.data.features.encoding import Encoder, Feature, Note
from cllbench.data.features.media import Pictures, Texts
from cllbench.data.tables.exports import metadata_headings
from cllbench.data.tables.values import some
from cllbench.errors import InputError
from cllbench.mechanism.labels import ConcealedLabels
from cllbench.mechanism.leaks import LeakTests
from cllbench.messages import say, warn
from cllbench.survey.columns import is_response
from cllbench.survey.sheets import Sheet


def feature_headings(sheet: Sheet, listed: Sequence[str]) -> list[str]:
    """The columns that --features lists or else those that may be features, less those of --ignore."""
    ignored = {*map(sheet.table.require, sheet.reading.ignore)}
    if listed:
        return [name for name in other_headings(sheet, "--features", listed) if name not in ignored]
    metadata = metadata_headings(sheet.table)
    left_out = [name for name in sheet.others if is_response(name) or name in metadata]
    if sheet.ids or left_out:
        say(f"not features: {some([*sheet.ids, *left_out], 30)}")
    return [name for name in sheet.others if name not in ignored and name not in left_out]


def other_headings(sheet: Sheet, flag: str, names: Sequence[str]) -> list[str]:
    headings = list(dict.fromkeys(map(sheet.table.require, names)))
    for heading in headings:
        if heading not in sheet.others:
            raise InputError(f"{flag} cannot take {heading!r}, which holds ids, answers or shown labels")
    return headings


def encoded(
    sheet: Sheet, headings: Sequence[str], rows: np.ndarray, device: str = "auto"
) -> tuple[Encoder | None, np.ndarray]:
    """The features of every response, as learnt from and tested on `rows`. None if every column leaks."""
    table = sheet.responses
    encoder = fit_encoder(table.rows(rows), headings, warn, sheet.reading, device).anonymous()
    features = encoder.encode(table, warn, device)
    kept = harmless_inputs(features[rows], encoder, sheet.labels[rows], warn)
    return sound_encoder(encoder, kept) if kept.any() else None, features.compress(kept, axis=1)


def sound_encoder(encoder: Encoder, kept: np.ndarray) -> Encoder:
    """Without the columns that `harmless_inputs` did not keep."""
    sound = [own for own, span in _spans(encoder) if kept[span].all()]
    media = {
        name: medium if (medium := getattr(encoder, name)) in sound else None
        for name in ("pictures", "texts")
    }
    return encoder.model_copy(update={"features": tuple(f for f in sound if isinstance(f, Feature)), **media})


def harmless_inputs(
    features: np.ndarray, encoder: Encoder | None, labels: ConcealedLabels, note: Note
) -> np.ndarray:
    """A mask of the columns of `features` that pass the tests for leaks. `note` is told of the others."""
    width = features.shape[1]
    if encoder is None:
        columns = [(str(j), slice(j, j + 1), False) for j in range(width)]
    else:
        columns = [
            (some(own.columns), span, isinstance(own, Feature) and own.categories is not None)
            for own, span in _spans(encoder)
        ]
    tests, kept = LeakTests(labels), np.ones(width, bool)
    count = sum(1 if is_category else span.stop - span.start for _, span, is_category in columns)
    for name, span, is_category in columns:
        block = features[:, span]
        values = [np.where(block.any(1), block.argmax(1), np.nan)] if is_category else block.T
        if leak := next(filter(None, (tests.feature(own, count) for own in values)), None):
            note(f"column {name} gives away {leak}, so it is not a feature")
            kept[span] = False
    return kept


def _spans(encoder: Encoder) -> list[tuple[Feature | Pictures | Texts, slice]]:
    ends = pairwise(accumulate((own.width for own in encoder.parts), initial=0))
    return [(own, slice(*span)) for own, span in zip(encoder.parts, ends, strict=True)]
