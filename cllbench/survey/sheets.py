"""Reading a sheet: one row a respondent, with features, the labels shown to them, and their answer."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.features.encoding import Note
from cllbench.data.tables.numbers import plain_numbers, read_numbers
from cllbench.data.tables.reader import read_table, table_of
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import Names, sorted_names, spellings
from cllbench.errors import InputError, unknown
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import ConcealedLabels
from cllbench.mechanism.waves import Waves
from cllbench.messages import quoted
from cllbench.survey.assumptions import tested_assumptions
from cllbench.survey.classes import NONE, Classes, answer_key, stated_classes
from cllbench.survey.columns import SHOWN, shown_headings, written_responses
from cllbench.survey.estimates import Sample, impossible_share
from cllbench.survey.intervals import Estimate
from cllbench.survey.options import SurveyOptions
from cllbench.survey.responses import NO_RESPONSE, Responses, answer_codes, shown_matrix, usable_responses
from cllbench.survey.sampling import Sampling

_ADVICE = (
    ". If it means none, name it with --none; if it means no response, with --missing; "
    "if it is another spelling, with --relabel; if it is a decoy, with --decoy"
)
_ROLES = ("wave", "weight", "stratum", "cluster")
_MOST_WAVES = 100


@dataclass(frozen=True, eq=False)
class Sheet:
    table: Table  # every row, non-responses too, with the codes for missing values still in it
    options: SurveyOptions
    rows: np.ndarray  # those that `sample` describes
    sample: Sample  # at the assumed rates
    classes: Classes
    ids: list[str]
    sampled_by: Mapping[str, str]  # the headings of the waves and of the sampling, by their role
    others: list[str]  # the headings that are not ids, answers or shown labels
    checks: Mapping[str, bool]  # whether each assumption passed its test
    index: pd.Index | None  # of the data frame, if the sheet was one

    @property
    def responses(self) -> Table:
        return self.table.rows(self.rows)

    @property
    def labels(self) -> ConcealedLabels:
        return self.sample.waves.pooled

    @property
    def coin_rates(self) -> tuple[float, float]:
        """The stated rates of evasive and careless answers that a coin forces, if every label is shown."""
        return self.labels.design.with_errors(*self.options.rates[0][:2]).coin_rates

    @cached_property
    def shares(self) -> Estimate:
        """The whole sample's K+1 shares, cut to [0, 1]."""
        return self.sample.shares(self.options.delta).clipped()

    @property
    def used(self) -> np.ndarray:
        """A mask of the responses that count."""
        return self.sample.sampling.weights > 0

    def in_order(self, heading: str, names: Iterable[str]) -> list[str]:
        """Sort a column's values. A data frame's ordered categories keep their order."""
        column, stated = self.table.column(heading), []
        if self.index is not None and getattr(column.dtype, "ordered", False):
            stated = list(self.table.names(heading)[np.argsort(column.cat.codes.to_numpy())])
        present = sorted_names(names)
        return [name for name in dict.fromkeys([*stated, *present]) if name in present]

    def headings(self, flag: str, names: Iterable[str]) -> list[str]:
        """Find the columns that a flag names. One such as `site_id` may have been taken for ids."""
        headings = list(dict.fromkeys(map(self.table.require, names)))
        stated_id = self.options.id and self.table.require(self.options.id)
        for heading in headings:
            if heading not in (*self.others, *self.ids) or heading == stated_id:
                raise InputError(f"{flag} cannot take {heading!r}, which holds ids, answers or shown labels")
        return headings

    def refuse_leaks(self, headings: Sequence[str]) -> None:
        table, waves = self.responses.without(self.options.missing), self.sample.waves
        for heading in headings:
            numbers = plain_numbers(table, heading)
            values = pd.factorize(table.text(heading))[0] if numbers is None else numbers
            if leak := waves.leak_in_feature(values, len(headings)):
                raise InputError(
                    f"column {heading!r} gives away {leak}, so an estimate that used it would be biased. "
                    "If the design changed between waves, name their column with --wave"
                )


def group_masks(columns: pd.DataFrame, n: int) -> dict[tuple, np.ndarray]:
    """Return a mask of n responses for each combination of values. The frame's index says which they are."""
    groups = columns.groupby(list(columns), observed=True)
    limits.require_at_most("groups", groups.ngroups, limits.CATEGORIES)
    return {values: np.isin(np.arange(n), group.index) for values, group in groups}


