"""`run --audit`: what each design leaks to an observer, and the randomised responses that leak as much."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache

import numpy as np
import torch
from scipy.optimize import brentq

from cllbench import limits
from cllbench.data.datasets.sources import Source
from cllbench.data.datasets.splits import Task
from cllbench.grid.rows import Concealment, task_of
from cllbench.mechanism.design import Design
from cllbench.mechanism.leakage import leakage
from cllbench.mechanism.privacy import careless_rate_at
from cllbench.messages import counted, progress_bar, say
from cllbench.study.store import Record
from cllbench.training.observer import ObserverProbabilities, observe


class Auditor:
    """Trains one observer for each data set, task and seed. No method ever sees it, and none is stored."""

    def __init__(self, sources: Sequence[Source], device: torch.device) -> None:
        self._sources, self._device = {source.digest: source for source in sources}, device
        self._observed, self._columns = cache(self._observe), cache(self._leak_columns)

    def matching_epsilons(self, source: Source, task: Task, concealment: Concealment) -> list[float]:
        """Return the ε at which randomised response has a design's advantage, and the log of its odds.

        They are found on the validation rows of seed 0, whichever seeds are run, so that keys stay the same.
        """
        eta = self._observed(source.digest, task, 0).validation
        wanted = leakage(concealment.design, eta, recorded=concealment.recorded)
        found = _epsilon_of_advantage(wanted.advantage, eta), math.log(wanted.odds)
        return [float(f"{value:.2g}") for value in found if limits.LEAST_EPSILON <= value <= limits.EPSILON]

    def add_leaks(self, cells: Sequence[Record]) -> None:
        """Add the leak of its design on its test rows to each cell."""
        observers = {(cell["data_hash"], task_of(cell), cell["seed"]) for cell in cells}
        say(f"the audit trains {counted(len(observers), 'observer')} on true labels")
        with progress_bar() as bar:
            for cell in bar.track(cells, description="audit"):
                # The observer knows the rates of errors, whether or not the methods are told.
                concealment = Concealment.of_cell(cell)._replace(told=True)
                cell.update(self._columns(cell["data_hash"], task_of(cell), cell["seed"], concealment))

    def _observe(self, digest: str, task: Task, seed: int) -> ObserverProbabilities:
        return observe(self._sources[digest], task, seed, self._device)

    def _leak_columns(self, digest: str, task: Task, seed: int, concealment: Concealment) -> Record:
        found = leakage(
            concealment.design, self._observed(digest, task, seed).test, recorded=concealment.recorded
        )
        return {f"leak_{name}": value for name, value in asdict(found).items()}


def _epsilon_of_advantage(wanted: float, eta: np.ndarray) -> float:
    """Return the ε that gives this advantage, or NaN if none within the limits does."""
    K = eta.shape[1] - 1

    def excess(epsilon: float) -> float:
        design = Design(K, K, careless=careless_rate_at(epsilon, K))
        return leakage(design, eta, recorded=False).advantage - wanted

    least, most = limits.LEAST_EPSILON, limits.EPSILON
    return brentq(excess, least, most, rtol=1e-3) if excess(least) < 0 < excess(most) else math.nan
