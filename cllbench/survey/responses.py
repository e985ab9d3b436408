"""From answers and shown labels as they were written down to checked concealed labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.encoding import Note
from cllbench.design import Design
from cllbench.errors import InputError, unknown
from cllbench.labels import ConcealedLabels
from cllbench.survey.classes import NONE, Classes, key

Where = Callable[[int], str]  # names a row's place, for a message

NO_RESPONSE = -1


@dataclass(frozen=True, eq=False)
class Responses:
    labels: ConcealedLabels
    # Which of the original rows the labels belong to.
    rows: np.ndarray


def answer_codes(answers: pd.Series, classes: Classes, where: Where) -> np.ndarray:
    """Each text answer as 0..K-1, K for "none", or NO_RESPONSE where it is empty."""
    rows, cells = pd.factorize(answers)
    codes = np.empty(len(cells), dtype=np.int64)
    for index, cell in enumerate(cells):
        code = {"": NO_RESPONSE, NONE: classes.K}.get(key(cell))
        try:
            codes[index] = _label_code(cell, classes, "answer") if code is None else code
        except InputError as error:
            raise InputError(f"{where(int((rows == index).argmax()))}: {error}") from None
    return codes[rows]


def shown_matrix(sets: Sequence[Sequence[str]], classes: Classes, where: Where) -> np.ndarray:
    """(n, K) booleans from the names that each row was shown."""
    limits.require_at_most("rows x labels", len(sets) * classes.K, limits.VALUES)
    shown = np.zeros((len(sets), classes.K), dtype=bool)
    codes: dict[str, int] = {}
    for row, names in enumerate(sets):
        for name in names:
            try:
                if name not in codes:
                    codes[name] = _label_code(name, classes, "shown label")
            except InputError as error:
                raise InputError(f"{where(row)}: {error}") from None
            shown[row, codes[name]] = True
    return shown


def _label_code(name: str, classes: Classes, kind: str) -> int:
    code = classes.code(name)
    if code is None:
        raise unknown(kind, name, [NONE, *classes.labels] if kind == "answer" else classes.labels)
    if code == classes.K:
        raise InputError(f"the {kind} {name!r} is the sensitive class, which is never shown or named")
    return code


def usable_responses(
    answers: np.ndarray,
    shown: np.ndarray | None,
    classes: Classes,
    design: Design | None,
    where: Where,
    note: Note,
) -> Responses:
    """Leave out non-responses and sets of the wrong size. The default design has the commonest size."""
    kept = answers != NO_RESPONSE
    if not kept.any():
        raise InputError("every answer is empty (or NaN), so there is nothing to learn from")
    if not kept.all():
        note(
            f"non-response: {np.sum(~kept):,} of {len(kept):,} rows have no answer and are left out, so the "
            "results describe those who responded"
        )
    if shown is not None:
        _check_answers_were_shown(answers, shown, classes, where)
        design, kept = _of_right_size(shown, kept, design, where, note)
    if design is None:
        raise InputError("the shown labels were not recorded, so give their number with --L")
    sets = None if shown is None else shown[kept]
    return Responses(ConcealedLabels(answers[kept], shown=sets, design=design), np.flatnonzero(kept))


def _check_answers_were_shown(answers: np.ndarray, shown: np.ndarray, classes: Classes, where: Where) -> None:
    named = np.flatnonzero((answers >= 0) & (answers < classes.K) & shown.any(1))
    absent = named[~shown[named, answers[named]]]
    if len(absent):
        row = int(absent[0])
        offered = ", ".join(repr(classes.labels[code]) for code in np.flatnonzero(shown[row])[:20])
        others = f" (and {len(absent) - 1:,} more rows like it)" if len(absent) > 1 else ""
        raise InputError(
            f"{where(row)}: the answer {classes.labels[answers[row]]!r} was not shown; "
            f"that row was shown {offered}{others}"
        )


def _of_right_size(
    shown: np.ndarray, kept: np.ndarray, design: Design | None, where: Where, note: Note
) -> tuple[Design, np.ndarray]:
    sizes = shown.sum(1)
    counts = np.bincount(sizes[kept], minlength=2)
    commonest = 1 + int(counts[1:].argmax())
    if counts[commonest] == 0:
        raise InputError("no row that has an answer has a shown label")
    design = design or Design(shown.shape[1], commonest)
    odd, L = kept & ~np.isin(sizes, design.sizes), " or ".join(map(str, design.sizes[:20]))
    if odd.sum() == kept.sum():
        raise InputError(f"L is {L}, but no row was shown that many labels; most were shown {commonest}")
    if odd.any():
        row = int(odd.argmax())
        note(
            f"shown sets of unequal size: {odd.sum():,} of {kept.sum():,} rows were not shown L = {L} labels "
            f"and are left out; the first is {where(row)}, with {sizes[row]}"
        )
    return design, kept & ~odd
