"""Brings the searched part of a frame to a detector's scale."""

from __future__ import annotations

import math

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.sheet.planes import halve, resize


def pixel_bounds(region: Box, frame: Pixels) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of a region in H×W×3."""
    height, width = frame.shape[:2]
    right = round((region.x + region.width) * width)
    bottom = round((region.y + region.height) * height)
    return max(0, round(region.x * width)), max(0, round(region.y * height)), min(width, right), min(height, bottom)


def rescale(image: Pixels, scale: float) -> Pixels:
    shape = (max(1, round(image.shape[0] * scale)), max(1, round(image.shape[1] * scale)))
    # Halving is several times faster than INTER_AREA by any other factor.
    image = halve(image, math.floor(math.log2(4 / 3 / scale)))
    return image if image.shape[:2] == shape else resize(image, shape)


def smoothed(image: Pixels) -> Pixels:
    """Halve and blur H×W×3, so that noise does not count as a change."""
    return np.asarray(cv2.blur(halve(image), (2, 2)), np.uint8)
