"""Knowing a frame in which nothing has moved, so that it need not be searched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Detection, Detector
from pstn.runtime.detection.scaling import rescale, smoothed

_NOISE = 8
"""Grey levels by which a place in a still scene may change, after smoothing. The faintest insects change it by more."""
_MOST_IN_A_ROW = 9
"""Then a frame is searched all the same, so that one miss at the edge of a threshold does not last the night."""
_AFTER_A_CHANGE, _AFTER_A_FLICKER = 2, 5
"""Searches of one picture that must find as many boxes before those are reused: at first, and once a count differed.

The tracker wants five of an insect that it doubts.
"""
_RESTLESS, _THEN_EVERY = 2, 5
"""After this many changes in a row, only every fifth frame gives a picture, since each is written to the disk."""


@dataclass(frozen=True, eq=False)
class Stillness:
    """What a night's searches leave to its next frame. The store keeps it, so a stopped run goes on alike."""

    found: Sequence[Detection] | None = None
    """By the last search."""
    searches_wanted: int = 0
    in_a_row: int = 0
    """Frames since that search."""
    changes: int = 0
    """Frames in a row that were not known to be like the one before."""
    picture: Pixels | None = None
    """A smoothed copy of the frame with which later ones are compared."""

    def after(self, frame: Pixels, detector: Detector) -> Stillness:
        """Take the next frame, H×W×3, and search it unless it is still."""
        changes, before = self.changes + 1, self.picture
        gives_picture = changes <= _RESTLESS or changes % _THEN_EVERY == 0
        smooth = _smoothed(frame, detector) if gives_picture or before is not None else None
        if (
            before is None
            or smooth is None
            or before.shape != smooth.shape
            or cv2.norm(before, smooth, cv2.NORM_INF) > _NOISE
        ):
            return Stillness(detector.detect(frame), _AFTER_A_CHANGE - 1, 0, changes, smooth if gives_picture else None)
        if not self.searches_wanted and self.in_a_row < _MOST_IN_A_ROW:
            return replace(self, in_a_row=self.in_a_row + 1)
        found = detector.detect(frame)
        wanted = self.searches_wanted if len(found) == len(self.found or ()) else _AFTER_A_FLICKER
        return Stillness(found, max(0, wanted - 1), picture=before)


def _smoothed(frame: Pixels, detector: Detector) -> Pixels:
    """Return it at half the size at which it is searched."""
    factor = detector.least_side(frame.shape[1], frame.shape[0]) / max(frame.shape)
    return smoothed(rescale(frame, factor) if factor < 0.75 else frame)
