"""A training's tensors on the local disk, so that a kill costs little."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cllbench import compat
from cllbench.files import ARCHIVE_ERRORS, atomic_file
from cllbench.messages import warn

FORMAT = 2
SECONDS_BETWEEN = 45.0
_UNREADABLE = (*ARCHIVE_ERRORS, KeyError, TypeError)


class Checkpoint:
    def __init__(self, path: Path, cells: Sequence[str] = ()) -> None:
        """`cells` are the keys of those that train together, for the next command to group them alike."""
        self.path, self._cells = path, cells
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= SECONDS_BETWEEN

    def save(self, state: Mapping[str, Tensor]) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
        with atomic_file(self.path) as file:
            np.savez(
                file, allow_pickle=False, format=FORMAT, cells=np.array(self._cells, dtype=str), **arrays
            )
        self._saved_at = time.monotonic()

    def names(self) -> list[str]:
        """List the saved tensors, or none if the file cannot be read, which `restore` then reports."""
        try:
            with _opened(self.path) as archive:
                return archive.files
        except _UNREADABLE:
            return []

    def restore(self, state: Mapping[str, Tensor]) -> bool:
        """Copy what was saved into `state`, all or nothing, and say which."""
        if not self.path.exists():
            return False
        try:
            with _opened(self.path) as archive:
                saved = compat.checkpoint_arrays(archive, state)
                arrays = {name: saved[name] for name in ["format", *state]}
            if arrays["format"] > FORMAT or any(arrays[name].shape != t.shape for name, t in state.items()):
                raise ValueError("it was written for another training")
        except _UNREADABLE as error:
            warn(f"cannot resume from {self.path} ({error}); training it afresh")
            return False
        for name, tensor in state.items():
            tensor.copy_(torch.from_numpy(arrays[name]))
        return True


@contextmanager
def _opened(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    """Open the archive after testing every checksum, as NumPy would trust a damaged header for a size."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        if archive.zip is None or archive.zip.testzip():
            raise ValueError("it is damaged")
        yield archive


def saved_cells(path: Path) -> tuple[str, ...] | None:
    """Return the cells that a checkpoint was written for, or None if it cannot be read."""
    try:
        with _opened(path) as archive:
            return tuple(archive["cells"].tolist())
    except _UNREADABLE:
        return None
