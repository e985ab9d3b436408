"""Deciding which of a table's columns are features, and of what kind. Every entry point does it here."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.features.encoding import ISO_DATE, Encoder, Feature, Kind, Note
from cllbench.data.features.media import Pictures, Texts, models_for, picture_paths
from cllbench.data.features.pictures import PICTURE_SUFFIXES, read_headers
from cllbench.data.features.pretrained import Medium
from cllbench.data.features.tfidf import Tfidf, term_counts
from cllbench.data.tables.exports import metadata_headings
from cllbench.data.tables.numbers import (
    has_numeric_labels,
    holds_numbers,
    number_warnings,
    plain_numbers,
    with_decimal_points,
)
from cllbench.data.tables.options import AS_WRITTEN, Reading, flag
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import MANY_ROWS, NOT_A_NUMBER, counts_rows, folded, name_warnings
from cllbench.errors import InputError
from cllbench.messages import first_few, quoted

ANY_DATE = re.compile(
    r"([0-9]{1,4}[/.-][0-9]{1,2}[/.-][0-9]{1,4}|[0-9]{1,2}[ -][A-Za-z]{3,9}[ -][0-9]{2,4}"
    r"|[A-Za-z]{3,9} [0-9]{1,2}, [0-9]{4})([ T,]+[0-9]{1,2}:.{,20})?"
)

_DISTINCT_SHARE = 0.9
_FEWEST_CODES = 5
_MOST_STOCK_SENTENCES = 100
_REMARKS = re.compile(r".*(comment|remark|feedback|message|specify|\bnotes?\b|[ _]text$).*")
# Four words, a line break, or a run of a script that puts no spaces between words.
_SENTENCE = re.compile(r"\S\s+\S+\s+\S+\s+\S|\n|[\u0e00-\u0e7f\u3040-\u9fff]{8}")
_PHRASE = re.compile(r"[^\W\d][,.]? [a-zà-ÿа-я]")  # unlike a name
_LEFT_OUT = {
    Kind.IDS: "names the rows, so it is not a feature",
    Kind.FREE_TEXT: "is free text, which is not a feature without --text",
    Kind.PICTURES: "names pictures, which are not features without --image-size or an --encoder for them",
}


def _cell_counts(table: Table, heading: str) -> dict[str, int]:
    """Count each text of a column, apart from the empty one."""
    found = table.cells(heading).value_counts()
    counts = dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True))
    counts.pop("", None)
    return counts


def column_kind(table: Table, heading: str, *, alone: bool = False) -> Kind:
    """Return what a column holds. If it is `alone`, only its heading can mark it as row numbers."""
    if table.holds_ids(heading, by_place=not alone):
        return Kind.PICTURES if _are_pictures(_cell_counts(table, heading)) else Kind.IDS
    if _is_labelled(table, heading):
        return Kind.NUMBERS if has_numeric_labels(table, heading) else Kind.CATEGORIES
    declared = isinstance(table.column(heading).dtype, pd.CategoricalDtype)
    if not declared and plain_numbers(table, heading) is not None:
        return Kind.NUMBERS
    counts = _cell_counts(table, heading)
    filled = sum(counts.values())
    distinct = filled >= MANY_ROWS and len(counts) >= _DISTINCT_SHARE * filled
    if not declared and holds_numbers(counts):
        return Kind.IDS if distinct and _are_codes(counts) else Kind.NUMBERS
    if _are_pictures(counts):
        return Kind.PICTURES
    if _is_free_text(counts, folded(heading), len(table)):
        return Kind.FREE_TEXT
    if distinct:
        return Kind.FREE_TEXT if 2 * sum(1 for c in counts if _PHRASE.search(c)) > len(counts) else Kind.IDS
    present = [cell for cell in counts if cell.lower() not in NOT_A_NUMBER]
    return Kind.DATES if present and all(map(ISO_DATE.fullmatch, present)) else Kind.CATEGORIES


def _is_labelled(table: Table, heading: str) -> bool:
    """Tell whether all its codes, or all but one, have a value label. A scale has them only at its ends."""
    if (labels := table.value_labels.get(heading)) is None:
        return False
    codes = _cell_counts(table, heading)
    labelled = sum(labels.label(code) is not None for code in codes)
    return labelled > 0 and labelled >= len(codes) - 1


def copied_columns(table: Table, headings: Sequence[str], reading: Reading, note: Note) -> pd.DataFrame:
    """Return columns ready for a CSV file, in which they will be read as they are here."""
    forced, columns = {*map(table.require, reading.categorical)}, {}
    for heading in headings:
        if heading in table.value_labels and (heading in forced or _is_labelled(table, heading)):
            columns[heading] = pd.Series(table.names(heading), table.frame.index)
        elif heading in forced or table.holds_ids(heading):
            columns[heading] = table.column(heading)
        else:
            columns[heading] = with_decimal_points(table, heading, note)
    return pd.DataFrame(columns, table.frame.index).reset_index(drop=True)


def _are_pictures(counts: dict[str, int]) -> bool:
    return bool(counts) and all(cell.lower().endswith(PICTURE_SUFFIXES) for cell in counts)


def _are_codes(counts: dict[str, int]) -> bool:
    """Tell whether those that are not all digits are many, and mix digits with letters, as `QX 1004` does."""
    others = [cell for cell in counts if not cell.isdigit()]
    return len(others) >= _FEWEST_CODES and all(
        re.fullmatch(r"(?=.*\d)(?=.*[^\W\d])[\w /-]+", c) for c in others
    )


def _is_free_text(counts: dict[str, int], heading: str, rows: int) -> bool:
    """Stock answers, such as `Neither agree nor disagree`, are sentences too, but few, and they repeat."""
    sentences = {
        cell: count
        for cell, count in counts.items()
        if _SENTENCE.search(cell) and not ANY_DATE.fullmatch(cell)
    }
    if not sentences:
        return False
    seen_once = sum(count == 1 for count in sentences.values())
    are_most = 2 * len(sentences) >= len(counts)
    if _REMARKS.fullmatch(heading):
        return are_most or seen_once > 0
    are_rare = rows >= MANY_ROWS and 2 * seen_once > len(sentences)
    return are_most and (are_rare or len(sentences) > _MOST_STOCK_SENTENCES)


def fit_encoder(
    table: Table,
    headings: Sequence[str],
    note: Note,
    reading: Reading = AS_WRITTEN,
    device: str = "auto",
) -> Encoder:
    """Choose an encoder for a table of training rows, and fit its TF-IDF if it has one."""
    table = table.without(reading.missing)
    encoder = choose_encoder(table, headings, note, reading, device)
    if encoder.texts and not encoder.texts.model:
        return encoder.with_tfidf(Tfidf.fit(term_counts(encoder.texts.of(table))))
    return encoder


def candidate_features(table: Table, headings: Sequence[str], reading: Reading, note: Note) -> list[str]:
    """Return the `headings` less a platform's metadata, unless a flag says how to read it."""
    named = set().union(*_named_columns(table, reading))
    metadata = [name for name in metadata_headings(table) if name in headings and name not in named]
    if metadata:
        note(f"{table.source}: the platform's metadata are not features: {quoted(metadata, 30)}")
    return [name for name in headings if name not in metadata]


