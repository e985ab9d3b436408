"""Means of label vectors under a sampling design, with their intervals. A share is one."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import stdtr, stdtrit

from cllbench.errors import InputError
from cllbench.limits import require_fraction
from cllbench.mechanism.design import Design
from cllbench.mechanism.intervals import FALSE_ALARM, betting_interval, clopper_pearson
from cllbench.mechanism.labels import ConcealedLabels, as_array, checked_pilot, label_vectors, with_errors
from cllbench.mechanism.waves import Waves
from cllbench.messages import warn_caller
from cllbench.survey.options import Rates
from cllbench.survey.responses import Classes, uneven_sets

# The variance of a decoy's rate counts this many picks more than were seen. Then a 95% interval reaches as
# far as Wilson's does from a count of 0.
_UNSEEN_PICKS = 4
_NUDGE = 1e-6
_RATIOS = np.linspace(0, 1, 2001)


def shares(
    labels: ConcealedLabels, *, pilot: Any = None, weights: Any = None, delta: float = 0.05
) -> pd.DataFrame:
    """Estimate each class's share, with an interval that misses it with a chance of delta.

    The intervals are exact without a pilot or weights, unless the design's chances were counted on the sheet.
    Otherwise they are approximate. It warns if a share is so far below 0 that the design cannot be right.

    Args:
        labels: one row a respondent.
        pilot: (n, K+1) probabilities from a guide model, each row's made without its own shown set or answer,
            as by cross-fitting. A good one narrows the intervals, and a bad one adds no bias.
        weights: (n,) sampling weights.

    Returns:
        One row for each class 0..K, with `share`, `lower` and `upper`. Each is cut to [0, 1].
    """
    estimate = checked_sample(labels, pilot, weights, delta).shares(delta).clipped()
    return pd.DataFrame(dict(zip(("share", "lower", "upper"), estimate, strict=True))).rename_axis("class")


def checked_sample(labels: ConcealedLabels, pilot: Any, weights: Any, delta: float) -> "Sample":
    """Check the arguments of a public function, and warn if the labels contradict their design."""
    waves, n, classes = Waves.of(labels), len(labels), Classes.numbered(labels.K)
    require_fraction("delta", delta)
    if n == 0:
        raise InputError("there are no rows to estimate from")
    if weights is not None:
        weights = as_array(weights)
        if weights.shape != (n,) or weights.dtype.kind not in "iufb":
            raise InputError(f"weights must be {n} numbers, one a row")
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise InputError("weights must be finite numbers of 0 or more, and not all 0")
        weights = weights.astype(np.float64)
    if uneven := uneven_sets(waves.shown, labels.design, classes):
        warn_caller(f"{uneven}. The estimates assume the stated chances")
    sample = Sample.of(waves, Sampling(n, weights))
    if cause := impossible_share(sample, classes.names):
        advice = "Check K, L and the rates of untrue answers, and that no answer of none was left out"
        warn_caller(f"{cause} {advice}")
    return sample if pilot is None else replace(sample, guide=checked_pilot(pilot, labels))


class Estimate(NamedTuple):
    """A number and its interval, or arrays of them."""

    value: Any
    lower: Any
    upper: Any

    def clipped(self) -> "Estimate":
        return Estimate(*(np.clip(part, 0, 1) for part in self))


class Terms(NamedTuple):
    """Each row's terms of some unbiased means and, with a decoy, their derivatives in the careless rate."""

    values: np.ndarray
    slopes: np.ndarray | None = None

    def map(self, linear: Callable[[np.ndarray], np.ndarray]) -> "Terms":
        return Terms(linear(self.values), None if self.slopes is None else linear(self.slopes))


