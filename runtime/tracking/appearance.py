"""What an insect looks like, cheaply: enough to know it again, and to see that its picture has changed."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.crops import cut_crop
from pstn.runtime.io.images import sheet_colour

_SIDE = 24
_SAME_PICTURE = 0.9


@dataclass(frozen=True)
class Look:
    size: float
    """The root of its area, as a fraction of the frame's width. Unlike its box, this is the same at any angle."""
    colour: tuple[float, float, float]
    """As fractions of the sheet's colour beside it, and so the same under any lamp."""
    picture: bytes
    """A small grey copy."""


def look_at(frame: Pixels, box: Box) -> Look:
    height, width = frame.shape[:2]
    length = max(box.width * width, box.height * height)
    step = max(1, int(length / (3 * _SIDE)))
    crop = cut_crop(frame[::step, ::step], box)
    small = np.asarray(cv2.resize(crop, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA), np.uint8)
    relative = (small + np.float32(1)) / (sheet_colour(small) + np.float32(1))
    contrast = np.abs(relative - 1).max(2)
    insect = contrast >= contrast.max() / 3
    red, green, blue = relative[insect].mean(0).tolist()
    picture = cv2.GaussianBlur(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), (0, 0), 0.8).tobytes()
    return Look(float(np.sqrt(insect.mean())) * len(crop) * step / width, (red, green, blue), picture)


def has_changed(before: bytes, now: bytes) -> bool:
    """By correlation, which a flickering lamp leaves alone."""
    first, second = (np.frombuffer(picture, np.uint8).astype(np.float64) for picture in (before, now))
    first, second = first - first.mean(), second - second.mean()
    return bool(first @ second < _SAME_PICTURE * np.linalg.norm(first) * np.linalg.norm(second))
