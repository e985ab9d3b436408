"""Concealed labels that were collected in waves, each under a design of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cllbench.mechanism.certificate import leak_in_predictions
from cllbench.mechanism.design import Design
from cllbench.mechanism.labels import ConcealedLabels, recorded_arrays, unchecked_labels
from cllbench.mechanism.leaks import LeakTests


class Wave(NamedTuple):
    name: str
    rows: np.ndarray
    labels: ConcealedLabels


@dataclass(frozen=True, eq=False)
class Waves:
    answers: np.ndarray
    shown: np.ndarray | None
    codes: np.ndarray  # each row's wave, by its place in `designs`
    designs: Mapping[str, Design]  # by the wave's name
    skipped: float = 0.0  # the share of those who would say none who gave no answer

    @classmethod
    def of(cls, labels: ConcealedLabels) -> "Waves":
        """Take labels as a single wave, which has no name."""
        return cls(*recorded_arrays(labels), np.zeros(len(labels), np.int64), {"": labels.design})

    def __len__(self) -> int:
        return len(self.answers)

    def __getitem__(self, rows: Any) -> "Waves":
        shown = None if self.shown is None else self.shown[rows]
        return replace(self, answers=self.answers[rows], shown=shown, codes=self.codes[rows])

    def __iter__(self) -> Iterator[Wave]:
        """Yield the waves that have rows."""
        for code, (name, design) in enumerate(self.designs.items()):
            if len(rows := np.flatnonzero(self.codes == code)):
                part = self[rows]
                yield Wave(name, rows, unchecked_labels(part.answers, part.shown, design))

    def for_tests(self) -> Iterator[Wave]:
        """Yield the waves with named labels left out as often as nones were skipped, to undo that bias."""
        says_none = self.answers == next(iter(self.designs.values())).K
        kept = np.flatnonzero(says_none | (np.random.default_rng(0).random(len(self)) >= self.skipped))
        return (wave._replace(rows=kept[wave.rows]) for wave in self[kept])

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many labels each row was shown or, if that was not recorded, its wave's L."""
        if self.shown is not None:
            return self.shown.sum(1)
        return np.array([design.L for design in self.designs.values()])[self.codes]

    @cached_property
    def pooled(self) -> ConcealedLabels:
        """All rows under one design, as if each had drawn its wave at random. Only training may take that."""
        first, *others = self.designs.values()
        if not others:
            return unchecked_labels(self.answers, self.shown, first)
        design = Design(first.K, self.sizes) if self.shown is None else Design.of_sheet(self.shown)
        if first.has_decoy:
            design = design.with_decoy(self.shown)
        rates = np.array([(wave.evasive, wave.careless) for wave in self.designs.values()])
        return unchecked_labels(self.answers, self.shown, design.with_errors(*rates[self.codes].mean(0)))

    def leak_in_feature(self, values: np.ndarray, among: int) -> str | None:
        """Return what (n,) values give away within some wave, as one of `among` columns that are tested."""
        among *= len(self.designs)
        return next(filter(None, (tests.feature(values[rows], among) for rows, tests in self._tests)), None)

    def leak_in_predictions(self, predicted: np.ndarray) -> str | None:
        leaks = (
            leak_in_predictions(predicted[wave.rows], wave.labels, len(self.designs))
            for wave in self.for_tests()
        )
        return next(filter(None, leaks), None)

    @cached_property
    def _tests(self) -> list[tuple[np.ndarray, LeakTests]]:
        return [(wave.rows, LeakTests(wave.labels)) for wave in self.for_tests()]
