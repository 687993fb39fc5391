"""Signs that a frame cannot be trusted, so that a dead lamp does not read as a night without moths."""

from __future__ import annotations

import statistics
import zlib
from collections.abc import Sequence

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.detection.crops import cut_crop

DARK, BLOWN_OUT, BLURRED, FROZEN, GAP = "dark", "blown_out", "blurred", "frozen", "gap"

_SAMPLES_ACROSS = 160
_DARKEST_SHEET = 50
_CLIPPED, _MOST_CLIPPED = 250, 0.6
_BLUR_WIDTH = 960
"""Edges are measured at this frame width."""
_WIDEST_EDGE = 5.0
_INSECTS_FOR_FOCUS = 4
_SHORTEST_GAP_SECONDS, _GAP_IN_INTERVALS = 120.0, 3.0


def fingerprint(frame: Pixels) -> int:
    """Equal for two frames only if the camera is repeating itself: a live sensor's noise changes it."""
    return zlib.crc32(_sampled(frame).tobytes())


def picture_faults(frame: Pixels, boxes: Sequence[Box]) -> list[str]:
    grey = cv2.cvtColor(_sampled(frame), cv2.COLOR_RGB2GRAY)
    # The sheet may fill only a part of the frame, so its brightness is that of the brightest part.
    if np.percentile(grey, 90) < _DARKEST_SHEET:
        return [DARK]
    if (grey >= _CLIPPED).mean() > _MOST_CLIPPED:
        return [BLOWN_OUT]
    # A bare sheet has no edges to judge by, and one insect in flight is no fault of the lens.
    largest = sorted(boxes, key=lambda box: -box.width * box.height)[:_INSECTS_FOR_FOCUS]
    return [BLURRED] if largest and all(edge_width(frame, box) > _WIDEST_EDGE for box in largest) else []


def edge_width(frame: Pixels, box: Box) -> float:
    """Over how many pixels an insect's sharpest edge rises, in a frame reduced to `_BLUR_WIDTH`."""
    grey = cv2.cvtColor(cut_crop(frame, box), cv2.COLOR_RGB2GRAY)
    side = max(3, round(len(grey) * min(1, _BLUR_WIDTH / frame.shape[1])))
    small = cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32)
    return float(np.ptp(small) / max(1.0, np.hypot(*np.gradient(small)).max()))


def is_gap(interval: float, recent: Sequence[float]) -> bool:
    """Whether the time since the last frame is far beyond what this trap usually takes."""
    usual = statistics.quantiles(recent, n=4)[2] if len(recent) > 1 else max(recent, default=interval)
    return interval > max(_SHORTEST_GAP_SECONDS, _GAP_IN_INTERVALS * usual)


def _sampled(frame: Pixels) -> Pixels:
    step = max(1, frame.shape[1] // _SAMPLES_ACROSS)
    return np.ascontiguousarray(frame[::step, ::step])
