"""Small operations on images and single planes that the detector's stages share."""

from __future__ import annotations

from functools import cache
from typing import TypeAlias, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

Plane: TypeAlias = "NDArray[np.uint8]"
"""H×W: levels, or a mask of 0 and 1."""

_Level = TypeVar("_Level", np.uint8, np.float32)


def halve(image: NDArray[_Level], times: int = 1) -> NDArray[_Level]:
    """Halve an image. An odd last row or column is dropped, since OpenCV's fast path needs a factor of exactly 2."""
    for _ in range(times):
        height = max(1, image.shape[0] // 2)
        width = max(1, image.shape[1] // 2)
        even = image[: 2 * height, : 2 * width]
        image = np.asarray(cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA), image.dtype)
    return image


def resize(image: NDArray[_Level], shape: tuple[int, ...]) -> NDArray[_Level]:
    return np.asarray(cv2.resize(image, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR), image.dtype)


def pad(mask: Plane, margin: int) -> Plane:
    return np.asarray(cv2.copyMakeBorder(mask, margin, margin, margin, margin, cv2.BORDER_CONSTANT), np.uint8)


@cache
def square(side: int) -> Plane:
    return np.ones((side, side), np.uint8)


@cache
def disc(radius: int) -> Plane:
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return np.asarray(x * x + y * y <= radius * (radius + 0.7), np.uint8)
