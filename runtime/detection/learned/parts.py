"""Gives a large moth one box, where the network has taken each of its wings for an insect."""

from __future__ import annotations

import cv2
import numpy as np

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.detection.scaling import rescale
from pstn.runtime.detection.sheet.bodies import find_patches
from pstn.runtime.detection.sheet.contrast import measure_contrast
from pstn.runtime.detection.sheet.outlines import Outline, fill, trace
from pstn.runtime.detection.sheet.symmetry import is_one_insect

_SIDE = 960
_SHORTEST = 40
"""In pixels at that side. The network sees a smaller insect whole."""
_NEAR = 0.25
"""Two boxes may be parts of one insect if they touch when each grows by this share of its size."""
_LEAST_COVER = 0.4
"""Boxes that hold less of a patch are of insects on something else, such as a leaf or a shadow."""


def join_parts(view: Pixels, boxes: Floats, frame_side: int) -> Floats:
    """Replace those of N×5 that are parts of one insect by the box around them all.

    `view`, H×W×3, is all or a part of a frame whose long side is `frame_side`.
    """
    scale = _SIDE / frame_side
    if min(view.shape[:2]) * scale < _SHORTEST or not _any_are_near(boxes[:, :4] * scale):
        return boxes
    image = np.ascontiguousarray(rescale(view, scale))
    for patch in find_patches(measure_contrast(image, _SIDE), _SHORTEST):
        centres = ((boxes[:, :2] + boxes[:, 2:4]) * scale / 2).tolist()
        is_on = np.array([cv2.pointPolygonTest(patch, centre, False) >= 0 for centre in centres])
        if is_on.sum() > 1 and _are_one(patch, boxes[is_on, :4] * scale, image):
            whole = np.concatenate([boxes[is_on, :2].min(0), boxes[is_on, 2:].max(0)])
            boxes = np.vstack([boxes[~is_on], whole])
    return boxes


def _any_are_near(corners: Floats) -> bool:
    margins = _NEAR * (corners[:, 2:] - corners[:, :2])
    starts = corners[:, :2] - margins
    ends = corners[:, 2:] + margins
    touching = (np.minimum(ends[:, None], ends) > np.maximum(starts[:, None], starts)).all(2)
    return bool(np.triu(touching, 1).any())


def _are_one(patch: Outline, corners: Floats, image: Pixels) -> bool:
    window, mask = fill(patch)
    origin = (window[1].start, window[0].start)
    covered = np.zeros_like(mask)
    parts = []
    for left, top, right, bottom in (corners - np.tile(origin, 2)).round().astype(int).clip(0).tolist():
        own = np.zeros_like(mask)
        own[top:bottom, left:right] = mask[top:bottom, left:right]
        covered |= own
        outlines = trace(own, window)
        if outlines:
            parts.append(max(reversed(outlines), key=len))
    return bool(covered.sum() >= _LEAST_COVER * mask.sum()) and is_one_insect(patch, parts, image)
