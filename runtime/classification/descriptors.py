"""Describes how an insect looks without a model: its size, shape, colour and pattern, whatever its angle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.classification.embeddings import packed_embeddings
from pstn.runtime.io.images import fit_square

_TAG = "looks 1"
"""Change it with any of the numbers below, so that old descriptions are not compared with new ones."""
_SIDE = 96
_SHEET_GREY = 0.85
_RINGS = 3
_BLURS = (0.03, 0.06, 0.12, 0.24, 0.48)
"""In radii of the body. Texture is what each takes away from the one before."""
_WEIGHTS = {"size": 16.0, "shape": 8.0, "colour": 0.17, "variety": 3.5, "texture": 3.0, "layout": 5.0}
"""Each makes its part vary by about 1 within a species of EU-Moths' training folds. Those show no true sizes, so the
weight of size takes a species to vary by about 6%."""

_Mask = NDArray[np.bool_]
_Places = NDArray[np.complex64]
"""Pixels as complex numbers, in radii of the body from its centre. A turn changes only their phase."""
_ROWS, _COLUMNS = np.indices((_SIDE, _SIDE), np.float32) - (_SIDE - 1) / 2
_FROM_MIDDLE = np.hypot(_ROWS, _COLUMNS) / (_SIDE / 2)
_IS_SHEET = _FROM_MIDDLE > 0.95


def packed_descriptor(crop: Pixels, side: int) -> bytes:
    """Give a crop's descriptor, packed as the store keeps a model's embedding."""
    [embedding] = packed_embeddings(descriptor_of(crop, side)[None], _TAG)
    return embedding


def descriptor_of(crop: Pixels, side: int) -> Floats:
    """Give 32 numbers for H×W×3, which lie near each other for insects that look alike.

    `side` is the crop's size in its frame, where it may have been enlarged since.
    """
    lab = _against_the_sheet(fit_square(crop, _SIDE))
    body = _find_body(lab)
    inner = _without_rim(body)
    radius = math.sqrt(body.sum() / math.pi)
    places = (_COLUMNS - _COLUMNS[body].mean() + 1j * (_ROWS - _ROWS[body].mean())) / radius
    low, middle, high = np.percentile(lab[inner], (10, 50, 90), axis=0)
    parts = {
        "size": [math.log(radius * side / _SIDE)],
        "shape": _shape(places[body]),
        "colour": (middle * (0.75, 2, 1.5)).tolist(),
        "variety": np.log(np.concatenate([middle - low, high - middle]) + 2).tolist(),
        "texture": _texture(lab[..., 0], inner, radius),
        "layout": _layout(lab[inner, 0], places[inner]),
    }
    return np.concatenate([_WEIGHTS[name] * np.array(numbers, np.float32) for name, numbers in parts.items()])


def _against_the_sheet(crop: Pixels) -> Floats:
    """Convert to L*a*b*, as if the sheet were light grey. That takes out the lamp's colour and brightness."""
    sheet = np.maximum(np.median(crop[_IS_SHEET], axis=0), 1)
    balanced = (crop * (_SHEET_GREY / sheet)).clip(0, 1).astype(np.float32)
    return np.asarray(cv2.cvtColor(balanced, cv2.COLOR_RGB2Lab), np.float32)


def _find_body(lab: Floats) -> _Mask:
    """Find what stands out from the sheet nearest the crop's middle, without legs and holes. Else take the middle."""
    apart = (lab - np.median(lab[_IS_SHEET], axis=0)) * (1, 2, 2)  # Hue tells a pale wing from a shadow.
    contrast = cv2.GaussianBlur(np.linalg.norm(apart, axis=2), (0, 0), 1).clip(0, 255).astype(np.uint8)
    threshold, _ = cv2.threshold(contrast, 0, 1, cv2.THRESH_OTSU)
    stands_out = (contrast > 0.7 * threshold).astype(np.uint8)
    solid = cv2.morphologyEx(stands_out, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
    outlines, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    parts = [cv2.drawContours(np.zeros_like(solid), [outline], 0, [1], cv2.FILLED) > 0 for outline in outlines]
    nearness = np.exp(-4 * _FROM_MIDDLE**2)
    return max(parts, key=lambda part: float(nearness[part].sum()), default=_FROM_MIDDLE < 0.5)


def _without_rim(body: _Mask) -> _Mask:
    """Leave out the pixels that are partly sheet, unless the body is so thin that few others are left."""
    inner = cv2.erode(body.astype(np.uint8), np.ones((3, 3), np.uint8), iterations=2) > 0
    return inner if inner.sum() >= 16 else body


def _shape(places: _Places) -> list[float]:
    """Say how far the outline is from a disc, and how much it has of two, three, four and five corners."""
    reach = np.abs(places)
    return [math.log(2 * np.mean(reach**2)), *_waves(reach, places, (2, 3, 4, 5))]


def _texture(lightness: Floats, inner: _Mask, radius: float) -> list[float]:
    """Give the log of the pattern's contrast at each scale, from speckles to bands."""
    weights = inner.astype(np.float32)
    levels = [lightness[inner]]
    for share in _BLURS:
        sigma = max(0.3, share * radius)
        blurred = cv2.GaussianBlur(lightness * weights, (0, 0), sigma)
        covered = cv2.GaussianBlur(weights, (0, 0), sigma)
        levels.append(np.asarray(blurred[inner] / covered[inner], np.float32))
    return [math.log(np.abs(finer - coarser).mean() + 0.3) for finer, coarser in pairwise(levels)]


def _layout(lightness: Floats, places: _Places) -> list[float]:
    """Say where the light and dark parts lie: in which ring around the centre, and on how many sides of it."""
    pattern = (lightness - lightness.mean()) / (lightness.std() + 3)
    found = []
    for ring in np.array_split(np.argsort(np.abs(places)), _RINGS):
        found += [float(pattern[ring].mean()), *_waves(pattern[ring], places[ring], (1, 2, 3))]
    return found


def _waves(values: Floats, places: _Places, counts: Sequence[int]) -> list[float]:
    """Give the strength with which values rise and fall `count` times around the centre."""
    phases = np.angle(places)
    return [float(abs(np.mean(values * np.exp(1j * count * phases)))) for count in counts]