@dataclass(frozen=True, eq=False)
class Linearised:
    """Some (m,) estimates, as Taylor linearisation sees them."""

    value: np.ndarray
    deviations: np.ndarray  # a matrix D whose DᵀD is their covariance
    freedom: Any  # one number of degrees of freedom, or one for each
    jump: Any = 0.0  # how far one response can move them

    @property
    def standard_error(self) -> np.ndarray:
        return np.linalg.norm(self.deviations, axis=0)

    def least_half_width(self, delta: float) -> float:
        """A standard error misses a response that no row gave, yet ln(2/delta) of them may be usual."""
        return self.jump * math.log(2 / delta)

    def interval(self, delta: float, combine: Callable[[Any, float], Any] = np.maximum) -> Estimate:
        """Return Student's interval. `combine` joins its half-width with the least one."""
        quantile = stdtrit(np.maximum(self.freedom, 1), 1 - delta / 2)
        half = np.where(self.freedom > 0, quantile * self.standard_error, math.inf)
        half = combine(half, self.least_half_width(delta))
        return Estimate(self.value, self.value - half, self.value + half)

    def p_value(self) -> np.ndarray:
        """Test that each is 0. The p-value is below delta just where the interval leaves 0 out."""
        size = np.abs(self.value)
        with np.errstate(divide="ignore", invalid="ignore"):
            by_error = 2 * stdtr(
                np.where(self.freedom > 0, self.freedom, math.nan), -size / self.standard_error
            )
            by_jump = np.minimum(2 * np.exp(-size / self.jump), 1)
        return np.where(size == 0, 1.0, np.maximum(by_error, by_jump))

    def __getitem__(self, places: Any) -> "Linearised":
        return replace(self, value=self.value[places], deviations=self.deviations[:, places])

    def fraction_of_sum(self, delta: float) -> Estimate | None:
        """Estimate a/(a + b) for two means, with Fieller's interval. It is None unless a + b is above 0."""
        (first, second), r = self.value, _RATIOS
        if first + second <= 0:
            return None
        # The interval holds each r at which (1 − r)·a − r·b could be 0.
        mixes = np.array([1 - r, -r])
        # The triangular factor has the same covariance as the deviations, in two rows.
        deviations = np.linalg.qr(self.deviations, mode="r") @ mixes
        mixed = Linearised(self.value @ mixes, deviations, self.freedom, self.jump * np.maximum(r, 1 - r))
        _, lower, upper = mixed.interval(delta)
        estimate, possible = float(np.clip(first / (first + second), 0, 1)), (lower <= 0) & (upper >= 0)
        # An estimate far outside [0, 1] rules out every r, which says that the approximation has failed.
        kept = r[possible] if possible.any() else r
        return Estimate(estimate, min(estimate, kept.min()), max(estimate, kept.max()))


class Sampling:
    """Weights, strata and clusters. Clusters count as drawn with replacement within their strata.

    A subgroup is the whole sample with a weight of 0 on the other rows, since its size is itself random.
    So are those who responded: after their n entries, the strata and clusters may list those who did not.
    """

    def __init__(self, n: int, weights: Any = None, strata: Any = None, clusters: Any = None) -> None:
        self.is_simple = weights is None and strata is None and clusters is None
        self.has_clusters = clusters is not None
        self.weights = np.ones(n) if weights is None else weights / weights.max()
        drawn = next((len(column) for column in (strata, clusters) if column is not None), n)
        row_strata = np.zeros(drawn, np.int64) if strata is None else pd.factorize(strata)[0]
        # Clusters may be numbered afresh in each stratum.
        pairs = np.arange(drawn) if clusters is None else row_strata * drawn + pd.factorize(clusters)[0]
        _, first, row_clusters = np.unique(pairs, return_index=True, return_inverse=True)
        self._clusters, self._strata = row_clusters[:n], row_strata[first]
        self._sizes = np.bincount(self._strata)
        self._by_cluster, self._by_stratum = _summing(self._clusters, len(first)), _summing(self._strata)

    def reweighted(self, factors: np.ndarray) -> "Sampling":
        changed = copy.copy(self)
        changed.is_simple, changed.weights = False, self.weights * factors
        return changed

    def counts(self) -> tuple[int, int]:
        """Return the numbers of strata and of clusters."""
        return len(self._sizes), len(self._strata)

    def cluster_rows(self) -> list[np.ndarray]:
        return np.split(self._by_cluster.indices, self._by_cluster.indptr[1:-1])

    def lone_row(self) -> int | None:
        """Return a row whose stratum has just one cluster, and so no variance to measure."""
        lone = self._sizes[self._strata[self._clusters]] == 1
        return int(lone.argmax()) if lone.any() else None

    def deviations(self, influences: np.ndarray) -> np.ndarray:
        """Return the matrix D whose DᵀD is the covariance of the sums of (n, m) linearised terms."""
        totals, sizes = self._by_cluster @ influences, self._sizes[:, None]
        centred = totals - (self._by_stratum @ totals / sizes)[self._strata]
        return centred * np.sqrt(sizes / np.maximum(sizes - 1, 1))[self._strata]

    def freedom(self, rows: Any) -> int:
        """Return the degrees of freedom of a mask's rows: the clusters less the strata that hold weight."""
        used = np.flatnonzero(np.bincount(self._clusters, self.weights * rows))
        return len(used) - len(np.unique(self._strata[used]))

    def clusters_of(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self._clusters, self.weights * rows)))

    def effective_clusters(self, variances: np.ndarray) -> np.ndarray:
        """Count, as Satterthwaite does, the clusters that share each column of the rows' (n, m) variances."""
        totals = self._by_cluster @ variances
        return totals.sum(0) ** 2 / (totals**2).sum(0)


