"""Rates how good a picture a crop is: how many pixels it has, and how sharp it is."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats, Outputs, Pixels

FEWEST_PIXELS = 0.2
"""As a share of the model's input, across. A crop with fewer is a speck."""
_COARSEST = 14
_NOISE = 0.25
"""Grey levels of contrast that rounding alone gives."""


def picture_quality(images: Pixels, sides: Sequence[int], *, with_focus: bool = True) -> Outputs:
    """Rate the model's input, N×H×W×3, given the sides of the crops that it was made from.

    `resolution` and `focus` are both 0 for a picture that is as good as the model can use, and negative below that.
    """
    return {
        "resolution": np.array([resolution_of(side, images.shape[1]) for side in sides], np.float32),
        "focus": np.array([_focus(image) if with_focus else 0 for image in images], np.float32),
    }


def resolution_of(side: int, input_size: int) -> float:
    return math.log(min(1, side / input_size))


def is_speck(resolution: Floats | float) -> NDArray[np.bool_]:
    return np.asarray(resolution < math.log(FEWEST_PIXELS))


def pixel_shortfall(resolution: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give how far a speck's resolution is below that of `FEWEST_PIXELS`, and 0 for any other crop."""
    return np.maximum(0, math.log(FEWEST_PIXELS) - resolution)


def _focus(image: Pixels) -> float:
    """Return the mean, over the octaves of a Laplacian pyramid, of the log of its contrast over the coarsest one's."""
    level = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    contrasts = list[float]()
    while len(level) >= 2 * _COARSEST or len(contrasts) < 2:
        smaller = cv2.pyrDown(level).astype(np.float32)
        band = level - cv2.pyrUp(smaller, dstsize=level.shape[::-1])
        margin = max(1, len(level) // 6)
        contrasts.append(float(np.abs(band[margin:-margin, margin:-margin]).mean()) + _NOISE)
        level = smaller
    return float(np.log(np.minimum(1, np.divide(contrasts[:-1], contrasts[-1]))).mean())
