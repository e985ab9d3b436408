"""What is said of the data before training."""

from collections.abc import Mapping, Sequence

import numpy as np

from cllbench.data.encoding import Encoder
from cllbench.data.kinds import counts_rows
from cllbench.data.reading import flag
from cllbench.data.spelling import some
from cllbench.messages import counted

FEWEST_SENSITIVE_ROWS = 20


def summary_line(name: str, rows: Mapping[str, int], features: int, sensitive: Sequence[str]) -> str:
    """`rows` is by class."""
    which = some(sensitive, 4) + (f" ({counted(rows[sensitive[0]], 'row')})" if len(sensitive) == 1 else "")
    sizes = f"{sum(rows.values()):,} rows, {len(rows):,} classes, {counted(features, 'feature')}"
    return f"{name}: {sizes}; sensitive: {which}"


def feature_warnings(features: np.ndarray, encoder: Encoder | None) -> list[str]:
    plain = features[:, : features.shape[1] - sum(encoder.blocks if encoder else ())]
    return constant_warnings(features) + row_number_warnings(plain, encoder.column_names if encoder else None)


def constant_warnings(features: np.ndarray) -> list[str]:
    if (np.fmax.reduce(features) > np.fmin.reduce(features)).any():
        return []
    return ["every feature is constant, so no model can beat guessing the commonest class"]


def rare_class_warnings(rows: Mapping[str, int]) -> list[str]:
    """`rows` is by sensitive class."""
    rare = [
        f"{name!r} ({counted(count, 'row')})" for name, count in rows.items() if count < FEWEST_SENSITIVE_ROWS
    ]
    return [f"the sensitive class has too few rows to learn: {', '.join(rare[:4])}"] if rare else []


def row_number_warnings(features: np.ndarray, names: Sequence[str] | None) -> list[str]:
    """For a column that is kept, since nothing but its values suggests that it numbers the rows."""
    wide_enough = np.flatnonzero(np.fmax.reduce(features) - np.fmin.reduce(features) >= len(features) - 1)
    column = next((j for j in wide_enough.tolist() if counts_rows(features[:, j])), None)
    if column is None:
        return []
    name, cure = (repr(names[column]), flag("ignore", names[column])) if names else (column, "remove it")
    return [
        f"column {name} looks like row numbers, which give the class away in a sorted table; if so, {cure}"
    ]
