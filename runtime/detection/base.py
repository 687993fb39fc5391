"""Defines boxes, detections, and what every detector offers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pstn.runtime.arrays import Pixels


class Box(NamedTuple):
    """A rectangle in fractions of the frame, from its top left."""

    x: float
    y: float
    width: float
    height: float


WHOLE_FRAME = Box(0.0, 0.0, 1.0, 1.0)


class PatchPrint(NamedTuple):
    """A fingerprint of the patch that the sheet detector found an insect in, at the detector's own scale."""

    shape: tuple[int, int]
    """The height and width of the image that was searched."""
    bounds: tuple[int, int, int, int]
    """Left, top, right and bottom."""
    contrast: bytes
    """A coarse copy of its contrast with the sheet."""


@dataclass(frozen=True)
class Detection:
    box: Box
    score: float
    """From 0 to 1: how clearly it stands out as an insect."""
    patch: PatchPrint | None = None
    is_unchanged: bool = False
    """True if it is kept from the frame before, since nothing has changed there."""


class Detector(Protocol):
    def detect(self, frame: Pixels, earlier: Sequence[Detection] = ()) -> list[Detection]:
        """Find the insects in one RGB frame, H×W×3.

        `earlier` are this detector's detections in the frame before. It may keep those where nothing has changed.
        """

    def forget(self) -> None:
        """Let the next answer depend on its frame alone."""

    def least_side(self, width: int, height: int) -> int:
        """Give the long side to which a frame of this size may be reduced without changing the search."""

    def aimed(self, region: Box, min_size: float) -> Detector:
        """Return a detector with other settings, on the same engine."""
