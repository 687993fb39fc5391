"""What a device, a stream and a GStreamer pipeline have in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from pstn.runtime.arrays import Pixels


@dataclass(frozen=True)
class Picture:
    pixels: Pixels
    """H×W×3, RGB."""
    damaged: bool = False
    jpeg: bytes | None = None


Decode = Callable[[], Picture | None]
"""Decodes a frame that has arrived, on any thread. Gives None while a stream waits for its keyframe, and raises
UnreadableInputError if the frame is damaged beyond decoding."""


class Capture(Protocol):
    """An open camera. One thread makes all three calls."""

    def grab(self) -> bool:
        """Wait for the next frame. False if the camera has stopped sending."""

    def retrieve(self) -> Decode:
        """Keep the frame that was grabbed last, and leave as much as possible of its decoding for later."""

    def release(self) -> None: ...
