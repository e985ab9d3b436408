"""The result store: DIR/store, a folder of shards that are each written once, whole.

A record is a flat JSON object with at least `key` (a hash of everything that affects it) and `status`.
A plan says which cells a command last asked for.

A `.jsonl` shard has three lines: a header with a SHA-256 of the rest, a list of records, and their training
curves. A record of `run` has the columns of results.csv, and the norms of its layers and inputs. Of several
records for one key, the latest successful one counts. A `.plan` file holds the last command's grid,
`checkpoints/` the stacks in training, and `saved/` the files of `--save`.
"""

import hashlib
import io
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from filelock import FileLock, Timeout

from cllbench import compat
from cllbench.errors import InputError
from cllbench.files import is_partial, write_atomically
from cllbench.messages import warn

FORMAT = 4
_LONGEST_HEADER = 4096

Record = dict[str, Any]
# The commands that keep records here. Each has shards and a plan of its own.
Command = Literal["run", "theory", "bounds"]
COMMANDS: tuple[Command, ...] = get_args(Command)
# The folder may hold a user's files too, which are never read or moved.
_STORE_FILE_NAME = re.compile(rf"({'|'.join(COMMANDS)})(-\d+-\w+\.jsonl|\.plan)")
_CHECKPOINT_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{8}(-vmap)?-[a-z]+\.npz")
MISSING = "missing"


@dataclass(frozen=True)
class Plan:
    config: dict[str, Any]
    provenance: dict[str, Any]
    # For each cell, its `key` and the columns that say what it is.
    cells: list[Record]
    # For each grid point that cannot exist, those columns and a `reason`.
    skipped: list[Record]


class Keys(NamedTuple):
    """The keys with a record whose status is `ok`, and those with any other."""

    finished: set[str]
    failed: set[str]


class _DamagedError(Exception):
    pass


