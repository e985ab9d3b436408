"""Files: writing one whole or not at all, hashing one, and reading an archive's arrays safely."""

import hashlib
import math
import os
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from cllbench import limits
from cllbench.errors import InputError, WriteError

PARTIAL_SUFFIX = ".partial"
# What a damaged archive, or a damaged header of an array in it, can raise.
ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    SyntaxError,
    TokenError,
)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Give a file that takes the place of `path` once the block ends without an error."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error


def is_partial(path: Path) -> bool:
    """Tell whether a killed `atomic_file` left this file."""
    return re.fullmatch(rf"\.[0-9a-f]{{32}}\{PARTIAL_SUFFIX}", path.name) is not None


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_file(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def file_hash(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_member(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    """Read one array of an archive. Its header is checked first, since it can declare any size."""
    with archive.open(member) as file:
        version = np.lib.format.read_magic(file)
        read_header = (
            np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
        place = f"{member} in {archive.filename}"
        if dtype.hasobject:
            raise InputError(f"{place} is pickled, and pickles are never loaded: save numbers or strings")
        limits.require_at_most(
            f"values of {place}", math.prod(shape) * max(1, dtype.itemsize // 8), limits.VALUES
        )
        if math.prod(shape) * dtype.itemsize != archive.getinfo(member).file_size - file.tell():
            raise InputError(f"{place} is truncated or damaged")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
