"""Recognizes a stain that the detector reports now and then: it was on the sheet all along, and passed over."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import WHOLE_FRAME, Box
from pstn.runtime.tracking.appearance import is_still_there, is_unchanged_within, picture_of
from pstn.runtime.tracking.boxes import overlap_of

_WIDTH = 480
_CONVINCING_STREAK = 5

Doubted = tuple[tuple[Box, int], ...]
"""Boxes on the background, each with the number of frames in a row that have given it."""


def background_of(frame: Pixels, insects: Sequence[Box]) -> bytes:
    """Make a small JPEG of a frame, H×W×3, with its insects blacked out."""
    small = _reduced(frame)
    height, width = small.shape[:2]
    for x, y, across, down in insects:
        small[round(y * height) : round((y + down) * height), round(x * width) : round((x + across) * width)] = 0
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()


def doubted_among(arrivals: Sequence[Box], frame: Pixels, background: bytes, before: Doubted, frames: int) -> Doubted:
    """Find the boxes where nothing has arrived. `frames` is how many the night has had, with this one.

    One that is given frame after frame, or in most frames so far, is an insect after all.
    """
    if not (arrivals and background):
        return ()
    then = np.asarray(cv2.imdecode(np.frombuffer(background, np.uint8), cv2.IMREAD_COLOR), np.uint8)
    now = _reduced(frame)
    doubted = []
    for box in arrivals:
        earlier_streaks = [streak for earlier, streak in before if overlap_of(box, earlier) > 0]
        streak = max(earlier_streaks, default=0) + 1
        is_convincing = streak >= _CONVINCING_STREAK or 2 * streak > frames
        if not is_convincing and _is_same(picture_of(then, box), picture_of(now, box)):
            doubted.append((box, streak))
    return tuple(doubted)


def _is_same(then: bytes, now: bytes) -> bool:
    return is_still_there(then, now) and is_unchanged_within(then, now, WHOLE_FRAME)


def _reduced(frame: Pixels) -> Pixels:
    size = (_WIDTH, min(max(1, round(_WIDTH * frame.shape[0] / frame.shape[1])), 4 * _WIDTH))
    return np.array(cv2.resize(frame, size, interpolation=cv2.INTER_AREA), np.uint8)
