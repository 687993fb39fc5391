"""Traces outlines, and measures their shape."""

from __future__ import annotations

from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats
from pstn.runtime.detection.sheet.planes import Plane, pad

Outline: TypeAlias = "NDArray[np.int32]"
"""N×2: x and y of every pixel along a border, in order."""

Window: TypeAlias = "tuple[slice, slice]"


def trace(mask: Plane, window: Window | None = None, fewest_points: float = 1) -> list[Outline]:
    """Trace the outer borders in a mask of the whole image, or of one window of it."""
    offset = (window[1].start, window[0].start) if window else (0, 0)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=offset)
    return [np.asarray(contour[:, 0], np.int32) for contour in contours if len(contour) >= fewest_points]


def fill(outline: Outline) -> tuple[Window, Plane]:
    """Give the outline's bounding window in the image, and its inside as a mask of that window."""
    left, top, width, height = cv2.boundingRect(outline)
    mask = np.zeros((height, width), np.uint8)
    cv2.drawContours(mask, [outline], 0, (1,), cv2.FILLED, offset=(-left, -top))
    return (slice(top, top + height), slice(left, left + width)), mask


def length(outline: Outline) -> float:
    """Give the diameter of the smallest circle around an outline."""
    _, radius = cv2.minEnclosingCircle(outline)
    return 2 * float(radius) + 1


def solidity(outline: Outline) -> float:
    """Give the share of its convex hull that an outline fills."""
    return cv2.contourArea(outline) / max(cv2.contourArea(cv2.convexHull(outline)), 1)


def is_compact(outline: Outline) -> bool:
    """Say whether an outline is shaped like a body, rather than like a leg, a fork or a scrap of a pattern."""
    return solidity(outline) >= 0.8 and thickness(outline) >= max(4, length(outline) / 5)


def depth(mask: Plane) -> Floats:
    """Give each pixel's distance from the outside."""
    return np.asarray(cv2.distanceTransform(pad(mask, 1), cv2.DIST_L2, 3)[1:-1, 1:-1], np.float32)


def thickness(outline: Outline) -> float:
    """Give the diameter of the largest disc that fits inside."""
    _, mask = fill(outline)
    return 2 * float(depth(mask).max()) - 1


def upper_level(outline: Outline, plane: Plane, share: float) -> float:
    """Give the level that this share of the pixels inside stay under."""
    window, mask = fill(outline)
    levels = plane[window][mask > 0]
    rank = int(share * (len(levels) - 1))
    return float(np.partition(levels, rank)[rank])
