"""Finds insects without learning: an insect is what differs from the sheet around it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import WHOLE_FRAME, Box, Detection
from pstn.runtime.detection.scaling import pixel_bounds, rescale
from pstn.runtime.detection.sheet.bodies import find_bodies, find_patches
from pstn.runtime.detection.sheet.clutter import clearness, is_clip, is_hardware, is_scale_bar, is_sliver, is_soft
from pstn.runtime.detection.sheet.contrast import Contrast, measure_contrast
from pstn.runtime.detection.sheet.outlines import Outline
from pstn.runtime.detection.sheet.symmetry import hull_of, is_one_insect
from pstn.runtime.detection.sheet.unchanged import UnchangedPatches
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

    def detect(self, frame: Pixels, earlier: Sequence[Detection] = ()) -> list[Detection]:
        """Find the insects in one RGB frame, H×W×3, from left to right. Keep the `earlier` that have not changed."""
        height, width = frame.shape[:2]
        left, top, right, bottom = pixel_bounds(self.region, frame)
        shortest = max(self.min_size * width, 1)
        side = _working_side(max(height, width), shortest)
        scale = side / max(height, width, 1)
        if min(right - left, bottom - top) * min(scale, 1) < _SMALLEST_VIEW:
            return []
        image = np.ascontiguousarray(rescale(frame[top:bottom, left:right], scale))
        shortest_in_image = max(shortest * scale, _PIXELS_PER_INSECT / 2)
        pixel_width = (right - left) / image.shape[1]
        pixel_height = (bottom - top) / image.shape[0]

        def box_of(outline: Outline) -> Box:
            column, row, columns, rows = cv2.boundingRect(outline)
            x = (left + column * pixel_width) / width
            y = (top + row * pixel_height) / height
            return Box(x, y, min(columns * pixel_width / width, 1 - x), min(rows * pixel_height / height, 1 - y))

        contrast = measure_contrast(image, side)
        unchanged = UnchangedPatches(contrast, earlier)
        detections = []
        for patch in find_patches(contrast, shortest_in_image):
            kept = unchanged.take_detections(patch)
            if kept:
                detections += kept
                continue
            for outline, score in _insects_in(patch, image, contrast, shortest_in_image):
                detections.append(Detection(box=box_of(outline), score=score, patch=unchanged.print_of(patch)))
        return sorted(detections, key=lambda detection: detection.box)

    def forget(self) -> None:
        """Do nothing, since this detector keeps nothing between frames."""

    def least_side(self, width: int, height: int) -> int:
        return _working_side(max(height, width), max(self.min_size * width, 1))

    def aimed(self, region: Box, min_size: float) -> SheetDetector:
        return SheetDetector(region, min_size)


def _working_side(long_side: int, shortest: float) -> int:
    """Choose the long side at which to search. It doubles while the shortest insect would have too few pixels."""
    side = _WORKING_SIDE
    while 2 * side <= min(long_side, _LARGEST_WORKING_SIDE) and shortest * side / long_side < _PIXELS_PER_INSECT:
        side *= 2
    return side


def _insects_in(patch: Outline, image: Pixels, contrast: Contrast, shortest: float) -> Iterator[tuple[Outline, float]]:
    """Yield the outline and the score of each insect in one patch."""
    if is_soft(patch, contrast) or is_scale_bar(patch, contrast) or is_clip(patch, contrast):
        return
    bodies = []
    scores = []
    for body in find_bodies(patch, image, contrast, shortest):
        score = clearness(body, contrast)
        if score > 0 and not is_sliver(body, image.shape) and not is_hardware(body, contrast):
            bodies.append(body)
            scores.append(score)
    if len(bodies) > 1 and is_one_insect(patch, bodies, image):
        yield hull_of(bodies), max(scores)
    else:
        yield from zip(bodies, scores, strict=True)
