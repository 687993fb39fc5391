"""Finding the specimen in a photo, so that it can be cut out and laid on another sheet."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.silhouette import find_silhouette, middle_part
from pstn.runtime.io.images import fit_square, sheet_colour

_SIDE = 112
_MOST_LIMBS = 0.12
"""More dark area than this share beside the body is a dark or patterned background."""
_REACH = 2.1
"""How far wing tips lie from a specimen's centre, in root mean square distances of its area."""


@dataclass(frozen=True)
class Outline:
    body: Pixels
    """h×w, from 0 to 255: how much of each pixel is body or wing."""
    with_limbs: Pixels
    """The same, with whatever is dark and touches the body: legs, antennae and shadow."""

    @classmethod
    def disc(cls) -> Outline:
        """The middle of a photo, which is all that can be taken where no specimen stands out."""
        axis = np.linspace(-1, 1, _SIDE)
        mask = (255 * ((1 - np.hypot(axis, axis[:, None])) / 0.2).clip(0, 1)).astype(np.uint8)
        return cls(mask, mask)

    def mirrored(self) -> Outline:
        return Outline(np.ascontiguousarray(self.body[:, ::-1]), np.ascontiguousarray(self.with_limbs[:, ::-1]))

    def frame(self) -> tuple[Floats, float]:
        """Return the centre and half side of a square that holds the specimen at any angle. The photo spans ±1."""
        moments, side = cv2.moments(self.body), len(self.body)
        centre = np.array([moments["m10"], moments["m01"]], np.float32) / moments["m00"]
        spread = np.sqrt((moments["mu20"] + moments["mu02"]) / moments["m00"])
        return (2 * centre + 1) / side - 1, float(2 * _REACH * spread / side)

    def is_tall(self) -> bool:
        """Whether its longest axis is upright, as it is for a head-up moth with folded wings."""
        moments = cv2.moments(self.body)
        return bool(moments["mu02"] - moments["mu20"] > 0.1 * moments["mu02"] + 4 * abs(moments["mu11"]))

    def points(self) -> Floats:
        """Return N×2 corners of the body's convex hull, as x and y. The photo spans ±1."""
        hull = cv2.convexHull(cv2.findNonZero((self.body > 127).astype(np.uint8)))
        return np.asarray((2 * hull.reshape(-1, 2) + 1) / len(self.body) - 1, np.float32)


def find_outline(photo: Pixels) -> Outline | None:
    """Outline the specimen in the middle of a square H×W×3, or return None if nothing stands out there."""
    if (silhouette := find_silhouette(photo)) is None:
        return None
    body = cv2.GaussianBlur(cv2.resize(silhouette.astype(np.float32), (_SIDE, _SIDE)), (0, 0), 0.7).astype(np.float32)
    return Outline((255 * body).astype(np.uint8), (255 * _add_limbs(photo, body)).astype(np.uint8))


def _add_limbs(photo: Pixels, body: Floats) -> Floats:
    small = fit_square(photo, _SIDE)
    shade = small.mean(2) / max(1.0, float(sheet_colour(small).mean()))
    dark = ((0.85 - shade) / 0.25).clip(0, 1)
    joined = np.maximum(body, dark * middle_part((np.maximum(dark, body) > 0.2).astype(np.uint8)))
    return np.asarray(joined if (joined - body).mean() < _MOST_LIMBS else body, np.float32)
