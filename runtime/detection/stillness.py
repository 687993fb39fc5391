"""Knowing a frame in which nothing has moved, so that it need not be searched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Detection, Detector
from pstn.runtime.detection.scaling import rescale
from pstn.runtime.detection.sheet.planes import halve

_NOISE = 8
"""Grey levels by which a place in a still scene may change, after smoothing. The faintest insects change it by more."""
_MOST_IN_A_ROW = 9
"""Then a frame is searched all the same, so that one miss at the edge of a threshold does not last the night."""
_AFTER_A_CHANGE, _WHEN_RESTLESS = 2, 5
"""Searches in a row that must agree before their boxes are kept. The tracker wants five of an insect that it doubts."""


@dataclass(frozen=True, eq=False)
class Stillness:
    """What a night's searches leave to its next frame. The store keeps it, so a stopped run goes on alike."""

    found: Sequence[Detection] | None = None
    """By the last search."""
    searches_wanted: int = _AFTER_A_CHANGE
    in_a_row: int = 0
    """Frames since that search."""
    picture: Pixels | None = None
    """A smoothed copy of the frame whose boxes are kept. A restless scene seldom has one, which spares the disk."""

    def after(self, frame: Pixels, detector: Detector) -> Stillness:
        """Take the next frame, H×W×3, and search it unless it is still."""
        if self.picture is not None:
            smooth = _smoothed(frame, detector)
            if smooth.shape != self.picture.shape or cv2.norm(smooth, self.picture, cv2.NORM_INF) > _NOISE:
                wanted = _AFTER_A_CHANGE if self.in_a_row else _WHEN_RESTLESS
                return Stillness(detector.detect(frame), wanted - 1)
            if self.in_a_row < _MOST_IN_A_ROW:
                return replace(self, in_a_row=self.in_a_row + 1)
        found = detector.detect(frame)
        agrees = self.found is None or len(found) == len(self.found)
        if (wanted := self.searches_wanted if agrees else _WHEN_RESTLESS) > 1:
            return Stillness(found, wanted - 1)
        return Stillness(found, 0, picture=_smoothed(frame, detector) if self.picture is None else self.picture)


def _smoothed(frame: Pixels, detector: Detector) -> Pixels:
    """Return it at half the size at which it is searched."""
    factor = detector.least_side(frame.shape[1], frame.shape[0]) / max(frame.shape)
    return np.asarray(cv2.blur(halve(rescale(frame, factor) if factor < 0.75 else frame), (2, 2)), np.uint8)
