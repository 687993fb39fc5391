"""Finds the silhouette of the specimen in a crop, and measures its length."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.io.images import fit_square

_SIDE = 80
_EDGE = 0.002
# The shares of a crop that a specimen can cover.
_SMALLEST_SHARE = 0.04
_LARGEST_SHARE = 0.8


@dataclass(frozen=True)
class Ruler:
    """Measures insects in millimetres, on a sheet of known width."""

    region: Box
    """The part of the frame in which insects are found."""
    width_mm: float
    """Of that part."""

    def measure(self, crop: Pixels, frame_width: int, box: Box, degrees: float) -> float | None:
        """Return the millimetres along the body of the insect in a box's crop. None if the region's border cuts it."""
        left = box.x - self.region.x
        top = box.y - self.region.y
        if min(left, top, self.region.width - left - box.width, self.region.height - top - box.height) < _EDGE:
            return None
        length = length_along(crop, degrees)
        if length is None:
            return None
        return round(length * self.width_mm / (self.region.width * frame_width), 1)


def find_silhouette(crop: Pixels, radius: float = 0.55) -> Pixels | None:
    """Return a square mask of 0 and 1 over the body and wings in H×W×3, or None if nothing stands out in its middle.

    GrabCut starts from a central disc, `radius` of the way to the edge, and takes the crop's border for the sheet.
    """
    axis = np.linspace(-1, 1, _SIDE)
    rings = [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD]
    mask = np.array(rings, np.uint8)[np.digitize(np.hypot(axis, axis[:, None]), [0.12, radius])]
    mask[[0, -1]] = cv2.GC_BGD
    mask[:, [0, -1]] = cv2.GC_BGD
    blurred = np.asarray(cv2.GaussianBlur(fit_square(crop, _SIDE), (0, 0), 0.7), np.uint8)
    body = middle_part(grab_cut(blurred, mask, rounds=2).astype(np.uint8))
    return body if _SMALLEST_SHARE < body.mean() < _LARGEST_SHARE else None


def grab_cut(image: Pixels, seeds: Pixels, rounds: int) -> NDArray[np.bool_]:
    """Say which pixels of H×W×3 are specimen, by their colours and H×W of OpenCV's GC_ labels."""
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2LAB)
    # Hue tells a pale wing from a shaded sheet better than lightness does.
    lab[..., 1:] = (2.0 * lab[..., 1:] - 128).clip(0, 255)
    labels = seeds.copy()
    cv2.setRNGSeed(0)
    cv2.grabCut(lab, labels, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), rounds, cv2.GC_INIT_WITH_MASK)
    return np.isin(labels, (cv2.GC_FGD, cv2.GC_PR_FGD))


def middle_part(mask: Pixels) -> Pixels:
    """Keep the connected part of a square mask that its middle pixel belongs to."""
    _, parts = cv2.connectedComponents(mask)
    return np.asarray(parts == parts[len(mask) // 2, len(mask) // 2], np.uint8)


def length_along(crop: Pixels, degrees: float) -> float | None:
    """Measure in pixels how far body and wings extend along an axis that is turned counter-clockwise from upright."""
    # An insect fills more of a detector's crop than of a photo.
    if (silhouette := find_silhouette(crop, 0.8)) is None:
        return None
    without_limbs = cv2.morphologyEx(silhouette, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
    rows, columns = np.nonzero(without_limbs)
    places = columns * math.sin(math.radians(degrees)) + rows * math.cos(math.radians(degrees))
    # The blurred rim goes to the silhouette, and adds most of a pixel at each end.
    return float((np.ptp(places) - 0.5) * max(crop.shape[:2]) / _SIDE) if len(places) else None
