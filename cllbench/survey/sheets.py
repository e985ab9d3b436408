"""The sheet: one row a respondent, with features, the labels shown to them, and their answer."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cllbench.data.arrays import class_name, sorted_classes
from cllbench.data.encoding import Note, is_identifier
from cllbench.data.tables import Table, folded, read_table
from cllbench.errors import InputError
from cllbench.files import write_atomically
from cllbench.labels import ConcealedLabels
from cllbench.messages import say
from cllbench.survey.assumptions import broken_assumptions
from cllbench.survey.classes import NONE, Classes, key
from cllbench.survey.responses import answer_codes, shown_matrix, usable_responses
from cllbench.text import csv_text, unguarded

ANSWER, SHOWN, PREDICTION = "answer", "shown", "prediction"
_PEOPLE = re.compile(r"(respondent|participant)([ _]?(id|no\.?|number))?")


@dataclass(frozen=True)
class Layout:
    """What the user says about a sheet. Whatever is None is found from the sheet itself."""

    classes: str | None = None
    K: int | None = None
    sensitive: str | None = None
    L: int | None = None
    answer: str = ANSWER
    shown: str | None = None
    id: str | None = None


@dataclass(frozen=True, eq=False)
class Sheet:
    table: Table  # every row, non-responses too
    rows: np.ndarray  # those that `labels` describes
    labels: ConcealedLabels
    classes: Classes
    ids: list[str]
    others: list[str]  # the headings that are not ids, answers or shown labels


def warn(text: str) -> None:
    say(f"warning: {text}")


def read_sheet(path: Path, layout: Layout, note: Note) -> Sheet:
    """Read the responses, and tell `note` of each row left out and each assumption that fails."""
    table = read_unguarded(path, [layout.answer])
    answer = table.require(layout.answer)
    shown_headings = [
        name for name in table.names if is_shown(name, layout.shown or SHOWN) and name != answer
    ]
    if layout.shown and not shown_headings:
        table.require(layout.shown)
    classes = stated_classes(layout.classes, layout.K, layout.sensitive)
    shown = None
    if shown_headings:
        known = classes.labels if classes else table.text(answer).unique()
        sets = _shown_sets(table, shown_headings, set(map(key, known)))
        classes = classes or _classes_shown(sets, layout.sensitive, table)
        shown = shown_matrix(sets, classes, table.where)
    if classes is None:
        raise InputError(
            f"{path} has no column {SHOWN!r} or '{SHOWN}_1'. Name it with --shown or, if the shown labels "
            "were not recorded, give --classes (or --K) and --L"
        )
    answers = answer_codes(table.text(answer), classes, table.where)
    responses = usable_responses(answers, shown, classes, layout.L, table.where, note)
    for warning in broken_assumptions(responses.labels, classes):
        note(warning)
    rest = [name for name in table.names if name != answer and name not in shown_headings]
    ids = id_headings(table, rest, layout.id)
    if ids and (row := first_repeat(table.rows(responses.rows), ids)) is not None:
        note(f"{table.where(responses.rows[row])} repeats an id; the intervals assume one row a respondent")
    return Sheet(table, responses.rows, responses.labels, classes, ids, [n for n in rest if n not in ids])


def read_unguarded(path: Path, expected: Iterable[str]) -> Table:
    return without_guards(read_table(path, expected))


def without_guards(table: Table) -> Table:
    """Take off the apostrophes that keep a spreadsheet from reading our text as formulas."""
    frame = table.frame.rename(columns=unguarded)
    if frame.columns.has_duplicates:
        raise InputError(
            f"{table.source}: two columns are called {frame.columns[frame.columns.duplicated()][0]!r}"
        )
    for name, column in frame.items():
        if isinstance(column.dtype, pd.StringDtype) and column.str.startswith("'").any():
            frame[name] = column.map(unguarded, na_action="ignore").astype(column.dtype)
    return replace(table, frame=frame)


def is_shown(heading: str, stem: str = SHOWN) -> bool:
    return re.fullmatch(rf"{re.escape(folded(stem))}([ _.-]?[0-9]+)?", folded(heading)) is not None


def is_response(heading: str) -> bool:
    """Whether a heading looks like the answers or the shown labels, which are never features."""
    return re.fullmatch(rf"{ANSWER}s?|{SHOWN}([ _.0-9-].*)?", folded(heading)) is not None


def listed(text: str) -> list[str]:
    """The items of a flag, separated by commas; quote an item that holds one."""
    return [
        item.strip()
        for row in csv.reader(text.splitlines(), skipinitialspace=True)
        for item in row
        if item.strip()
    ]


def as_listed(items: Iterable[str]) -> str:
    """The flag that `listed` reads as `items`."""
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(items)
    return text.getvalue()


def stated_classes(names: str | None, K: int | None, sensitive: str | None) -> Classes | None:
    if names is None:
        return None if K is None else Classes.numbered(K, sensitive)
    classes = Classes.named(listed(names), sensitive)
    if K not in (None, classes.K):
        raise InputError(f"--K is {K}, but --classes names {classes.K} classes besides the sensitive one")
    return classes


def _shown_sets(table: Table, headings: Sequence[str], known: set[str]) -> list[list[str]]:
    """Each row's shown names: one a column or, in a lone column without a number, several a cell."""
    columns = [table.text(heading).tolist() for heading in headings]
    if len(headings) == 1 and not headings[0][-1].isdigit():
        parts = {cell: _split(cell, known) for cell in set(columns[0])}
        return [parts[cell] for cell in columns[0]]
    return [[cell for cell in cells if cell] for cells in zip(*columns, strict=True)]


