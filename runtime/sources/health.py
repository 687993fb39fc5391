"""Finds the signs that a frame cannot be trusted, so that a dead lamp does not read as a night without moths."""

from __future__ import annotations

import statistics
import zlib
from collections.abc import Sequence
from datetime import date

import cv2
import numpy as np

from pstn.runtime.arrays import Pixels

DARK = "dark"
BLOWN_OUT = "blown_out"
BLURRED = "blurred"
FROZEN = "frozen"
GAP = "gap"
DAMAGED = "damaged"
RESIZED = "resized"
CLOCK = "clock"
BLINDING = frozenset({DARK, BLOWN_OUT, BLURRED, DAMAGED})
"""In such a frame an insect may go unseen."""
LONGEST_GAP_SECONDS = 2 * 3600.0
"""A longer pause is a gap at any trap, and nothing after it is taken for what was there before."""
RECENT_INTERVALS = 16
"""How many of them say what is usual for a trap."""

_SAMPLES_ACROSS = 160
_DARKEST_SHEET = 50
_CLIPPED = 250
_MOST_CLIPPED = 0.4
_FOCUS_WIDTH = 640
_LEAST_EDGE = 40
_LEAST_SHARPNESS = 0.6
_SHORTEST_GAP_SECONDS = 120.0
_GAP_IN_INTERVALS = 3.0


def fingerprint(frame: Pixels) -> int:
    """Hash a frame. A live sensor's noise changes it, so two are equal only if the camera is repeating itself."""
    return zlib.crc32(_sampled(frame).tobytes())


def picture_faults(frame: Pixels) -> list[str]:
    """List the worst fault of a picture, H×W×3, if it has one: dark, blown out or blurred."""
    grey = cv2.cvtColor(_sampled(frame), cv2.COLOR_RGB2GRAY)
    # The sheet may fill only a part of the frame, so its brightness is that of the brightest part.
    if np.percentile(grey, 90) < _DARKEST_SHEET:
        return [DARK]
    if (grey >= _CLIPPED).mean() > _MOST_CLIPPED:
        return [BLOWN_OUT]
    return [BLURRED] if sharpness(frame) < _LEAST_SHARPNESS else []


def sharpness(frame: Pixels) -> float:
    """Give the largest step between near pixels, as a share of that between pixels four times as far apart.

    A bare sheet has no edge to judge by, and counts as sharp.
    """
    height, width = frame.shape[:2]
    # Cameras burn crisp banners into the top and the bottom, whatever the lens does.
    middle = frame[height // 10 : height - height // 10]
    factor = min(1, _FOCUS_WIDTH / width)
    small = cv2.resize(middle, (round(width * factor), max(1, round(len(middle) * factor))))
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    near = _largest_step(grey, within=3)
    far = _largest_step(grey, within=9)
    return near / far if far >= _LEAST_EDGE else 1.0


def _largest_step(grey: cv2.typing.MatLike, within: int) -> int:
    return int(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((within, within), np.uint8)).max())


def is_unset_clock(time: date) -> bool:
    """Say whether a date is where clocks start that nobody has set: in 1970, 1980 or 2000."""
    return time.year <= 2000


def month_of(night: date | None) -> int | None:
    """Give the month by which flight months apply. A night from an unset clock has none."""
    return None if night is None or is_unset_clock(night) else night.month


def is_gap(interval: float, recent: Sequence[float]) -> bool:
    """Say whether the time since the last frame is far beyond what this trap usually takes."""
    if interval <= _SHORTEST_GAP_SECONDS:
        return False
    usual = statistics.quantiles(recent, n=4)[2] if len(recent) > 1 else max(recent, default=interval)
    longest = min(_GAP_IN_INTERVALS * usual, LONGEST_GAP_SECONDS)
    return interval > longest and not recurs(interval, recent)


def recurs(pause: float, others: Sequence[float]) -> bool:
    """Say whether a pause is a part of the schedule, as between bursts of frames."""
    return pause <= LONGEST_GAP_SECONDS and sum(abs(other - pause) < 0.05 * pause for other in others) > 1


def _sampled(frame: Pixels) -> Pixels:
    step = max(1, frame.shape[1] // _SAMPLES_ACROSS)
    return np.ascontiguousarray(frame[::step, ::step])
