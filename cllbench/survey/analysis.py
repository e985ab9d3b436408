"""`Survey`: a sheet of answers, and all that can be learnt from it. The commands are views of it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cllbench import limits
from cllbench.data.features.columns import copied_columns
from cllbench.data.tables.options import Reading, listed
from cllbench.data.tables.writer import check_outputs, write_table
from cllbench.errors import InputError
from cllbench.fields import from_flags
from cllbench.files import write_atomically
from cllbench.messages import say, warn_caller
from cllbench.report.survey import page
from cllbench.report.survey.estimates import Groups, Odds, Shares
from cllbench.report.survey.models import FLAGS_EVERYONE, Screened
from cllbench.survey.certifying import Assessment, assess
from cllbench.survey.columns import PREDICTION
from cllbench.survey.estimates import Sample
from cllbench.survey.features import guide_probabilities
from cllbench.survey.groups import find_groups
from cllbench.survey.options import USUAL_RECALL, JudgingOptions, Rates, SurveyOptions
from cllbench.survey.predictions import matched_rows, predicted_codes, read_scores, score_column
from cllbench.survey.regression import Fitting, odds_ratios
from cllbench.survey.screening import Screening, leak_in_scores, screened
from cllbench.survey.sheets import Sheet, read_sheet
from cllbench.training.recipe import FitOptions

if TYPE_CHECKING:
    from cllbench.models.saved import TrainedModel
    from cllbench.survey.formulas import Covariates
    from cllbench.survey.modelling import Training

Columns = str | Sequence[str] | None
File = str | PathLike[str]

_USUAL_RATES, _USUAL_SKIPS = (0.0, 0.02, 0.05, 0.1), (0.05, 0.1)
# The flags of a survey that do not change how its responses are read, so that `fit` can take them too.
_FOR_FIT = {*Reading.model_fields, "features", "seed", "delta"} - {"missing", "encoding"}


class Survey:
    """A survey's answers, and how they were collected.

    Each person must have exactly one class, and the sensitive one takes precedence over the others.

    Args:
        sheet: a file or a data frame, with one row a respondent.
        sensitive: what the sensitive class is called.
        flags: those of `cllbench shares`, with underscores for hyphens. `answer` and `shown` name the columns
            of responses, and `weight`, `stratum`, `cluster` and `wave` those of the sampling. `evasive`,
            `careless` and `skipped` are rates of untrue answers. `relabel` and `L` also take a dict.
            `guide=False` does without the guide model.

    Raises:
        ValueError: if the sheet cannot be read, or its answers contradict the design.
    """

    def __init__(self, sheet: File | pd.DataFrame, sensitive: Any = None, **flags: Any) -> None:
        if not isinstance(sheet, str | PathLike | pd.DataFrame):
            raise InputError(f"a survey takes a file or a data frame, got {type(sheet).__name__}")
        if "pilot" in flags:  # the flag's first name
            flags["guide"] = flags.pop("pilot")
        options = from_flags(SurveyOptions, flags | {"sensitive": sensitive})
        self._warnings: list[str] = []
        # The last model that was trained or screened, for the report.
        self._model: Training | Screened | None = None
        self._path = None if isinstance(sheet, pd.DataFrame) else Path(sheet)
        self._sheet = read_sheet(self._path or sheet, options, self._note)
        self._sheet_warnings = list(self._warnings)

    def __repr__(self) -> str:
        classes = self._sheet.classes
        return f"Survey({len(self._sheet.rows)} responses, K={classes.K}, sensitive={classes.sensitive!r})"

    def shares(self, by: Columns = None) -> pd.DataFrame:
        """Estimate each class's share, overall and in each group. Several columns of `by` are crossed.

        The columns are those of `cllbench shares --out`. The whole sample's `group` is empty.
        """
        return self._shares(self._groups(by), self._sheet.options.rates).frame()

    def differences(self, by: Columns, against: Any = None) -> pd.DataFrame:
        """Estimate each group's shares less those of the group `against`, which is by default the first."""
        if not (groups := self._groups(by, against)).rows:
            raise InputError("differences are between groups, so name their column")
        return self._differences(groups)

    def regress(
        self, on: str | Sequence[str], *, efficient: bool = False, correction: bool = True
    ) -> pd.DataFrame:
        """Estimate odds ratios for the sensitive class. The columns are those of `cllbench regress --out`.

        Args:
            on: a formula such as "age * C(region, contr.treatment('north'))", or a list of columns.
            efficient: weight the rows by what they say, which narrows the intervals.
            correction: with clusters, correct the standard errors for there being few of them.
        """
        odds = self._odds(self._covariates(on), Fitting(efficient, correction), self._sheet.options.rates)
        for note in odds.notes:
            self._note(note)
        return odds.frame()

    def vectors(self, columns: Columns = None) -> pd.DataFrame:
        """Return each row's label vector as `t_CLASS`, beside its ids, its sampling and these columns.

        A row with no response has an empty vector. A data frame's rows keep their index.
        """
        headings, sheet = self._headings("--vectors", columns), self._guided
        table, options = sheet.table, sheet.options
        design = [
            name for name in dict.fromkeys((*sheet.ids, *sheet.sampled_by.values())) if name not in headings
        ]
        parts = (
            copied_columns(table, design, options, self._note),
            copied_columns(table.without(options.missing), headings, options, self._note),
            pd.DataFrame(
                sheet.sample.vectors.values, sheet.rows, [f"t_{name}" for name in sheet.classes.names]
            ),
        )
        frame = pd.concat(parts, axis=1)
        return frame if sheet.index is None else frame.set_axis(sheet.index[table.frame.index])

    def fit(self, *, out: File | None = None, confusion: File | None = None, **flags: Any) -> "TrainedModel":
        """Train a model and certify it on held-out rows, with the flags of `cllbench fit`.

        Returns:
            What `load_model` returns, with the certificate in `.about`. It is saved only if `out` is given.
        """
        training = self._fit(out, confusion, flags)
        for warning in training.screening.warnings:
            self._note(warning)
        if training.model.threshold == 0:
            self._note(FLAGS_EVERYONE)
        return training.model

    def certify(
        self, predictions: Any = None, *, column: str = PREDICTION, encoding: str = "utf-8"
    ) -> pd.DataFrame:
        """Estimate a model's error rate, and its recall and precision for the sensitive class.

        Args:
            predictions: classes from a model that never saw these rows. They are a file or a data frame that
                has `column`, or one value for each of the sheet's rows. By default the sheet has the column.
        """
        return self._assess(predictions, column, encoding).frame()

    def screen(
        self,
        scores: Any = None,
        *,
        recall: float = USUAL_RECALL,
        known_share: float | None = None,
        by: Columns = None,
        column: str | None = None,
        encoding: str = "utf-8",
    ) -> Screening:
        """Judge a score for the sensitive class, as `cllbench.screen` does, with the survey's sampling.

        Args:
            scores: numbers, or yes and no, from a model that never saw these rows. They are given as
                `certify` takes predictions. In a table, `column` defaults to the sensitive `p_` column.
            by: the columns of groups, whose results are in `.groups` and `.table`.
        """
        found = self._screen(scores, recall, known_share, self._groups(by), column, encoding).screening
        for warning in found.warnings:
            self._note(warning)
        return found

    def report(
        self,
        folder: File,
        by: Columns = None,
        on: str | Sequence[str] | None = None,
        *,
        against: Any = None,
        efficient: bool = False,
        correction: bool = True,
    ) -> Path:
        """Write a page for a client, with its tables and figures as files beside it, and return its path.

        It has a section on the model of the last call of `fit` or `screen`, if there was one.
        """
        page.check_folder(Path(folder), self._path)
        earlier = len(self._warnings)
        groups = self._groups(by, against, limits.FEWEST_IN_A_GROUP)
        covariates, fitting = None if on is None else self._covariates(on), Fitting(efficient, correction)
        shares = self._shares(groups, self._tried_rates)
        odds = self._odds(covariates, fitting, self._tried_rates) if covariates else None
        warnings = list(dict.fromkeys(self._sheet_warnings + self._warnings[earlier:]))
        return page.write(Path(folder), shares, self._differences(groups), odds, self._model, warnings)

    def _note(self, warning: str) -> None:
        if warning not in self._warnings:
            self._emit_warning(warning)
        self._warnings.append(warning)

    def _emit_warning(self, warning: str) -> None:
        warn_caller(warning)

    @cached_property
    def _guided(self) -> Sheet:
        """The sheet with its guide model, which is the slow part of an analysis."""
        sheet = self._sheet
        guide = guide_probabilities(sheet, self._note) if sheet.options.guide else None
        return replace(sheet, sample=replace(sheet.sample, guide=guide))

    @cached_property
    def _tried_rates(self) -> list[Rates]:
        """The rates given or, beside a single set, a range of each in turn. People err on top of a coin."""
        sheet = self._sheet
        assumed, *others = sheet.options.rates
        if others:
            return sheet.options.rates
        evasions, guesses = (
            [round(1 - (1 - coin) * (1 - rate), 12) if rate else coin for rate in _USUAL_RATES]
            for coin in sheet.coin_rates
        )
        usual = [assumed._replace(evasive=rate) for rate in evasions]
        usual += [assumed._replace(careless=rate) for rate in guesses if sheet.sample.decoys is None]
        usual += [assumed._replace(skipped=rate) for rate in _USUAL_SKIPS]
        return list(dict.fromkeys([assumed, *usual]))

    def _headings(self, flag: str, columns: Columns) -> list[str]:
        """Find the columns that an estimate is to use, and check the sheet for that use."""
        sheet, names = self._sheet, []
        for text in [columns] if isinstance(columns, str) else map(str, () if columns is None else columns):
            names += [text] if text and sheet.table.find(text) else listed(text)
        headings = sheet.headings(flag, names)
        sheet.refuse_leaks(headings)
        return headings

    def _check_ids(self, used: Sequence[str] = ()) -> None:
        """A column such as `site_id` that an estimate uses was not the respondents' ids after all."""
        sheet = self._sheet
        ids = [name for name in sheet.ids if name not in used]
        if ids and (row := sheet.responses.first_repeat(ids)) is not None:
            self._note(
                f"{sheet.responses.where(row)} repeats an id; the intervals assume one row a respondent"
            )

    def _groups(self, by: Columns, against: Any = None, fewest: int = 1) -> Groups:
        headings = self._headings("--by", by)
        self._check_ids(headings)
        return find_groups(self._sheet, headings, against, fewest, self._note)

    def _shares(self, groups: Groups, tried: Sequence[Rates]) -> Shares:
        sheet, results = self._guided, {}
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

    def _differences(self, groups: Groups) -> pd.DataFrame:
        sheet, found = self._guided, []
        for group, rows in groups.rows.items():
            if group != groups.reference:
                gap = sheet.sample.difference(rows, groups.rows[groups.reference])
                ends = np.clip(gap.interval(sheet.options.delta), -1, 1)
                columns = zip(sheet.classes.names, *ends, gap.standard_error, gap.p_value(), strict=True)
                found += [(group, groups.reference, *row) for row in columns]
        names = ["group", "against", "class", "difference", "lower", "upper", "se", "p_value"]
        return pd.DataFrame(found, columns=names)

    def _covariates(self, on: str | Sequence[str]) -> "Covariates":
        # Imported here, since only a regression needs formulaic.
        from cllbench.survey.formulas import Covariates

        covariates, n = Covariates(self._sheet, on, self._note), len(self._sheet.rows)
        self._sheet.refuse_leaks(covariates.columns)
        self._check_ids(covariates.columns)
        if left_out := n - covariates.rows.sum():
            lacking = "lack a value of the regression's columns, or have a weight of 0"
            self._note(f"{left_out:,} of {n:,} responses {lacking}, and are left out of it")
        return covariates

    def _odds(self, covariates: "Covariates", fitting: Fitting, tried: Sequence[Rates]) -> Odds:
        sheet, results, notes = self._guided, {}, []
        for rates in tried:
            sample = sheet.sample.assuming(rates)
            results[rates], said = odds_ratios(covariates, sample, fitting, sheet.options.delta)
            notes.append(said)
            for place, column in enumerate(_rate_columns(sample, rates).items(), 4):
                results[rates].insert(place, *column)
        return Odds(sheet, covariates.references, fitting, results, notes[0])

    def _fit(self, out: File | None, confusion: File | None, flags: dict[str, Any]) -> "Training":
        # Imported here, since only training needs torch.
        from cllbench.methods.plugins import load_plugins
        from cllbench.models.saved import model_bytes
        from cllbench.survey.modelling import train

        given = {name: value for name, value in flags.items() if value is not None}
        given.setdefault("model", self._sheet.options.model)
        if fixed := sorted(given.keys() & SurveyOptions.model_fields.keys() - _FOR_FIT - {"model"}):
            raise InputError(f"give {fixed[0]} to Survey itself, since every estimate depends on it")
        plugins = given.pop("plugin", ())
        judging = from_flags(
            JudgingOptions, {name: given.pop(name) for name in given.keys() & JudgingOptions.model_fields}
        )
        changes = from_flags(SurveyOptions, {name: given.pop(name) for name in given.keys() & _FOR_FIT})
        options = self._sheet.options.model_copy(
            update={n: getattr(changes, n) for n in changes.model_fields_set}
        )
        paths = {"--out": Path(out) if out else None, "--confusion": Path(confusion) if confusion else None}
        check_outputs(paths, self._path, model="--out")
        load_plugins([str(plugins)] if isinstance(plugins, str | PathLike) else plugins)
        self._check_ids()
        training = train(
            replace(self._sheet, options=options), from_flags(FitOptions, given), judging, self._note
        )
        if out:
            write_atomically(Path(out), model_bytes(training.model))
            say(f"wrote {out}")
        if confusion:
            write_table(Path(confusion), training.assessment.confusion_frame(self._sheet.classes))
            say(f"wrote {confusion}")
        self._model = training
        return training

    def _screen(
        self,
        scores: Any,
        recall: float,
        known_share: float | None,
        groups: Groups,
        column: str | None,
        encoding: str,
    ) -> Screened:
        sheet = self._sheet
        from_flags(JudgingOptions, {"recall": recall, "known_share": known_share})
        column = column or ("score" if np.ndim(scores) == 1 else None)
        table = matched_rows(sheet, scores, column, encoding)
        heading = table.require(column or score_column(table, sheet.classes, sheet.options.sensitive is None))
        values = read_scores(table.without(sheet.options.missing) if scores is None else table, heading)
        if not (rows := np.isfinite(values) & sheet.used).any():
            raise InputError(f"{table.source}: no response has a score in column {heading!r}")
        if unscored := np.sum(sheet.used & ~rows):
            self._note(f"{unscored:,} of {sheet.used.sum():,} responses have no score, and are left out")
        if leak := leak_in_scores(sheet.sample, values):
            raise InputError(leak)
        sample, delta = self._guided.sample, sheet.options.delta
        found = screened(
            sample,
            np.where(rows, values, 0),
            scored=rows,
            recall=recall,
            known_share=known_share,
            delta=delta,
            groups=groups.rows,
        )
        self._model = Screened(self._guided, found, groups)
        return self._model

    def _assess(self, predictions: Any, column: str, encoding: str) -> Assessment:
        sheet = self._sheet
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
