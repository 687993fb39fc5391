"""Defines the frame, which every source yields."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, NamedTuple

from pstn.runtime.arrays import Pixels
from pstn.runtime.io.images import Original
from pstn.runtime.sources.node_clock import ClockReading
from pstn.runtime.sources.timestamps import night_of


class FileKey(NamedTuple):
    """Identifies a file wherever it lies, and whatever it is called."""

    content: str
    """A digest of its bytes, or of a video's first frame."""
    copy: int = 0
    """Tells apart files with equal content, such as a frozen camera writes."""


@dataclass(frozen=True)
class Frame:
    source: str
    """A path, or a camera's name without its password."""
    index: int = 0
    """Its position in a video or a camera's run."""
    pixels: Pixels | None = None
    """H×W×3, RGB, and reduced if it has an `original`. None if there is an error."""
    error: str | None = None
    time: datetime | None = None
    """In the trap's zone."""
    time_source: str | None = None
    kind: Literal["image", "video", "camera"] = "image"
    frame_rate: float | None = None
    key: FileKey | None = None
    """None from a camera, or if there is no file."""
    faults: tuple[str, ...] = ()
    """The health flags that only the source can know: `damaged`, `resized` and `clock`."""
    jpeg: bytes | None = None
    """The frame as a camera sent it, where that was a JPEG."""
    trap: str | None = None
    """None for a path that leads to no file."""
    near: datetime | None = None
    """For an unreadable file without a time: that of the file beside it."""
    original: Original | None = None
    clock: ClockReading | None = None
    """The node's clock, if the time is by that."""

    @property
    def night(self) -> date | None:
        time = self.time or self.near
        return night_of(time) if time else None

    @property
    def trap_night(self) -> tuple[object, ...]:
        """The trap and the night. Frames that share them are searched and tracked as one series."""
        return self.trap, self.night


def at_most(frames: Iterable[Frame], limit: int | None) -> Iterator[Frame]:
    """Yield up to `limit` frames. Errors do not count, or a continued run might never get past them."""
    count = 0
    for frame in frames:
        yield frame
        if frame.error is None:
            count += 1
        if count == limit:
            return
        del frame  # Else two frames are in memory while the next is decoded.
