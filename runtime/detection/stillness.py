"""Knowing a frame in which nothing has moved, so that it need not be searched."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.scaling import rescale
from pstn.runtime.detection.sheet.planes import halve

_NOISE = 8
"""Grey levels by which a place in a still scene may change, after smoothing. The faintest insects change it by more."""
_MOST_IN_A_ROW = 9
"""Then a frame is searched all the same, so that one miss at the edge of a threshold does not last the night."""
_AFTER_A_CHANGE, _AFTER_A_FLICKER = 2, 5
"""Searches in a row that must agree before their boxes are kept. The tracker wants five of an insect that it doubts."""


@dataclass
class Stillness:
    _searched: Pixels | None = None
    _in_a_row: int = 0
    _boxes: int | None = None
    _searches_wanted: int = 0

    def is_still(self, frame: Pixels, side: int) -> bool:
        """Compare H×W×3 with the last frame that was not still, at the long side at which it would be searched."""
        factor = side / max(frame.shape)
        smooth = np.asarray(cv2.blur(halve(rescale(frame, factor) if factor < 0.75 else frame), (2, 2)), np.uint8)
        before = self._searched
        if before is None or before.shape != smooth.shape or cv2.norm(before, smooth, cv2.NORM_INF) > _NOISE:
            self._boxes, self._searches_wanted = None, _AFTER_A_CHANGE
        elif not self._searches_wanted and self._in_a_row < _MOST_IN_A_ROW:
            self._in_a_row += 1
            return True
        self._searched, self._in_a_row = smooth, 0
        return False

    def note_search(self, boxes: int) -> None:
        """Take the number of boxes in a frame that was not still."""
        if self._boxes not in (None, boxes):
            self._searches_wanted = _AFTER_A_FLICKER
        self._boxes, self._searches_wanted = boxes, max(0, self._searches_wanted - 1)
