"""What `plan` learns from a labelled trial table: the classes' shares, and what an observer would know."""

from typing import NamedTuple

import numpy as np

from cllbench.data.datasets.sources import open_source
from cllbench.data.datasets.splits import Task
from cllbench.data.tables.options import Reading
from cllbench.devices import resolve_device
from cllbench.errors import InputError
from cllbench.training.observer import observe

# A small table is split several times, since a fifth of its rows would give a rough figure.
_TEST_ROWS_WANTED, _MOST_SPLITS = 2000, 5


class Trial(NamedTuple):
    shares: np.ndarray  # (K+1,), with the sensitive class last
    probabilities: np.ndarray  # (rows, K+1): an observer's, on rows that it did not see


def read_trial(data: str, label: str | None, sensitive: str | None, reading: Reading) -> Trial:
    source = open_source(data, label, reading)
    task = Task(source.all_K, source.sensitive_named(sensitive))
    if not source.all_rows(task):
        raise InputError(f"{source.name} has too few rows to train an observer on")
    source.describe([task.sensitive])
    parts: list[np.ndarray] = []
    while len(parts) < _MOST_SPLITS and sum(map(len, parts)) < _TEST_ROWS_WANTED:
        parts.append(observe(source, task, len(parts), resolve_device("auto")).test)
    return Trial(source.class_shares(task), np.concatenate(parts))
