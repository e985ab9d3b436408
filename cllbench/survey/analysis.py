"""What `shares` and `regress` have in common: a sheet, how it was sampled, a pilot, and the rates to try."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cllbench.data.features.columns import Kind, column_kind, copied_columns, fit_encoder
from cllbench.data.tables.numbers import plain_numbers, read_numbers
from cllbench.data.tables.table import Table
from cllbench.errors import InputError
from cllbench.limits import require_fraction
from cllbench.mechanism.labels import ConcealedLabels, label_vectors, with_errors
from cllbench.mechanism.leaks import LeakTests
from cllbench.messages import say, some, warn
from cllbench.survey.features import encoded, feature_headings, other_headings
from cllbench.survey.files import check_outputs, write_sheet
from cllbench.survey.printing import training_bar
from cllbench.survey.sampling import Sampling
from cllbench.survey.sheets import Sheet, SheetLayout, read_sheet

Rates = tuple[float, float]  # of evasive and of careless answers

_PILOT_ROWS = 100
_USUAL_RATES = (0.0, 0.02, 0.05, 0.1)


@dataclass(frozen=True)
class AnalysisOptions:
    weight: str | None
    stratum: str | None
    cluster: str | None
    rates: Sequence[Rates]  # the first are assumed
    features: Sequence[str]
    pilot: bool
    delta: float
    seed: int
    out: Path | None
    vectors: Path | None
    figure: Path | None


class Analysis:
    """Reads the sheet, and checks it and the `columns` that `flag` names. `fit_pilot` is the slow part."""

    def __init__(
        self, path: Path, layout: SheetLayout, options: AnalysisOptions, flag: str, columns: Sequence[str]
    ) -> None:
        require_fraction("--delta", options.delta)
        check_outputs({"--out": options.out, "--vectors": options.vectors, "--figure": options.figure}, path)
        stated = {"--weight": options.weight, "--stratum": options.stratum, "--cluster": options.cluster}
        named = [*columns, *filter(None, stated.values())]
        self.options, self.sheet = options, read_sheet(path, layout, warn, options.rates[0], named)
        self.columns = other_headings(self.sheet, flag, columns)
        self._sampled_by = {role: self.sheet.table.require(name) for role, name in stated.items() if name}
        # A stratum 99 is no code for a missing value, so the sampling is read as it was written.
        self.sampling = _sampling(self.sheet, self._sampled_by)
        self.table = self.sheet.responses.without(layout.reading.missing)
        self._refuse_leaks([*self.columns, *self._sampled_by.values()])
        self.pilot: np.ndarray | None = None

    @property
    def tried_rates(self) -> Sequence[Rates]:
        """The rates given or, beside a single pair, a range of each in turn. People err on top of a coin."""
        (evasive, careless), *others = self.options.rates
        if others:
            return self.options.rates
        evasions, guesses = (
            [round(1 - (1 - coin) * (1 - rate), 12) if rate else coin for rate in _USUAL_RATES]
            for coin in self.sheet.labels.design.coin_rates
        )
        usual = [*((rate, careless) for rate in evasions), *((evasive, rate) for rate in guesses)]
        return list(dict.fromkeys([*self.options.rates, *usual]))

    def coin_lines(self) -> list[str]:
        if len(self.options.rates) > 1 or not any(self.sheet.labels.design.coin_rates):
            return []
        return [
            "Every label is shown, so the larger rate that you gave is taken as a coin's. The columns add",
            "0%, 2%, 5% or 10% of people who evade, or who ignore the coin and answer at random.",
        ]

    def labels(self, rates: Rates) -> ConcealedLabels:
        return with_errors(self.sheet.labels, *rates)

    def fit_pilot(self) -> None:
        if not self.options.pilot:
            return
        sheet, sampled_by = self.sheet, self._sampled_by.values()
        headings = [name for name in feature_headings(sheet, self.options.features) if name not in sampled_by]
        if not self.options.features:
            headings = list(filter(self._is_readable, headings))
        if not any(map(self._is_feature, headings)):
            return
        if sheet.labels.shown is None or len(sheet.labels) < _PILOT_ROWS:
            say(f"the features are not used, as a pilot needs the shown labels and {_PILOT_ROWS} responses")
            return
        encoder, features = encoded(sheet, headings, np.arange(len(sheet.labels)))
        if encoder:
            # Imported here, since nothing else in an analysis needs torch.
            from cllbench.survey.pilot import cross_fitted

            say(f"the pilot's features: {some(encoder.names)}")
            with training_bar("pilot") as progress:
                self.pilot = cross_fitted(features, sheet.labels, self.options.seed, progress)

    def basis(self) -> str:
        parts = [f"{flag[2:]} {name!r}" for flag, name in self._sampled_by.items()]
        if self.pilot is not None:
            parts.append("a cross-fitted pilot")
        return f"{len(self.sheet.labels):,} responses" + (f", with {', '.join(parts)}" if parts else "")

    def write(self, results: Mapping[Rates, pd.DataFrame]) -> None:
        """Write the results at the rates that were given, and the label vectors at the first of them."""
        if out := self.options.out:
            frames = (
                results[rates].assign(evasive=rates[0], careless=rates[1]) for rates in self.options.rates
            )
            write_sheet(out, pd.concat(frames))
            say(f"wrote {out}")
        if out := self.options.vectors:
            sheet = self.sheet
            vectors = label_vectors(sheet.labels, self.pilot)
            frame = pd.DataFrame(vectors, sheet.rows, [f"t_{name}" for name in sheet.classes.names])
            design = [name for name in (*sheet.ids, *self._sampled_by.values()) if name not in self.columns]
            beside = (
                copied_columns(sheet.table, design, sheet.reading, warn),
                copied_columns(sheet.table.without(sheet.reading.missing), self.columns, sheet.reading, warn),
            )
            write_sheet(out, pd.concat([*beside, frame], axis=1))
            say(f"wrote {out}: a row for each of the sheet's, with empty vectors where there is no response")

    def _is_feature(self, heading: str) -> bool:
        is_forced = heading in map(self.table.require, self.sheet.reading.categorical)
        return is_forced or column_kind(self.table, heading) in (Kind.NUMBERS, Kind.DATES, Kind.CATEGORIES)

    def _is_readable(self, heading: str) -> bool:
        """Try a column by itself. Nobody asked the pilot for it, so it must not stop the analysis."""
        try:
            if self._is_feature(heading):
                encoder = fit_encoder(self.table, [heading], lambda note: None, self.sheet.reading)
                encoder.plain(self.table, lambda note: None)
        except InputError as error:
            warn(f"the pilot does without column {heading!r}. {error}")
            return False
        return True

    def _refuse_leaks(self, headings: Sequence[str]) -> None:
        tests = LeakTests(self.sheet.labels)
        for heading in headings:
            numbers = plain_numbers(self.table, heading)
            values = pd.factorize(self.table.text(heading))[0] if numbers is None else numbers
            if leak := tests.feature(values, len(headings)):
                raise InputError(
                    f"column {heading!r} gives away {leak}, so an estimate that used it would be biased"
                )


def _sampling(sheet: Sheet, headings: Mapping[str, str]) -> Sampling:
    """Read the sampling columns, by flag. Those who gave no answer still belong to their cluster."""
    table = sheet.responses
    columns = {flag: sheet.table.names(heading) for flag, heading in headings.items()}
    for flag, cells in columns.items():
        if (empty := cells[sheet.rows] == "").any():
            raise InputError(f"{table.where(int(empty.argmax()))}: {flag} {headings[flag]!r} is empty")
    weights = _weights(table, headings["--weight"]) if columns.pop("--weight", None) is not None else None
    silent = np.setdiff1d(np.arange(len(sheet.table)), sheet.rows)
    for cells in columns.values():
        silent = silent[cells[silent] != ""]
    columns = {flag: cells[np.concatenate([sheet.rows, silent])] for flag, cells in columns.items()}
    sampling = Sampling(len(table), weights, columns.get("--stratum"), columns.get("--cluster"))
    if headings and (row := sampling.lone_row()) is not None:
        fault = f"has one {'cluster' if '--cluster' in columns else 'response'}, so its variance is unknown"
        if "--stratum" not in columns:
            raise InputError(f"{table.where(row)}: the sample {fault}")
        stratum = columns["--stratum"][row]
        raise InputError(f"{table.where(row)}: stratum {stratum!r} {fault}: merge it with a similar stratum")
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
