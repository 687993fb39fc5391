"""A classical detector: an insect is what differs from the sheet around it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import WHOLE_FRAME, Box, Detection
from pstn.runtime.detection.scaling import pixel_bounds, rescale
from pstn.runtime.detection.sheet.bodies import find_bodies, find_patches
from pstn.runtime.detection.sheet.clutter import clearness, is_clip, is_hardware, is_scale_bar, is_sliver, is_soft
from pstn.runtime.detection.sheet.contrast import measure_contrast
from pstn.runtime.detection.sheet.outlines import Outline
from pstn.runtime.detection.sheet.symmetry import hull_of, is_one_insect
from pstn.runtime.settings import MIN_SIZE

# Every frame is brought to one scale, so that the stages can state their sizes in pixels.
_WORKING_SIDE = 960
_LARGEST_WORKING_SIDE = 3840
_PIXELS_PER_INSECT = 6
_SMALLEST_VIEW = 16


@dataclass(frozen=True)
class SheetDetector:
    """Finds insects, moving or not, on an evenly coloured sheet."""

    region: Box = WHOLE_FRAME
    """The part of the frame to search. Its border cuts insects as the frame's edge does."""

    min_size: float = MIN_SIZE
    """The shortest insect to report, as a fraction of the frame's width."""

    def detect(self, frame: Pixels) -> list[Detection]:
        """The insects in one RGB frame, H×W×3, from left to right."""
        height, width = frame.shape[:2]
        left, top, right, bottom = pixel_bounds(self.region, frame)
        shortest = max(self.min_size * width, 1)
        side = _working_side(max(height, width), shortest)
        scale = side / max(height, width, 1)
        if min(right - left, bottom - top) * min(scale, 1) < _SMALLEST_VIEW:
            return []
        image = rescale(frame[top:bottom, left:right], scale)
        across, down = (right - left) / image.shape[1], (bottom - top) / image.shape[0]
        detections = []
        for outline, score in _find_insects(image, side, max(shortest * scale, _PIXELS_PER_INSECT / 2)):
            x, y, columns, rows = cv2.boundingRect(outline)
            x0, y0 = (left + x * across) / width, (top + y * down) / height
            box = Box(x0, y0, min(columns * across / width, 1 - x0), min(rows * down / height, 1 - y0))
            detections.append(Detection(box, score))
        return sorted(detections, key=lambda detection: detection.box)

    def forget(self) -> None:
        """It keeps nothing between frames."""

    def least_side(self, width: int, height: int) -> int:
        return _working_side(max(height, width), max(self.min_size * width, 1))

    def aimed(self, region: Box, min_size: float) -> SheetDetector:
        return SheetDetector(region, min_size)


def _working_side(long_side: int, shortest: float) -> int:
    """Doubled while the shortest insect would be too few pixels, and the frame has more to give."""
    side = _WORKING_SIDE
    while 2 * side <= min(long_side, _LARGEST_WORKING_SIDE) and shortest * side / long_side < _PIXELS_PER_INSECT:
        side *= 2
    return side


def _find_insects(image: Pixels, side: int, shortest: float) -> Iterator[tuple[Outline, float]]:
    contrast = measure_contrast(np.ascontiguousarray(image), side)
    for patch in find_patches(contrast, shortest):
        if is_soft(patch, contrast) or is_scale_bar(patch, contrast) or is_clip(patch, contrast):
            continue
        bodies, scores = [], []
        for body in find_bodies(patch, image, contrast, shortest):
            score = clearness(body, contrast)
            if score > 0 and not is_sliver(body, image.shape) and not is_hardware(body, contrast):
                bodies.append(body)
                scores.append(score)
        if len(bodies) > 1 and is_one_insect(patch, bodies, image):
            yield hull_of(bodies), max(scores)
        else:
            yield from zip(bodies, scores, strict=True)