def _summing(groups: np.ndarray, count: int | None = None) -> csr_array:
    """Return the matrix that sums rows by their group."""
    n = len(groups)
    return csr_array((np.ones(n), (groups, np.arange(n))), shape=(count or groups.max() + 1, n))


@dataclass(frozen=True, eq=False)
class Sample:
    """The responses, how their people were sampled, and the rates at which those are taken to err."""

    waves: Waves
    drawn: Sampling
    decoys: np.ndarray | None = None  # who picked the decoy, if there is one
    guide: np.ndarray | None = None  # the guide model's (n, K+1) probabilities

    @classmethod
    def of(cls, waves: Waves, sampling: Sampling | None = None, decoys: np.ndarray | None = None) -> "Sample":
        """With a decoy, `assuming` then measures the careless rates."""
        if decoys is not None:
            designs = {wave.name: wave.labels.design.with_decoy(wave.labels.shown) for wave in waves}
            waves = replace(waves, designs=designs)
        return cls(waves, sampling or Sampling(len(waves)), decoys)

    def assuming(self, rates: Rates) -> "Sample":
        sample, designs = replace(self, waves=replace(self.waves, skipped=rates.skipped)), {}
        careless = [rates.careless] * len(self.designs) if self.decoys is None else sample._careless.value
        if max(careless) >= 1:
            raise InputError("so many picked the decoy that everyone seems careless: is it a real label?")
        for (name, rows, labels), rate in zip(self.waves, careless, strict=True):
            designs[name] = labels.design.with_errors(rates.evasive, rate)
            # Skipping also changes which shown sets are left to be counted.
            if labels.design.has_counted_chances and labels.shown is not None:
                designs[name] = designs[name].counted_on(labels.shown, sample._skip_weights[rows])
        return replace(sample, waves=replace(sample.waves, designs=designs))

    @property
    def designs(self) -> list[Design]:
        return list(self.waves.designs.values())

    @cached_property
    def sampling(self) -> Sampling:
        return self.drawn.reweighted(self._skip_weights) if self.waves.skipped else self.drawn

    @property
    def _skip_weights(self) -> np.ndarray:
        """Those who said none also stand for those who would have, but skipped the question."""
        said_none = self.waves.answers == self.designs[0].K
        said_none = said_none if self.decoys is None else said_none & ~self.decoys
        return np.where(said_none, 1 / (1 - self.waves.skipped), 1)

    @property
    def is_simple(self) -> bool:
        """Whether the rows are independent draws from one known design."""
        return self.sampling.is_simple and len(self.designs) == 1 and self.decoys is None

    @property
    def has_exact_shares(self) -> bool:
        return self.is_simple and self.guide is None and not self.designs[0].has_counted_chances

    def terms(self, of: Callable[[ConcealedLabels, np.ndarray], np.ndarray]) -> Terms:
        """Collect the (rows, m) terms that `of` gives for each wave's labels and rows."""

        def collected(nudge: float) -> np.ndarray:
            parts, places = [], []
            for _, rows, labels in self.waves:
                parts.append(
                    of(with_errors(labels, labels.design.evasive, labels.design.careless + nudge), rows)
                )
                places.append(rows)
            return parts[0] if len(parts) == 1 else np.concatenate(parts)[np.concatenate(places).argsort()]

        values = collected(0)
        return Terms(values, None if self.decoys is None else (collected(_NUDGE) - values) / _NUDGE)

    @cached_property
    def vectors(self) -> Terms:
        guide = self.guide
        return self.terms(lambda labels, rows: label_vectors(labels, None if guide is None else guide[rows]))

    def deviations(self, influences: np.ndarray, slopes: np.ndarray | None) -> np.ndarray:
        """Add the uncertainty of the decoy's rates. `slopes` are the rows' derivatives in their wave's."""
        deviations = self.sampling.deviations(influences)
        if slopes is None:
            return deviations
        by_wave = _summing(self.waves.codes, len(self.designs)) @ slopes
        return np.pad(deviations, ((0, len(self.designs)), (0, 0))) + self._careless.deviations @ by_wave

    def mean(self, terms: Terms, rows: Any = True) -> Linearised:
        """Estimate the means of (n, m) terms over a mask's rows. They are unbiased, and so not cut."""
        weights = self.sampling.weights * rows
        weights = weights / weights.sum()
        value, weighted = weights @ terms.values, terms.map(lambda part: weights[:, None] * part)
        deviations = self.deviations(weighted.values - np.outer(weights, value), weighted.slopes)
        step = max(design.largest_weight for design in self.designs)
        return Linearised(value, deviations, self.sampling.freedom(rows), step * (weights @ weights))

    def shares(self, delta: float, rows: Any = True) -> Estimate:
        """Estimate the K+1 shares of a mask's rows."""
        if self.is_simple and self.guide is None:
            return _by_counts(self.waves.answers[rows].ravel(), self.designs[0], delta)
        return self.mean(self.vectors, rows).interval(delta)

    def difference(self, rows: np.ndarray, others: np.ndarray) -> Linearised:
        """Estimate the K+1 shares of a mask's rows, less those of another's."""
        first, second = self.mean(self.vectors, rows), self.mean(self.vectors, others)
        # A group's variance is measured only between its own clusters.
        counts = self.sampling.freedom(rows | others), *map(self.sampling.clusters_of, (rows, others))
        freedom = max(0, min(counts) - 1)
        jump = max(first.jump, second.jump)
        return Linearised(first.value - second.value, first.deviations - second.deviations, freedom, jump)

    def careless_rates(self, delta: float) -> Estimate:
        """Estimate each wave's share of careless answers from the decoy."""
        return self._careless.interval(delta).clipped()

    @cached_property
    def _careless(self) -> Linearised:
        """A careless person picks the decoy once in as many times as there are options."""
        members = self.waves.codes[:, None] == np.arange(len(self.designs))
        weights = members * self.sampling.weights[:, None]
        if not weights.any(0).all():
            raise InputError("every weight of a wave is 0, so its decoy measures nothing: leave it out")
        steps = self.designs[0].options(self.waves.sizes)[:, None] * (weights := weights / weights.sum(0))
        picks = steps * np.asarray(self.decoys)[:, None]
        rates, unseen = picks.sum(0), np.sqrt(_UNSEEN_PICKS * (steps**2).sum(0) / members.sum(0))
        deviations = np.vstack([self.sampling.deviations(picks - weights * rates), np.diag(unseen)])
        return Linearised(rates, deviations, self.sampling.freedom(True))


