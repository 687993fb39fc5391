"""Whether two files show the same sheet with the same insects."""

from __future__ import annotations

import cv2
import numpy as np

from pstn.runtime.arrays import Floats
from pstn.runtime.sources.media import MediaFile

_SIDE = 96
_LEAST_CORRELATION = 0.7


def same_scene(first: MediaFile, second: MediaFile) -> bool:
    """Compare their first frames' detail, whatever their sizes and exposures. It decodes both, so ask seldom."""
    one, other = _detail(first), _detail(second)
    if one is None or other is None:
        return False
    return bool((one * other).sum() > _LEAST_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other))


def _detail(file: MediaFile) -> Floats | None:
    pixels = next(MediaFile(file.source, file.folder, video=file.video).frames()).pixels
    if pixels is None:
        return None
    small = cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return np.asarray(grey - cv2.GaussianBlur(grey, (0, 0), 3), np.float32)
