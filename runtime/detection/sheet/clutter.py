"""Tells insects from the other things on a sheet: stains, shadows, screws, clips, scale bars."""

from __future__ import annotations

import cv2
import numpy as np

from pstn.runtime.detection.sheet.contrast import Contrast
from pstn.runtime.detection.sheet.outlines import Outline, fill, solidity, thickness, trace, upper_level
from pstn.runtime.detection.sheet.planes import Plane, pad, square

_SLIVER = 7
_SMALLEST_CLIP = 12
_SOFTEST_EDGE = 16
_LONGEST_CHEQUER_PERIOD = 16
# A small faint mark is nearly always a stain, and a broad one with sharp edges a pale moth.
_THICKNESSES = (10, 18)
_CONTRASTS_NEEDED = (25, 12)


def clearness(outline: Outline, contrast: Contrast) -> float:
    """Score from 0 to 1 how far an outline's contrast exceeds what a stain of its size might have."""
    if is_soft(outline, contrast):
        return 0.0
    x, y = outline[0]
    needed = max(np.interp(thickness(outline), _THICKNESSES, _CONTRASTS_NEEDED), 1.3 * contrast.faintest[y, x])
    level = max(upper_level(outline, contrast.smooth, 0.65), 1)
    return max(0.0, 1 - (float(needed) / level) ** 2)


def is_soft(outline: Outline, contrast: Contrast) -> bool:
    """Say whether an outline has no sharp edge anywhere, like a stain that has soaked in, or a shadow."""
    # The outline's own pixels count apart, since they are a small share of a large plain wing.
    border = contrast.edges[outline[:, 1], outline[:, 0]]
    if 2 * np.count_nonzero(border >= _SOFTEST_EDGE) > len(border):
        return False
    return upper_level(outline, contrast.edges, 0.9) < _SOFTEST_EDGE


def is_hardware(outline: Outline, contrast: Contrast) -> bool:
    is_made = _is_screw(outline, contrast.smooth) or _is_straight_edged(outline)
    return is_made or is_scale_bar(outline, contrast) or is_clip(outline, contrast)


def is_clip(outline: Outline, contrast: Contrast) -> bool:
    """Say whether an outline is a plain, dark rectangle with at most wires: a clip, or a scale card's black square."""
    if min(cv2.boundingRect(outline)[2:]) < _SMALLEST_CLIP:
        return False
    window, mask = fill(outline)
    levels = contrast.sharp[window]
    dark = mask & (levels > 0.6 * upper_level(outline, contrast.sharp, 0.9))
    solid = cv2.morphologyEx(pad(dark, 1), cv2.MORPH_OPEN, square(5))[1:-1, 1:-1]
    parts = trace(np.asarray(solid, np.uint8))
    if len(parts) != 1:
        return False
    _, (width, height), _ = cv2.minAreaRect(parts[0])
    is_rectangle = min(width, height) >= _SMALLEST_CLIP and cv2.contourArea(parts[0]) > 0.88 * width * height
    if not is_rectangle or solid.sum() <= 0.6 * dark.sum():
        return False
    inside = levels[cv2.erode(pad(np.asarray(solid, np.uint8), 1), square(5))[1:-1, 1:-1] > 0]
    return bool(inside.size > 0 and inside.std() < 0.06 * inside.mean())


def is_sliver(outline: Outline, shape: tuple[int, ...]) -> bool:
    """Say whether an outline is a thin strip at the frame's edge: a burnt-in time, or the end of something outside."""
    left, top, width, height = cv2.boundingRect(outline)
    reach_from_side = min(left + width, shape[1] - left)
    reach_from_end = min(top + height, shape[0] - top)
    return any(
        reach <= _SLIVER or (reach <= 2 * _SLIVER and along > 1.5 * reach)
        for reach, along in ((reach_from_side, height), (reach_from_end, width))
    )


def _is_screw(outline: Outline, contrast: Plane) -> bool:
    """Say whether an outline is a true circle, or what the frame's edge leaves of one, with a glint or a socket."""
    height, width = contrast.shape
    if solidity(outline) < 0.9:
        return False
    x, y = outline.T.astype(np.float64)
    free = (x > 0) & (y > 0) & (x < width - 1) & (y < height - 1)
    x = x[free]
    y = y[free]
    if len(x) < 20:
        return False
    terms = np.stack([2 * x, 2 * y, np.ones_like(x)], axis=1)
    centre_x, centre_y, _ = np.linalg.lstsq(terms, x * x + y * y, rcond=None)[0]
    radii = np.hypot(x - centre_x, y - centre_y)
    radius = float(radii.mean())
    if radii.std() > 0.3 + 0.02 * radius:
        return False
    window, mask = fill(outline)
    rows, columns = np.nonzero(mask)
    distance = np.hypot(columns + window[1].start - centre_x, rows + window[0].start - centre_y) / radius
    levels = contrast[window][rows, columns]
    middle = levels[distance < 0.35]
    ring = levels[(distance > 0.5) & (distance < 0.85)]
    return bool(middle.size and ring.size and middle.mean() < 0.85 * ring.mean())


def is_scale_bar(outline: Outline, contrast: Contrast) -> bool:
    """Say whether an outline is a chequered strip, along which one period repeats more evenly than on any wing."""
    (x, y), (long, short), degrees = cv2.minAreaRect(outline)
    if long < short:
        long, short, degrees = short, long, degrees + 90
    if long < max(20, 1.5 * short):
        return False
    shift = np.array([[0, 0, long / 2 - x], [0, 0, short / 2 - y]])
    to_strip = cv2.getRotationMatrix2D((x, y), degrees, 1) + shift
    strip = cv2.warpAffine(contrast.sharp, to_strip, (round(long) + 1, round(short) + 1)).astype(np.float32)
    power = (np.abs(np.fft.rfft(strip)) ** 2).sum(0)
    # A row of insects repeats too, but more slowly.
    fewest_cycles = max(4, int(long / _LONGEST_CHEQUER_PERIOD))
    peak = float((power[fewest_cycles:-1] + power[fewest_cycles + 1 :]).max())
    return peak > 0.3 * float(power[1:].sum()) and peak > 0.03 * float(power[0])


def _is_straight_edged(outline: Outline) -> bool:
    """Say whether an outline is a filled rectangle or a very long strip, like a label or the rim of a tray."""
    _, sides, _ = cv2.minAreaRect(outline)
    short, long = sorted(sides)
    if long > max(40, 7 * short):
        return True
    return short >= 10 and cv2.contourArea(outline) > 0.92 * short * long
