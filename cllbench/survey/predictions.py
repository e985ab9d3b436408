"""Matching any model's predictions to a sheet's rows, and reading them as classes or scores."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cllbench.data.tables.numbers import plain_numbers, read_numbers
from cllbench.data.tables.options import Reading, flag
from cllbench.data.tables.reader import read_table, table_of
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import NUMBER, Names, is_missing_answer, typed_key
from cllbench.errors import InputError, unknown
from cllbench.messages import say
from cllbench.survey.classes import NONE, Classes, answer_key
from cllbench.survey.columns import PREDICTION
from cllbench.survey.sheets import Sheet

_YES_AND_NO = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}


def matched_rows(sheet: Sheet, predictions: Any, column: str | None, encoding: str) -> Table:
    """Return each response's row of predictions: a file, a data frame, a list, or None for the sheet's."""
    if predictions is None:
        if column and sheet.table.find(column) is None:
            advice = "give a table of predictions, or --column"
            raise InputError(f"{sheet.table.source} has no column {column!r}: {advice}")
        return sheet.responses
    if isinstance(predictions, str | PathLike):
        return _matched(sheet, _read_predictions(Path(predictions), column or PREDICTION, encoding))
    index = getattr(predictions, "index", None)
    if is_list := np.ndim(predictions) == 1:
        predictions = pd.DataFrame(
            {column: predictions if isinstance(predictions, pd.Series) else list(predictions)}
        )
    if not isinstance(predictions, pd.DataFrame):
        raise InputError("predictions must be a file, a data frame, or one value for each row of the sheet")
    table, ours = table_of(predictions, "the table of predictions"), sheet.index
    if (
        isinstance(index, pd.Index)
        and ours is not None
        and not any(map(table.find, sheet.ids))
        and not index.equals(ours)
        and set(index) == set(ours)
    ):
        raise InputError(
            "the predictions have the sheet's index in another order. Reindex them, or give an array to "
            "match them in order"
        )
    return _matched(sheet, table, is_list=is_list)


def _read_predictions(path: Path, column: str, encoding: str) -> Table:
    """`predict` writes UTF-8 whatever the sheet's encoding, so this table has a flag of its own."""
    try:
        return read_table(path, [column], Reading.of({"encoding": encoding}))
    except InputError as error:
        raise InputError(str(error).replace("--encoding", "--predictions-encoding")) from None


def _matched(sheet: Sheet, predictions: Table, *, is_list: bool = False) -> Table:
    """Find each response's row of `predictions`: by the ids that both tables have, else by position."""
    ids = {name: theirs for name in sheet.ids if (theirs := predictions.find(name)) is not None}
    if not ids:
        _check_same_order(sheet.table, predictions)
        if not is_list:
            say("the tables share no id column, so their rows are matched in order")
        return predictions.rows(sheet.rows)
    if (row := predictions.first_repeat(list(ids.values()))) is not None:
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


def predicted_codes(table: Table, column: str, classes: Classes, may_infer: bool) -> np.ndarray:
    """With `may_infer`, a single name that is not a shown label is taken for the sensitive class."""
    rows, cells = pd.factorize(table.names(column))
    codes = [classes.code(cell) for cell in cells]
    strangers = [index for index, code in enumerate(codes) if code is None]
    names = {answer_key(cells[index]) for index in strangers}
    if may_infer and len(names) == 1 and classes.K not in codes and not names & {"", NONE}:
        say(f"{cells[strangers[0]]!r} is never shown, so it is taken as the sensitive class (--sensitive)")
    elif strangers and len(strangers) == len(cells) and any(cells) and all(map(_is_score, cells)):
        raise InputError(
            f"{table.source}: column {column!r} holds scores, or yes and no, and not classes. Judge it with "
            "`cllbench screen`"
        )
    elif strangers:
        counts = np.bincount(rows)
        index = min(strangers, key=lambda index: counts[index])  # a slip is rarer than a class
        cause = unknown("predicted class", cells[index], classes.names) if cells[index] else "no prediction"
        raise InputError(f"{table.where(int((rows == index).argmax()))}: {cause}")
    return np.array([classes.K if code is None else code for code in codes])[rows]


def _is_score(cell: str) -> bool:
    return not cell or typed_key(cell) in _YES_AND_NO or bool(NUMBER.fullmatch(cell))


def score_column(table: Table, classes: Classes, may_infer: bool) -> str:
    """Find the sensitive class's `p_` column. With `may_infer`, that is the only one of no shown label."""
    found = [name for name in table.headings if name.startswith("p_")]
    found = [
        name for name in found if classes.code(name[2:]) in ((classes.K, None) if may_infer else (classes.K,))
    ]
    if len(found) != 1:
        raise InputError(
            f"{table.source} has no column 'p_{classes.sensitive}': name the scores with --column"
        )
    return found[0]


def read_scores(table: Table, heading: str) -> np.ndarray:
    """Read numbers, or yes and no as 1 and 0. An empty cell is NaN."""
    cells = pd.Series(table.names(heading))
    answers = cells.map(typed_key).map(_YES_AND_NO)
    if answers.isna().all() and (numbers := plain_numbers(table, heading)) is not None:
        return numbers
    if answers.isna().all() and cells.map(NUMBER.fullmatch).any():
        return read_numbers(table, heading)  # This names the cell at fault.
    if (stray := answers.isna() & ~cells.map(is_missing_answer)).any():
        raise InputError(
            f"{table.where(row := int(stray.argmax()))}: {cells[row]!r} is neither a number, nor yes or no"
        )
    return answers.to_numpy(float)
