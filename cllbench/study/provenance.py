"""What a result was made with."""

import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from cllbench.version import VERSION

_PACKAGES = ("torch", "numpy", "numba", "scipy", "scikit-learn")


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
