"""Making sheets: an empty one to hand out, or a filled one from a labelled table, for a trial."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binom

from cllbench import limits
from cllbench.data.datasets.arrays import coded_labels
from cllbench.data.datasets.catalogue import dataset_path, load_dataset
from cllbench.data.datasets.files import labelled_table
from cllbench.data.features.pictures import PICTURE_SUFFIXES
from cllbench.data.tables.numbers import with_decimal_points
from cllbench.data.tables.options import Reading, as_listed
from cllbench.data.tables.reader import Table, as_text
from cllbench.data.tables.values import some
from cllbench.errors import InputError, unknown
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import simulate
from cllbench.messages import say, warn
from cllbench.survey.classes import Classes, key
from cllbench.survey.columns import is_response, response_columns
from cllbench.survey.files import check_outputs, read_unguarded, write_sheet
from cllbench.survey.ids import id_headings

_MOST_SHEET_CELLS = 100_000_000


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
    if (respondents is None) == (n is None):
        raise InputError("give either a table of respondents or their number with --n")
    if respondents is not None:
        table = _as_asked(read_unguarded(respondents, ["id"], reading).without(reading.missing), reading)
        _check_no_responses(table, table.names)
        frame = with_decimal_points(table).reset_index(drop=True)
        has_ids = bool(id_headings(table, table.names, None))
    elif n is not None:
        limits.require_at_most("cells in the sheet", n * (L + 2), _MOST_SHEET_CELLS)
        frame, has_ids = pd.DataFrame(index=range(n)), False
    if not has_ids:
        frame.insert(0, "id", np.arange(1, len(frame) + 1))
    shown = design.draw_shown(len(frame), seed)
    write_sheet(out, pd.concat([frame, response_columns(shown, None, classes)], axis=1))
    say(f"wrote {out}: {len(frame):,} respondents, each shown L = {L} of K = {classes.K} labels.")
    say(f"Shown: {some(classes.labels, 30)}. The sensitive class is never shown.")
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
    out: Path,
    key_file: Path | None,
    keep_shown: bool,
) -> None:
    check_outputs({"--out": out, "--key": key_file}, dataset_path(data))
    frame, labels, names = _labelled_rows(data, label, reading)
    classes = _split_classes(names, sensitive)
    y = np.array([classes.code(name) for name in names])[labels]
    concealed = simulate(y, Design(classes.K, L).with_errors(*rates), seed)
    ids = id_headings(Table(frame, data), list(frame), None)
    for heading, column in list(frame.items()):
        if _reveals(column, y, classes.K) or (heading in ids and _grouped_by_class(y[_order(column)])):
            say(f"left out column {heading!r}: it gives the label away")
            del frame[heading]
        elif _paths_reveal(column, y == classes.K):
            warn(f"the paths in column {heading!r} give the sensitive class away: move or rename the files")
    responses = response_columns(concealed.shown if keep_shown else None, concealed.answers, classes)
    sheet = pd.concat([frame, responses], axis=1)
    if _grouped_by_class(y):
        say("the rows were grouped by class, so they are shuffled; remove any date that keeps their order")
        sheet = sheet.iloc[np.random.default_rng(None if seed is None else [seed, 1]).permutation(len(y))]
    if not sheet.columns.isin(ids).any():
        sheet.insert(0, "id", np.arange(1, len(sheet) + 1))
    write_sheet(out, sheet)
    if key_file:
        truth = pd.Series(np.array(classes.names, dtype=object)[y], name="label")[sheet.index]
        write_sheet(key_file, pd.concat([sheet.loc[:, sheet.columns.isin([*ids, "id"])], truth], axis=1))
        say(f"wrote {key_file}: the true labels, in the sheet's order. Keep it apart from the sheet.")
    answered = int(np.sum(concealed.answers < classes.K))
    say(f"wrote {out}: {len(y):,} rows, of which {answered:,} name a label (K = {classes.K}, L = {L}).")
    words = ["cllbench", "fit", str(out), "--sensitive", classes.sensitive]
    if not keep_shown:
        words += ["--classes", as_listed(classes.labels), "--L", str(L)]
    if categorical := [name for name in reading.categorical if Table(frame, data).find(name)]:
        words += ["--categorical", as_listed(categorical)]
    words += [f"--{name}={rate:g}" for name, rate in zip(("evasive", "careless"), rates, strict=True) if rate]
    say(f"Next: {shlex.join(words)}")


def _labelled_rows(
    data: str, label: str | None, reading: Reading
) -> tuple[pd.DataFrame, np.ndarray, tuple[str, ...]]:
    """The columns other than the label, each row's class, and the classes' names."""
    path = Path(data).expanduser()
    if path == dataset_path(data) and path.is_file() and path.suffix.lower() != ".npz":
        if reading.encoder or reading.image_size:
            raise InputError(
                "a sheet keeps a table's texts and paths: give --encoder and --image-size to fit"
            )
        table, column = labelled_table(path, label, reading=reading)
        labels, names = coded_labels(table.text(column), data)
        table = _as_asked(table, reading)
        _check_no_responses(table, [name for name in table.names if name != column])
        return (
            with_decimal_points(table).drop(columns=column, errors="ignore").reset_index(drop=True),
            labels,
            names,
        )
    if reading != Reading(encoder=reading.encoder, image_size=reading.image_size):
        raise InputError(
            f"--ignore, --categorical, --missing and --encoding are for a table's file, not {data}"
        )
    dataset = load_dataset(data, label, reading)
    for note in dataset.notes:
        say(f"{data}: {note}")
    limits.require_at_most("cells in the sheet", dataset.features.size, _MOST_SHEET_CELLS)
    return pd.DataFrame(dataset.features).add_prefix("x"), dataset.labels, dataset.classes


def _as_asked(table: Table, reading: Reading) -> Table:
    """Without the columns of --ignore. A sheet keeps categories as they were written."""
    for name in reading.categorical:
        table.require(name)
    return replace(table, frame=table.frame.drop(columns=list(map(table.require, reading.ignore))))


def _split_classes(names: tuple[str, ...], sensitive: str | None) -> Classes:
    matches = [name for name in names if sensitive is None or key(name) == key(sensitive)]
    if not matches:
        raise unknown("sensitive class", sensitive, names)
    return Classes(tuple(name for name in names if name != matches[-1]), matches[-1])


def _check_no_responses(table: Table, headings: list[str]) -> None:
    for heading in filter(is_response, headings):
        raise InputError(f"{table.source} already has a column {heading!r}, which a sheet needs for itself")


def _reveals(column: pd.Series, y: np.ndarray, K: int) -> bool:
    """Whether a column is the label under other names, or a flag for the sensitive class."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    if len(y) < 2 * len(values):
        return False
    return any(
        len(values) == size and np.array_equal(codes, pd.factorize(target)[0])
        for size, target in ((K + 1, y), (2, y == K))
    )


