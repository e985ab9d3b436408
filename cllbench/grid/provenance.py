"""What a result was made with."""

import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from cllbench.grid.store import Plan, Record, Store
from cllbench.settings import Settings

_PACKAGES = ("cllbench", "torch", "numpy", "scipy", "scikit-learn")


def record_plan(
    store: Store, settings: Settings, cells: list[Record], skipped: list[Record], hardware: str | None
) -> None:
    """`hardware` is None if nothing is left to compute; the earlier command then keeps the credit."""
    earlier = store.plan()
    made_with = earlier.provenance if earlier and not hardware else provenance(hardware or "unknown")
    config = settings.model_dump(mode="json", by_alias=True, exclude={"out", "scheduler"})
    for axis in ("K", "n"):
        config[axis] = [value or "all" for value in config[axis]]
    # Only the files' names: a store is for sharing, and the data's hash identifies it.
    for key in ("data", "plugin"):
        config[key] = config[key] and [Path(spec).name or spec for spec in config[key]]
    store.save_plan(Plan(config, made_with, cells, skipped))


def provenance(hardware: str) -> dict[str, str]:
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": _commit(),
        "hardware": hardware,
        "python": platform.python_version(),
        **{package: version(package) for package in _PACKAGES},
    }


def _commit() -> str:
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        return "not a git checkout"
    try:
        head, changes = (
            subprocess.check_output(
                ["git", *words], cwd=checkout, text=True, stderr=subprocess.DEVNULL
            ).strip()
            for words in (
                ["rev-parse", "--short=12", "HEAD"],
                ["status", "--porcelain", "cllbench", "theory"],
            )
        )
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return head + (" with uncommitted changes" if changes else "")
