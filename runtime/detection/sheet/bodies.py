"""Turns a contrast map into one outline for each thing on the sheet, hugging its body and wings."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.sheet.contrast import Contrast
from pstn.runtime.detection.sheet.neighbours import separate
from pstn.runtime.detection.sheet.outlines import (
    Outline,
    Window,
    fill,
    is_compact,
    length,
    solidity,
    thickness,
    trace,
    upper_level,
)
from pstn.runtime.detection.sheet.planes import Plane, disc, pad

_SHADOW_SHARE = 0.4
_SMALL_PATCH = 300
_BULKY = 10
_CRUMB = 14
_ONE_INSECT = 0.85
_LEG_SHARE = 0.11
# In anything thinner, legs cannot be told from the neck or the veins of a clear wing.
_THINNEST_WITH_LEGS = 16


def find_patches(contrast: Contrast, shortest: float) -> list[Outline]:
    """Outline everything that stands out from the sheet's grain, with its shadow, legs and neighbours."""
    mask = cv2.compare(contrast.smooth, contrast.faintest, cv2.CMP_GT)
    # The median drops specks and scratches, and the closing joins the markings of a pale wing.
    mask = cv2.morphologyEx(cv2.medianBlur(mask, 3), cv2.MORPH_CLOSE, disc(1))
    patches = trace(np.asarray(mask, np.uint8), fewest_points=1.4 * shortest)
    return [patch for patch in patches if length(patch) >= shortest]


def find_bodies(patch: Outline, image: Pixels, contrast: Contrast, shortest: float) -> Iterator[Outline]:
    """Yield the separate things in one patch.

    Neighbours are cut apart twice: before trimming, so that a pale moth is not taken for a dark one's
    shadow, and after it, when shadows and legs no longer hide the waist between them.
    """
    window, mask = fill(patch)
    if _seal_frame_edge(mask, window, image.shape):
        [patch] = trace(mask, window)
    whole = _trim(patch, contrast.smooth)
    # The notches beside a moth's legs pass for a waist, so one that trims to a convex shape is left whole.
    if len(whole) == 1 and solidity(whole[0]) >= _ONE_INSECT and _kept_most(whole[0], patch):
        if length(whole[0]) >= shortest:
            yield whole[0]
        return
    for group in separate(patch, image, shortest):
        pieces = whole if group is patch else _trim(group, contrast.smooth)
        for piece in pieces:
            if length(piece) < shortest:
                continue
            if piece is pieces[0] or _is_second_insect(piece, pieces[0]):
                yield from separate(piece, image, shortest)


def _trim(patch: Outline, contrast: Plane) -> list[Outline]:
    """Return what is left of a patch without shadow, legs and antennae, largest first."""
    pieces = [piece for body in _without_shadow(patch, contrast) for piece in _without_legs(body)]
    pieces.sort(key=cv2.contourArea, reverse=True)
    return [piece for piece in pieces if piece is pieces[0] or len(piece) >= _CRUMB]


def _kept_most(body: Outline, patch: Outline) -> bool:
    return cv2.contourArea(body) >= 0.6 * cv2.contourArea(patch)


def _is_second_insect(piece: Outline, largest: Outline) -> bool:
    """Say whether a piece is another insect, and not a wing tip or a marking trimmed off the largest."""
    if is_compact(piece):
        return thickness(piece) >= min(_BULKY, 0.35 * thickness(largest))
    # Several insects in a row are not compact, but they are bulky.
    return thickness(piece) >= _BULKY and cv2.contourArea(piece) >= 0.3 * cv2.contourArea(largest)


def _without_shadow(patch: Outline, contrast: Plane) -> list[Outline]:
    window, mask = fill(patch)
    # A small patch is mostly halo, so only its peak tells its contrast. In a large one the peak may be a
    # dark body between pale wings.
    share = 0.97 if mask.size < _SMALL_PATCH else 0.8
    mask &= contrast[window] > _SHADOW_SHARE * upper_level(patch, contrast, share)
    _seal_frame_edge(mask, window, contrast.shape)
    closed = cv2.morphologyEx(pad(mask, 2), cv2.MORPH_CLOSE, disc(1))
    return trace(np.asarray(closed[2:-2, 2:-2], np.uint8), window, fewest_points=4)


def _without_legs(body: Outline) -> list[Outline]:
    girth = thickness(body)
    if girth < _THINNEST_WITH_LEGS:
        return [body]
    radius = min(3, int(_LEG_SHARE * girth))
    window, mask = fill(body)
    opened = cv2.morphologyEx(pad(mask, 1), cv2.MORPH_OPEN, disc(radius))
    return trace(np.asarray(opened[1:-1, 1:-1], np.uint8), window)


def _seal_frame_edge(mask: Plane, window: Window, shape: tuple[int, ...]) -> bool:
    """Close the mask along the frame's edge, in place, and say whether it reaches one.

    The white body of a moth cut by the edge would otherwise read as a gap between two moths.
    """
    rows, columns = window
    reached = (rows.start == 0, rows.stop == shape[0], columns.start == 0, columns.stop == shape[1])
    for line, at_edge in zip((mask[0], mask[-1], mask[:, 0], mask[:, -1]), reached, strict=True):
        if at_edge and line.any():
            inside = np.flatnonzero(line)
            line[inside[0] : inside[-1]] = 1
    return any(reached)