def _by_counts(answers: np.ndarray, design: Design, delta: float) -> Estimate:
    """From answers alone a harmless entry is linear in one count, as is their sum at equal chances."""
    n, (weights, offsets) = len(answers), map(np.array, design.answer_weights())
    counts = np.bincount(answers, minlength=design.K + 1)[: design.K]
    rates = np.array([(count / n, *clopper_pearson(count, n, delta)) for count in (*counts, counts.sum())])
    if design.has_equal_chances:
        named = weights[0] * rates[-1]
    else:
        terms = np.append(weights, 0)[answers]
        named = np.array([terms.mean(), *betting_interval(terms, 0, weights.max(), delta)])
    harmless = weights[:, None] * rates[:-1] - offsets[:, None]
    return Estimate(*np.vstack([harmless, 1 + offsets.sum() - named[[0, 2, 1]]]).T)


def impossible_share(sample: Sample, names: Sequence[str]) -> str | None:
    """Say which share, if any, lies further below 0 than chance allows. Harmless classes share one chance."""
    K = len(names) - 1
    for delta, classes in ((FALSE_ALARM, [K]), (FALSE_ALARM / K, range(K))):
        value, _, upper = sample.shares(delta)
        if upper[code := min(classes, key=upper.__getitem__)] < 0:
            return (
                f"the answers contradict the design: they put the share of {names[code]!r} at "
                f"{value[code]:.1%}, and even its 99.9% interval lies below 0."
            )
    return None
