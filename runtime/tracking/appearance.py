"""Describes an insect cheaply: well enough to know it again, and to see that its picture has changed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.crops import crop_box, cut_crop
from pstn.runtime.io.images import sheet_colour
from pstn.runtime.tracking.boxes import BoxIndex

_PICTURE_SIDE = 24
_CROP_SIDE = 48
_CELL_CENTRES = (np.arange(_CROP_SIDE, dtype=np.float32) + 0.5) / _CROP_SIDE
_BOX_SLACK = 1.05
_LEAST_CORRELATION = 0.9
_SAME_CONTRAST = 2.0
_SAME_LEVEL = 0.06

# Each of these differences makes an unlikeness of 1: in the logarithm of the size, in shade, and in hue.
# At real traps the lamp changes an insect's shade from frame to frame, and its hue far less.
_SIZE_STEP = 0.3
_SHADE_STEP = 0.15
_HUE_STEP = 0.07

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Appearance:
    size: float
    """The root of its area, as a fraction of the frame's width. Unlike its box, this is the same at any angle."""
    colour: Colour
    """As fractions of the sheet's colour beside it, and so the same under any lamp."""
    picture: bytes = b""
    """A small grey copy of its crop."""
    sharpness: float = 1.0
    """The share of its contrast that lies in fine detail. It compares views of one insect, and no others."""


def appearances_in(
    frame: Pixels, boxes: Sequence[Box], known: Mapping[Box, Appearance] | None = None
) -> list[Appearance]:
    """Describe the insect in each box of a frame, H×W×3, without what its neighbours put into the box.

    Those that are `known` are not measured again.
    """
    index = BoxIndex(enumerate(boxes))
    appearances = []
    for number, box in enumerate(boxes):
        if known and box in known:
            appearances.append(known[box])
        else:
            neighbours = [boxes[other] for other in index.touching(box) if other != number]
            appearances.append(_appearance(frame, box, neighbours))
    return appearances


def unlikeness(size: float, colour: Colour, seen: Appearance) -> float:
    """Measure how far an appearance is from an earlier size and colour. Views of one insect are mostly under 1."""
    if not (size and seen.size):  # Format 1 allows an empty box.
        return math.inf
    growth = math.log(seen.size / size)
    red = colour[0] - seen.colour[0]
    green = colour[1] - seen.colour[1]
    blue = colour[2] - seen.colour[2]
    shade = (red + green + blue) / 3
    if math.isnan(shade):  # Format 1 has no colours.
        return abs(growth / _SIZE_STEP)
    hue = math.hypot(red - shade, green - shade, blue - shade)
    return math.hypot(growth / _SIZE_STEP, shade / _SHADE_STEP, hue / _HUE_STEP)


def picture_of(frame: Pixels, box: Box) -> bytes:
    """Give a small grey copy of a box's crop."""
    return _picture(_grey(_small_crop(frame, box)))


def _appearance(frame: Pixels, box: Box, neighbours: list[Box]) -> Appearance:
    height, width = frame.shape[:2]
    square = crop_box(box, height / width)
    small = _small_crop(frame, box)
    relative = (small + np.float32(1)) / (sheet_colour(small) + np.float32(1))
    departures = np.abs(relative - 1)
    contrast = np.maximum(np.maximum(departures[..., 0], departures[..., 1]), departures[..., 2])
    is_own = _own_pixels(square, box, neighbours)
    if is_own.any():
        contrast[~is_own] = 0
    is_insect = contrast >= contrast.max() / 3
    red, green, blue, _ = cv2.mean(relative, is_insect.view(np.uint8))
    grey = _grey(small)
    return Appearance(
        size=math.sqrt(np.count_nonzero(is_insect) / is_insect.size) * square.width,
        colour=(red, green, blue),
        picture=_picture(grey),
        sharpness=_sharpness(grey),
    )


