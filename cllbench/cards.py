"""Why a machine's NVIDIA card cannot be used, and what to install."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import torch

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_BUILDS = "see pytorch.org/get-started"


def unusable_card() -> str | None:
    """For when torch finds no CUDA device. None if there is no card, or the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    driver = _driver_version()
    if not driver and not _has_card():
        return None
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} is a CPU build. Install a CUDA build; {_BUILDS}"
    if not driver:
        return "no NVIDIA driver answers. Install one, and check it with nvidia-smi"
    return (
        f"CUDA {torch.version.cuda}, which this PyTorch needs, does not start on driver {driver}. Install a "
        f"newer driver, or a build for an older CUDA; {_BUILDS}"
    )


def unsupported_card(index: int) -> str | None:
    """Torch counts a card as available even if it was built with no code for it."""
    built = [
        (kind, int(n)) for kind, n in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    if not built:
        return None
    major, minor = torch.cuda.get_device_capability(index)
    # Machine code runs on later cards of its own generation, and PTX on any later card.
    if any(n <= 10 * major + minor and (kind == "compute" or n // 10 == major) for kind, n in built):
        return None
    return (
        f"PyTorch {torch.__version__} has no code for the {torch.cuda.get_device_name(index)} (compute "
        f"capability {major}.{minor}). Install a build that has; {_BUILDS}"
    )


def _driver_version() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.check_output(query, text=True, stderr=subprocess.DEVNULL, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.partition("\n")[0]


def _has_card() -> bool:
    return any(
        vendor.read_text().strip() == _NVIDIA
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )
