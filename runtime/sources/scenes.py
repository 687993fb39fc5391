"""Compares what two files show. Each comparison decodes both, so ask seldom."""

from __future__ import annotations

import cv2
import numpy as np

from pstn.runtime.arrays import Floats, Pixels
from pstn.runtime.sources.media import MediaFile

_SIDE = 96
_LEAST_CORRELATION = 0.7
_LEAST_CORRELATION_OF_CUT_OUT = 0.85
_LEAST_CONTRAST = 10
"""In grey levels. Fainter detail is a bare sheet's, or a dark frame's noise."""


def same_scene(first: MediaFile, second: MediaFile) -> bool:
    """Say whether two files begin with the same sheet and the same insects, whatever their sizes and exposures."""
    one = _first_frame(first)
    other = _first_frame(second)
    if one is None or other is None:
        return False
    return _correlate(_detail(one), _detail(other))


def scene_changes(earlier: MediaFile, later: MediaFile) -> bool:
    """Say whether a video plainly does not begin as the earlier one ends. Two blank frames prove no change."""
    end = earlier.video.late_frame() if earlier.video else None
    start = _first_frame(later)
    if end is None or start is None:
        return not same_scene(earlier, later)
    one = _detail(end)
    other = _detail(start)
    shows_something = max(np.abs(one).max(), np.abs(other).max()) >= _LEAST_CONTRAST
    return bool(shows_something) and not _correlate(one, other) and not same_scene(earlier, later)


def is_cut_from(part: MediaFile, whole: MediaFile) -> bool:
    """Say whether one image is found within the other, at the same scale."""
    small = _first_frame(part)
    large = _first_frame(whole)
    if small is None or large is None or small.shape[0] > large.shape[0] or small.shape[1] > large.shape[1]:
        return False
    scale = min(1.0, _SIDE / max(small.shape[:2]))
    wanted, searched = (_detail(pixels, _scaled_size(pixels, scale)) for pixels in (small, large))
    if np.abs(wanted).max() < _LEAST_CONTRAST:
        return False
    return bool(cv2.matchTemplate(searched, wanted, cv2.TM_CCOEFF_NORMED).max() > _LEAST_CORRELATION_OF_CUT_OUT)


def _first_frame(file: MediaFile) -> Pixels | None:
    unstored = MediaFile(file.source, file.folder, file.header)
    return next(unstored.frames()).pixels


def _scaled_size(pixels: Pixels, scale: float) -> tuple[int, int]:
    height, width = pixels.shape[:2]
    return max(1, round(width * scale)), max(1, round(height * scale))


def _detail(pixels: Pixels, size: tuple[int, int] = (_SIDE, _SIDE)) -> Floats:
    """Reduce a frame to grey levels of that size, less the slow changes of its lighting."""
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return np.asarray(grey - cv2.GaussianBlur(grey, (0, 0), 3), np.float32)


def _correlate(one: Floats, other: Floats) -> bool:
    return bool((one * other).sum() > _LEAST_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other))
