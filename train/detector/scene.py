"""A picture with the boxes that are known in it, and random windows onto one."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.random import Generator

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.learned.tiles import FEWEST_PIXELS

_MOSTLY_VISIBLE = 0.4


def no_boxes() -> Floats:
    return np.zeros((0, 4), np.float32)


@dataclass(frozen=True)
class Scene:
    pixels: Pixels
    """H×W×3"""
    insects: Floats = field(default_factory=no_boxes)
    """N×4: left, top, right and bottom, in pixels."""
    unsure: Floats = field(default_factory=no_boxes)
    """The same, of what may or may not be an insect. The loss leaves it out."""

    def within(self, bounds: Floats) -> Scene:
        """Cut the boxes to a rectangle. An insect of which too little is left becomes unsure."""
        cut = self.insects.clip(np.tile(bounds[:2], 2), np.tile(bounds[2:], 2))
        sides, before = cut[:, 2:] - cut[:, :2], self.insects[:, 2:] - self.insects[:, :2]
        is_clear = (sides.prod(1) >= _MOSTLY_VISIBLE * before.prod(1)) | (sides.min(1) >= 5 * FEWEST_PIXELS)
        is_clear &= (sides.max(1) >= FEWEST_PIXELS) & (sides.min(1) >= 1)
        return Scene(self.pixels, cut[is_clear], np.concatenate([self.unsure, cut[~is_clear & (sides.min(1) > 0)]]))


@dataclass(frozen=True)
class StoredScene:
    """A frame at the detector's scale, compressed so that thousands fit in memory."""

    jpeg: bytes
    insects: Floats
    unsure: Floats

    @classmethod
    def of(cls, scene: Scene) -> StoredScene:
        _, jpeg = cv2.imencode(".jpg", scene.pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 97])
        return cls(jpeg.tobytes(), scene.insects, scene.unsure)

    def whole(self) -> Scene:
        pixels = cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR)
        return Scene(
            np.asarray(cv2.cvtColor(np.asarray(pixels), cv2.COLOR_BGR2RGB), np.uint8), self.insects, self.unsure
        )


def random_window(scene: Scene, side: int, zoom: float, random: Generator, around: Floats | None = None) -> Scene:
    """Cut side×side from a scene, mirrored, turned by quarters, and scaled by up to `zoom` either way.

    The window holds the point `around`, if one is given. Beyond the frame it is black, as a tile is.
    """
    size, scale = np.array(scene.pixels.shape[1::-1]), zoom ** random.uniform(-1, 1)
    half = np.minimum(0.45 * side / scale, size / 2)
    centre = random.uniform(0, size) if around is None else around + random.uniform(-half, half)
    linear = scale * random.permutation(np.eye(2)) * random.choice([-1, 1], 2)
    shift = side / 2 - linear @ centre.clip(half, size - half)
    # OpenCV counts from the centre of the first pixel, and boxes from its corner.
    pixels = cv2.warpAffine(scene.pixels, np.column_stack([linear, shift + (linear.sum(1) - 1) / 2]), (side, side))

    def moved(boxes: Floats) -> Floats:
        return np.sort(boxes.reshape(-1, 2, 2) @ linear.T + shift, 1).reshape(-1, 4).astype(np.float32)

    window = Scene(np.asarray(pixels, np.uint8), moved(scene.insects), moved(scene.unsure))
    return window.within(np.array([0, 0, side, side], np.float32))


def log_uniform(random: Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))
