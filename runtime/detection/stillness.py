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


@dataclass
class Stillness:
    _searched: Pixels | None = None
    _in_a_row: int = 0

    def is_still(self, frame: Pixels, side: int) -> bool:
        """Compare H×W×3 with the last frame that was not still, at the long side at which it would be searched."""
        factor = side / max(frame.shape)
        smooth = np.asarray(cv2.blur(halve(rescale(frame, factor) if factor < 0.75 else frame), (2, 2)), np.uint8)
        before = self._searched if self._in_a_row < _MOST_IN_A_ROW else None
        if before is not None and before.shape == smooth.shape and cv2.norm(before, smooth, cv2.NORM_INF) <= _NOISE:
            self._in_a_row += 1
            return True
        self._searched, self._in_a_row = smooth, 0
        return False
