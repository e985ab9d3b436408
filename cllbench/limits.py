"""The stated limits on input. A size is checked before anything that large is allocated."""

from numbers import Real
from typing import Any

from cllbench.errors import InputError

CELLS = 1_000_000
CLASSES = 10_000
VALUES = 2_000_000_000  # rows x features
SPARSE_VALUES = 500_000_000  # rows x features of a sparse matrix
COLUMNS = 100_000
CATEGORIES = 1_000  # in one column
TABLE_BYTES = 2_000_000_000
CELL_CHARACTERS = 10_000_000
IMAGE_SIZE = 4_096
CONFIG_BYTES = 1_000_000
EPOCHS = 100_000
RATES = 100
TRIALS = 1_000  # of one cell
WIDTH = 65_536
DEPTH = 1_202
LAYERS = 100
STAGES = 100
TUNED_ROWS = 2**24  # a row's place travels with its features, in float32
CURVES = 12  # that one method logs
LEAST_EPSILON, EPSILON = 0.01, 20
SKEW = 1_000_000
WORKERS = 256
# The share in a smaller group of responses could give its answers away, so no report has it.
FEWEST_IN_A_GROUP = 10


def require_at_most(what: str, amount: float, limit: int) -> None:
    if amount > limit:
        raise InputError(f"too many {what}: {amount:,.0f} is past the limit of {limit:,}")


def checked_rate(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise InputError(f"{name} must be a rate in [0, 1), such as 0.05 for 5%, got {value!r}")
    # Adding zero turns -0.0, which would have a key of its own, into 0.0.
    return float(value) + 0.0


def require_fraction(name: str, value: Any) -> None:
    if isinstance(value, str) or not hasattr(value, "__float__") or getattr(value, "shape", None):
        raise InputError(f"{name} must be a number between 0 and 1, such as 0.05, got {value!r}")
    if not 0 < value < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1 (0.05 is 5%), got {value:g}")
