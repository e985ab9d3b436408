"""Planning a grid of any kind: its cells, the points that cannot exist, and what the store still lacks.

A saved plan also has its provenance: the date, the commit, the hardware and the versions.
"""

import platform
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from cllbench.data.datasets.sources import Source
from cllbench.errors import InputError
from cllbench.fields import Settings
from cllbench.mechanism.design import Design
from cllbench.messages import say_reasons
from cllbench.study.columns import IDEAL_DESIGN
from cllbench.study.store import Plan, Record, Store
from cllbench.version import VERSION

_MOST_REASONS = 3
_PACKAGES = ("torch", "numpy", "numba", "scipy", "scikit-learn")


@dataclass
class Planner:
    settings: Settings
    # Each grid point that cannot exist, with a `reason`.
    skipped: list[Record] = field(default_factory=list)
    _cells: dict[str, Record] = field(default_factory=dict)

    @property
    def cells(self) -> list[Record]:
        return list(self._cells.values())

    def add(self, key: str, cell: Record) -> None:
        """Add a cell. Cells with one key have one content, so only the first counts."""
        self._cells.setdefault(key, {"key": key, **cell})

    def skip(self, point: Record, reason: str) -> None:
        self.skipped.append(point | {"reason": reason})

    def finish(self) -> None:
        """Refuse a grid with no cell, and otherwise say what was skipped."""
        reasons = [point["reason"] for point in self.skipped]
        if not self._cells:
            listed = "; ".join(list(dict.fromkeys(reasons))[:_MOST_REASONS])
            raise InputError(f"no grid point can exist: {listed}")
        say_reasons("skipped", reasons, "grid point")

    def missing(self, finished: set[str]) -> list[Record]:
        return [cell for key, cell in self._cells.items() if key not in finished]

    def save(self, store: Store, hardware: str | None) -> None:
        """Save the plan. `hardware` is None if nothing is left to do; the earlier provenance then stays."""
        earlier = store.plan()
        made_with = earlier.provenance if earlier and not hardware else provenance(hardware or "unknown")
        config = self.settings.model_dump(
            mode="json", by_alias=True, exclude={"out", "scheduler", "tensorboard"}
        )
        for axis in ("K", "n"):
            config[axis] = [value or "all" for value in config[axis]]
        # Only the files' names: a store is for sharing, and the data's hash identifies it.
        for key in ("data", "plugin"):
            config[key] = config[key] and [Path(spec).name or spec for spec in config[key]]
        store.save_plan(Plan(config, made_with, self.cells, self.skipped))


def class_counts(asked: tuple[int | None, ...], source: Source) -> list[int]:
    """Return the values of K, in order. None stands for all of the source's classes."""
    return sorted({K or source.all_K for K in asked})


def skip_reason(point: Record, source: Source) -> str | None:
    """Say why a point's K, or its design if it has an L, cannot exist."""
    if point["K"] > source.most_K:
        return f"K = {point['K']}, but {source.name} has only {source.most_K} insensitive classes"
    if "L" in point:
        try:
            Design.of_cell(IDEAL_DESIGN | point)
        except InputError as error:
            return str(error)
    return None


def provenance(hardware: str) -> dict[str, str]:
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": _commit(),
        "hardware": hardware,
        **versions(),
    }


def versions() -> dict[str, str]:
    libraries = {package: version(package) for package in _PACKAGES}
    return {"python": platform.python_version(), "cllbench": VERSION, **libraries}


def _commit() -> str:
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        return "not a git checkout"

    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words], cwd=checkout, text=True, stderr=subprocess.DEVNULL)

    try:
        head = git("rev-parse", "--short=12", "HEAD").strip()
        changes = git("status", "--porcelain", "cllbench", "theory").strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return head + (" with uncommitted changes" if changes else "")
