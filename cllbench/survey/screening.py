"""Judging a score for the sensitive class, with no true label. docs/screening.md has the formulas."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import ndtri

from cllbench.errors import InputError
from cllbench.limits import FEWEST_IN_A_GROUP, require_fraction
from cllbench.mechanism.intervals import FALSE_ALARM
from cllbench.mechanism.labels import ConcealedLabels, as_array
from cllbench.messages import counted, warn_caller
from cllbench.survey.estimates import Sample, checked_sample
from cllbench.survey.intervals import Estimate, Linearised, Terms
from cllbench.survey.options import USUAL_RECALL

_BINS = 5
# The assured threshold is one of about twice this many, which are tried a few at a time.
_CANDIDATES, _AT_ONCE = 200, 20
# An interval of the AUC that is wider than this says next to nothing.
_WIDEST = 0.5
# What "enough rows" means: an interval that reaches this far from an AUC of about 0.8.
_USEFUL_REACH, _USUAL_AUC = 0.1, 0.8
_UNKNOWN = Estimate(math.nan, 0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Screening:
    """How well a score finds the sensitive class. A row is flagged if its score is at least the threshold.

    Every figure is an estimate, and every interval approximate.

    Attributes:
        auc: the chance that a sensitive row outscores another. Its interval is `auc_lower` to `auc_upper`.
        average_precision: from `curve`. It is too high where the rows are few.
        threshold: where the recall is estimated to fall to the wanted one.
        assured_threshold: the highest that reaches that recall with a chance of 1 − delta.
        curve: a row for each distinct score, from the highest: `threshold`, `flagged`, `recall`, `precision`
            and `false_positive_rate`. It is smoothed, so that none of them turns back.
        points: at each of the two thresholds, the share flagged and the recall, precision and specificity,
            with intervals. A yes/no score has a third row, for yes.
        calibration: by bins of the score, its mean and the sensitive share. It is empty unless the scores may
            be probabilities.
        groups: the same for each group, if there are any.
    """

    n: int
    wanted_recall: float
    known_share: float | None
    share: float
    auc: float
    auc_lower: float
    auc_upper: float
    average_precision: float
    threshold: float
    assured_threshold: float
    curve: pd.DataFrame = field(repr=False)
    points: pd.DataFrame = field(repr=False)
    calibration: pd.DataFrame = field(repr=False)
    warnings: tuple[str, ...] = field(repr=False)
    groups: Mapping[str, "Screening"] = field(default_factory=dict, repr=False)

    @property
    def table(self) -> pd.DataFrame:
        """What `cllbench screen --out` writes: each group's `points`, beside its other figures."""
        names = ("n", "share", "auc", "auc_lower", "auc_upper", "average_precision")
        parts = [
            pd.DataFrame({"group": group, **{name: getattr(found, name) for name in names}, **found.points})
            for group, found in {"": self, **self.groups}.items()
        ]
        return pd.concat(parts, ignore_index=True)


def screen(
    scores: Any,
    labels: ConcealedLabels,
    *,
    recall: float = USUAL_RECALL,
    pilot: Any = None,
    weights: Any = None,
    known_share: float | None = None,
    delta: float = 0.05,
) -> Screening:
    """Judge any score for the sensitive class, and find the threshold for a wanted recall.

    It warns if the scores give the responses away, or the rows are too few to say anything.

    Args:
        scores: (n,) numbers that are higher for likelier rows, or booleans. They must not have seen `labels`.
        pilot: a guide model's (n, K+1) probabilities, as in `shares`.
        weights: (n,) sampling weights.
        known_share: the sensitive share, if it is known from elsewhere. It narrows the intervals.
        delta: the chance that an interval misses.
    """
    sample, values = checked_sample(labels, pilot, weights, delta), as_array(scores)
    if values.shape != (len(labels),) or values.dtype.kind not in "iufb" or not np.isfinite(values).all():
        raise InputError(
            f"scores must be {len(labels)} finite numbers, one a row, such as predict_proba(X)[:, -1]"
        )
    if leak := leak_in_scores(sample, values):
        warn_caller(leak)
    found = screened(sample, values.astype(float), recall=recall, known_share=known_share, delta=delta)
    for warning in found.warnings:
        warn_caller(warning)
    return found


def leak_in_scores(sample: Sample, scores: np.ndarray) -> str | None:
    if leak := sample.waves.leak_in_feature(scores, 1):
        return (
            f"no figure holds, as the scores give away {leak}. Look for a feature that depends on the shown "
            "labels or the answer, for rows that were trained on, or for a misstated design"
        )
    return None


