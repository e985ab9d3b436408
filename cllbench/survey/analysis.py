"""All that can be learnt from a sheet of answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.features.columns import copied_columns
from cllbench.data.features.encoding import Note
from cllbench.data.tables.options import Reading, listed
from cllbench.data.tables.writer import check_outputs, write_table
from cllbench.errors import InputError
from cllbench.fields import from_flags
from cllbench.files import write_atomically
from cllbench.messages import say
from cllbench.report.survey import page
from cllbench.report.survey.estimates import USUAL_RATES, Groups, Odds, Shares
from cllbench.report.survey.models import Screened
from cllbench.survey.certifying import Assessment, assess
from cllbench.survey.estimates import Sample
from cllbench.survey.features import guide_probabilities
from cllbench.survey.groups import find_groups
from cllbench.survey.options import JudgingOptions, Rates, SurveyOptions
from cllbench.survey.predictions import matched_rows, predicted_codes, read_scores, score_column
from cllbench.survey.regression import Fitting, odds_ratios
from cllbench.survey.screening import Screening, leak_in_scores, screened
from cllbench.survey.sheets import Sheet, read_sheet
from cllbench.training.recipe import FitOptions

if TYPE_CHECKING:
    from cllbench.survey.formulas import Covariates
    from cllbench.survey.modelling import Training

Columns = str | Sequence[str] | None
File = str | PathLike[str]

_USUAL_SKIPS = (0.05, 0.1)
# The flags of a survey that do not change how its responses are read, so that `fit` can take them too.
_FOR_FIT = {*Reading.model_fields, "features", "seed", "delta"} - {"missing", "encoding"}


class Analysis:
    """The commands print its results, and `Survey` turns them into data frames."""

    def __init__(self, sheet: File | pd.DataFrame, flags: Mapping[str, Any], warn: Note) -> None:
        """`warn` is told of each warning once."""
        options = from_flags(SurveyOptions, flags)
        self._warn = warn
        self._warnings: list[str] = []
        # The last model that was trained or screened, for the report.
        self._model: Training | Screened | None = None
        self._path = None if isinstance(sheet, pd.DataFrame) else Path(sheet)
        self.sheet = read_sheet(self._path or sheet, options, self.note)
        self._sheet_warnings = list(self._warnings)

    def note(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warn(warning)
        self._warnings.append(warning)

    def note_warnings(self, screening: Screening) -> None:
        """Pass them on, for a caller that does not print the screening itself."""
        for warning in screening.warnings:
            self.note(warning)

    @cached_property
    def guided(self) -> Sheet:
        """The sheet with its guide model, which is the slow part of an analysis."""
        sheet = self.sheet
        guide = guide_probabilities(sheet, self.note) if sheet.options.guide else None
        return replace(sheet, sample=replace(sheet.sample, guide=guide))

    @cached_property
    def tried_rates(self) -> list[Rates]:
        """The rates given or, beside a single set, a range of each in turn. People err on top of a coin."""
        sheet = self.sheet
        assumed, *others = sheet.options.rates
        if others:
            return sheet.options.rates
        evasions, guesses = (
            [round(1 - (1 - coin) * (1 - rate), 12) if rate else coin for rate in USUAL_RATES]
            for coin in sheet.coin_rates
        )
        usual = [assumed._replace(evasive=rate) for rate in evasions]
        usual += [assumed._replace(careless=rate) for rate in guesses if sheet.sample.decoys is None]
        usual += [assumed._replace(skipped=rate) for rate in _USUAL_SKIPS]
        return list(dict.fromkeys([assumed, *usual]))

    def _headings(self, flag: str, columns: Columns) -> list[str]:
        """Find the columns that an estimate is to use, and check the sheet for that use."""
        sheet, names = self.sheet, []
        for text in [columns] if isinstance(columns, str) else map(str, () if columns is None else columns):
            names += [text] if text and sheet.table.find(text) else listed(text)
        headings = sheet.headings(flag, names)
        sheet.refuse_leaks(headings)
        return headings

    def _check_ids(self, used: Sequence[str] = ()) -> None:
        """A column such as `site_id` that an estimate uses was not the respondents' ids after all."""
        sheet = self.sheet
        ids = [name for name in sheet.ids if name not in used]
        if ids and (row := sheet.responses.first_repeat(ids)) is not None:
            self.note(
                f"{sheet.responses.where(row)} repeats an id; the intervals assume one row a respondent"
            )

    def groups(self, by: Columns, against: Any = None, fewest: int = 1) -> Groups:
        headings = self._headings("--by", by)
        self._check_ids(headings)
        return find_groups(self.sheet, headings, against, fewest, self.note)

    def shares(self, groups: Groups, tried: Sequence[Rates]) -> Shares:
        sheet, results = self.guided, {}
        masks = {"": sheet.used} | groups.rows
        index = pd.MultiIndex.from_product([masks, sheet.classes.names], names=["group", "class"])
        counts = np.repeat([rows.sum() for rows in masks.values()], sheet.classes.K + 1)
        for rates in tried:
            sample = sheet.sample.assuming(rates)
            found = np.hstack([sample.shares(sheet.options.delta, rows).clipped() for rows in masks.values()])
            frame = pd.DataFrame(found.T, index, ["share", "lower", "upper"]).reset_index()
            kind = "exact" if sample.has_exact_shares else "approximate"
            results[rates] = frame.assign(interval=kind, **_rate_columns(sample, rates), n=counts)
        return Shares(sheet, groups, results)

    def differences(self, groups: Groups) -> pd.DataFrame:
        sheet, found = self.guided, []
        for group, rows in groups.rows.items():
            if group != groups.reference:
                gap = sheet.sample.difference(rows, groups.rows[groups.reference])
                ends = np.clip(gap.interval(sheet.options.delta), -1, 1)
                columns = zip(sheet.classes.names, *ends, gap.standard_error, gap.p_value(), strict=True)
                found += [(group, groups.reference, *row) for row in columns]
        names = ["group", "against", "class", "difference", "lower", "upper", "se", "p_value"]
        return pd.DataFrame(found, columns=names)

    def covariates(self, on: str | Sequence[str]) -> "Covariates":
        # Imported here, since only a regression needs formulaic.
        from cllbench.survey.formulas import Covariates

        covariates, n = Covariates(self.sheet, on, self.note), len(self.sheet.rows)
        self.sheet.refuse_leaks(covariates.columns)
        self._check_ids(covariates.columns)
        if left_out := n - covariates.rows.sum():
            lacking = "lack a value of the regression's columns, or have a weight of 0"
            self.note(f"{left_out:,} of {n:,} responses {lacking}, and are left out of it")
        return covariates

    def odds(self, covariates: "Covariates", fitting: Fitting, tried: Sequence[Rates]) -> Odds:
        sheet, results, notes = self.guided, {}, []
        for rates in tried:
            sample = sheet.sample.assuming(rates)
            results[rates], said = odds_ratios(covariates, sample, fitting, sheet.options.delta)
            notes.append(said)
            for place, column in enumerate(_rate_columns(sample, rates).items(), 4):
                results[rates].insert(place, *column)
        return Odds(sheet, covariates.references, fitting, results, notes[0])

    def vectors(self, columns: Columns) -> pd.DataFrame:
        headings, sheet = self._headings("--vectors", columns), self.guided
        table, options = sheet.table, sheet.options
        design = [
            name for name in dict.fromkeys((*sheet.ids, *sheet.sampled_by.values())) if name not in headings
        ]
        parts = (
            copied_columns(table, design, options, self.note),
            copied_columns(table.without(options.missing), headings, options, self.note),
            pd.DataFrame(
                sheet.sample.vectors.values, sheet.rows, [f"t_{name}" for name in sheet.classes.names]
            ),
        )
        frame = pd.concat(parts, axis=1)
        return frame if sheet.index is None else frame.set_axis(sheet.index[table.frame.index])

    def report(
        self,
        folder: Path,
        by: Columns,
        on: str | Sequence[str] | None,
        against: Any,
        fitting: Fitting,
        title: str | None,
    ) -> Path:
        page.check_folder(folder, self._path)
        earlier = len(self._warnings)
        groups = self.groups(by, against, limits.FEWEST_IN_A_GROUP)
        covariates = None if on is None else self.covariates(on)
        shares = self.shares(groups, self.tried_rates)
        odds = self.odds(covariates, fitting, self.tried_rates) if covariates else None
        warnings = list(dict.fromkeys(self._sheet_warnings + self._warnings[earlier:]))
        return page.write(folder, shares, self.differences(groups), odds, self._model, warnings, title)

    def fit(self, out: File | None, confusion: File | None, flags: dict[str, Any]) -> "Training":
        # Imported here, since only training needs torch.
        from cllbench.methods.plugins import load_plugins
        from cllbench.models.saved import model_bytes
        from cllbench.survey.modelling import train

        given = {name: value for name, value in flags.items() if value is not None}
        given.setdefault("model", self.sheet.options.model)
        if fixed := sorted(given.keys() & SurveyOptions.model_fields.keys() - _FOR_FIT - {"model"}):
            raise InputError(f"give {fixed[0]} to Survey itself, since every estimate depends on it")
        plugins = given.pop("plugin", ())
        judging = from_flags(
            JudgingOptions, {name: given.pop(name) for name in given.keys() & JudgingOptions.model_fields}
        )
        changes = from_flags(SurveyOptions, {name: given.pop(name) for name in given.keys() & _FOR_FIT})
        options = self.sheet.options.model_copy(
            update={n: getattr(changes, n) for n in changes.model_fields_set}
        )
        paths = {"--out": Path(out) if out else None, "--confusion": Path(confusion) if confusion else None}
        check_outputs(paths, self._path, model="--out")
        load_plugins([str(plugins)] if isinstance(plugins, str | PathLike) else plugins)
        self._check_ids()
        training = train(
            replace(self.sheet, options=options), from_flags(FitOptions, given), judging, self.note
        )
        if out:
            write_atomically(Path(out), model_bytes(training.model))
            say(f"wrote {out}")
        if confusion:
            write_table(Path(confusion), training.assessment.confusion_frame(self.sheet.classes))
            say(f"wrote {confusion}")
        self._model = training
        return training

    def screen(
        self,
        scores: Any,
        recall: float,
        known_share: float | None,
        groups: Groups,
        column: str | None,
        encoding: str,
    ) -> Screened:
        sheet = self.sheet
        from_flags(JudgingOptions, {"recall": recall, "known_share": known_share})
        column = column or ("score" if np.ndim(scores) == 1 else None)
        table = matched_rows(sheet, scores, column, encoding)
        heading = table.require(column or score_column(table, sheet.classes, sheet.options.sensitive is None))
        values = read_scores(table.without(sheet.options.missing) if scores is None else table, heading)
        if not (rows := np.isfinite(values) & sheet.used).any():
            raise InputError(f"{table.source}: no response has a score in column {heading!r}")
        if unscored := np.sum(sheet.used & ~rows):
            self.note(f"{unscored:,} of {sheet.used.sum():,} responses have no score, and are left out")
        if leak := leak_in_scores(sheet.sample, values):
            raise InputError(leak)
        sample, delta = self.guided.sample, sheet.options.delta
        found = screened(
            sample,
            np.where(rows, values, 0),
            scored=rows,
            recall=recall,
            known_share=known_share,
            delta=delta,
            groups=groups.rows,
        )
        self._model = Screened(self.guided, found, groups)
        return self._model

    def assess(self, predictions: Any, column: str, encoding: str) -> Assessment:
        sheet = self.sheet
        self._check_ids()
        table = matched_rows(sheet, predictions, column, encoding)
        predicted = predicted_codes(
            table, table.require(column), sheet.classes, sheet.options.sensitive is None
        )
        return assess(sheet.sample, predicted, np.ones(len(predicted), bool), sheet.options.delta)


def _rate_columns(sample: Sample, rates: Rates) -> dict[str, float]:
    """With a decoy, the careless rate is the one that it measured."""
    measured = {} if sample.decoys is None else {"careless": sample.waves.pooled.design.careless}
    return rates._asdict() | measured
