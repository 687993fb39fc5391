"""Mixed precision, where the hardware has it."""

from __future__ import annotations

from typing import Literal

import torch

Precision = Literal["bf16-mixed", "16-mixed", "32-true"]


def training_precision(device: torch.device) -> Precision:
    """Choose the fastest precision that the device has, by Lightning's name for it."""
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    # Emulated bf16 is several times slower than FP32, so ask for the instructions themselves.
    return "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"  # noqa: SLF001


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return the autocast context for the device's training precision."""
    precision = training_precision(device)
    dtype = torch.float16 if precision == "16-mixed" else torch.bfloat16
    return torch.autocast(device.type, dtype, enabled=precision != "32-true")