def screened(
    sample: Sample,
    scores: np.ndarray,
    *,
    recall: float,
    known_share: float | None,
    delta: float,
    rows: Any = True,
    scored: Any = True,
    groups: Mapping[str, np.ndarray] | None = None,
) -> Screening:
    """Judge (n,) scores on those of a mask's `rows` that are `scored`. A known share is that of all `rows`.

    Each group is also judged at the overall thresholds.
    """
    require_fraction("recall", recall)
    everyone = _Population(sample, rows & (sample.sampling.weights > 0), known_share)
    scored = scored & everyone.rows
    whole = _Scored(everyone, scores, scored).screening(recall, delta, {})
    common = {"overall estimate": whole.threshold, "overall assured": whole.assured_threshold}
    parts = {
        name: _Scored(everyone, scores, mask & scored).screening(recall, delta, common)
        for name, mask in (groups or {}).items()
        if (mask & scored).any()
    }
    return replace(whole, groups=parts, warnings=(*everyone.warnings(), *whole.warnings))


def auc_estimate(sample: Sample, scores: np.ndarray) -> float:
    """Estimate the AUC without cutting it to [0, 1]. It is NaN unless the share lies between 0 and 1."""
    everyone = _Population(sample, sample.sampling.weights > 0, None)
    return float(_Scored(everyone, scores, everyone.rows).auc().value[0])


class _Population:
    """The rows' weights and targets. A known share is a control variate, which amounts to new weights."""

    def __init__(self, sample: Sample, rows: np.ndarray, known_share: float | None) -> None:
        self.sample, self.rows, self.known_share = sample, rows, known_share
        # Each row's unbiased stand-ins for being sensitive, and for not being so.
        self.targets = sample.vectors.map(lambda t: np.column_stack([t[:, -1], t[:, :-1].sum(1)]))
        self.t, self.answered = self.targets.values[:, 0], sample.mean(self.targets, rows)[:1]
        self.weights = self._drawn = sample.sampling.weights * rows / (sample.sampling.weights @ rows)
        self._centred = self.t - self.answered.value[0]
        self._variance = self._drawn @ self._centred**2
        if known_share is not None:
            require_fraction("known_share", known_share)
            if self._variance < 1e-12:
                raise InputError("every row gave the same kind of answer, so a known share cannot be used")
            shift = (known_share - self.answered.value[0]) / self._variance
            self.weights = self._drawn * (1 + shift * self._centred)

    def linearised(self, value: np.ndarray, influences: Terms, rows: np.ndarray) -> Linearised:
        """Take estimates on a mask's rows with each row's (n, m) influence, per unit of its weight."""
        terms = influences.map(lambda part: part * self._drawn[:, None] / (self._drawn @ rows))
        if self.known_share is not None:
            regression = self._centred @ terms.values / self._variance
            own = Terms(self._centred, None if self.targets.slopes is None else self.targets.slopes[:, 0])
            explained = own.map(lambda part: np.outer(self._drawn * part, regression))
            slopes = None if terms.slopes is None else terms.slopes - explained.slopes
            terms = Terms(terms.values - explained.values, slopes)
        plain = self.sample.mean(self.targets.map(lambda part: part[:, :0]), rows)
        return replace(plain, value=value, deviations=self.sample.deviations(*terms))

    def mean(self, terms: Terms, rows: np.ndarray) -> Linearised:
        terms = terms.map(lambda part: part * rows[:, None])
        value = self.weights @ terms.values / (self.weights @ rows)
        return self.linearised(value, terms._replace(values=terms.values - np.outer(rows, value)), rows)

    def target_means(self, factors: np.ndarray, rows: np.ndarray) -> Linearised:
        """Estimate the mean of each of (n, m) factors times being sensitive, and then times not being so."""
        return self.mean(
            self.targets.map(lambda t: np.hstack([t[:, :1] * factors, t[:, 1:] * factors])), rows
        )

    def warnings(self) -> list[str]:
        value, lower, upper = (part[0] for part in self.answered.interval(FALSE_ALARM).clipped())
        if self.known_share is None or lower <= self.known_share <= upper:
            return []
        return [
            f"the answers contradict the known share of {self.known_share:.1%}: they give {value:.1%}, with "
            f"a 99.9% interval from {lower:.1%} to {upper:.1%}. The figures are then biased"
        ]