def read_sheet(source: Path | pd.DataFrame, options: SurveyOptions, note: Note) -> Sheet:
    """Read the responses, and tell `note` of each row left out and each assumption that fails."""
    table = _table(source, options)
    for name in (*options.ignore, *options.categorical):
        table.require(name)
    answer = table.require(options.answer)
    shown_in = shown_headings(table, answer, options.shown)
    classes = stated_classes(options.classes, options.K, options.sensitive)
    written = written_responses(table, shown_in, classes, options, note)
    shown = None
    if shown_in:
        classes = classes or _classes_shown(written.shown, options.sensitive, table)
        shown = shown_matrix(written.shown, classes, table.where)
    if classes is None:
        raise InputError(
            f"{table.source} has no column {SHOWN!r} or '{SHOWN}_1'. Name it with --shown or, if the shown "
            "labels were not recorded, give --classes (or --K) and --L"
        )
    _check_names(classes, options)
    answers = answer_codes(written.answers, classes, table.where, _ADVICE)
    sampled_by = {role: table.require(name) for role in _ROLES if (name := getattr(options, role))}
    for role, heading in sampled_by.items():
        if heading in (answer, *shown_in):
            raise InputError(f"--{role} cannot take {heading!r}, which holds answers or shown labels")
    by_wave = _by_wave(table, sampled_by.get("wave"), answers, shown, classes, options, note)
    rows = np.sort(np.concatenate([responses.rows for responses in by_wave.values()]))
    waves = _joined(by_wave, rows, answers, shown)
    decoys = None if written.decoys is None else written.decoys[rows]
    sample = Sample.of(waves, _sampling(table, rows, sampled_by), decoys).assuming(options.rates[0])

    rest = [name for name in table.headings if name != answer and name not in shown_in]
    ids = table.id_headings([name for name in rest if name not in sampled_by.values()], options.id)
    others = [name for name in rest if name not in ids]
    checks = _checks(sample.waves, classes, note)
    index = None if isinstance(source, Path) else source.index
    sheet = Sheet(table, options, rows, sample, classes, ids, sampled_by, others, checks, index)
    sheet.refuse_leaks(list(sampled_by.values()))
    if cause := impossible_share(sample, classes.names):
        raise InputError(f"{cause} {_likely_causes(sheet)}")
    return sheet


def _table(source: Path | pd.DataFrame, options: SurveyOptions) -> Table:
    if isinstance(source, Path):
        # The values of --missing stay for now, as one may also be a label or a stratum.
        return read_table(source, [options.answer], options.model_copy(update={"missing": ()}))

    def joined(cell: object) -> object:
        return "|".join(map(str, cell)) if isinstance(cell, list | tuple | set | np.ndarray) else cell

    frame = source.apply(lambda column: column.map(joined) if column.dtype == object else column)
    return table_of(frame, "the data frame")


def _classes_shown(sets: list[list[str]], sensitive: str | None, table: Table) -> Classes:
    """Name each class by its commonest spelling among the shown labels."""
    counts = Counter(name for names in sets for name in names)
    if not counts:
        raise InputError(f"{table.source}: the columns of shown labels are empty")
    spelt = spellings(counts)
    by_key = {answer_key(spelt[name]): spelt[name] for name, _ in reversed(counts.most_common())}
    return Classes.named(sorted_names(by_key.values()), sensitive)


def _check_names(classes: Classes, options: SurveyOptions) -> None:
    if classes.code(options.none) is not None:
        raise InputError(f"--none {options.none!r} is also the name of a class")
    if options.decoy is None:
        return
    if classes.code(options.decoy) is not None or answer_key(options.decoy) in (
        "",
        NONE,
        answer_key(options.none),
    ):
        raise InputError(f"--decoy {options.decoy!r} must be a label that is neither a class nor none")


def _by_wave(
    table: Table,
    heading: str | None,
    answers: np.ndarray,
    shown: np.ndarray | None,
    classes: Classes,
    options: SurveyOptions,
    note: Note,
) -> dict[str, Responses]:
    """Return each wave's responses, with their rows in the table. A lone wave has no name."""
    answered = np.flatnonzero(answers != NO_RESPONSE)
    cells = (
        _filled(table, answered, "wave", heading) if heading and len(answered) else np.full(len(table), "")
    )
    names, stated = sorted_names(cells[answered]) or ("",), dict(options.L or {})
    limits.require_at_most(f"waves in column {heading!r}", len(names), _MOST_WAVES)
    sizes = dict.fromkeys(names, stated.pop("", None))
    for name, L in stated.items():
        if (place := Names(names).find(name)) is None:
            raise InputError(f"--L: {unknown('wave', name, names)}")
        sizes[names[place]] = L

    def read(name: str) -> Responses:
        rows, L = np.flatnonzero(cells == name), sizes[name]
        try:
            found = usable_responses(
                answers[rows],
                None if shown is None else shown[rows],
                classes,
                None if L is None else Design(classes.K, L),
                lambda row: table.where(rows[row]),
                lambda warning: note(_in_wave(name, warning)),
            )
        except InputError as error:
            raise InputError(_in_wave(name, str(error))) from None
        return replace(found, rows=rows[found.rows])

    return {name: read(name) for name in names}


