"""What every source yields."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pstn.runtime.arrays import Pixels


@dataclass(frozen=True)
class Frame:
    source: str
    """A path, or a camera's name without its password."""
    index: int = 0
    """Its position in a video or a camera's run."""
    pixels: Pixels | None = None
    """H×W×3, RGB. None if there is an error."""
    error: str | None = None
    time: datetime | None = None
    """In the trap's zone."""
    time_source: str | None = None
    kind: Literal["image", "video", "camera"] = "image"
    frame_rate: float | None = None
    key: str | None = None
    """Names its file in a way that survives moving the folder. None from a camera, or where no file opened."""
    faults: tuple[str, ...] = ()
    """What the source knows to be wrong with the pixels: `health.DAMAGED`, `health.RESIZED`."""
    jpeg: bytes | None = None
    """The frame as a camera sent it, where that was a JPEG."""
