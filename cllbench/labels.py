"""The concealing mechanism and its record."""

from numbers import Integral
from typing import Any

import numpy as np
import torch

from cllbench import limits
from cllbench.errors import InputError

_KEYS_AT_ONCE = 1 << 22


class ConcealedLabels:
    """What a survey records. Arrays stay arrays, and tensors stay tensors on their device.

    Attributes:
        answers: (n,) integers; a class in 0..K-1, or K for "none".
        K: the number of insensitive classes.
        L: how many of them each row was shown.
        shown: (n, K) booleans with L true in each row, or None if the sets were not recorded.
    """

    def __init__(self, answers: Any, *, K: int, L: int, shown: Any = None) -> None:
        check_design(K, L)
        codes = class_codes(answers, K, "answers")
        self.K, self.L = int(K), int(L)
        self.answers = _like(answers, codes)
        self.shown = None if shown is None else _like(answers, checked_shown(shown, codes, K, L))

    def __len__(self) -> int:
        return len(self.answers)

    def __getitem__(self, rows: Any) -> "ConcealedLabels":
        """The labels of the rows that a slice, a mask or a list of indices picks."""
        shown = None if self.shown is None else self.shown[rows]
        return ConcealedLabels(self.answers[rows], K=self.K, L=self.L, shown=shown)

    def __repr__(self) -> str:
        sets = "without" if self.shown is None else "with"
        return f"ConcealedLabels({len(self)} rows, K={self.K}, L={self.L}, {sets} shown sets)"


def conceal(y: Any, *, K: int, L: int, seed: int | None = None) -> ConcealedLabels:
    """Show each row L of the K insensitive labels, uniformly at random, and record its answer.

    `y` is (n,) true classes in 0..K, where K is the sensitive one. Without a seed the draw is fresh.
    With one, a row's set depends only on its position, and grows with L.
    """
    check_design(K, L)
    classes = class_codes(y, K, "y")
    shown = draw_shown(len(classes), K=K, L=L, seed=seed)
    answered = (classes < K) & shown[np.arange(len(classes)), np.minimum(classes, K - 1)]
    # Valid by construction, so the checks of the constructor would only cost time.
    labels = object.__new__(ConcealedLabels)
    labels.K, labels.L = int(K), int(L)
    labels.answers, labels.shown = _like(y, np.where(answered, classes, K)), _like(y, shown)
    return labels


def draw_shown(n: int, *, K: int, L: int, seed: int | None) -> np.ndarray:
    """(n, K) booleans: in each row, the L labels with the smallest random keys."""
    if seed is not None and (not isinstance(seed, Integral) or seed < 0):
        raise InputError(f"seed must be a whole number of 0 or more, got {seed!r}")
    limits.require_at_most("rows x labels", n * K, limits.VALUES)
    generator = np.random.default_rng(seed)
    shown = np.zeros((n, K), dtype=bool)
    step = max(1, _KEYS_AT_ONCE // K)
    for start in range(0, n, step):
        block = shown[start : start + step]
        keys = generator.random(block.shape)
        chosen = keys.argmin(1)[:, None] if L == 1 else keys.argpartition(L - 1, axis=1)[:, :L]
        np.put_along_axis(block, chosen, True, axis=1)
    return shown


def check_design(K: int, L: int) -> None:
    if isinstance(K, bool) or not isinstance(K, Integral) or K < 1:
        raise InputError(f"K must be a whole number of 1 or more, got {K!r}")
    limits.require_at_most("classes", K + 1, limits.CLASSES)
    if isinstance(L, bool) or not isinstance(L, Integral) or not 1 <= L <= K:
        raise InputError(f"L must be a whole number in 1..K = 1..{K}, got {L!r}")


def as_array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def class_codes(values: Any, K: int, name: str) -> np.ndarray:
    """`values` as (n,) int64, checked to be whole numbers in 0..K."""
    array = as_array(values)
    if array.ndim != 1:
        raise InputError(f"{name} must have shape (n,), got {array.shape}")
    if array.dtype.kind not in "iufb":
        raise InputError(f"{name} must be whole numbers in 0..{K}, got values of type {array.dtype}")
    valid = (array >= 0) & (array <= K)
    if array.dtype.kind == "f":
        valid &= array == np.floor(array)
    if not valid.all():
        row = int(valid.argmin())
        raise InputError(f"{name} must be whole numbers in 0..{K}, but row {row} holds {array[row]}")
    return array.astype(np.int64)


def checked_shown(shown: Any, answers: np.ndarray, K: int, L: int) -> np.ndarray:
    """`shown` as (n, K) booleans, checked to hold L labels a row, the row's answer among them."""
    array = as_array(shown)
    if array.shape != (len(answers), K):
        raise InputError(f"shown must have shape (n, K) = ({len(answers)}, {K}), got {array.shape}")
    sets = array.astype(bool)
    if array.dtype != bool and not np.array_equal(array, sets):
        raise InputError("shown must hold booleans (or 0 and 1)")
    sizes = sets.sum(1)
    if (sizes != L).any():
        row = int((sizes != L).argmax())
        raise InputError(f"row {row} was shown {sizes[row]} labels, but L is {L}")
    absent = (answers < K) & ~sets[np.arange(len(answers)), np.minimum(answers, K - 1)]
    if absent.any():
        row = int(absent.argmax())
        raise InputError(f"row {row} answers {answers[row]}, which is not in its shown set")
    return sets


def _like(original: Any, array: np.ndarray) -> Any:
    return torch.from_numpy(array).to(original.device) if isinstance(original, torch.Tensor) else array
