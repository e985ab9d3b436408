"""Means of label vectors under a sampling design, with their intervals. A share is one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cllbench.errors import InputError
from cllbench.limits import require_fraction
from cllbench.mechanism.design import Design
from cllbench.mechanism.intervals import FALSE_ALARM, betting_interval, clopper_pearson
from cllbench.mechanism.labels import ConcealedLabels, as_array, checked_pilot, label_vectors, with_errors
from cllbench.mechanism.waves import Waves
from cllbench.messages import warn_caller
from cllbench.survey.assumptions import uneven_sets
from cllbench.survey.classes import Classes
from cllbench.survey.intervals import Estimate, Linearised, Terms
from cllbench.survey.options import Rates
from cllbench.survey.sampling import Sampling, summing_matrix

# The variance of a decoy's rate counts this many picks more than were seen. Then a 95% interval reaches as
# far as Wilson's does from a count of 0.
_UNSEEN_PICKS = 4
_NUDGE = 1e-6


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
        by_wave = summing_matrix(self.waves.codes, len(self.designs)) @ slopes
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