class Store:
    """The records of one command in an output folder."""

    def __init__(self, folder: Path, command: Command) -> None:
        self.folder, self.command = folder, command
        self.root = folder / "store"
        self.checkpoints = self.root / "checkpoints"
        self._saved = self.root / "saved"
        self._plan_path = self.root / f"{command}.plan"
        self._shard_of: dict[str, Path] = {}
        self._writing = False

    @contextmanager
    def writing(self) -> Iterator["Store"]:
        """Hold the folder against other commands. The system releases the lock if the process dies."""
        self._refuse_newer()
        lock = FileLock(self.root / "lock", timeout=0)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(f"another cllbench command is writing to {self.folder}") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror or error}") from None
        self._writing = True
        try:
            for folder in (self.root, self.checkpoints, self._saved):
                for leftover in filter(is_partial, folder.glob(".*")):
                    leftover.unlink()
            yield self
        finally:
            self._writing = False
            lock.release()

    def add(self, records: Sequence[Record]) -> None:
        """Store records as one shard. Their `curves`, if any, go where `records` need not parse them.

        Their `files` are written first, so that a stored record never lacks one.
        """
        for record in records:
            for kind, content in record.pop("files", {}).items():
                write_atomically(self._saved / f"{record['key']}.{kind}.npz", content)
        curves = {record["key"]: record["curves"] for record in records if "curves" in record}
        flat = [{name: value for name, value in record.items() if name != "curves"} for record in records]
        self._write(self.root / f"{self.command}-{time.time_ns()}-{flat[0]['key'][:8]}.jsonl", flat, curves)

    def records(self, cells: Mapping[str, Record] | None = None) -> dict[str, Record]:
        """Return each key's latest record with status `ok`, or else its latest.

        Given a plan's `cells` by key, only theirs, and with their columns: that takes half the memory.
        """
        found: dict[str, Record] = {}
        for path in self._shards():
            for record in self._read(path, line=0) or []:
                if cells is not None:
                    if record["key"] not in cells:
                        continue
                    record = as_planned(record, cells[record["key"]])
                if record["status"] == "ok" or found.get(record["key"], {}).get("status") != "ok":
                    found[record["key"]], self._shard_of[record["key"]] = record, path
        return found

    def keys(self, needed: str = "key") -> Keys:
        """Return the finished and failed keys. Unlike `records`, it holds one shard at a time.

        A cell whose latest record has no value in the column `needed` is not finished.
        """
        self._refuse_newer()
        keys = Keys(set(), set())
        for path in self._shards():
            for record in self._read(path, line=0) or []:
                if record["status"] != "ok":
                    keys.failed.add(record["key"])
                elif record.get(needed) is not None:
                    keys.finished.add(record["key"])
                else:
                    keys.finished.discard(record["key"])
        return keys

    def checkpoint_files(self) -> list[Path]:
        return sorted(
            p for p in self.checkpoints.glob("*") if _CHECKPOINT_NAME.fullmatch(p.name) and p.is_file()
        )

    def saved(self) -> dict[str, dict[str, Path]]:
        """Return the files that `--save` kept, by key and kind."""
        found: dict[str, dict[str, Path]] = {}
        for path in self._saved.glob("*.*.npz"):
            key, _, kind = path.stem.partition(".")
            found.setdefault(key, {})[kind] = path
        return found

    def curves(self, keys: Sequence[str]) -> dict[str, dict[str, list[float]]]:
        """Return the training curves of those among `keys` that `records` found."""
        wanted = set(keys)
        found: dict[str, dict[str, list[float]]] = {}
        for path in {self._shard_of[key] for key in wanted & self._shard_of.keys()}:
            found |= {key: value for key, value in (self._read(path, line=1) or {}).items() if key in wanted}
        return found

    def save_plan(self, plan: Plan) -> None:
        self._write(self._plan_path, vars(plan))

    def plan(self) -> Plan | None:
        self._refuse_newer()
        content = self._read(self._plan_path, line=0) if self._plan_path.exists() else None
        return Plan(**content) if content else None

    def set_aside(self, path: Path, cause: str) -> None:
        """Name a file that cannot be used and, if this command holds the lock, move it out of the way."""
        if not self._writing:
            warn(f"ignoring {path}: {cause}")
            return
        target = self.root / "set-aside" / f"{time.time_ns()}-{path.name}"
        target.parent.mkdir(exist_ok=True)
        path.rename(target)
        warn(f"{path}: {cause}; moved to {target}, and what is missing will be computed")

    def _files(self) -> list[Path]:
        paths = self.root.iterdir() if self.root.is_dir() else []
        return sorted(path for path in paths if _STORE_FILE_NAME.fullmatch(path.name) and path.is_file())

    def _shards(self) -> list[Path]:
        return [path for path in self._files() if path.name.startswith(f"{self.command}-")]

    def _refuse_newer(self) -> None:
        for path in self._files():
            with path.open("rb") as file:
                try:
                    self._header(path, file.readline(_LONGEST_HEADER))
                except _DamagedError:
                    continue

    def _write(self, path: Path, *lines: object) -> None:
        body = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()
        header = {"format": FORMAT, "holds": self._holds(path), "sha256": hashlib.sha256(body).hexdigest()}
        write_atomically(path, json.dumps(header).encode() + b"\n" + body)

    def _read(self, path: Path, line: int) -> Any:
        try:
            with path.open("rb") as file:
                header = self._header(path, file.readline(_LONGEST_HEADER))
                if header.get("holds") != self._holds(path):
                    raise _DamagedError(f"it does not hold {self._holds(path)}")
                body = file.read()
            if hashlib.sha256(body).hexdigest() != header.get("sha256"):
                raise _DamagedError("it is truncated or altered")
        except _DamagedError as error:
            self.set_aside(path, str(error))
            return None
        content = json.loads(next(islice(io.BytesIO(body), line, None)))
        if header["format"] < FORMAT and (self.command, line) == ("run", 0):
            cells = content["cells"] if path == self._plan_path else content
            cells[:] = [compat.run_cell(cell, header["format"]) for cell in cells]
        return content

    def _holds(self, path: Path) -> str:
        return f"cllbench {self.command} {'plan' if path == self._plan_path else 'records'}"

    @staticmethod
    def _header(path: Path, line: bytes) -> dict[str, Any]:
        try:
            header = json.loads(line)
            newer = header["format"] > FORMAT
        except (ValueError, KeyError, TypeError, RecursionError):
            raise _DamagedError("it is truncated, or not a cllbench file") from None
        if newer:
            raise InputError(
                f"{path} has format {header['format']}, but this cllbench reads up to {FORMAT}: "
                "upgrade cllbench"
            )
        return dict(header)


def as_planned(record: Record, cell: Record) -> Record:
    """Give a record its cell's columns. It keeps the parameters that its method had when it was trained."""
    searched = record.get("param_grid")
    record |= cell
    if searched:
        record["param_grid"] = searched
    return record