def _paths_reveal(column: pd.Series, is_sensitive: np.ndarray) -> bool:
    """Whether pictures' folders at one depth, or their names less numbers, set the sensitive rows apart."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    paths = as_text(column)
    is_picture = paths.str.lower().str.endswith(PICTURE_SUFFIXES).to_numpy(bool)
    sensitive = pd.Series(is_sensitive)[is_picture]
    if sensitive.nunique() < 2:
        return False
    unnumbered = paths[is_picture].str.replace(r"[0-9]+(?=[^/\\]*$)", "", regex=True)
    parts = unnumbered.str.split(r"[/\\]", regex=True, expand=True).fillna("")
    # Names that hardly repeat set any rows apart.
    return any(
        2 * part.nunique() <= len(part) and sensitive.groupby(part).nunique().max() == 1
        for _, part in parts.items()
    )


def _order(column: pd.Series) -> np.ndarray:
    """The rows by id, with shorter ids first so that 9 comes before 10."""
    text = as_text(column)
    return np.lexsort((text.to_numpy(str), text.str.len().to_numpy(int)))


def _grouped_by_class(y: np.ndarray) -> bool:
    """Whether neighbouring rows share a class far more often than in a shuffled table."""
    chance = np.sum((np.bincount(y) / len(y)) ** 2)
    return bool(binom.sf(np.sum(y[1:] == y[:-1]) - 1, len(y) - 1, chance) < 1e-3)
