"""Deciding how each of a table's columns is read."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from cllbench import limits
from cllbench.data.encoding import Encoder, Feature, Note
from cllbench.data.kinds import ANY_DATE, MANY_ROWS, Kind, cell_counts, column_kind
from cllbench.data.media import Pictures, Texts, models_for, picture_paths
from cllbench.data.pictures import read_headers
from cllbench.data.pretrained import Medium
from cllbench.data.reading import AS_WRITTEN, Reading, flag
from cllbench.data.spelling import class_name, composed, near_duplicates, some
from cllbench.data.tables import Table
from cllbench.data.tfidf import Tfidf, term_counts
from cllbench.errors import InputError

_LEFT_OUT = {
    Kind.IDS: "names the rows, so it is not a feature",
    Kind.FREE_TEXT: "is free text, which is not a feature without --text",
    Kind.PICTURES: "names pictures, which are not features without --image-size or an --encoder for them",
}


def fit_encoder(
    table: Table, headings: Sequence[str], note: Note, reading: Reading = AS_WRITTEN, device: str = "auto"
) -> Encoder:
    """`choose_encoder`, and TF-IDF if it needs that, for a table of training rows."""
    encoder = choose_encoder(table := table.without(reading.missing), headings, note, reading, device)
    if encoder.texts and not encoder.texts.model:
        return encoder.reducing(Tfidf.fit(term_counts(encoder.texts.of(table))))
    return encoder


def choose_encoder(
    table: Table, headings: Sequence[str], note: Note, reading: Reading, device: str
) -> Encoder:
    """Decide how to read each of the `headings`. `note` is told of those that are left out unasked."""
    ignored, forced, texts = _named_columns(table, headings, reading)
    headings = [name for name in headings if name not in ignored]
    features, left_out, pictures = [], [], []
    for heading in (name for name in headings if name not in texts):
        kind = Kind.CATEGORIES if heading in forced else column_kind(table, heading, alone=len(headings) == 1)
        if kind is Kind.PICTURES and (reading.image_size or reading.encoder):
            pictures.append(heading)
        elif kind in _LEFT_OUT:
            left_out.append(f"column {heading!r} {_LEFT_OUT[kind]}")
        elif kind is Kind.CATEGORIES:
            features.append(_categories(table, heading, heading in forced, note))
        else:
            features.append(Feature(name=heading, dates=kind is Kind.DATES))
    if not (features or texts or pictures):
        raise InputError("; ".join([f"{table.source} has no column of features", *left_out[-3:]]))
    media = _media(table, [name for name in headings if name in texts], pictures, reading, device)
    if not media.get("pictures"):
        left_out += [f"column {heading!r} {_LEFT_OUT[Kind.PICTURES]}" for heading in pictures]
    for line in left_out:
        note(f"{table.source}: {line}")
    _note_missing(table, headings, reading, note)
    return Encoder(features=tuple(features), missing=reading.missing, **media)


def _named_columns(table: Table, headings: Sequence[str], reading: Reading) -> list[set[str]]:
    """Those of --ignore, --categorical and --text."""
    named = {
        name: {*map(table.require, getattr(reading, name))} for name in ("ignore", "categorical", "text")
    }
    for one, other in combinations(named, 2):
        for heading in named[one] & named[other]:
            raise InputError(f"column {heading!r} is named by both --{one} and --{other}")
    for heading in named["text"] - set(headings):
        raise InputError(f"--text: column {heading!r} of {table.source} cannot be a feature")
    return list(named.values())


def _media(
    table: Table, texts: list[str], pictures: list[str], reading: Reading, device: str
) -> dict[str, Any]:
    held: dict[Medium, list[str]] = {"pictures": pictures, "texts": texts}
    models = models_for([medium for medium in held if held[medium]], reading, table.source)
    media: dict[str, Any] = {"texts": Texts.chosen(texts, models.get("texts"), device) if texts else None}
    if not (reading.image_size or "pictures" in models):
        return media
    if len(pictures) > 1:
        raise InputError(f"{table.source} names pictures in {some(pictures)}: --ignore all but one of them")
    headers = read_headers(list(filter(None, picture_paths(table, pictures[0]))))
    model = models.get("pictures")
    return media | {"pictures": Pictures.chosen(pictures[0], headers, reading.image_size, model, device)}


def _note_missing(table: Table, headings: Sequence[str], reading: Reading, note: Note) -> None:
    for name in {item.rpartition("=")[0] for item in reading.missing}:
        if name and not table.find(name):
            note(f"{table.source} has no column {name!r}, which --missing names")
    if emptied := [f"{count:,} of {name!r}" for name, count in table.emptied.items() if name in headings]:
        note(
            f"{table.source}: --missing emptied cells: {', '.join(emptied[:8])}{', ...' * (len(emptied) > 8)}"
        )


def _categories(table: Table, heading: str, forced: bool, note: Note) -> Feature:
    counts: dict[str, int] = {}
    for cell, count in cell_counts(table, heading).items():
        name = class_name(cell) if forced else composed(cell)
        counts[name] = counts.get(name, 0) + count
    try:
        what = f"categories in column {heading!r} of {table.source}"
        limits.require_at_most(what, len(counts), limits.CATEGORIES)
    except InputError as error:
        raise InputError(f"{error}. Give {flag('ignore', heading)} or {flag('text', heading)}") from None
    for message in near_duplicates(categories := sorted(counts), f"{table.source}, column {heading!r}"):
        note(message)
    if counts and not forced and all(map(ANY_DATE.fullmatch, counts)):
        note(f"{table.source}: column {heading!r} holds dates; write them as 2024-12-31 to make one number")
    once = [name for name, count in counts.items() if count == 1 and len(table) >= MANY_ROWS and not forced]
    return Feature(name=heading, categories=tuple(categories), seen_once=frozenset(once))
