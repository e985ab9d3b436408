"""Making sheets: an empty one to hand out, or a filled one from a labelled table, for a trial."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.datasets.arrays import coded_labels
from cllbench.data.datasets.catalogue import dataset_path, load_dataset
from cllbench.data.datasets.files import class_codes, labelled_table
from cllbench.data.datasets.sources import sensitive_class
from cllbench.data.features.columns import candidate_features, copied_columns
from cllbench.data.tables.options import Reading, as_listed
from cllbench.data.tables.reader import read_table
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import is_missing_answer
from cllbench.data.tables.writer import check_outputs, write_table
from cllbench.errors import InputError
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import simulate
from cllbench.messages import quoted, say, warn
from cllbench.survey.classes import NONE, Classes
from cllbench.survey.columns import ANSWER, SHOWN, is_response
from cllbench.survey.disguise import disguised

_MOST_SHEET_CELLS = 100_000_000


class _LabelledRows(NamedTuple):
    frame: pd.DataFrame  # the columns other than the label
    ids: list[str]
    labels: np.ndarray  # indices into `classes`
    classes: tuple[str, ...]
    class_codes: Mapping[str, str]


def assign(
    respondents: Path | None,
    n: int | None,
    classes: Classes,
    reading: Reading,
    *,
    L: int,
    seed: int | None,
    out: Path,
    force: bool,
) -> None:
    design = Design(classes.K, L)
    check_outputs({"--out": out}, respondents)
    if out.exists() and not force:
        raise InputError(f"{out} exists and may hold answers; name another --out, or replace it with --force")
    if respondents is not None and n is None:
        table = read_table(respondents, ["id"], reading)
        frame, ids = _sheet_columns(table, table.headings, reading)
    elif n is not None and respondents is None:
        limits.require_at_most("cells in the sheet", n * (L + 2), _MOST_SHEET_CELLS)
        frame, ids = pd.DataFrame(index=range(n)), []
    else:
        raise InputError("give either a table of respondents or their number with --n")
    if not ids:
        frame.insert(0, "id", np.arange(1, len(frame) + 1))
    shown = design.draw_shown(len(frame), seed)
    write_table(out, pd.concat([frame, response_columns(shown, None, classes)], axis=1))
    _warn_if_all_are_shown(design)
    say(f"wrote {out}: {len(frame):,} respondents, each shown L = {L} of K = {classes.K} labels.")
    say(f"Shown: {quoted(classes.labels, 30)}. The sensitive class is never shown.")
    say("Fill in `answer` with one of the row's shown labels or `none`; leave it empty for no response.")


def conceal_table(
    data: str,
    label: str | None,
    sensitive: str | None,
    reading: Reading,
    *,
    L: int,
    rates: tuple[float, float],
    seed: int | None,
    shuffle: bool,
    out: Path,
    key_file: Path | None,
    keep_shown: bool,
) -> None:
    check_outputs({"--out": out, "--key": key_file}, dataset_path(data))
    rows = _labelled_rows(data, label, reading)
    sensitive = sensitive_class(sensitive, rows.classes, rows.class_codes, "sensitive class")
    classes = Classes(tuple(name for name in rows.classes if name != sensitive), sensitive)
    design = Design(classes.K, L).with_errors(*rates)
    y = np.array([classes.code(name) for name in rows.classes])[rows.labels]
    # The rows are shuffled first, since a seeded shown set would tell the place that it was drawn for.
    frame, ids, y = disguised(rows.frame, rows.ids, y, classes.K, shuffle=shuffle, seed=seed)
    concealed = simulate(y, design, seed)
    responses = response_columns(concealed.shown if keep_shown else None, concealed.answers, classes)
    write_table(out, pd.concat([frame, responses], axis=1))
    _warn_if_all_are_shown(design)
    if key_file:
        truth = pd.Series(np.array(classes.names, dtype=object)[y], name="label")
        write_table(key_file, pd.concat([frame[ids], truth], axis=1))
        say(f"wrote {key_file}: the true labels, in the sheet's order. Keep it apart from the sheet.")
    answered = int(np.sum(concealed.answers < classes.K))
    say(f"wrote {out}: {len(y):,} rows, of which {answered:,} name a label (K = {classes.K}, L = {L}).")
    words = ["cllbench", "fit", str(out), "--sensitive", classes.sensitive]
    if not keep_shown or any(map(is_missing_answer, classes.labels)):
        words += ["--classes", as_listed(classes.labels), "--L", str(L)]
    if categorical := [name for name in reading.categorical if Table(frame, data).find(name)]:
        words += ["--categorical", as_listed(categorical)]
    words += [f"--{name}={rate:g}" for name, rate in zip(("evasive", "careless"), rates, strict=True) if rate]
    say(f"Next: {shlex.join(words)}")


def _labelled_rows(data: str, label: str | None, reading: Reading) -> _LabelledRows:
    path = Path(data).expanduser()
    if path == dataset_path(data) and path.is_file() and path.suffix.lower() != ".npz":
        if reading.encoder or reading.image_size:
            raise InputError(
                "a sheet keeps a table's texts and paths: give --encoder and --image-size to fit"
            )
        table, column = labelled_table(path, label, reading=reading)
        labels, classes = coded_labels(table.names(column), data)
        headings = candidate_features(table, [h for h in table.headings if h != column], reading, say)
        frame, ids = _sheet_columns(table, headings, reading)
        return _LabelledRows(frame, ids, labels, classes, class_codes(table, column))
    if reading != Reading(encoder=reading.encoder, image_size=reading.image_size):
        raise InputError(
            f"--ignore, --categorical, --missing and --encoding are for a table's file, not {data}"
        )
    dataset = load_dataset(data, label, reading)
    for note in dataset.notes:
        say(f"{data}: {note}")
    limits.require_at_most("cells in the sheet", dataset.features.size, _MOST_SHEET_CELLS)
    frame = pd.DataFrame(dataset.features).add_prefix("x")
    return _LabelledRows(frame, [], dataset.labels, dataset.classes, dataset.class_codes)


def _sheet_columns(table: Table, headings: list[str], reading: Reading) -> tuple[pd.DataFrame, list[str]]:
    """Copy the columns that --ignore does not name, and return the headings of the ids among them too."""
    ignored = {*map(table.require, reading.ignore)}
    kept = [name for name in headings if name not in ignored]
    if taken := next(filter(is_response, kept), None):
        raise InputError(f"{table.source} already has a column {taken!r}, which a sheet needs for itself")
    return copied_columns(table, kept, reading, warn), table.id_headings(kept)


def _warn_if_all_are_shown(design: Design) -> None:
    if design.L == design.K and not (design.evasive or design.careless):
        warn("at L = K nothing is concealed: without a coin, `none` means the sensitive class")


def response_columns(shown: np.ndarray | None, answers: np.ndarray | None, classes: Classes) -> pd.DataFrame:
    """Return `shown_1` to `shown_L`, then `answer`, which is empty where there are no answers yet."""
    names = np.array([*classes.labels, NONE], dtype=object)
    columns: dict[str, object] = {}
    if shown is not None:
        codes = np.nonzero(shown)[1].reshape(len(shown), -1)
        columns = {f"{SHOWN}_{place + 1}": names[column] for place, column in enumerate(codes.T)}
    return pd.DataFrame({**columns, ANSWER: "" if answers is None else names[answers]})
