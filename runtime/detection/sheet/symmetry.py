"""Tells one insect that has fallen into parts from several that touch: an insect is its own mirror image."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.sheet.contrast import BLACK_OFFSET
from pstn.runtime.detection.sheet.outlines import Outline, fill, solidity
from pstn.runtime.io.images import sheet_colour

_WITHOUT_NOTCHES = 0.88
"""Two insects that touch leave notches, and so fill less of their convex hull."""
_AS_SYMMETRIC = 1.2
_MOST_IN_A_MOTH = 0.1
"""Parts with less asymmetry are whole insects, even if they lie side by side as mirror images of each other."""
_RADII = 16
_ANGLES = 72
_MIRRORED = (np.arange(_ANGLES)[:, None] - np.arange(_ANGLES)) % _ANGLES
"""For each axis, where each angle's mirror image lies."""


def is_one_insect(patch: Outline, parts: Sequence[Outline], image: Pixels) -> bool:
    """Say whether the parts of a patch are only its wings or its markings.

    Two moths are each symmetric, and seldom so together. With two wings, or the blotches on them, it is the reverse.
    """
    if solidity(patch) >= _WITHOUT_NOTCHES:
        return True
    # A patch may owe its symmetry to a shadow or a rim that the parts lie on, which their hull leaves out.
    together = max(_asymmetry(patch, image), _asymmetry(hull_of(parts), image))
    areas = [cv2.contourArea(part) + 1 for part in parts]
    apart = np.average([_asymmetry(part, image) for part in parts], weights=areas)
    return bool(apart > _MOST_IN_A_MOTH and together < _AS_SYMMETRIC * apart)


def hull_of(parts: Sequence[Outline]) -> Outline:
    """Give the corners of the convex hull around all the parts."""
    return np.asarray(cv2.convexHull(np.concatenate(parts))[:, 0], np.int32)


def _asymmetry(outline: Outline, image: Pixels) -> float:
    """Measure from 0 to 1 how much of what an outline holds differs from its mirror image, about the best axis."""
    polar = _polar(outline, image) * np.arange(0.5, _RADII, dtype=np.float32)[:, None]
    rays = polar.reshape(_ANGLES, -1)
    differences = np.abs(rays[_MIRRORED] - rays).sum((1, 2))
    return float(differences.min() / max(2 * np.abs(rays).sum(), 1e-6))


def _polar(outline: Outline, image: Pixels) -> Floats:
    """Return angles×radii×3 around the outline's centre: the difference from the sheet within it, and 0 outside."""
    (rows, columns), mask = fill(outline)
    around = image[max(0, rows.start - 3) : rows.stop + 3, max(0, columns.start - 3) : columns.stop + 3]
    sheet = sheet_colour(around).astype(np.float32) + BLACK_OFFSET
    inside = (image[rows, columns] + np.float32(BLACK_OFFSET)) / sheet - 1
    inside[mask == 0] = 0
    moments = cv2.moments(mask, binaryImage=True)
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    radius = max(1.0, float(np.hypot(*(outline - (columns.start, rows.start) - centre).T).max()))
    margin = round(radius / 4)
    padded = cv2.copyMakeBorder(inside, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
    smooth = cv2.GaussianBlur(padded, (0, 0), radius / _RADII)
    middle = tuple((centre + margin).tolist())
    flags = cv2.INTER_LINEAR + cv2.WARP_FILL_OUTLIERS
    return np.asarray(cv2.warpPolar(smooth, (_RADII, _ANGLES), middle, radius, flags), np.float32)
