"""Defines the interface that a device, a stream, a Pi's module and a GStreamer pipeline all have."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from pstn.runtime.arrays import Pixels

# The markers that begin a JPEG, begin its compressed data, and end it.
JPEG_START = b"\xff\xd8"
JPEG_START_OF_SCAN = b"\xff\xda"
JPEG_END = b"\xff\xd9"


@dataclass(frozen=True)
class Picture:
    """A decoded camera frame that has no time yet."""

    pixels: Pixels
    """H×W×3, RGB."""
    damaged: bool = False
    jpeg: bytes | None = None
    """The bytes that the camera sent, if they were a JPEG."""

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height."""
        height, width = self.pixels.shape[:2]
        return width, height


Decode = Callable[[], Picture | None]
"""A function that decodes a frame that has arrived. Any thread may call it.

The result is None while a stream waits for its keyframe. A frame that is damaged beyond decoding raises
UnreadableInputError.
"""


class Capture(Protocol):
    """An open camera. One thread makes all three calls."""

    def grab(self) -> bool:
        """Wait for the next frame. Return False if the camera has stopped sending."""

    def retrieve(self) -> Decode:
        """Keep the frame that was grabbed last, and leave as much as possible of its decoding for later."""

    def release(self) -> None: ...
