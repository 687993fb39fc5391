"""A picture with the boxes that are known in it, and random windows onto one.

In this package, `corners` are boxes in pixels, as an N×4 array of left, top, right and bottom.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.random import Generator

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.learned.tiles import FEWEST_PIXELS

_MIN_VISIBLE_SHARE = 0.4
_CLEAR_HOWEVER_CUT = 5 * FEWEST_PIXELS
"""An insect of which this many pixels show in both directions is clear, however much is cut off."""
_JPEG_QUALITY = 97
_MAX_OFF_CENTRE = 0.45
"""How far from a window's centre the point that it must hold may lie, as a share of its side."""


def no_boxes() -> Floats:
    return np.zeros((0, 4), np.float32)


@dataclass(frozen=True)
class Scene:
    """A picture with its insects' boxes."""

    pixels: Pixels
    """H×W×3"""
    insects: Floats = field(default_factory=no_boxes)
    """N×4 corners."""
    unsure: Floats = field(default_factory=no_boxes)
    """N×4 corners of what may or may not be an insect. The loss leaves it out."""

    def within(self, bounds: Floats) -> Scene:
        """Cut the boxes to the 4 corners of a rectangle. An insect of which too little is left becomes unsure."""
        cut = self.insects.clip(np.tile(bounds[:2], 2), np.tile(bounds[2:], 2))
        sizes = sizes_of(cut)
        shorter_side = sizes.min(axis=1)
        longer_side = sizes.max(axis=1)
        is_mostly_visible = sizes.prod(axis=1) >= _MIN_VISIBLE_SHARE * sizes_of(self.insects).prod(axis=1)
        is_large_enough = (longer_side >= FEWEST_PIXELS) & (shorter_side >= 1)
        is_clear = is_large_enough & (is_mostly_visible | (shorter_side >= _CLEAR_HOWEVER_CUT))
        is_partly_visible = ~is_clear & (shorter_side > 0)
        return Scene(self.pixels, insects=cut[is_clear], unsure=np.concatenate([self.unsure, cut[is_partly_visible]]))


@dataclass(frozen=True)
class CompressedScene:
    """A frame at the detector's scale, kept as a JPEG so that thousands fit in memory."""

    jpeg: bytes
    insects: Floats
    unsure: Floats

    @classmethod
    def of(cls, scene: Scene) -> CompressedScene:
        bgr = cv2.cvtColor(scene.pixels, cv2.COLOR_RGB2BGR)
        _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        return cls(jpeg.tobytes(), insects=scene.insects, unsure=scene.unsure)

    def decode(self) -> Scene:
        bgr = np.asarray(cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR))
        rgb = np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)
        return Scene(rgb, insects=self.insects, unsure=self.unsure)


def random_window(scene: Scene, side: int, zoom: float, random: Generator, around: Floats | None = None) -> Scene:
    """Cut side×side from a scene, mirrored, turned by quarters, and scaled by up to `zoom` either way.

    The window holds the point `around`, if one is given. Beyond the frame it is black, as a tile is.
    """
    height, width = scene.pixels.shape[:2]
    size = np.array([width, height])
    scale = zoom ** random.uniform(-1, 1)
    margin = np.minimum(_MAX_OFF_CENTRE * side / scale, size / 2)
    centre = random.uniform(0, size) if around is None else around + random.uniform(-margin, margin)
    centre = centre.clip(margin, size - margin)
    axis_swap = random.permutation(np.eye(2))
    mirroring = random.choice([-1, 1], 2)
    linear = scale * axis_swap * mirroring
    shift = side / 2 - linear @ centre
    # OpenCV counts from the centre of the first pixel, and boxes from its corner.
    pixel_shift = shift + (linear.sum(axis=1) - 1) / 2
    pixels = cv2.warpAffine(scene.pixels, np.column_stack([linear, pixel_shift]), (side, side))

    def transformed(corners: Floats) -> Floats:
        points = corners.reshape(-1, 2, 2) @ linear.T + shift
        return np.sort(points, axis=1).reshape(-1, 4).astype(np.float32)

    window = Scene(np.asarray(pixels, np.uint8), insects=transformed(scene.insects), unsure=transformed(scene.unsure))
    return window.within(square_bounds(side))


def square_bounds(side: int) -> Floats:
    """Return the 4 corners of a whole side×side picture."""
    return np.array([0, 0, side, side], np.float32)


def sizes_of(corners: Floats) -> Floats:
    """Return the width and height, …×2, of …×4 corners."""
    return corners[..., 2:] - corners[..., :2]


def as_corners(boxes: Sequence[Box], shape: tuple[int, ...]) -> Floats:
    """Convert boxes to N×4 corners in an image of that shape."""
    height, width = shape[:2]
    fractions = np.array(boxes, np.float32).reshape(-1, 4)
    fractions[:, 2:] += fractions[:, :2]
    return np.asarray(fractions * np.array([width, height, width, height]), np.float32)


def as_boxes(corners: Floats, shape: tuple[int, ...]) -> list[Box]:
    """Convert N×4 corners in an image of that shape to boxes, which end at its edges."""
    height, width = shape[:2]
    fractions = (corners / np.array([width, height, width, height])).clip(0, 1)
    return [Box(left, top, right - left, bottom - top) for left, top, right, bottom in fractions.tolist()]