def _own_pixels(square: Box, box: Box, neighbours: list[Box]) -> NDArray[np.bool_]:
    """Mark the pixels of a small crop that lie in its box, and are nearer to its centre than to a neighbour's."""
    x = square.x + square.width * _CELL_CENTRES
    y = (square.y + square.height * _CELL_CENTRES)[:, None]

    def from_centre(of: Box) -> tuple[Floats, Floats]:
        """Give each pixel's distance across and down, where the box's sides are at 1."""
        return np.abs(2 * (x - of.x) / of.width - 1), np.abs(2 * (y - of.y) / of.height - 1)

    across, down = from_centre(box)
    is_own: NDArray[np.bool_] = np.maximum(across, down) <= _BOX_SLACK
    for other in neighbours:
        is_own &= np.hypot(across, down) <= np.hypot(*from_centre(other))
    return is_own


def _small_crop(frame: Pixels, box: Box) -> Pixels:
    height, width = frame.shape[:2]
    step = max(1, int(max(box.width * width, box.height * height) / (3 * _PICTURE_SIDE)))
    crop = cut_crop(frame[::step, ::step], box)
    return np.asarray(cv2.resize(crop, (_CROP_SIDE, _CROP_SIDE), interpolation=cv2.INTER_AREA), np.uint8)


def _grey(small: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), np.uint8)


def _picture(grey: Pixels) -> bytes:
    smaller = cv2.resize(grey, (_PICTURE_SIDE, _PICTURE_SIDE), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(smaller, (0, 0), 0.8).tobytes()


def _sharpness(grey: Pixels) -> float:
    levels = grey.astype(np.float32)
    detail = levels - cv2.GaussianBlur(levels, (0, 0), 1.2)
    return max(1e-3, _spread(detail) / (_spread(levels) + 1e-6))


def _spread(plane: NDArray[np.floating]) -> float:
    """Give the standard deviation. On so few numbers, OpenCV's is several times faster than numpy's."""
    _, deviation = cv2.meanStdDev(plane)
    return float(deviation[0, 0])


def has_changed(before: bytes, now: bytes) -> bool:
    """Compare two pictures by correlation, which a flickering lamp leaves alone."""
    first = _pattern(before)
    second = _pattern(now)
    return bool(first @ second < _LEAST_CORRELATION and first.any() and second.any())


@lru_cache(256)
def _pattern(picture: bytes) -> NDArray[np.float64]:
    """Return a picture's departures from its mean, as a vector of length 1."""
    departures = np.frombuffer(picture, np.uint8).astype(np.float64)
    departures -= departures.sum() / len(departures)
    return departures / (math.sqrt(departures @ departures) or 1)


def is_still_there(before: bytes, now: bytes) -> bool:
    """Say whether two pictures have the same pattern, and as strongly. A bare sheet may have the pattern alone."""
    if has_changed(before, now):
        return False
    weaker, stronger = sorted(_spread(_levels(picture)) for picture in (before, now))
    return stronger < _SAME_CONTRAST * weaker


def is_unchanged_within(before: bytes, now: bytes, part: Box) -> bool:
    """Say whether two pictures agree everywhere in a part of them, which is given in fractions."""
    edges = np.clip([part.x, part.y, part.x + part.width, part.y + part.height], 0, 1)
    left, top, right, bottom = (_PICTURE_SIDE * edges).round().astype(int)
    difference = np.abs(_levels(before) - _levels(now))[top:bottom, left:right]
    return bool(difference.size and difference.max() < _SAME_LEVEL)


def _levels(picture: bytes) -> NDArray[np.float64]:
    """Give a picture's levels as fractions of its brightest fifth, which is the sheet."""
    levels = np.frombuffer(picture, np.uint8).reshape(_PICTURE_SIDE, _PICTURE_SIDE) + 1.0
    sheet = np.sort(levels, None)[-levels.size // 5]
    return np.asarray(levels / sheet, np.float64)
