"""What a detector is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pstn.runtime.arrays import Pixels


class Box(NamedTuple):
    """Fractions of the frame, from its top left."""

    x: float
    y: float
    width: float
    height: float


WHOLE_FRAME = Box(0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Detection:
    box: Box
    score: float
    """From 0 to 1: how clearly it stands out as an insect."""


class Detector(Protocol):
    def detect(self, frame: Pixels) -> list[Detection]:
        """The insects in one RGB frame, H×W×3. An earlier frame's answer may stand for a part that has not changed."""

    def forget(self) -> None:
        """Let the next answer depend on its frame alone."""

    def least_side(self, width: int, height: int) -> int:
        """How long a frame of this size must be when it is reduced, for the same search."""

    def aimed(self, region: Box, min_size: float) -> Detector:
        """Return one with other settings, on the same engine."""
