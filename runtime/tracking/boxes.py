"""How boxes overlap."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.detection.base import Box


def overlaps(rows: Sequence[Box], columns: Sequence[Box]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Two arrays of rows×columns: intersection over union, and the share of the row's box that the column's covers."""
    first = np.array(rows, np.float64).reshape(-1, 1, 4)
    second = np.array(columns, np.float64).reshape(1, -1, 4)
    ends = np.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:])
    common = (ends - np.maximum(first[..., :2], second[..., :2])).clip(0).prod(-1)
    first_area, second_area = first[..., 2:].prod(-1), second[..., 2:].prod(-1)
    return common / (first_area + second_area - common), common / first_area
