"""Recognizes a frame in which nothing has moved, so that it need not be searched."""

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
"""So many frames in a row may keep earlier detections. The next is searched afresh, so that one miss does not last."""
_SEARCHES_AFTER_A_CHANGE = 2
"""So many searches of one picture must find as many boxes before those are reused."""
_SEARCHES_AFTER_A_FLICKER = 5
"""The same, once a count has differed. The tracker wants five sightings of an insect that it doubts."""
_RESTLESS_CHANGES = 2
_PICTURE_EVERY = 5
"""After `_RESTLESS_CHANGES` in a row, only every fifth frame gives a picture, since each is written to the disk."""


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
        changes = self.changes + 1
        gives_picture = changes <= _RESTLESS_CHANGES or changes % _PICTURE_EVERY == 0
        smooth = None
        if gives_picture or self.picture is not None:
            smooth = _smoothed(frame, detector)
        if not _are_alike(self.picture, smooth):
            is_afresh = changes % (_MOST_IN_A_ROW + 1) == 0
            return Stillness(
                found=detector.detect(frame, () if is_afresh else self.found or ()),
                searches_wanted=_SEARCHES_AFTER_A_CHANGE - 1,
                changes=changes,
                picture=smooth if gives_picture else None,
            )
        if not self.searches_wanted and self.in_a_row < _MOST_IN_A_ROW:
            return replace(self, in_a_row=self.in_a_row + 1)
        found = detector.detect(frame)
        wanted = self.searches_wanted if len(found) == len(self.found or ()) else _SEARCHES_AFTER_A_FLICKER
        return Stillness(found=found, searches_wanted=max(0, wanted - 1), picture=self.picture)


def _are_alike(before: Pixels | None, now: Pixels | None) -> bool:
    if before is None or now is None or before.shape != now.shape:
        return False
    return cv2.norm(before, now, cv2.NORM_INF) <= _NOISE


def _smoothed(frame: Pixels, detector: Detector) -> Pixels:
    """Return a smoothed copy of a frame, at half the size at which it is searched."""
    factor = detector.least_side(frame.shape[1], frame.shape[0]) / max(frame.shape)
    return smoothed(rescale(frame, factor) if factor < 0.75 else frame)
