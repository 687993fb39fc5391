"""Finds the JPEG damage that a decoder accepts, by the seam that it leaves in the picture.

A JPEG stores each block's colour as a difference from the block before. So a wrong byte shifts the colour of all
later blocks, which leaves a straight step across the frame, exactly between two rows of blocks.
"""

from __future__ import annotations

from collections import deque

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Pixels

_BLOCK_HEIGHT = 8
_STRIPS = 4
"""The width is divided into this many strips, since a seam may begin in the middle of a row."""
_COLUMNS_PER_STRIP = 128
_FRAMES_REMEMBERED = 3
_NOISE_PERCENTILE = 95
# A seam's step exceeds the usual one times this factor, plus this margin in grey levels.
_SEAM_FACTOR = 2
_SEAM_MARGIN = 4


class SeamFinder:
    """Finds new seams in a camera's frames.

    Banners and black bars have such steps too, so a step that the last three frames all had is no seam.
    """

    def __init__(self) -> None:
        self._recent: deque[NDArray[np.float64]] = deque(maxlen=_FRAMES_REMEMBERED)

    def has_new_seam(self, pixels: Pixels) -> bool:
        """Judge the camera's next frame, H×W×3, and remember it. The first of each size cannot be judged."""
        steps = _colour_steps(pixels)
        comparable = [earlier for earlier in self._recent if earlier.shape == steps.shape]
        self._recent.append(steps)
        if not comparable or steps.size == 0:
            return False
        lasting_steps = np.min(comparable, axis=0)
        # Strong compression leaves small steps between all blocks.
        noise = np.percentile(steps, _NOISE_PERCENTILE)
        usual = np.maximum(lasting_steps, noise)
        return bool((steps > _SEAM_FACTOR * usual + _SEAM_MARGIN).any())


def _colour_steps(pixels: Pixels) -> NDArray[np.float64]:
    """Measure the step in colour across each boundary between rows of blocks: boundaries×strips."""
    height, width = pixels.shape[:2]
    rows = np.arange(_BLOCK_HEIGHT, height, _BLOCK_HEIGHT)[:, None, None]
    columns = np.linspace(0, width - 1, _STRIPS * _COLUMNS_PER_STRIP).astype(int)
    columns = columns.reshape(_STRIPS, _COLUMNS_PER_STRIP)
    below = pixels[rows, columns].astype(np.int16)  # boundaries×strips×columns×3
    above = pixels[rows - 1, columns]
    step_per_channel = np.abs(np.median(below - above, axis=2))
    return np.asarray(step_per_channel.max(axis=2), np.float64)
