"""From classes, answers and shown labels as they were written down to checked concealed labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.features.encoding import Note
from cllbench.errors import InputError, unknown
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import ConcealedLabels
from cllbench.survey.assumptions import uneven_sets
from cllbench.survey.classes import NONE, Classes, answer_key

Where = Callable[[int], str]  # names a row's place, for a message
NO_RESPONSE = -1


@dataclass(frozen=True, eq=False)
class Responses:
    labels: ConcealedLabels
    # Which of the original rows the labels belong to.
    rows: np.ndarray


def answer_codes(answers: pd.Series, classes: Classes, where: Where, advice: str = "") -> np.ndarray:
    """Code each answer as 0..K-1, K for "none", or NO_RESPONSE if empty. `advice` follows an unknown one."""
    rows, cells = pd.factorize(answers)
    codes = np.empty(len(cells), dtype=np.int64)
    for index, cell in enumerate(cells):
        code = {"": NO_RESPONSE, NONE: classes.K}.get(answer_key(cell))
        try:
            codes[index] = _label_code(cell, classes, "answer") if code is None else code
        except InputError as error:
            cause = f"{error}{advice if classes.code(cell) is None else ''}"
            raise InputError(f"{where(int((rows == index).argmax()))}: {cause}") from None
    return codes[rows]


def shown_matrix(sets: Sequence[Sequence[str]], classes: Classes, where: Where) -> np.ndarray:
    """Return (n, K) booleans from the names that each row was shown."""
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
    *,
    binding: bool = False,
) -> Responses:
    """Leave out non-responses. The design is read from any shown sets, unless the stated one is `binding`."""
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
        kept = _of_usable_size(shown.sum(1), kept, design, binding, where, note)
        if not binding:
            design = _as_drawn(shown[kept], design, classes, note)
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


def _of_usable_size(
    sizes: np.ndarray, kept: np.ndarray, design: Design | None, binding: bool, where: Where, note: Note
) -> np.ndarray:
    usable = sizes > 0
    if not (kept & usable).any():
        raise InputError("no row that has an answer has a shown label")
    if design:
        stated = np.isin(sizes, design.sizes)
        if not (kept & stated).any():
            L = " or ".join(map(str, design.sizes[:20]))
            commonest = np.bincount(sizes[kept & usable]).argmax()
            raise InputError(f"L is {L}, but no row was shown that many labels; most were shown {commonest}")
        usable = stated if binding else usable
    if (odd := kept & ~usable).any():
        row = int(odd.argmax())
        note(
            f"{odd.sum():,} of {kept.sum():,} rows were shown no label, or a number that the design rules "
            f"out, and are left out; the first is {where(row)}, with {sizes[row]}"
        )
    return kept & usable


def _as_drawn(shown: np.ndarray, stated: Design | None, classes: Classes, note: Note) -> Design:
    uneven = uneven_sets(shown, Design(classes.K, shown.sum(1)), classes)
    if uneven and not (ever := shown.any(0)).all():
        raise InputError(
            f"{classes.labels[ever.argmin()]!r} is never shown, so it cannot be told from the sensitive "
            "class. If it is that class, say so; if not, leave it out of the classes"
        )
    design = Design.of_sheet(shown)
    if len(design.sizes) > 1 and not (stated and {*design.sizes} <= {*stated.sizes}):
        note(
            f"shown sets of unequal size, from {design.sizes[0]} to {design.sizes[-1]} labels. All are used, "
            "which assumes that a set's size was drawn at random. If it went by wave, give --wave"
        )
    if uneven:
        note(f"{uneven}. Each label's chance is counted on the sheet, so the intervals are approximate")
    return design
