"""Cutting apart insects that touch."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.outlines import Outline, fill, is_compact, length, thickness

_NOTCH_DEGREES = 35
# A waist is judged by the area of its smaller side over the square of its width.
_WAIST_OF_ALIKE = 2.0
_WAIST_OF_UNLIKE = 0.5
_UNLIKE_COLOUR = 0.45
_THINNEST_ALIKE = 7
_LIMB_SHARE = 0.6
_LEG_SHARE = 0.22
_CUTS_TRIED = 4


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
    unlike = _colour_difference(small, large, image) > _UNLIKE_COLOUR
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
    """The most pinched pairs of notches: how pinched, and their two places along the outline."""
    notches = _notches(outline)
    if len(notches) < 2:
        return []
    x, y = (outline - outline[0]).T.astype(np.float64)
    # The shoelace formula as a running sum gives the area behind every cut at once.
    swept = np.concatenate([[0], np.cumsum(y[:-1] * x[1:] - x[:-1] * y[1:])]) / 2
    start, end = (notches[index] for index in np.nonzero(notches[:, None] < notches))
    area = swept[end] - swept[start] + (y[end] * x[start] - x[end] * y[start]) / 2
    smaller = np.minimum(area, swept[-1] - area)
    waist = smaller / ((x[end] - x[start]) ** 2 + (y[end] - y[start]) ** 2 + 1)
    usable = np.flatnonzero((smaller >= least_area) & (waist >= _WAIST_OF_UNLIKE))
    best = usable[np.argsort(-waist[usable], kind="stable")[:_CUTS_TRIED]]
    return [(float(waist[pair]), int(start[pair]), int(end[pair])) for pair in best]


def _notches(outline: Outline) -> NDArray[np.intp]:
    """The places where the outline turns most sharply inwards."""
    reach = min(8, max(4, len(outline) // 30))
    points = outline[:, 0] + 1j * outline[:, 1]
    wrapped = np.concatenate([points[-reach:], points, points[:reach]])
    turn = np.angle((wrapped[2 * reach :] - points) * np.conj(points - wrapped[: -2 * reach]), deg=True)
    sharpest = cv2.dilate(turn[None], np.ones((1, 2 * reach + 1), np.uint8))[0]
    return np.flatnonzero((turn >= sharpest) & (turn > _NOTCH_DEGREES) & (turn < 179))


def _colour_difference(one: Outline, other: Outline, image: Pixels) -> float:
    """The largest log ratio between the mean colours, which does not depend on the light."""
    first, second = (
        np.log(np.add(cv2.mean(image[window], mask)[:3], 16)) for window, mask in (fill(one), fill(other))
    )
    return float(np.abs(first - second).max())
