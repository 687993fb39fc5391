"""Makes a sharp, well-lit photo look like a crop from a trap."""

from __future__ import annotations

import math

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels

LOOSEST_SIZE = 1.4
"""A loose box is up to so many times too large."""
LOOSEST_OFFSET = 0.15
"""A loose box is off centre by up to this share of the specimen's width."""


def degrade(pixels: Pixels, random: np.random.RandomState) -> Pixels:
    """Give a square H×W×3 a colour cast, fewer pixels, blur and JPEG artefacts, each of a random strength."""
    size = len(pixels)
    side = max(16, round(size * random.uniform(0.35, 1)))
    small = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
    gains = np.exp(random.uniform(-0.25, 0.25) + random.uniform(-0.1, 0.1, 3))
    tinted = cv2.transform(small, np.diag(gains))
    blurred = cv2.GaussianBlur(tinted, (0, 0), random.uniform(0.2, 1.0))
    decoded = through_jpeg(np.asarray(blurred, np.uint8), random.randint(40, 96))
    return np.asarray(cv2.resize(decoded, (size, size), interpolation=cv2.INTER_CUBIC), np.uint8)


def through_jpeg(pixels: Pixels, quality: int) -> Pixels:
    """Encode an image as JPEG, and decode it again."""
    _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8)


def loose_box(offset: float, random: np.random.RandomState) -> tuple[float, tuple[float, float]]:
    """Draw a specimen's scale and centre in a box that is too large, and `offset` of its width off centre."""
    scale = 1 / random.uniform(1, LOOSEST_SIZE)
    direction = random.uniform(-math.pi, math.pi)
    distance = 2 * offset * scale
    return scale, (distance * math.cos(direction), distance * math.sin(direction))