def choose_encoder(
    table: Table, headings: Sequence[str], note: Note, reading: Reading, device: str
) -> Encoder:
    """Decide how to read each of the `headings`. `note` is told of those that are left out unasked."""
    ignored, forced, texts = _named_columns(table, reading)
    if stray := sorted(texts - set(headings)):
        raise InputError(f"--text: column {stray[0]!r} of {table.source} cannot be a feature")
    headings = [name for name in headings if name not in ignored]
    features, left_out, pictures = [], [], []
    for heading in headings:
        if heading in texts:
            continue
        kind = Kind.CATEGORIES if heading in forced else column_kind(table, heading, alone=len(headings) == 1)
        if kind is Kind.PICTURES and (reading.image_size or reading.encoder):
            pictures.append(heading)
        elif kind in _LEFT_OUT:
            left_out.append(f"column {heading!r} {_LEFT_OUT[kind]}")
        elif kind is Kind.CATEGORIES:
            features.append(_categories(table, heading, heading in forced, note))
        else:
            features.append(Feature(name=heading, dates=kind is Kind.DATES))
            for warning in number_warnings(table, heading):
                note(warning)
    if not (features or texts or pictures):
        raise InputError("; ".join([f"{table.source} has no column of features", *left_out[-3:]]))
    media = _media(table, [name for name in headings if name in texts], pictures, reading, device)
    if not media.get("pictures"):
        left_out += [f"column {heading!r} {_LEFT_OUT[Kind.PICTURES]}" for heading in pictures]
    for line in left_out:
        note(f"{table.source}: {line}")
    _note_missing(table, headings, reading, note)
    return Encoder(features=tuple(features), missing=reading.missing, **media)


