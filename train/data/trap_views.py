"""Training views like a detector's crops: a cut-out specimen on a drawn sheet, under a trap's lamp and camera."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import RandomState

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.io.images import sheet_colour
from pstn.train.data.degradation import through_jpeg
from pstn.train.data.outlines import Outline
from pstn.train.data.posing import pack_pose, pixel_matrix, pose_matrix

MARGINS = (1.05, 1.45)
"""A crop's side over its specimen's box. A detector gives 1.15, and more where it takes legs for body."""
_CROP_SIDES = (64, 320)
"""The range of the pixels that a camera has across a crop."""
_COLOUR_GRID = 28
"""The side of the grid on which a photo's colours are sampled."""
_SHARE_WITH_LIMBS = 0.7
_DARKEST_SHEET = 70
_WHITE = 215.0
"""The level that a white sheet would have in a photo that is exposed for bark or leaves."""
_BRIGHTEST = 235.0
"""The level up to which a specimen's pale parts are brightened."""


@dataclass(frozen=True)
class Specimen:
    """A photo with the outline of its specimen."""

    photo: Pixels
    """Square H×W×3"""
    outline: Outline

    def colours(self, *, of_background: bool = False) -> Floats:
        """Return N×3 colours from all over the specimen, or from all around it."""
        coarse = cv2.resize(self.photo, (_COLOUR_GRID, _COLOUR_GRID), interpolation=cv2.INTER_NEAREST)
        mask = cv2.resize(self.outline.with_limbs, (_COLOUR_GRID, _COLOUR_GRID), interpolation=cv2.INTER_AREA)
        chosen = mask == mask.min() if of_background else mask >= 0.9 * mask.max()
        return np.asarray(coarse[chosen], np.float32)


def boxed_pose(outline: Outline, random: RandomState, margins: tuple[float, float] = MARGINS) -> Floats:
    """Draw a packed pose at any angle, in which the specimen fills the image as it fills a detector's crop."""
    angle = random.uniform(-math.pi, math.pi)
    turned = outline.points() @ pose_matrix(pack_pose(angle))[:, :2].T
    low = turned.min(0)
    high = turned.max(0)
    scale = 2 / (float((high - low).max()) * random.uniform(*margins))
    x, y = random.normal(0, 0.04, 2) - scale * (low + high) / 2
    return pack_pose(angle, (scale, scale), shift=(x, y))


def show_at_trap(specimen: Specimen, pose: Floats, random: RandomState, pixels: int | None = None) -> Pixels:
    """Return a view of the photo's size, as a camera gives it that has `pixels` across the crop."""
    size = len(specimen.photo)
    side = min(size, pixels or round(log_uniform(_CROP_SIDES, random)))
    sheet = _draw_sheet(side, random)
    lamp = sheet_colour(sheet).astype(np.float32)
    exposure = np.clip(lamp.mean() / _white_level(specimen), 0.8, 2.0) ** random.uniform(0, 1.3)
    tint = (lamp / lamp.mean()) ** random.uniform(0.3, 1.3)
    shadow_x, shadow_y = random.normal(0, 0.025 * side, 2)
    shadow = (shadow_x, shadow_y, random.uniform(0, 0.4))
    gains = safe_exposure(specimen, exposure) * tint * random.lognormal(0, 0.04, 3)
    scene = lay_on_sheet(sheet, specimen, pose, gains, shadow, limbs=random.random() < _SHARE_WITH_LIMBS)
    return np.asarray(cv2.resize(photograph(scene, random), (size, size), interpolation=cv2.INTER_CUBIC), np.uint8)


def log_uniform(limits: tuple[float, float], random: RandomState) -> float:
    """Draw a number between the limits whose logarithm is uniform."""
    low, high = np.log(limits)
    return math.exp(random.uniform(low, high))


def safe_exposure(specimen: Specimen, wanted: float) -> float:
    """Return the wanted gain, or less where that would burn out the specimen's pale parts."""
    pale = float(np.quantile(specimen.colours().max(1), 0.9))
    return min(wanted, _BRIGHTEST / max(1.0, pale))


