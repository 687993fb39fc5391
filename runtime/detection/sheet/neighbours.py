"""Cuts apart insects that touch."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.sheet.contrast import BLACK_OFFSET
from pstn.runtime.detection.sheet.outlines import Outline, depth, fill, is_compact, length, solidity, thickness

_NOTCH_DEGREES = 35
# A waist is judged by the area of its smaller side over the square of its width.
_WAIST_OF_ALIKE = 2.0
_WAIST_OF_UNLIKE = 0.7
_UNLIKE_SHADE = 0.45
_UNLIKE_HUE = 0.25
_THINNEST_WITH_HUE = 12
_THINNEST_ALIKE = 7
_LIMB_SHARE = 0.6
_LEG_SHARE = 0.22
_CUTS_TRIED = 10
_RAGGED = 0.75


def separate(outline: Outline, image: Pixels, shortest: float) -> Iterator[Outline]:
    """Cut at one waist after another, until each part looks like a single insect."""
    pending = [outline]
    while pending:
        whole = pending.pop()
        parts = _cut_once(whole, image, shortest)
        if parts:
            pending.extend(parts)
        else:
            yield whole


def _cut_once(outline: Outline, image: Pixels, shortest: float) -> tuple[Outline, Outline] | None:
    if len(outline) < 4 * shortest:
        return None
    for waist, start, end in _waists(outline, least_area=0.25 * shortest**2):
        seam = _line_between(outline[start], outline[end])
        one = np.concatenate([outline[start : end + 1], seam[::-1]])
        other = np.concatenate([outline[end:], outline[: start + 1], seam])
        small, large = sorted((one, other), key=cv2.contourArea)
        if _are_two(small, large, waist, image, shortest) and _lies_within(seam, outline):
            return one, other
    return None


def _are_two(small: Outline, large: Outline, waist: float, image: Pixels, shortest: float) -> bool:
    if length(small) < shortest:
        return False
    if max(solidity(small), solidity(large)) < _RAGGED:  # As a crane fly's wing and its body are, with their legs.
        return False
    unlike = _are_unlike(small, large, image)
    if not unlike and (waist < _WAIST_OF_ALIKE or thickness(small) < _THINNEST_ALIKE):
        return False
    # Heads, tails and plumed antennae hang on a waist too, but are slender beside their owner.
    girth = thickness(small) / thickness(large)
    return girth >= _LIMB_SHARE or (girth >= _LEG_SHARE and unlike and is_compact(small))


def _line_between(start: NDArray[np.int32], end: NDArray[np.int32]) -> Outline:
    steps = max(1, int(np.abs(end - start).max()))
    return np.asarray(start + np.arange(1, steps)[:, None] * (end - start) / steps + 0.5, np.int32)


def _lies_within(seam: Outline, outline: Outline) -> bool:
    return all(cv2.pointPolygonTest(outline, (x, y), False) >= 0 for x, y in seam[1:-1:3].tolist())


def _waists(outline: Outline, least_area: float) -> list[tuple[float, int, int]]:
    """List the most pinched pairs of notches: how pinched, and their two places along the outline."""
    notches = _notches(outline)
    if len(notches) < 2:
        return []
    x, y = (outline - outline[0]).T.astype(np.float64)
    # The shoelace formula as a running sum gives the area behind every cut at once.
    swept = np.concatenate([[0], np.cumsum(y[:-1] * x[1:] - x[:-1] * y[1:])]) / 2
    earlier, later = np.nonzero(notches[:, None] < notches)
    start = notches[earlier]
    end = notches[later]
    area = swept[end] - swept[start] + (y[end] * x[start] - x[end] * y[start]) / 2
    smaller = np.minimum(area, swept[-1] - area)
    waist = smaller / ((x[end] - x[start]) ** 2 + (y[end] - y[start]) ** 2 + 1)
    usable = np.flatnonzero((smaller >= least_area) & (waist >= _WAIST_OF_UNLIKE))
    best = usable[np.argsort(-waist[usable], kind="stable")[:_CUTS_TRIED]]
    return [(float(waist[pair]), int(start[pair]), int(end[pair])) for pair in best]


def _notches(outline: Outline) -> NDArray[np.intp]:
    """Find the places where the outline turns most sharply inwards."""
    reach = min(8, max(4, len(outline) // 30))
    points = outline[:, 0] + 1j * outline[:, 1]
    wrapped = np.concatenate([points[-reach:], points, points[:reach]])
    turn = np.angle((wrapped[2 * reach :] - points) * np.conj(points - wrapped[: -2 * reach]), deg=True)
    sharpest = cv2.dilate(turn[None], np.ones((1, 2 * reach + 1), np.uint8))[0]
    return np.flatnonzero((turn >= sharpest) & (turn > _NOTCH_DEGREES) & (turn < 179))


def _are_unlike(small: Outline, large: Outline, image: Pixels) -> bool:
    """Say whether two parts differ in colour, by log ratios, which do not depend on the light."""
    ratios = np.log(_core_colour(small, image) / _core_colour(large, image))
    if np.abs(ratios).max() > _UNLIKE_SHADE:
        return True
    # Hue is the finer test, but a ragged or thin part has too much sheet mixed into its colour.
    return bool(np.ptp(ratios) > _UNLIKE_HUE) and is_compact(small) and thickness(small) >= _THINNEST_WITH_HUE


def _core_colour(outline: Outline, image: Pixels) -> NDArray[np.float64]:
    """Give the mean colour away from the border, where legs and shadow make a moth's front differ from its back."""
    window, mask = fill(outline)
    inside = depth(mask)
    core = np.asarray(inside >= 0.5 * inside.max(), np.uint8)
    return np.array([level + BLACK_OFFSET for level in cv2.mean(image[window], core)[:3]])
