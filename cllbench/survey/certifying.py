"""Certifying any model's predictions against a sheet of answers."""

from pathlib import Path

import numpy as np
import pandas as pd

from cllbench.data.tables.options import Reading, flag
from cllbench.data.tables.reader import read_table
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import Names
from cllbench.errors import InputError, unknown
from cllbench.limits import require_fraction
from cllbench.mechanism.certificate import Certificate, error_certificate, leak_in_predictions
from cllbench.messages import say, warn
from cllbench.survey import printing
from cllbench.survey.classes import NONE, Classes, key
from cllbench.survey.files import check_outputs, first_repeat, write_sheet
from cllbench.survey.quality import quality
from cllbench.survey.shares import ShareEstimator
from cllbench.survey.sheets import Sheet, SheetLayout, read_sheet


def certify_sheet(
    path: Path,
    predictions: Path | None,
    layout: SheetLayout,
    *,
    rates: tuple[float, float],
    column: str,
    encoding: str,
    delta: float,
    confusion: Path | None,
) -> None:
    require_fraction("--delta", delta)
    check_outputs({"--confusion": confusion}, path, predictions)
    sheet = read_sheet(path, layout, warn, rates)
    if predictions is None:
        table = sheet.responses
        if table.find(column) is None:
            raise InputError(f"{path} has no column {column!r}: give a table of predictions, or --column")
    else:
        table = _matched(sheet, _read_predictions(predictions, column, encoding))
    predicted = _predicted_codes(table, table.require(column), sheet.classes, layout.sensitive is None)
    _, lines = assess(sheet, np.arange(len(predicted)), predicted, delta, "rows", confusion)
    printing.show_lines(
        [*lines, "It holds only if these rows played no part in training or choosing the model."]
    )


def assess(
    sheet: Sheet, rows: np.ndarray, predicted: np.ndarray, delta: float, noun: str, confusion: Path | None
) -> tuple[Certificate, list[str]]:
    """Certify the predictions for some of the responses, and return the lines that report on them too."""
    labels, names = sheet.labels[rows], sheet.classes.names
    if leak := leak_in_predictions(predicted, labels):
        raise InputError(leak)
    certificate, found = error_certificate(predicted, labels, delta), quality(predicted, labels, delta)
    if confusion:
        frame = pd.DataFrame(found.confusion.round(6), columns=[f"predicted_{name}" for name in names])
        write_sheet(confusion, pd.concat([pd.DataFrame({"class": names}), frame], axis=1))
        say(f"wrote {confusion}")
    shares = ShareEstimator(sheet.labels).of(np.ones(len(sheet.labels), bool), delta)
    return certificate, [
        *printing.certificate_lines(certificate, labels, delta, noun),
        *printing.quality_lines(found, shares, sheet.classes),
    ]


def _read_predictions(path: Path, column: str, encoding: str) -> Table:
    """`predict` writes UTF-8 whatever the sheet's encoding, so this table has a flag of its own."""
    try:
        return read_table(path, [column], Reading.of({"encoding": encoding}))
    except InputError as error:
        raise InputError(str(error).replace("--encoding", "--predictions-encoding")) from None


def _matched(sheet: Sheet, predictions: Table) -> Table:
    """Find each response's row of `predictions`: by the ids that both tables have, else by position."""
    ids = {name: theirs for name in sheet.ids if (theirs := predictions.find(name)) is not None}
    if not ids:
        _check_same_order(sheet.table, predictions)
        say("the tables share no id column, so their rows are matched in order")
        return predictions.rows(sheet.rows)
    if (row := first_repeat(predictions, list(ids.values()))) is not None:
        raise InputError(f"{predictions.where(row)} repeats an id, so the rows cannot be matched")
    responses, offered, wanted = sheet.responses, [], []
    for ours, theirs in ids.items():
        codes, names = pd.factorize(predictions.names(theirs))
        places = map(Names(names).find, responses.names(ours))
        offered.append(codes)
        wanted.append([-1 if place is None else place for place in places])
    rows = pd.MultiIndex.from_arrays(offered).get_indexer(pd.MultiIndex.from_arrays(wanted))
    if (rows < 0).any():
        row = int(rows.argmin())
        missing = ", ".join(responses.names(name)[row] for name in ids)
        raise InputError(
            f"{predictions.source} has no prediction for id {missing!r} ({responses.where(row)})"
        )
    return predictions.rows(rows)


def _check_same_order(sheet: Table, predictions: Table) -> None:
    if len(predictions) != len(sheet):
        raise InputError(
            f"{predictions.source} has {len(predictions):,} rows and {sheet.source} has {len(sheet):,}, and "
            "they share no id column to match them by. Name one with --id"
        )
    for heading in (name for name in sheet.headings if name not in sheet.unreadable):
        shared = predictions.find(heading)
        if shared is None or shared in predictions.unreadable:
            continue
        ours, theirs = sheet.names(heading).tolist(), predictions.names(shared).tolist()
        if ours != theirs and sorted(ours) == sorted(theirs):
            raise InputError(
                f"{sheet.source} and {predictions.source} have column {heading!r} in different orders. If it "
                f"names the rows, give {flag('id', heading)}; if not, put the rows in one order"
            )


def _predicted_codes(table: Table, column: str, classes: Classes, may_infer: bool) -> np.ndarray:
    """With `may_infer`, a single name that is not a shown label is taken for the sensitive class."""
    rows, cells = pd.factorize(table.names(column))
    codes = [classes.code(cell) for cell in cells]
    strangers = [index for index, code in enumerate(codes) if code is None]
    names = {key(cells[index]) for index in strangers}
    if may_infer and len(names) == 1 and classes.K not in codes and not names & {"", NONE}:
        say(f"{cells[strangers[0]]!r} is never shown, so it is taken as the sensitive class (--sensitive)")
    elif strangers:
        counts = np.bincount(rows)
        index = min(strangers, key=lambda index: counts[index])  # a slip is rarer than a class
        cause = unknown("predicted class", cells[index], classes.names) if cells[index] else "no prediction"
        raise InputError(f"{table.where(int((rows == index).argmax()))}: {cause}")
    return np.array([classes.K if code is None else code for code in codes])[rows]
