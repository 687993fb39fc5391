"""Training views like photos from the field: a cut-out specimen on drawn bark, leaves or stone.

A collection from one studio has one background. Without these views, a localizer takes all that is dark for the moth.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import RandomState

from pstn.runtime.arrays import Floats, Pixels
from pstn.train.data.trap_views import Specimen, lay_on_sheet, safe_exposure, saturate

MARGINS = (1.1, 2.0)
"""A photo's side over its specimen's box."""
_LEAF = (90, 130, 50)
_WOOD = (140, 105, 70)
_STONE = (130, 130, 125)
_SHARE_OBLONG = 0.6
_SHARE_LANDSCAPE = 0.7
"""Of the oblong photos."""
_SHARE_OF_TWO_MATERIALS = 0.4
_NOISE_CELLS = (3, 6, 12, 24, 48)
"""How many cells each scale of the noise has across the image."""


def show_in_field(specimen: Specimen, pose: Floats, random: RandomState) -> Pixels:
    """Return a view of the photo's size, in daylight or flash of a random colour and strength."""
    size = len(specimen.photo)
    exposure = safe_exposure(specimen, random.lognormal(0.25, 0.25))
    warmth = random.normal(0.04, 0.07)
    gains = (exposure * np.exp([warmth, random.normal(0, 0.02), -warmth])).astype(np.float32)
    ground = _draw_ground(size, gains * specimen.colours().mean(0), random)
    shadow_x, shadow_y = random.normal(0, 0.02 * size, 2)
    shadow = (shadow_x, shadow_y, random.uniform(0, 0.6))
    scene = lay_on_sheet(ground, specimen, pose, gains, shadow, limbs=False)
    scene = saturate(scene, random.lognormal(0.05, 0.2))
    if random.random() < _SHARE_OBLONG:
        _pad(scene, random)
    return scene


def _draw_ground(side: int, moth_colour: Floats, random: RandomState) -> Pixels:
    """Draw side×side×3 of two colours with a grain. Some ground has the moth's own colour, as a moth would choose."""
    choices = np.array([_LEAF, _LEAF, _WOOD, _STONE, moth_colour], np.float32)
    first = choices[random.randint(len(choices))] * random.lognormal(0, 0.35) * random.lognormal(0, 0.1, 3)
    second = choices[random.randint(len(choices))] if random.random() < _SHARE_OF_TWO_MATERIALS else first
    second = second * random.lognormal(0, 0.6) * random.lognormal(0, 0.1, 3)
    share = (0.5 + random.lognormal(0, 1) * (_noise(side, random) + random.normal(0, 0.5))).clip(0, 1)
    shade = np.exp(random.uniform(0.02, 0.5) * _noise(side, random))
    planes = [shade * (float(one) + share * float(other - one)) for one, other in zip(first, second, strict=True)]
    ground = np.asarray(cv2.convertScaleAbs(cv2.merge(planes)), np.uint8)
    twigs = random.choice([0, 0, 2, 6])
    for _ in range(twigs):
        start, end = random.randint(-side // 2, 3 * side // 2, (2, 2)).tolist()
        colour = (first * random.lognormal(0, 0.5)).clip(0, 255).tolist()
        thickness = 1 + round(side / 16 * random.random() ** 3)
        cv2.line(ground, start, end, colour, thickness, cv2.LINE_AA)
    return ground


def _noise(side: int, random: RandomState) -> Floats:
    """Draw side×side noise with a spread of about 1, at several scales, and perhaps streaked at some angle."""
    total = np.zeros((side, side), np.float32)
    roughness = random.uniform(0.5, 1.2)
    streaking = random.choice([1, 1, 3, 8])
    strengths = roughness ** np.arange(len(_NOISE_CELLS))
    for cells, strength in zip(_NOISE_CELLS, strengths / np.linalg.norm(strengths), strict=True):
        coarse = random.normal(0, strength, (cells, max(2, cells // streaking))).astype(np.float32)
        total += cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)
    turn = cv2.getRotationMatrix2D((side / 2, side / 2), random.uniform(0, 360), 1)
    return np.asarray(cv2.warpAffine(total, turn, (side, side), borderMode=cv2.BORDER_REFLECT), np.float32)


def _pad(scene: Pixels, random: RandomState) -> None:
    """Paint the plain bands, in place, that make an oblong photo square."""
    turned = scene if random.random() < _SHARE_LANDSCAPE else scene.swapaxes(0, 1)
    band = 1 + round(len(scene) * random.uniform(0, 0.14))
    colour = np.median(turned[[band, -band]].reshape(-1, 3), axis=0)
    turned[:band] = colour
    turned[-band:] = colour
