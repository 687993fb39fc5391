"""Recognizes the patches that have not changed since the frame before, so that their detections can be kept.

Cutting a patch into insects is most of the sheet detector's work, and most insects rest.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from pstn.runtime.detection.base import Detection, PatchPrint
from pstn.runtime.detection.sheet.contrast import Contrast
from pstn.runtime.detection.sheet.outlines import Outline
from pstn.runtime.detection.sheet.planes import Plane, halve

_HALVINGS = 2
_CELL = 2**_HALVINGS
"""Contrast is compared in squares of this many pixels. The smallest insect covers more than one."""
_MOST_SHIFT = 2
"""Pixels by which noise moves the sides of a patch."""
_NOISE = 6
"""By how much noise changes a cell's contrast, in percent of the sheet's level."""
_LEAST_SCORE = 0.5
"""A fainter detection may be a stain that is found only now and then, so it must be found again in each frame."""


class UnchangedPatches:
    """Compares the patches of one frame with those of earlier detections."""

    def __init__(self, contrast: Contrast, earlier: Sequence[Detection]) -> None:
        self._cells = halve(contrast.smooth, _HALVINGS)
        height, width = contrast.smooth.shape
        self._shape = (height, width)
        by_patch = defaultdict(list)
        for detection in earlier:
            if detection.patch and detection.patch.shape == self._shape:
                by_patch[detection.patch].append(detection)
        self._earlier = {
            patch: detections
            for patch, detections in by_patch.items()
            if all(detection.score >= _LEAST_SCORE for detection in detections)
        }

    def print_of(self, patch: Outline) -> PatchPrint:
        bounds = _bounds_of(patch)
        return PatchPrint(shape=self._shape, bounds=bounds, contrast=self._cells_within(bounds).tobytes())

    def take_detections(self, patch: Outline) -> list[Detection]:
        """Return the earlier detections of a patch if it has not changed, and else none."""
        bounds = _bounds_of(patch)
        for earlier in self._earlier:
            if _are_near(earlier.bounds, bounds) and self._has_same_contrast(earlier):
                return [replace(detection, is_unchanged=True) for detection in self._earlier.pop(earlier)]
        return []

    def _has_same_contrast(self, earlier: PatchPrint) -> bool:
        before = np.frombuffer(earlier.contrast, np.uint8)
        now = self._cells_within(earlier.bounds).ravel()
        return 0 < len(now) == len(before) and cv2.norm(before, now, cv2.NORM_INF) <= _NOISE

    def _cells_within(self, bounds: tuple[int, int, int, int]) -> Plane:
        left, top, right, bottom = (side // _CELL for side in bounds)
        return self._cells[top : bottom + 1, left : right + 1]


def _bounds_of(patch: Outline) -> tuple[int, int, int, int]:
    left, top, width, height = cv2.boundingRect(patch)
    return left, top, left + width, top + height


def _are_near(first: Sequence[int], second: Sequence[int]) -> bool:
    if abs(first[0] - second[0]) > _MOST_SHIFT:  # This settles most pairs.
        return False
    return all(abs(one - other) <= _MOST_SHIFT for one, other in zip(first, second, strict=True))