def _white_level(specimen: Specimen) -> float:
    """Estimate the level of white in a photo. One that is exposed for a moth on a sheet shows that sheet grey."""
    background = specimen.colours(of_background=True)
    colour = np.median(background, axis=0)
    is_plain = background.mean(1).std() < 0.2 * colour.mean()
    is_neutral = np.ptp(colour) < 0.25 * colour.mean()
    return float(colour.mean()) if is_plain and is_neutral and colour.mean() > _DARKEST_SHEET else _WHITE


def lay_on_sheet(
    sheet: Pixels, specimen: Specimen, pose: Floats, gains: Floats, shadow: tuple[float, ...], limbs: bool = True
) -> Pixels:
    """Return a square sheet with the specimen on it, in a packed pose and with a gain for each channel.

    `shadow` is the shadow's offset in pixels as x and y, and the share of light that it takes.
    """
    side = len(sheet)
    # Shrinking first keeps fine patterns from aliasing.
    reduced = min(len(specimen.photo), max(2, round(1.25 * side * float(pose[1:3].max()))))
    photo = cv2.resize(specimen.photo, (reduced, reduced), interpolation=cv2.INTER_AREA)
    colour = cv2.warpAffine(photo, pixel_matrix(pose, reduced, side), (side, side), borderMode=cv2.BORDER_REPLICATE)
    mask = (specimen.outline.with_limbs if limbs else specimen.outline.body) / np.float32(255)
    matrix = pixel_matrix(pose, len(mask), side)
    alpha = cv2.warpAffine(mask, matrix, (side, side))
    shadow_x, shadow_y, darkness = shadow
    matrix[:, 2] += (shadow_x, shadow_y)
    softness = side // 32 * 2 + 1
    shade = darkness * cv2.blur(cv2.warpAffine(mask, matrix, (side, side)), (softness, softness))
    shaded = cv2.blendLinear(sheet, np.zeros_like(sheet), 1 - shade, shade)
    lit = cv2.transform(colour, np.diag(gains))
    return np.asarray(cv2.blendLinear(lit, shaded, alpha, 1 - alpha), np.uint8)


def _draw_sheet(side: int, random: RandomState) -> Pixels:
    """Draw side×side×3 of unevenly lit cloth or board, mostly near white."""
    brightness = 250 - 140 * random.beta(1.3, 3)
    tint_spread = random.choice([0.02, 0.04, 0.08])
    colour = brightness * random.lognormal(0, tint_spread, 3)
    light = cv2.resize(random.normal(1, 0.03, (3, 3)).astype(np.float32), (side, side))
    # Unequal counts give streaks, as a weave or brush marks do.
    grain = random.normal(0, 0.04 * random.random() ** 2, random.randint(12, 64, 2)).astype(np.float32)
    shade = light + cv2.resize(grain, (side, side), interpolation=cv2.INTER_CUBIC)
    return np.asarray(cv2.convertScaleAbs(cv2.merge([shade * float(level) for level in colour])), np.uint8)


def photograph(scene: Pixels, random: RandomState) -> Pixels:
    """Apply a webcam's focus, noise, sharpening, saturation, tone curve and JPEG, each of a random strength."""
    side = len(scene)
    image = cv2.GaussianBlur(scene, (0, 0), 0.3 + side / 128 * random.random() ** 2)
    noise_spread = 4 * random.random()
    # A Generator draws FP32 faster than a RandomState does.
    noise = noise_spread * np.random.default_rng(random.randint(2**31)).standard_normal((side, side), "float32")
    image = cv2.add(image, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
    if random.random() < 0.5:
        sharpening = random.uniform(0, 2.5)
        blurred = cv2.GaussianBlur(image, (0, 0), random.uniform(1, 2.5))
        image = cv2.addWeighted(image, 1 + sharpening, blurred, -sharpening, 0)
    image = saturate(np.asarray(image, np.uint8), random.lognormal(0.05, 0.25))
    black = random.normal(0, 0.05)
    gamma = random.lognormal(0, 0.15)
    curve = 255 * ((np.linspace(0, 1, 256) - black) / (1 - black)).clip(0, 1) ** gamma
    toned = np.asarray(cv2.LUT(image, curve.astype(np.uint8)), np.uint8)
    return through_jpeg(toned, random.randint(50, 96))


def saturate(image: Pixels, saturation: float) -> Pixels:
    """Scale each colour's distance from grey."""
    return np.asarray(cv2.transform(image, saturation * np.eye(3) + (1 - saturation) / 3), np.uint8)
