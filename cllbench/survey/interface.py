"""`Survey`: the public face of an analysis, which returns data frames and gives Python warnings."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cllbench.errors import InputError
from cllbench.messages import warn_caller
from cllbench.report.survey.models import FLAGS_EVERYONE
from cllbench.survey.analysis import Analysis, Columns, File
from cllbench.survey.columns import PREDICTION
from cllbench.survey.options import USUAL_RECALL
from cllbench.survey.regression import Fitting
from cllbench.survey.screening import Screening

if TYPE_CHECKING:
    from cllbench.models.saved import TrainedModel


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
        self._analysis = Analysis(sheet, flags | {"sensitive": sensitive}, warn_caller)

    def __repr__(self) -> str:
        rows, classes = self._analysis.sheet.rows, self._analysis.sheet.classes
        return f"Survey({len(rows)} responses, K={classes.K}, sensitive={classes.sensitive!r})"

    def shares(self, by: Columns = None) -> pd.DataFrame:
        """Estimate each class's share, overall and in each group. Several columns of `by` are crossed.

        The columns are those of `cllbench shares --out`. The whole sample's `group` is empty.
        """
        return self._analysis.shares(self._analysis.groups(by), self._analysis.sheet.options.rates).frame()

    def differences(self, by: Columns, against: Any = None) -> pd.DataFrame:
        """Estimate each group's shares less those of the group `against`, which is by default the first."""
        if not (groups := self._analysis.groups(by, against)).rows:
            raise InputError("differences are between groups, so name their column")
        return self._analysis.differences(groups)

    def regress(
        self, on: str | Sequence[str], *, efficient: bool = False, correction: bool = True
    ) -> pd.DataFrame:
        """Estimate odds ratios for the sensitive class. The columns are those of `cllbench regress --out`.

        Args:
            on: a formula such as "age * C(region, contr.treatment('north'))", or a list of columns.
            efficient: weight the rows by what they say, which narrows the intervals.
            correction: with clusters, correct the standard errors for there being few of them.
        """
        covariates, rates = self._analysis.covariates(on), self._analysis.sheet.options.rates
        odds = self._analysis.odds(covariates, Fitting(efficient, correction), rates)
        for note in odds.notes:
            self._analysis.note(note)
        return odds.frame()

    def vectors(self, columns: Columns = None) -> pd.DataFrame:
        """Return each row's label vector as `t_CLASS`, beside its ids, its sampling and these columns.

        A row with no response has an empty vector. A data frame's rows keep their index.
        """
        return self._analysis.vectors(columns)

    def fit(self, *, out: File | None = None, confusion: File | None = None, **flags: Any) -> "TrainedModel":
        """Train a model and certify it on held-out rows, with the flags of `cllbench fit`.

        Returns:
            What `load_model` returns, with the certificate in `.about`. It is saved only if `out` is given.
        """
        training = self._analysis.fit(out, confusion, flags)
        self._analysis.note_warnings(training.screening)
        if training.model.threshold == 0:
            self._analysis.note(FLAGS_EVERYONE)
        return training.model

    def certify(
        self, predictions: Any = None, *, column: str = PREDICTION, encoding: str = "utf-8"
    ) -> pd.DataFrame:
        """Estimate a model's error rate, and its recall and precision for the sensitive class.

        Args:
            predictions: classes from a model that never saw these rows. They are a file or a data frame that
                has `column`, or one value for each of the sheet's rows. By default the sheet has the column.
        """
        return self._analysis.assess(predictions, column, encoding).frame()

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
        groups = self._analysis.groups(by)
        found = self._analysis.screen(scores, recall, known_share, groups, column, encoding).screening
        self._analysis.note_warnings(found)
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
        title: str | None = None,
    ) -> Path:
        """Write a page for a client, with its tables and figures as files beside it, and return its path.

        It has a section on the model of the last call of `fit` or `screen`, if there was one.
        """
        return self._analysis.report(Path(folder), by, on, against, Fitting(efficient, correction), title)