def _in_wave(name: str, message: str) -> str:
    return f"wave {name!r}: {message}" if name else message


def _joined(
    by_wave: Mapping[str, Responses], rows: np.ndarray, answers: np.ndarray, shown: np.ndarray | None
) -> Waves:
    codes = np.empty(len(answers), np.int64)
    for code, responses in enumerate(by_wave.values()):
        codes[responses.rows] = code
    designs = {name: responses.labels.design for name, responses in by_wave.items()}
    return Waves(answers[rows], None if shown is None else shown[rows], codes[rows], designs)


def _checks(waves: Waves, classes: Classes, note: Note) -> dict[str, bool]:
    checks: dict[str, bool] = {}
    if len({design.sizes == (classes.K,) for design in waves.designs.values()}) > 1:
        note(
            "only some waves show every label. If those had a coin, analyse them apart, since the rates of "
            "untrue answers apply to all waves"
        )
    for wave in waves.for_tests():
        for assumption, warning in tested_assumptions(wave.labels, classes).items():
            checks[assumption] = checks.get(assumption, True) and not warning
            if warning:
                note(_in_wave(wave.name, warning))
    return checks


def _likely_causes(sheet: Sheet) -> str:
    causes = [
        f"one label has several spellings or languages, among {quoted(sheet.classes.labels, 12)} (--relabel)",
        "answers of none were left out, read as empty or skipped (--none, --skipped)",
        "people answered at random, or with a label that is not their one class (--careless, --decoy)",
        "the design or a rate is misstated (--classes, --L, --wave, --evasive)",
    ]
    return f"Likely causes: {'; '.join(causes)}"


def _filled(table: Table, rows: np.ndarray, role: str, heading: str) -> np.ndarray:
    """Return a column's names, which the `rows` must all have. A stratum 99 is no code for a gap."""
    cells = table.names(heading)
    if (empty := cells[rows] == "").any():
        raise InputError(f"{table.where(rows[empty.argmax()])}: --{role} {heading!r} is empty")
    return cells


def _sampling(table: Table, rows: np.ndarray, headings: Mapping[str, str]) -> Sampling:
    """Read the sampling columns, by role. Those who gave no answer still belong to their cluster."""
    responses = table.rows(rows)
    columns = {role: _filled(table, rows, role, name) for role, name in headings.items() if role != "wave"}
    weights = _weights(responses, headings["weight"]) if columns.pop("weight", None) is not None else None
    silent = np.setdiff1d(np.arange(len(table)), rows)
    for cells in columns.values():
        silent = silent[cells[silent] != ""]
    columns = {role: cells[np.concatenate([rows, silent])] for role, cells in columns.items()}
    sampling = Sampling(len(rows), weights, columns.get("stratum"), columns.get("cluster"))
    if not sampling.is_simple and (row := sampling.lone_row()) is not None:
        fault = f"has one {'cluster' if 'cluster' in columns else 'response'}, so its variance is unknown"
        if "stratum" not in columns:
            raise InputError(f"{responses.where(row)}: the sample {fault}")
        stratum = columns["stratum"][row]
        raise InputError(f"{responses.where(row)}: stratum {stratum!r} {fault}: merge it with a similar one")
    return sampling


def _weights(table: Table, heading: str) -> np.ndarray:
    # This lenient reading only finds the cell at fault.
    lenient = pd.to_numeric(table.text(heading).str.replace(",", "."), errors="coerce")
    weights = lenient.to_numpy(float, na_value=np.nan)
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        row = int(valid.argmin())
        raise InputError(
            f"{table.where(row)}: the weight {table.text(heading).iloc[row]!r} is not a number of 0 or more"
        )
    if not weights.any():
        raise InputError(f"{table.source}: every weight in {heading!r} is 0")
    return read_numbers(table, heading)
