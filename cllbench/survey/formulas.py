"""From the formula or the list of --on to the terms of a regression."""

import keyword
import math
import re
import warnings
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import TRANSFORMS

from cllbench import limits
from cllbench.data.features.columns import Kind, column_kind
from cllbench.data.features.encoding import Note
from cllbench.data.tables.numbers import number_warnings, read_numbers
from cllbench.data.tables.options import listed
from cllbench.data.tables.table import Table
from cllbench.data.tables.values import name_warnings
from cllbench.errors import InputError
from cllbench.messages import quoted
from cllbench.survey.sheets import Sheet, group_masks

_MOST_TERMS = 200
# A string, a heading in backticks, or a name that is neither called nor a keyword argument.
_WORD = re.compile(
    r"""'[^']*'|"[^"]*"|`(?P<quoted>[^`]*)`|(?<![\w.])(?P<name>[^\W\d][\w.]*+)(?!\s*(\(|=[^=]))"""
)
# Formulaic sees each column as _0_, _1_ and so on, so that it never evaluates a sheet's text.
_ALIAS = r"_[0-9]+_"
_WHOLE_COLUMN = re.compile(rf"(?:C\()?({_ALIAS})(?:[,)].*)?")


class Covariates:
    """The terms that --on makes, and the responses that have them all.

    Attributes:
        matrix: (n, d), without the intercept.
        terms: the d names.
        variables: for each term, the part of the formula that it belongs to.
        spreads: for each term, a usual change in it.
        categories: a mask of the responses in each category, and in each cell of an interaction of them.
        references: each column of categories, and the one that the others are set against.
    """

    def __init__(self, sheet: Sheet, on: str | Sequence[str], note: Note) -> None:
        table = sheet.responses.without(sheet.options.missing)
        self._aliases: dict[str, str] = {}
        formula = self._parsed(
            on if isinstance(on, str) else list(map(str, on)), table, sheet.classes.sensitive
        )
        self.columns = sheet.headings("--on", self._aliases)
        forced = {*map(table.require, sheet.options.categorical)}
        data = pd.DataFrame(
            {alias: _column(table, h, h in forced, note) for h, alias in self._aliases.items()}
        )
        self.rows = data.notna().all(axis=1).to_numpy() & sheet.used
        if not self.rows.any():
            raise InputError(f"no response has a value in each of {quoted(self.columns)}")
        self._data = data = data[self.rows].copy()
        for heading, alias in self._aliases.items():
            if data[alias].nunique() == 1:
                raise InputError(f"column {heading!r} has one value, so it has no odds ratio")
            if data[alias].dtype.kind != "f":
                data[alias] = pd.Categorical(data[alias], names := sheet.in_order(heading, data[alias]))
                for warning in name_warnings(names, f"column {heading!r}"):
                    note(warning)
        limits.require_at_most("terms", sum(map(self._fewest_terms, formula)) - 1, _MOST_TERMS)
        try:
            with (
                np.errstate(all="ignore"),
                warnings.catch_warnings(action="error", category=DataMismatchWarning),
            ):
                found = formula.get_model_matrix(data, context={}, output="numpy", na_action="ignore")
        except (FormulaicError, DataMismatchWarning, ValueError, TypeError) as error:
            raise self._refusal(error) from None
        self._name(found.model_spec)
        limits.require_at_most("terms", len(self.terms), _MOST_TERMS)
        self.matrix = np.zeros((len(table), len(self.terms)))
        self.matrix[self.rows] = np.asarray(found, float)[:, 1:]
        if not (finite := np.isfinite(self.matrix)).all():
            row, term = np.argwhere(~finite)[0]
            raise InputError(f"{table.where(row)}: the term {self.terms[term]} is not a finite number")
        used = self.matrix[self.rows]
        is_binary = [np.isin(column, (0, 1)).all() for column in used.T]
        self.spreads = np.where(is_binary, 1, used.std(0))
        for term, variable, column in compress(
            zip(self.terms, self.variables, self.matrix.T, strict=True), is_binary
        ):
            if term == variable:  # a number that is 0 or 1 makes two categories too
                self.categories |= {f"{term}={value}": self.rows & (column == value) for value in (0, 1)}

    def levels(self, heading: str) -> dict[str, np.ndarray]:
        """Return a mask of the responses in each of a column's categories."""
        return {level: rows for (level,), rows in self._cells([self._aliases[heading]]).items()}

    def with_reference(self, heading: str, level: str) -> str:
        """Return what a formula says to make this category the column's reference."""
        name = heading if heading.isidentifier() else f"`{heading}`"
        value = level if self._data[self._aliases[heading]].dtype.kind == "f" else repr(level)
        return f"C({name}, contr.treatment({value}))"

    def _parsed(self, on: str | Sequence[str], table: Table, sensitive: str) -> Any:
        def alias(name: str) -> str:
            return self._aliases.setdefault(table.require(name), f"_{len(self._aliases)}_")

        def replaced(word: re.Match[str]) -> str:
            if word["quoted"] is not None:
                return alias(word["quoted"])
            name = word["name"]
            is_python = name and (keyword.iskeyword(name) or name.partition(".")[0] in TRANSFORMS)
            return alias(name) if name and (table.find(name) or not is_python) else word[0]

        parts = [on] if isinstance(on, str) and table.find(on) else listed(on) if isinstance(on, str) else on
        if not parts:
            raise InputError("name the columns to regress on with --on A,B, or give a formula")
        # A list with a slip in it is still a list. A formula's commas stand in brackets or backticks.
        is_list = len(parts) > 1 and not {"(", "`"} & set(on)
        if not isinstance(on, str) or is_list or all(map(table.find, parts)):
            text = " + ".join(map(alias, parts))
        else:
            text = _WORD.sub(replaced, re.sub(rf"^\s*`?{re.escape(sensitive)}`?\s*~", "", on, flags=re.I))
        try:
            formula = Formula(text)
        except (FormulaicError, SyntaxError) as error:
            raise self._refusal(error) from None
        if not isinstance(formula, SimpleFormula) or len(formula) < 2 or formula[0] != "1":
            raise InputError("--on takes the right side of one formula, with its intercept and some term")
        return formula

    def _refusal(self, error: Exception) -> InputError:
        return InputError(f"--on: {self._spelt(str(error).partition(chr(10))[0])}")

    def _fewest_terms(self, term: Any) -> int:
        """Count a term's columns before they are built, as measurements may be given as categories."""
        counts = []
        for factor in term.factors:
            found = _WHOLE_COLUMN.fullmatch(factor.expr)
            if found and (factor.expr != found[1] or self._data[found[1]].dtype.kind != "f"):
                counts.append(self._data[found[1]].nunique() - 1)
        return math.prod(counts)

    def _name(self, spec: Any) -> None:
        """Name the terms as COLUMN=VALUE, where formulaic has C(COLUMN, ...)[T.VALUE]."""
        headings = {alias: heading for heading, alias in self._aliases.items()}
        aliases: dict[str, str] = {}
        names: dict[str, str] = {}
        references: dict[str, str] = {}
        for factor, state in spec.factor_contrasts.items():
            if found := _WHOLE_COLUMN.fullmatch(factor.expr):
                heading = headings[aliases.setdefault(factor.expr, found[1])]
                names[factor.expr] = heading
                parts = {f"{factor.expr}[T.{level}]": _level_text(level) for level in state.levels}
                absent = [
                    text for part, text in parts.items() if not any(part in c for c in spec.column_names)
                ]
                references |= {heading: absent[0]} if len(absent) == 1 else {}
                parts |= {f"{factor.expr}[{level}]": _level_text(level) for level in state.levels}
                names |= {part: f"{heading}={text}" for part, text in parts.items()}
        self.references = {name: references[name] for name in self._aliases if name in references}
        self.terms = [self._spelt(name, names) for name in spec.column_names[1:]]
        self.variables: list[str] = []
        self.categories: dict[str, np.ndarray] = {}
        for term, places in list(spec.term_indices.items())[1:]:
            factors = [factor.expr for factor in term.factors]
            self.variables += [self._spelt(":".join(factors), names)] * len(places)
            if all(factor in aliases for factor in factors):
                for levels, rows in self._cells([aliases[factor] for factor in factors]).items():
                    pairs = zip(factors, levels, strict=True)
                    self.categories[":".join(f"{names[factor]}={level}" for factor, level in pairs)] = rows

    def _spelt(self, text: str, names: dict[str, str] | None = None) -> str:
        names = {alias: heading for heading, alias in self._aliases.items()} | (names or {})
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(longest_first, lambda found: names[found[0]], text) if names else text

    def _cells(self, aliases: list[str]) -> dict[tuple[str, ...], np.ndarray]:
        masks = group_masks(self._data[aliases], len(self.rows))
        return {tuple(map(_level_text, levels)): rows for levels, rows in masks.items()}


def _level_text(level: Any) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)


def _column(table: Table, heading: str, is_forced: bool, note: Note) -> pd.Series:
    kind = Kind.CATEGORIES if is_forced else column_kind(table, heading, alone=True)
    if kind is Kind.CATEGORIES:
        cells = pd.Series(table.names(heading))
        return cells.mask(cells == "")
    if kind is not Kind.NUMBERS:
        raise InputError(f"--on takes numbers and categories, but {heading!r} holds {kind.value}")
    for warning in number_warnings(table, heading):
        note(warning)
    return pd.Series(read_numbers(table, heading))
