"""What a survey records, and the public ways to make it and to read it."""

import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np

from cllbench import compat, limits
from cllbench.errors import InputError
from cllbench.mechanism.design import Design, stated_design


class ConcealedLabels:
    """What a survey records. Arrays stay arrays, and tensors stay tensors on their device.

    Give K and L, or a `design`. Given `shown` and neither L nor a design, the sizes and chances are read from
    the sets, and the answers are taken as truthful.

    Attributes:
        answers: (n,) integers; a class in 0..K-1, or K for "none".
        shown: (n, K) booleans, or None if the sets were not recorded.
        design: how the sets were drawn and answered.
    """

    def __init__(
        self,
        answers: Any,
        *,
        K: int | None = None,
        L: float | Iterable[int] | None = None,
        shown: Any = None,
        design: Design | None = None,
    ) -> None:
        if shown is not None and L is None and design is None:
            self.design = Design.of_sheet(_sheet(shown, K))
        else:
            self.design = stated_design(K, L, design)
        codes = class_codes(answers, self.K, "answers")
        self.answers = _like(answers, codes)
        self.shown = None if shown is None else _like(answers, _checked_shown(shown, codes, self.design))

    @property
    def K(self) -> int:
        """The number of insensitive classes."""
        return self.design.K

    @property
    def L(self) -> float:
        """How many of them each row was shown: an int for one size, else the mean size."""
        return self.design.L

    @property
    def candidates(self) -> Any:
        """(n, K+1) booleans: the classes that each row's answer leaves possible, if it is truthful."""
        if self.shown is not None:
            return possible_classes(self.answers, self.shown)
        always_shown = np.isclose(self.design.chances, 1) & np.ones((*self.answers.shape, 1), bool)
        return possible_classes(self.answers, _like(self.answers, always_shown))

    def to(self, device: Any, *, non_blocking: bool = False) -> "ConcealedLabels":
        """Return the labels as tensors on a device."""
        torch = import_module("torch")

        def moved(values: Any) -> Any:
            tensor = values if _is_tensor(values) else torch.tensor(values)
            return tensor.to(torch.device(device), non_blocking=non_blocking)

        return unchecked_labels(
            moved(self.answers), None if self.shown is None else moved(self.shown), self.design
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the answers. With it, scikit-learn splits labels as it splits an array."""
        return tuple(self.answers.shape)

    def size(self, dim: int = 0) -> int:
        """Return the number of rows, which torch's `TensorDataset` asks for by this name."""
        return int(self.answers.shape[dim])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(compat.labels_state(state, Design))

    def __len__(self) -> int:
        return len(self.answers)

    def __getitem__(self, rows: Any) -> "ConcealedLabels":
        """Return the labels of the rows that a slice, a mask or indices pick, under the same design.

        One index gives one row, with no axis of rows. Torch's `DataLoader` joins such rows into a batch.
        """
        answers, shown = self.answers[rows], None if self.shown is None else self.shown[rows]
        if answers.ndim:
            return ConcealedLabels(answers, shown=shown, design=self.design)
        # Torch's own way to batch a new type. It is set here, since this module must not import torch.
        if collate := sys.modules.get("torch.utils.data._utils.collate"):
            collate.default_collate_fn_map.setdefault(ConcealedLabels, _collated)
        return unchecked_labels(answers if _is_tensor(answers) else np.asarray(answers), shown, self.design)

    def __repr__(self) -> str:
        design = repr(self.design).removeprefix("Design(").removesuffix(")")
        sets = "without shown sets" if self.shown is None else "with shown sets"
        rows = f"{len(self)} rows" if self.answers.ndim else f"the answer {self.answers}"
        return f"ConcealedLabels({rows}, {design}, {sets})"


def _collated(rows: Sequence[ConcealedLabels], **_: Any) -> ConcealedLabels:
    default_collate = import_module("torch.utils.data").default_collate
    first = rows[0]
    if any(row.design != first.design or (row.shown is None) != (first.shown is None) for row in rows):
        raise InputError("the rows of a batch must have one design, and all or none of them shown sets")
    shown = None if first.shown is None else default_collate([row.shown for row in rows])
    return unchecked_labels(default_collate([row.answers for row in rows]), shown, first.design)


def conceal(
    y: Any,
    *,
    K: int,
    L: float | Iterable[int],
    seed: int | None = None,
    chances: Any = None,
    evasive: float = 0.0,
    careless: float = 0.0,
) -> ConcealedLabels:
    """Show each row some of the K insensitive labels, at random, and record its answer.

    `y` is (n,) true classes in 0..K, where K is the sensitive one. The other arguments are those of `Design`.
    Without a seed the draw is fresh. With one, a row's set depends only on its position, is the same at every
    error rate and, where the chances are equal, grows with L.
    """
    return simulate(y, Design(K, L, chances=chances, evasive=evasive, careless=careless), seed)


def simulate(y: Any, design: Design, seed: int | None) -> ConcealedLabels:
    """Do what `conceal` does, for a design that is already built."""
    if seed is not None and (not isinstance(seed, Integral) or seed < 0):
        raise InputError(f"seed must be a whole number of 0 or more, got {seed!r}")
    classes = class_codes(y, design.K, "y")
    shown = design.draw_shown(len(classes), seed)
    return unchecked_labels(_like(y, design.draw_answers(classes, shown, seed)), _like(y, shown), design)


def unchecked_labels(answers: Any, shown: Any, design: Design) -> ConcealedLabels:
    """Join parts that are valid by construction, on which the constructor's checks would only cost time."""
    labels = object.__new__(ConcealedLabels)
    labels.answers, labels.shown, labels.design = answers, shown, design
    return labels


def possible_classes(answers: Any, shown: Any) -> Any:
    """Return (..., K+1) booleans for arrays or tensors: the answer or, after none, every class not shown."""
    arrays: Any = sys.modules["torch"] if _is_tensor(shown) else np
    K, answers = shown.shape[-1], answers[..., None]
    says_none = answers == K
    unshown = arrays.concat([~shown, says_none], axis=-1)
    return (answers == arrays.arange(K + 1, device=shown.device)) | (says_none & unshown)


def with_errors(labels: ConcealedLabels, evasive: float, careless: float) -> ConcealedLabels:
    """Return the same responses, taken to come from people who err at these rates."""
    return unchecked_labels(labels.answers, labels.shown, labels.design.with_errors(evasive, careless))


def label_vectors(labels: ConcealedLabels, pilot: Any = None) -> Any:
    """Return (n, K+1) vectors whose mean, given a row's true class, is that class's one-hot vector.

    So a mean of Σ_j t_j·g(x, j) is unbiased for E g(x, y), whatever g is. This is augmented
    inverse-probability weighting (Robins, Rotnitzky and Zhao 1994).

    Args:
        labels: with or without shown sets.
        pilot: (n, K+1) class probabilities from a guide model, made without the row's own shown set or
            answer. A good one lowers the variance, and a bad one adds no bias. It needs the shown sets.

    Returns:
        A float64 array or, if the labels hold tensors, such a tensor on their device. Each row sums to 1.
    """
    answers, shown = recorded_arrays(labels)
    limits.require_at_most("rows x classes", len(labels) * (labels.K + 1), limits.VALUES)
    pilot = None if pilot is None else checked_pilot(pilot, labels)
    return _like(labels.answers, labels.design.label_vectors(answers, shown, pilot))


def checked_pilot(pilot: Any, labels: ConcealedLabels) -> np.ndarray:
    if labels.shown is None:
        raise InputError("a guide model (pilot) needs the shown sets, and these labels have none")
    pilot, shape = as_array(pilot.double() if _is_tensor(pilot) else pilot), (len(labels), labels.K + 1)
    if pilot.shape != shape:
        raise InputError(f"pilot must have shape (n, K+1) = {shape}, got {pilot.shape}")
    if pilot.dtype.kind not in "iufb" or not ((pilot >= 0) & (pilot <= 1)).all():
        raise InputError("pilot must hold probabilities, from 0 to 1")
    return pilot.astype(np.float64)


def error_terms(predicted: np.ndarray, labels: ConcealedLabels) -> np.ndarray:
    """Return each row's unbiased estimate of 1{its prediction is wrong}, for (n,) predictions."""
    return labels.design.error_terms(predicted[:, None], *recorded_arrays(labels))[:, 0]


def recorded_arrays(labels: ConcealedLabels) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the answers and the shown sets, on the CPU."""
    if not isinstance(labels, ConcealedLabels):
        raise InputError(f"labels must be ConcealedLabels, got {type(labels).__name__}")
    return as_array(labels.answers), None if labels.shown is None else as_array(labels.shown)


def class_codes(values: Any, K: int, name: str) -> np.ndarray:
    """Return `values` as (n,) int64, checked to be whole numbers in 0..K."""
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


def _booleans(shown: Any) -> np.ndarray:
    array = as_array(shown)
    sets = array.astype(bool)
    if array.dtype != bool and not np.array_equal(array, sets):
        raise InputError("shown must hold booleans (or 0 and 1)")
    return sets


def _sheet(shown: Any, K: int | None) -> np.ndarray:
    """Return `shown` as booleans from which a design can be read."""
    shape = as_array(shown).shape
    if len(shape) != 2 or K not in (None, shape[1]):
        raise InputError(f"shown must have shape (n, K) = (n, {K or 'K'}), got {shape}")
    sets = _booleans(shown)
    if not len(sets):
        raise InputError("there are no shown sets to read a design from: give L, or else design")
    filled = sets.any(1)
    if not filled.all():
        raise InputError(f"row {filled.argmin()} was shown 0 labels, but a size must lie in 1..K")
    return sets


def _checked_shown(shown: Any, answers: np.ndarray, design: Design) -> np.ndarray:
    """Return `shown` as (n, K) booleans, checked to have the design's sizes and to hold each answer."""
    K, shape = design.K, as_array(shown).shape
    if shape != (len(answers), K):
        raise InputError(f"shown must have shape (n, K) = ({len(answers)}, {K}), got {shape}")
    sets = _booleans(shown)
    sizes = sets.sum(1)
    expected = np.isin(sizes, design.sizes)
    if not expected.all():
        row, allowed = int(expected.argmin()), " or ".join(map(str, design.sizes[:20]))
        raise InputError(f"row {row} was shown {sizes[row]} labels, but L is {allowed}")
    absent = (answers < K) & ~sets[np.arange(len(answers)), np.minimum(answers, K - 1)]
    if absent.any():
        row = int(absent.argmax())
        raise InputError(f"row {row} answers {answers[row]}, which is not in its shown set")
    return sets


def _like(original: Any, array: np.ndarray) -> Any:
    return sys.modules["torch"].from_numpy(array).to(original.device) if _is_tensor(original) else array


def as_array(values: Any) -> np.ndarray:
    if not _is_tensor(values):
        return np.asarray(values)
    if values.dtype == sys.modules["torch"].bfloat16:  # NumPy has no such type.
        values = values.float()
    return values.detach().cpu().numpy()


def _is_tensor(values: object) -> bool:
    """A caller who holds a tensor has imported torch, so nobody else waits for it."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(values, torch.Tensor)
