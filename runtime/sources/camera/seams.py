"""Finding the JPEG damage that a decoder accepts, by the seam that it leaves in the picture.

A JPEG stores each block's colour as a difference from the block before. So a wrong byte shifts the colour of all
later blocks, which leaves a straight step across the frame, exactly between two rows of blocks.
"""

from __future__ import annotations

from collections import deque

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.arrays import Pixels

_BLOCK = 8
_STRETCHES, _SAMPLES_PER_STRETCH = 4, 128
_LEAST_STEP = 4
_FRAMES_UNTIL_USUAL = 3


class SeamFinder:
    """Banners and black bars have such steps too, so a step that the last three frames all had is no seam."""

    def __init__(self) -> None:
        self._recent: deque[NDArray[np.float64]] = deque(maxlen=_FRAMES_UNTIL_USUAL)

    def has_new_seam(self, pixels: Pixels) -> bool:
        """Takes a camera's frames in order. The first of each size cannot be judged."""
        steps = _steps(pixels)
        comparable = [earlier for earlier in self._recent if earlier.size and earlier.shape == steps.shape]
        self._recent.append(steps)
        if not comparable:
            return False
        # Strong compression leaves small steps between all blocks.
        usual = np.maximum(np.min(comparable, axis=0), np.percentile(steps, 95))
        return bool((steps > 2 * usual + _LEAST_STEP).any())


def _steps(pixels: Pixels) -> NDArray[np.float64]:
    """The median step in colour between rows of blocks, for each stretch of the width: boundaries×stretches."""
    height, width = pixels.shape[:2]
    rows = np.arange(_BLOCK, height, _BLOCK)[:, None, None]
    columns = np.linspace(0, width - 1, _STRETCHES * _SAMPLES_PER_STRETCH).astype(int).reshape(_STRETCHES, -1)
    differences = pixels[rows, columns].astype(np.int16) - pixels[rows - 1, columns]
    return np.asarray(np.abs(np.median(differences, axis=2)).max(axis=2), np.float64)
