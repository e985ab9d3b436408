"""The cache of a pretrained model's features, keyed by the hash of each text or picture."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from cllbench.errors import InputError

CACHE_VARIABLE = "CLLBENCH_CACHE"
_SECONDS_TO_WAIT = 60


class FeatureCache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, content: bytes) -> np.ndarray | None:
        found = self._database.execute("SELECT features FROM rows WHERE content = ?", [content]).fetchone()
        return found and np.frombuffer(found[0], "<f4")

    def add(self, contents: Sequence[bytes], features: np.ndarray) -> None:
        rows = zip(contents, map(np.ndarray.tobytes, features.astype("<f4")), strict=True)
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", rows)


@contextmanager
def feature_cache(key: str | None) -> Iterator[FeatureCache]:
    """Open the cache of one model and its settings, or without a `key`, one that is not kept.

    Each batch is stored at once, so an interrupted run resumes.
    """
    folder = Path(os.environ.get(CACHE_VARIABLE) or "~/.cache/cllbench").expanduser()
    path = folder / f"features-{key}.sqlite"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # features give much of a text away
    except OSError as error:
        raise InputError(
            f"cannot make {folder}: {error.strerror}. Set {CACHE_VARIABLE} to another folder"
        ) from None
    try:
        with closing(sqlite3.connect(path if key else ":memory:", timeout=_SECONDS_TO_WAIT)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS rows (content BLOB PRIMARY KEY, features BLOB)")
            yield FeatureCache(database)
    except sqlite3.Error as error:
        raise InputError(
            f"cannot use the cache {path}: {error}. Delete it, or set {CACHE_VARIABLE} to another folder"
        ) from None