class _Scored:
    """The scores of some of a population's rows."""

    def __init__(self, population: _Population, scores: np.ndarray, rows: np.ndarray) -> None:
        self._population, self._scores, self._rows = population, scores, rows
        self._weights = population.weights * rows / (population.weights @ rows)
        self._levels, codes = np.unique(scores[rows], return_inverse=True)
        self._codes = np.zeros(len(rows), np.int64)
        self._codes[rows] = codes
        # By distinct score, from the lowest: the share of rows with it, and of rows that are sensitive too.
        self._mass, self._sensitive = (np.bincount(self._codes, self._weights * x) for x in (1, population.t))
        self._share = population.mean(population.targets, rows)[:1]

    def screening(self, recall: float, delta: float, more: Mapping[str, float]) -> Screening:
        uncut = self.auc()
        value, reach = float(uncut.value[0].clip(0, 1)), float((uncut.interval(delta).upper - uncut.value)[0])
        if math.isnan(value) or not (self._has_known_share or self._share.interval(delta).lower[0] > 0):
            reach = math.inf
        # The interval lies around the estimate after its cut, or one far beyond 1 would seem certain.
        lower, upper = float(np.fmax(0, value - reach)), float(np.fmin(1, value + reach))
        threshold = self._threshold(recall)
        rules = {"estimate": threshold, "assured": min(threshold, self._assured(recall, delta))}
        rules |= {"yes": 1.0} if self._is_yes_or_no else more
        # The same rows chose a threshold, which makes a plain interval there miss up to twice as often.
        points = [
            {"rule": rule} | self._point(at, delta if rule == "yes" else delta / 2)
            for rule, at in rules.items()
        ]
        return Screening(
            int(self._rows.sum()),
            recall,
            self._population.known_share,
            float(self._share.value[0].clip(0, 1)),
            value,
            lower,
            upper,
            float(np.diff(self._curve["recall"], prepend=0) @ self._curve["precision"]),
            rules["estimate"],
            rules["assured"],
            self._curve,
            pd.DataFrame(points),
            self._calibration(delta),
            self._warnings(reach, lower, upper, delta),
        )

    def auc(self) -> Linearised:
        """AUC − ½ is cov(t, u)/(π(1 − π)), where u is a row's mid-rank."""
        t, share, targets = self._population.t, self._share.value[0], self._population.targets
        scale = share * (1 - share) if 0 < share < 1 else math.nan
        u = (self._mass.cumsum() - self._mass / 2)[self._codes]
        above = (share - self._sensitive.cumsum() + self._sensitive / 2)[self._codes]
        lift = self._weights @ ((t - share) * (u - 0.5)) / scale
        by_target = self._rows * (u - 0.5 - lift * (1 - 2 * share)) / scale
        influences = (t - share) * by_target + self._rows * (above - share * (1 - u)) / scale
        influences -= self._rows * (self._weights @ influences)
        slopes = targets.map(lambda part: part[:, :1] * by_target[:, None]).slopes
        found = self._population.linearised(
            np.array([0.5 + lift]), Terms(influences[:, None], slopes), self._rows
        )
        return replace(found, jump=found.jump / (2 * scale))

    @property
    def _has_known_share(self) -> bool:
        return self._population.known_share is not None and np.array_equal(self._rows, self._population.rows)

    @property
    def _is_yes_or_no(self) -> bool:
        return bool(np.isin(self._scores, (0, 1)).all())

    def _threshold(self, recall: float) -> float:
        """Find the score at which the recall falls to the wanted one.

        Noise can make it cross that level many times. The smoothed curve then chooses between the crossings.
        It does not choose alone, since it overstates the recall of a score that is not monotone.
        """
        found = self._sensitive[::-1].cumsum()[::-1]
        passes = found > recall * found[0]
        if not passes[0]:
            return float(self._levels[0])
        first, last = np.logical_and.accumulate(passes).sum() - 1, np.flatnonzero(passes)[-1]
        smoothed = (self._curve["recall"] > recall).sum() - 1
        return float(self._levels[np.clip(smoothed, first, last)])

    def _assured(self, recall: float, delta: float) -> float:
        """Go up from the lowest score while the recall stays above the wanted one by a one-sided margin.

        Stopping at the first failure needs no correction for many tests.
        """
        scores, candidates = np.sort(self._scores[self._rows]), self._levels
        if len(candidates) > 2 * _CANDIDATES:
            flagged = np.r_[
                np.linspace(1, len(scores), _CANDIDATES), np.geomspace(1, len(scores), _CANDIDATES)
            ]
            candidates = np.unique(scores[-flagged.round().astype(int)])
        passed = 0
        for part in np.split(candidates, range(_AT_ONCE, len(candidates), _AT_ONCE)):
            gains = (self._scores[:, None] >= part) - recall
            found = self._population.target_means(gains, self._rows)[: len(part)]
            passes = np.logical_and.accumulate(found.interval(min(2 * delta, 1)).lower > 0)
            passed += int(passes.sum())
            if not passes.all():
                break
        return float(candidates[max(0, passed - 1)])

    def _point(self, threshold: float, delta: float) -> dict[str, float]:
        flagged = (self._scores >= threshold)[:, None]
        # Found, missed, wrongly flagged and rightly passed.
        cells = self._population.target_means(np.hstack([flagged, ~flagged]), self._rows)
        point = {"threshold": threshold, "flagged": float((self._weights @ flagged)[0].clip(0, 1))}
        for name, places in (("recall", [0, 1]), ("precision", [0, 2]), ("specificity", [3, 2])):
            found = cells[places].fraction_of_sum(delta) or _UNKNOWN
            point |= dict(zip((name, f"{name}_lower", f"{name}_upper"), found, strict=True))
        return point

    @cached_property
    def _curve(self) -> pd.DataFrame:
        """Each row's label is the isotonic fit of its target, so no curve goes the wrong way."""
        # A known share that is far off can make a weight negative.
        weights = np.maximum(self._weights, np.finfo(float).eps * self._rows)
        mass, sensitive = (np.bincount(self._codes, weights * x) for x in (1, self._population.t))
        chances = isotonic_regression(sensitive / mass, weights=mass).x.clip(0, 1)
        flagged, found, wrong = ((mass * part)[::-1].cumsum() for part in (1, chances, 1 - chances))
        with np.errstate(invalid="ignore"):
            columns = {"flagged": flagged / flagged[-1], "recall": found / found[-1]}
            columns |= {
                "precision": np.minimum.accumulate(found / flagged),
                "false_positive_rate": wrong / wrong[-1],
            }
        return pd.DataFrame({"threshold": self._levels[::-1], **columns})

    def _calibration(self, delta: float) -> pd.DataFrame:
        columns = ["lowest", "highest", "n", "score", "share", "lower", "upper"]
        if self._is_yes_or_no or self._levels[0] < 0 or not 0 < self._levels[-1] <= 1:
            return pd.DataFrame(columns=columns)
        population, found = self._population, []
        for members in self._bins():
            scores = self._scores[members]
            mean = np.average(scores, weights=population.sample.sampling.weights[members])
            share = population.target_means(members[:, None], self._rows).fraction_of_sum(delta) or _UNKNOWN
            found.append((scores.min(), scores.max(), len(scores), mean, *share))
        return pd.DataFrame(found, columns=columns)

    def _bins(self) -> list[np.ndarray]:
        """Give each bin about as many of the expected sensitive rows, since a rare class has low scores."""
        expected = np.bincount(self._codes, self._scores * self._rows)
        wanted = _BINS * (expected.cumsum() - expected / 2) // expected.sum()
        rows_up_to, cuts, taken = np.bincount(self._codes, self._rows).cumsum(), [], 0
        for level in np.flatnonzero(np.diff(wanted)):
            if min(rows_up_to[level] - taken, rows_up_to[-1] - rows_up_to[level]) >= FEWEST_IN_A_GROUP:
                cuts.append(level)
                taken = rows_up_to[level]
        bins = np.searchsorted(cuts, self._codes)
        return [(bins == number) & self._rows for number in range(len(cuts) + 1)]

    def _warnings(self, reach: float, lower: float, upper: float, delta: float) -> tuple[str, ...]:
        if 2 * reach > _WIDEST:
            return (self._too_few(lower, upper, delta),)
        if upper < 0.5:
            return ("the score is lower for the sensitive class, not higher: negate it",)
        if lower <= 0.5:
            return (
                "the score is not shown to beat chance, as the AUC's interval includes 0.5. The curves and "
                "the average precision then flatter it",
            )
        return ()

    def _too_few(self, lower: float, upper: float, delta: float) -> str:
        n, population = int(self._rows.sum()), self._population
        said = (
            f"too few rows to judge a score or to trust a threshold: with {counted(n, 'row')}, the AUC's "
            f"interval runs from {lower:.2f} to {upper:.2f}"
        )
        if not (error := population.sample.mean(population.targets, self._rows).standard_error[0]):
            return said
        share = float(self._share.value[0] if self._has_known_share else self._share.value[0].clip(0.01, 0.5))
        # Nearly all of the AUC's variance is that of t, times the mean square of its factor in the influence.
        # A known share takes away the part that comes from the denominator.
        square = 1 / 12 + (0 if self._has_known_share else (_USUAL_AUC - 0.5) ** 2)
        reach = ndtri(1 - delta / 2) * error * math.sqrt(square) / (share * (1 - share))
        rows = float(f"{n * max(2, (reach / _USEFUL_REACH) ** 2):.2g}")
        return (
            f"{said}. If the sensitive share is {share:.1%}, about {rows:,.0f} would give it to within "
            f"{_USEFUL_REACH}"
        )
