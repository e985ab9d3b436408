"""From classes, answers and shown labels as they were written down to checked concealed labels."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import binom

from cllbench import limits
from cllbench.data.features.encoding import Note
from cllbench.data.tables.values import Names, typed_key
from cllbench.errors import InputError, unknown
from cllbench.mechanism.design import Design
from cllbench.mechanism.intervals import FALSE_ALARM, binomial_outlier
from cllbench.mechanism.labels import ConcealedLabels

NONE = "none"
DEFAULT_SENSITIVE = "sensitive"
_NONE_WORDS = re.compile(r"none( of (these|them|those|the above))?")
_MOST_LABELS_PAIRED = 200
_SILENT_CLASS_ANSWERS = 20

Where = Callable[[int], str]  # names a row's place, for a message
NO_RESPONSE = -1


def key(name: object) -> str:
    """Return the key of a typed answer. All the ways to say "none" have one."""
    text = typed_key(name)
    return NONE if _NONE_WORDS.fullmatch(text) else text


@dataclass(frozen=True)
class Classes:
    """The K labels that can be shown, and the sensitive class, which never is."""

    labels: tuple[str, ...]
    sensitive: str

    def __post_init__(self) -> None:
        if not self.labels:
            raise InputError("a survey needs at least one class besides the sensitive one")
        limits.require_at_most("classes", self.K + 1, limits.CLASSES)
        seen: dict[str, str] = {}
        for name in self.names:
            if not key(name):
                raise InputError("a class has an empty name")
            if key(name) == NONE:
                raise InputError(f"the class {name!r} cannot be told from the answer 'none': rename it")
            if key(name) in seen:
                raise InputError(
                    f"the classes {seen[key(name)]!r} and {name!r} cannot be told apart in answers"
                )
            seen[key(name)] = name

    @classmethod
    def numbered(cls, K: int, sensitive: str | None = None) -> "Classes":
        limits.require_at_most("classes", K + 1, limits.CLASSES)
        return cls(tuple(map(str, range(K))), str(K) if sensitive is None else sensitive)

    @classmethod
    def named(cls, names: Iterable[str], sensitive: str | None) -> "Classes":
        """Build the classes from `names`, which may include the sensitive class or leave it out."""
        sensitive = DEFAULT_SENSITIVE if sensitive is None else sensitive.strip()
        return cls(tuple(name.strip() for name in names if key(name) != key(sensitive)), sensitive)

    @property
    def K(self) -> int:
        return len(self.labels)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.labels, self.sensitive)

    @cached_property
    def _known(self) -> Names:
        return Names(self.names)

    def code(self, name: object) -> int | None:
        """Return the class in 0..K, where K is the sensitive one, or None if there is no such class."""
        return self._known.find(name)


def stated_classes(names: Sequence[str] | None, K: int | None, sensitive: str | None) -> Classes | None:
    if names is None:
        return None if K is None else Classes.numbered(K, sensitive)
    classes = Classes.named(names, sensitive)
    if K not in (None, classes.K):
        raise InputError(f"--K is {K}, but --classes names {classes.K} classes besides the sensitive one")
    return classes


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
        code = {"": NO_RESPONSE, NONE: classes.K}.get(key(cell))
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


def tested_assumptions(labels: ConcealedLabels, classes: Classes) -> dict[str, str | None]:
    """Return each assumption that these responses can test, with a warning if they contradict it."""
    n, K, design, shown = len(labels), labels.K, labels.design, labels.shown
    found: dict[str, str | None] = {}
    if shown is not None and not design.has_counted_chances:
        uneven = uneven_sets(shown, design, classes)
        found["The labels were shown as often as the design says"] = (
            f"{uneven}. The certificate and the shares assume the stated chances"
            if uneven
            else _uneven_pair(shown, design, classes)
        )
    counts = np.bincount(labels.answers, minlength=K + 1)[:K]
    answered, most = int(counts.sum()), design.answer_rate(sensitive_share=0)
    found["No more people name a label than the design allows"] = (
        f"more answers than L/K allows: {answered:,} of {n:,} rows name a label ({answered / n:.1%}), but "
        f"showing {design.L:.3g} of {K} labels allows {most:.1%} on average. Check that no 'none' was left "
        "out, and the design: careless answers add to them"
        if binom.sf(answered - 1, n, most) < FALSE_ALARM
        else None
    )
    if answered >= _SILENT_CLASS_ANSWERS * K:
        found["Someone names each label"] = (
            f"no row answers {classes.labels[counts.argmin()]!r}, so it cannot be learnt. If it is the "
            "sensitive class, say so: it must not count towards K"
            if counts.min() == 0
            else None
        )
    return found


def uneven_sets(shown: np.ndarray | None, design: Design, classes: Classes) -> str | None:
    """Names a label that was shown far more or less often than the design allows."""
    if shown is None or (label := binomial_outlier(shown.sum(0), len(shown), design.chances)) is None:
        return None
    return (
        f"shown sets are not {'uniform' if design.has_equal_chances else 'drawn with the stated chances'}: "
        f"{classes.labels[label]!r} was shown {shown[:, label].sum():,} times, against "
        f"{len(shown) * design.chances[label]:,.0f} expected"
    )


def _uneven_pair(shown: np.ndarray, design: Design, classes: Classes) -> str | None:
    n, K = shown.shape
    if design.has_equal_chances and 1 < design.L < K <= _MOST_LABELS_PAIRED:
        first, second = np.triu_indices(K, 1)
        sets = shown.astype(np.float64)
        counts, rate = (sets.T @ sets)[first, second], design.pair_chance()
        if (pair := binomial_outlier(counts, n, rate)) is not None:
            return (
                f"shown sets are not uniform: {classes.labels[first[pair]]!r} and "
                f"{classes.labels[second[pair]]!r} were shown together {counts[pair]:,.0f} times, against "
                f"{n * rate:,.0f} expected. That biases nothing, but check how they were drawn"
            )
    return None
