"""`cllbench regress`: odds ratios for the sensitive class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.features.columns import Kind, column_kind
from cllbench.data.tables.numbers import number_warnings, read_numbers
from cllbench.data.tables.values import name_warnings, sorted_names
from cllbench.errors import InputError
from cllbench.mechanism.labels import label_vectors
from cllbench.messages import some, warn
from cllbench.survey import figures, printing
from cllbench.survey.analysis import Analysis, AnalysisOptions
from cllbench.survey.regression import log_odds_ratios
from cllbench.survey.sampling import Estimate
from cllbench.survey.sheets import SheetLayout

_MOST_TERMS = 200
# An interval whose ends differ by this factor says next to nothing.
_WIDEST = 100


class Covariates:
    """The terms that the columns of --on make, and the rows that have them all."""

    def __init__(self, analysis: Analysis) -> None:
        table = analysis.table
        forced = {*map(table.require, analysis.sheet.reading.categorical)}
        columns = {}
        for heading in analysis.columns:
            kind = Kind.CATEGORIES if heading in forced else column_kind(table, heading, alone=True)
            if kind not in (Kind.NUMBERS, Kind.CATEGORIES):
                raise InputError(f"--on takes numbers and categories, but {heading!r} holds {kind.value}")
            if kind is Kind.NUMBERS:
                columns[heading] = pd.Series(read_numbers(table, heading))
                for warning in number_warnings(table, heading):
                    warn(warning)
            else:
                cells = pd.Series(table.names(heading))
                columns[heading] = cells.mask(cells == "")
        self.rows = pd.DataFrame(columns).notna().all(axis=1).to_numpy() & (analysis.sampling.weights > 0)
        if not self.rows.any():
            raise InputError(f"no response has a value in each of {some(analysis.columns)}")
        self.terms: list[str] = []
        self.references: list[str] = []
        self.categories: dict[str, np.ndarray] = {}  # the references too
        values, self.spreads = [], []
        for heading, cells in columns.items():
            if cells[self.rows].nunique() == 1:
                raise InputError(f"column {heading!r} has one value, so it has no odds ratio")
            if cells.dtype.kind == "f":
                self.terms.append(heading)
                values.append(cells.to_numpy())
                self.spreads.append(cells[self.rows].std())
                continue
            names = sorted_names(cells[self.rows])
            limits.require_at_most("terms", len(self.terms) + len(names) - 1, _MOST_TERMS)
            for warning in name_warnings(names, f"column {heading!r}"):
                warn(warning)
            members = {f"{heading}={name}": (cells == name).to_numpy() for name in names}
            self.categories |= members
            reference, *others = members
            self.references.append(reference)
            self.terms += others
            values += [members[term] for term in others]
            self.spreads += [1.0] * len(others)
        limits.require_at_most("terms", len(self.terms), _MOST_TERMS)
        self.matrix = np.column_stack(values).astype(float)


def report_odds_ratios(path: Path, layout: SheetLayout, options: AnalysisOptions, on: Sequence[str]) -> None:
    if not on:
        raise InputError("name the columns to regress on with --on A,B")
    analysis = Analysis(path, layout, options, "--on", on)
    covariates, sensitive = Covariates(analysis), analysis.sheet.classes.sensitive
    terms, n = covariates.terms, len(covariates.rows)
    if options.figure:
        figures.check_rows(len(terms))
    if left_out := n - covariates.rows.sum():
        warn(f"{left_out:,} of {n:,} responses lack a value of --on, or have a weight of 0, and are left out")
    analysis.fit_pilot()
    fits = {
        rates: _fit(covariates, label_vectors(analysis.labels(rates), analysis.pilot)[:, -1], analysis)
        for rates in analysis.tried_rates
    }
    with np.errstate(over="ignore"):
        results = {rates: Estimate(*np.exp(logs)) for rates, (logs, _) in fits.items()}
    assumed = options.rates[0]
    logs, set_aside = fits[assumed]
    vague = (logs.upper - logs.lower) * covariates.spreads > np.log(_WIDEST)
    lines = [
        f"Odds ratios for {sensitive}, from {analysis.basis()}{printing.assuming(assumed)}:",
        *printing.odds_lines(terms, results[assumed], vague, options.delta),
        "",
        "Each is adjusted for the others; a number's is for one unit more. The intervals are approximate.",
    ]
    if covariates.references:
        lines.append(f"Categories are against {', '.join(covariates.references)}.")
    if set_aside:
        lines.append(
            f"The estimated share is 0 or less, or 1 or more, in {some(set_aside)}: those rows are left out."
        )
    if vague.any():
        lines.append("The data cannot pin down the marked terms. Merge rare categories, or ask more people.")
    lines += ["", "The odds ratios, if some answers are untrue:"]
    lines += printing.rate_lines(terms, results, printing.ratio, printing.ratio_interval)
    lines += analysis.coin_lines()
    if any(left != set_aside for _, left in fits.values()):
        lines.append("Each column leaves out the categories whose estimated share is then outside 0 to 1.")
    printing.show_lines(lines)
    analysis.write(
        {
            rates: pd.DataFrame({"term": terms, "odds_ratio": value, "lower": lower, "upper": upper})
            for rates, (value, lower, upper) in results.items()
        }
    )
    if options.figure:
        axis = f"odds ratio, with its approximate {printing.level(options.delta)} interval"
        pinned = Estimate(*np.where(vague, np.nan, results[assumed]))
        figures.draw(options.figure, terms, {sensitive: pinned}, axis, ratios=True)


def _fit(covariates: Covariates, targets: np.ndarray, analysis: Analysis) -> tuple[Estimate, list[str]]:
    """A category whose share is not within (0, 1) has no finite odds. Without its rows the others may."""
    rows, set_aside, weights = covariates.rows, [], analysis.sampling.weights
    while outside := [
        name
        for name, members in covariates.categories.items()
        if (kept := members & rows).any() and not 0 < np.average(targets[kept], weights=weights[kept]) < 1
    ]:
        rows = rows & ~np.any([covariates.categories[name] for name in outside], axis=0)
        set_aside += outside
    return log_odds_ratios(
        covariates.matrix, targets, analysis.sampling, analysis.options.delta, rows
    ), set_aside
