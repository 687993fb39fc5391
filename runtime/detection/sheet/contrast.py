"""Measures how far each pixel is from the bare sheet behind it."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.sheet.planes import Plane, halve, resize, square

# Added to every level before a ratio is taken, so that sensor noise in the dark is not contrast.
BLACK_OFFSET = 16
_SURVEY_SIDE = 240
_SMOOTH_PERCENT = 7
_COLOUR_WEIGHT = 0.9
# No insect runs straight for this share of the frame's long side. Bars, banners and rims do.
_FIXTURE_LENGTH = 0.36
_FAINTEST_FIXTURE = 12
_OPAQUE_FIXTURE = 55
_FAINTEST = 7
_GRAIN_FACTOR = 2.0
_ORDINARY_MOTTLE = 4
_MOTTLE_FACTOR = 6


@dataclass(frozen=True)
class Contrast:
    """H×W planes: the difference from the sheet in brightness and colour, in percent of the sheet's level."""

    sharp: Plane
    smooth: Plane
    edges: Plane
    """How much `sharp` changes between neighbouring pixels."""
    faintest: Plane
    """The least `smooth` that stands out from the sheet's own grain at that place."""


def measure_contrast(image: Pixels, side: int) -> Contrast:
    """Measure the contrast of H×W×3, which is all or part of a frame whose long side is `side` pixels at this scale."""
    halvings = (side // _SURVEY_SIDE).bit_length() - 1
    lifted = np.asarray(cv2.convertScaleAbs(image, alpha=1 - BLACK_OFFSET / 255, beta=BLACK_OFFSET), np.uint8)
    survey = halve(lifted, halvings)
    bare = _bare_sheet(survey)
    sheet = resize(_estimate_sheet(survey, bare), image.shape)
    percent = cv2.divide(lifted, sheet, scale=100)
    red, green, blue = cv2.split(percent)
    colour = cv2.subtract(cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue))
    brightness = cv2.absdiff(cv2.cvtColor(percent, cv2.COLOR_RGB2GRAY), np.full_like(red, 100))
    difference = np.asarray(cv2.addWeighted(brightness, 1, colour, _COLOUR_WEIGHT, 0), np.uint8)
    surveyed = halve(difference, halvings)
    fixtures = resize(_find_fixtures(surveyed), image.shape)
    sharp = np.asarray(cv2.subtract(difference, fixtures), np.uint8)
    smooth = np.asarray(cv2.GaussianBlur(sharp, (3, 3), 0), np.uint8)
    edges = np.asarray(cv2.morphologyEx(sharp, cv2.MORPH_GRADIENT, square(3)), np.uint8)
    step = 2 << halvings
    faintest = _faintest_visible(smooth[::step, ::step].copy(), mottle=cv2.mean(surveyed, bare)[0])
    return Contrast(sharp=sharp, smooth=smooth, edges=edges, faintest=resize(faintest, image.shape))


def _faintest_visible(sample: Plane, mottle: float) -> Plane:
    """Give the least contrast that stands out from the grain at each place.

    `mottle` is the mean contrast of what passes for bare sheet, which is high in a frame of noise.
    """
    # Under a large moth or a crowd the local median measures insects, so the whole frame's caps it.
    cap = 2 * float(np.percentile(sample, 40)) + 2
    grain = np.minimum(cv2.medianBlur(sample, 21).astype(np.float32), cap)
    least = min(255, max(_FAINTEST, _MOTTLE_FACTOR * (mottle - _ORDINARY_MOTTLE)))
    level = np.clip(_GRAIN_FACTOR * grain + 3, least, 255).astype(np.uint8)
    return np.asarray(cv2.blur(level, (7, 7)), np.uint8)


def _estimate_sheet(survey: Pixels, bare: Plane) -> Pixels:
    """Estimate the sheet with nothing on it, at half the survey's size."""
    weight = halve(bare.astype(np.float32))
    filled = _fill_gaps(halve(cv2.bitwise_and(survey, survey, mask=bare).astype(np.float32)), weight)
    # The median drops what has no sharp outline and so passed for sheet: pale wings, moths in flight.
    return np.asarray(cv2.blur(cv2.medianBlur(cv2.convertScaleAbs(filled), 15), (3, 3)), np.uint8)


def _bare_sheet(survey: Pixels) -> Plane:
    """Mark the wide, bright, smooth areas with 1. A wing of any size is fenced off from them by its outline."""
    steps = cv2.divide(cv2.morphologyEx(survey, cv2.MORPH_GRADIENT, square(3)), survey, scale=100)
    red, green, blue = cv2.split(steps)
    steepest = cv2.max(cv2.max(red, green), blue)
    smooth = steepest <= max(_SMOOTH_PERCENT, 2 * float(np.median(steepest[::4, ::4])))
    _, areas = cv2.connectedComponents(smooth.astype(np.uint8), connectivity=4)
    grey = cv2.cvtColor(survey, cv2.COLOR_RGB2GRAY).astype(np.float32)
    grey[~smooth] = 0
    light = np.bincount(areas.ravel(), weights=(grey * grey).ravel())
    return np.asarray((light >= 0.2 * light.max())[areas], np.uint8)


def _fill_gaps(weighted: Floats, weight: Floats) -> Floats:
    """Turn weighted colours into colours, taken from ever coarser levels where the weight is short of 1."""
    if max(weight.shape) <= 2:
        return np.asarray(np.zeros_like(weighted) + weighted.sum((0, 1)) / max(weight.sum(), 1e-6), np.float32)
    coarse_weight = cv2.pyrDown(weight)
    gain = 1 / np.clip(coarse_weight, 0.25, 1)
    coarse = _fill_gaps(
        np.asarray(cv2.pyrDown(weighted) * gain[..., None], np.float32),
        np.asarray(coarse_weight * gain, np.float32),
    )
    return np.asarray(weighted + (1 - weight)[..., None] * resize(coarse, weight.shape), np.float32)


def _find_fixtures(survey: Plane) -> Plane:
    """Give the contrast of long horizontal and vertical structures. What sits on or against them has more."""
    # Widened, to allow for a tilt of a degree or two.
    widened = cv2.dilate(survey, square(3))
    length = int(_FIXTURE_LENGTH * _SURVEY_SIDE) | 1
    across = cv2.morphologyEx(widened, cv2.MORPH_OPEN, np.ones((1, length), np.uint8), borderValue=(0,))
    down = cv2.morphologyEx(widened, cv2.MORPH_OPEN, np.ones((length, 1), np.uint8), borderValue=(0,))
    fixtures = np.asarray(np.maximum(across, down), np.uint8)
    fixtures[fixtures < _FAINTEST_FIXTURE] = 0
    # Black bars and banners are off the sheet, and so is any lettering on them.
    fixtures[fixtures > _OPAQUE_FIXTURE] = 255
    return fixtures