def _named_columns(table: Table, reading: Reading) -> list[set[str]]:
    """Return the columns of --ignore, of --categorical and of --text."""
    named = {
        name: {*map(table.require, getattr(reading, name))} for name in ("ignore", "categorical", "text")
    }
    for one, other in combinations(named, 2):
        if both := sorted(named[one] & named[other]):
            raise InputError(f"column {both[0]!r} is named by both --{one} and --{other}")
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
        raise InputError(f"{table.source} names pictures in {quoted(pictures)}: --ignore all but one of them")
    headers = read_headers(list(filter(None, picture_paths(table, pictures[0]))))
    model = models.get("pictures")
    return media | {"pictures": Pictures.chosen(pictures[0], headers, reading.image_size, model, device)}


def _note_missing(table: Table, headings: Sequence[str], reading: Reading, note: Note) -> None:
    for name in {item.rpartition("=")[0] for item in reading.missing}:
        if name and not table.find(name):
            note(f"{table.source} has no column {name!r}, which --missing names")
    if emptied := [f"{count:,} of {name!r}" for name, count in table.emptied.items() if name in headings]:
        note(f"{table.source}: --missing emptied cells: {first_few(emptied)}")


def _categories(table: Table, heading: str, forced: bool, note: Note) -> Feature:
    counts = Counter(filter(None, table.names(heading)))
    try:
        what = f"categories in column {heading!r} of {table.source}"
        limits.require_at_most(what, len(counts), limits.CATEGORIES)
    except InputError as error:
        raise InputError(f"{error}. Give {flag('ignore', heading)} or {flag('text', heading)}") from None
    categories = sorted(counts)
    for message in name_warnings(categories, f"{table.source}, column {heading!r}"):
        note(message)
    if counts and not forced and all(map(ANY_DATE.fullmatch, counts)):
        note(f"{table.source}: column {heading!r} holds dates; write them as 2024-12-31 to make one number")
    if len(table) >= MANY_ROWS and not forced:
        # One person may have typed the category of a single row, so a model must not hold its name.
        categories = [name if counts[name] > 1 else "" for name in categories]
    return Feature(name=heading, categories=tuple(categories))


def feature_warnings(features: np.ndarray, encoder: Encoder | None) -> list[str]:
    plain = features[:, : features.shape[1] - sum(encoder.blocks if encoder else ())]
    return constant_warnings(features) + row_number_warnings(plain, encoder.column_names if encoder else None)


def constant_warnings(features: np.ndarray) -> list[str]:
    if (np.fmax.reduce(features) > np.fmin.reduce(features)).any():
        return []
    return ["every feature is constant, so no model can beat guessing the commonest class"]


def row_number_warnings(features: np.ndarray, names: Sequence[str] | None) -> list[str]:
    """Point out a column that was kept, since nothing but its values suggests that it numbers the rows."""
    wide_enough = np.flatnonzero(np.fmax.reduce(features) - np.fmin.reduce(features) >= len(features) - 1)
    column = next((j for j in wide_enough.tolist() if counts_rows(features[:, j])), None)
    if column is None:
        return []
    name, cure = (repr(names[column]), flag("ignore", names[column])) if names else (column, "remove it")
    return [
        f"column {name} looks like row numbers, which give the class away in a sorted table; if so, {cure}"
    ]
