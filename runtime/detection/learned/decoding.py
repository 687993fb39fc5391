"""Turns the network's maps into boxes. A box here is a row of left, top, right, bottom and score."""

from __future__ import annotations

import cv2
import numpy as np

from pstn.runtime.arrays import Floats

STRIDE = 8
"""Pixels for each cell of the maps."""
_DOUBLE = 0.45
"""The intersection over union above which two boxes are of one insect."""


def decode(scores: Floats, extents: Floats, threshold: float) -> Floats:
    """Return N×5 for the peaks of `scores`, h×w.

    `extents`, 4×h×w, are the box's offset from the cell as a share of its size, and the log of that size in cells.
    """
    is_peak = (scores >= cv2.dilate(scores, np.ones((3, 3), np.uint8))) & (scores >= threshold)
    rows, columns = np.nonzero(is_peak)
    offsets = extents[:2, rows, columns].T
    sizes = np.exp(extents[2:, rows, columns].T)
    centres = np.stack([columns, rows], 1) + 0.5 + offsets * sizes
    corners = STRIDE * np.concatenate([centres - sizes / 2, centres + sizes / 2], 1)
    return np.column_stack([corners, scores[rows, columns]]).astype(np.float32)


def without_doubles(boxes: Floats) -> Floats:
    """Keep the best of each group of N×5 that overlap."""
    rectangles = np.column_stack([boxes[:, :2], boxes[:, 2:4] - boxes[:, :2]])
    kept = cv2.dnn.NMSBoxes(rectangles.tolist(), boxes[:, 4].tolist(), 0, _DOUBLE)
    return boxes[np.array(kept, np.intp).reshape(-1)]


def longer_sides(boxes: Floats) -> Floats:
    return np.asarray((boxes[:, 2:4] - boxes[:, :2]).max(1))


def outside_of(boxes: Floats, insects: Floats) -> Floats:
    """Keep those of N×5 whose centres lie in the inscribed ellipse of none of `insects`."""
    for insect in insects:
        offsets = (boxes[:, :2] + boxes[:, 2:4] - insect[:2] - insect[2:4]) / (insect[2:4] - insect[:2])
        boxes = boxes[np.hypot(*offsets.T) > 1]
    return boxes
