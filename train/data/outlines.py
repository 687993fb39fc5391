"""A specimen's outline, by which it can be cut out and laid on another sheet."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.silhouette import find_silhouette
from pstn.runtime.io.images import fit_square, sheet_colour

SIDE = 112
"""Of an outline's masks, in pixels."""
HALF_COVERED = 127
"""A pixel counts as part of the specimen where a mask is above this."""
_FEWEST_PIXELS = 16
_MOST_LIMBS = 0.12
"""More dark area than this share beside the body is a dark or patterned background."""
_MOST_SHADE = 0.03
"""On a background with more dark area than this, legs cannot be told from cracks and shadows."""
_REACH = 2.1
"""How far wing tips lie from a specimen's centre, in root mean square distances of its area."""


@dataclass(frozen=True)
class Outline:
    """Soft masks of a specimen in a square photo, and where its head points."""

    body: Pixels
    """h×w, from 0 to 255: how much of each pixel is body or wing."""
    with_limbs: Pixels
    """The same, with whatever is dark and touches the body: legs, antennae and shadow."""
    angle: float | None = None
    """Radians counter-clockwise from head-up, if it is known where the head is."""

    @classmethod
    def around(cls, silhouette: Pixels, photo: Pixels, limbs_within: Pixels | None = None) -> Outline:
        """Soften a square mask of 0 and 1 over a photo's specimen, and add its limbs."""
        resized = cv2.resize(silhouette.astype(np.float32), (SIDE, SIDE))
        body = cv2.GaussianBlur(resized, (0, 0), 0.7).astype(np.float32)
        with_limbs = _add_limbs(photo, body, limbs_within)
        return cls(body=(255 * body).astype(np.uint8), with_limbs=(255 * with_limbs).astype(np.uint8))

    @classmethod
    def disc(cls) -> Outline:
        """Outline the middle of a photo, which is all that can be taken where no specimen stands out."""
        axis = np.linspace(-1, 1, SIDE)
        mask = (255 * ((1 - np.hypot(axis, axis[:, None])) / 0.2).clip(0, 1)).astype(np.uint8)
        return cls(mask, mask)

    def mirrored(self) -> Outline:
        return Outline(
            body=np.ascontiguousarray(self.body[:, ::-1]),
            with_limbs=np.ascontiguousarray(self.with_limbs[:, ::-1]),
            angle=None if self.angle is None else -self.angle,
        )

    def frame(self) -> tuple[Floats, float]:
        """Return the centre and half side of a square that holds the specimen at any angle. The photo spans ±1."""
        moments = cv2.moments(self.body)
        side = len(self.body)
        centre = np.array([moments["m10"], moments["m01"]], np.float32) / moments["m00"]
        spread = np.sqrt((moments["mu20"] + moments["mu02"]) / moments["m00"])
        return (2 * centre + 1) / side - 1, float(2 * _REACH * spread / side)

    def is_speck(self) -> bool:
        """Say whether the specimen is too small to have a shape."""
        return bool((self.body > HALF_COVERED).sum() < _FEWEST_PIXELS)

    def is_tall(self) -> bool:
        """Say whether the specimen's longest axis runs from head to tail, as it does for a moth with folded wings."""
        moments = cv2.moments(self.body)
        angle = self.angle or 0.0
        spread = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
        along = np.array([np.sin(angle), np.cos(angle)])
        across = np.array([np.cos(angle), -np.sin(angle)])
        length = along @ spread @ along
        width = across @ spread @ across
        slant = along @ spread @ across
        return bool(length - width > 0.1 * length + 4 * abs(slant))

    def points(self) -> Floats:
        """Return N×2 corners of the body's convex hull, as x and y. The photo spans ±1."""
        hull = cv2.convexHull(cv2.findNonZero((self.body > HALF_COVERED).astype(np.uint8)))
        return np.asarray((2 * hull.reshape(-1, 2) + 1) / len(self.body) - 1, np.float32)


def find_outline(photo: Pixels) -> Outline | None:
    """Outline by colour the specimen in the middle of a square H×W×3. None if nothing stands out there.

    That suits a plain sheet. `pstn.train.specimens` finds a specimen on any background.
    """
    silhouette = find_silhouette(photo)
    return None if silhouette is None else Outline.around(silhouette, photo)


def _add_limbs(photo: Pixels, body: Floats, within: Pixels | None) -> Floats:
    """Add to a body's mask, from 0 to 1, whatever is dark in the photo and touches the body."""
    small = fit_square(photo, SIDE)
    shade = small.mean(2) / max(1.0, float(sheet_colour(small).mean()))
    dark = ((0.85 - shade) / 0.25).clip(0, 1)
    if within is not None:
        is_plain = dark[within == 0].mean() < _MOST_SHADE
        if is_plain:
            dark[within == 0] = 0
        else:
            dark[:] = 0
    _, parts = cv2.connectedComponents((np.maximum(dark, body) > 0.2).astype(np.uint8))
    touches_body = np.isin(parts, parts[body > 0.5])
    joined = np.maximum(body, np.where(touches_body, dark, 0))
    return np.asarray(joined if (joined - body).mean() < _MOST_LIMBS else body, np.float32)
