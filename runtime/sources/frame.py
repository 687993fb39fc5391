"""What every source yields."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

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