def _split(cell: str, known: set[str]) -> list[str]:
    if key(cell) in known:
        return [cell] if cell else []
    separator = next((mark for mark in "|;" if mark in cell), ",")
    return [part.strip() for part in cell.split(separator) if part.strip()]


def _classes_shown(sets: list[list[str]], sensitive: str | None, table: Table) -> Classes:
    spellings: dict[str, str] = {}
    for name, _ in Counter(name for names in sets for name in names).most_common():
        spellings.setdefault(key(name), class_name(name))
    if not spellings:
        raise InputError(f"{table.source}: the columns of shown labels are empty")
    return Classes.named(sorted_classes(spellings.values()), sensitive)


def id_headings(table: Table, headings: Sequence[str], stated: str | None) -> list[str]:
    """The columns that name respondents: the stated one first, then those that look the part."""
    found = [name for name in headings if is_identifier(name) or _PEOPLE.fullmatch(folded(name))]
    if not found and table.names[0] in headings and len(table) >= 20:
        numbers = pd.to_numeric(table.text(table.names[0]), errors="coerce").to_numpy(float, na_value=np.nan)
        if (np.diff(np.sort(numbers)) == 1).all():
            found = table.names[:1]
    return list(dict.fromkeys(found if stated is None else [table.require(stated), *found]))


def row_keys(table: Table, headings: Sequence[str]) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([table.text(heading).map(class_name) for heading in headings])


def first_repeat(table: Table, headings: Sequence[str]) -> int | None:
    repeats = row_keys(table, headings).duplicated()
    return int(repeats.argmax()) if repeats.any() else None


def response_columns(shown: np.ndarray | None, answers: np.ndarray | None, classes: Classes) -> pd.DataFrame:
    """`shown_1` to `shown_L`, then `answer`, which is empty where there are no answers yet."""
    names = np.array([*classes.labels, NONE], dtype=object)
    columns: dict[str, object] = {}
    if shown is not None:
        codes = np.nonzero(shown)[1].reshape(len(shown), -1)
        columns = {f"{SHOWN}_{place + 1}": names[column] for place, column in enumerate(codes.T)}
    return pd.DataFrame({**columns, ANSWER: "" if answers is None else names[answers]})


def check_output(out: Path, *inputs: Path | None, sheet: bool = True) -> None:
    if out.is_dir():
        raise InputError(f"--out {out} is a folder; name a file")
    target = out.resolve()  # `new/../input.csv` does not exist until its folder is made
    for path in inputs:
        if path is None or not path.exists() or not target.exists():
            continue
        if target.samefile(path) or path.resolve() in target.parents:
            raise InputError(f"--out {out} would overwrite the input {path}; name another file")
    if sheet and out.suffix.lower() not in ("", ".csv", ".txt"):
        raise InputError(f"--out {out}: sheets are written as CSV, so name a .csv file")


def write_sheet(path: Path, frame: pd.DataFrame) -> None:
    text = csv_text(frame)
    # Excel reads a file as UTF-8 only if it starts with a byte-order mark.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))
