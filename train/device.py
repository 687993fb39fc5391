"""Chooses the device that PyTorch runs on."""

import logging
import os
from pathlib import Path

import torch

logger = logging.getLogger(__name__)

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_DEVICE_FILES = Path("/dev")
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"


def best_device() -> torch.device:
    """Return the GPU if torch can use one, else the CPU. Warn of an NVIDIA GPU that it cannot use."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and _has_nvidia_gpu():
        built_for = torch.version.cuda
        cause = f"needs a driver for CUDA {built_for}, and access to the GPU" if built_for else "is built without CUDA"
        logger.warning(
            "This machine has an NVIDIA GPU, but torch %s %s, so this runs on the CPU. Install the driver and torch "
            'as docs/deployment.md says, or set CUDA_VISIBLE_DEVICES="" to choose the CPU.',
            torch.__version__,
            cause,
        )
    return torch.device("cpu")


def _has_nvidia_gpu() -> bool:
    """Look for the driver's device files, and on the PCI bus, which shows a GPU that has no driver."""
    if any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return True
    try:
        return any(_is_nvidia_display(device) for device in _PCI_DEVICES.glob("*"))
    except OSError:
        return False


def _is_nvidia_display(pci_device: Path) -> bool:
    if (pci_device / "vendor").read_text().strip() != _NVIDIA_VENDOR:
        return False
    return (pci_device / "class").read_text().startswith(_DISPLAY_CLASS)
