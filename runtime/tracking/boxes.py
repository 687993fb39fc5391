"""Measures how boxes overlap."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from pstn.runtime.detection.base import Box

_EDGE = 0.002


def overlaps(rows: Sequence[Box], columns: Sequence[Box]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give rows×columns of intersection over union, and of the share of the row's box that the column's covers."""
    first = np.array(rows, np.float64).reshape(-1, 1, 4)
    second = np.array(columns, np.float64).reshape(1, -1, 4)
    ends = np.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:])
    common = (ends - np.maximum(first[..., :2], second[..., :2])).clip(0).prod(-1)
    first_area = first[..., 2:].prod(-1)
    second_area = second[..., 2:].prod(-1)
    return common / (first_area + second_area - common), common / first_area


def overlap_of(first: Box, second: Box) -> float:
    """Give the intersection over union of two boxes."""
    common = _common_area(first, second)
    if not common:
        return 0.0
    return common / (first.width * first.height + second.width * second.height - common)


def covered_share(box: Box, by: Box) -> float:
    """Give the share of one box that another covers."""
    common = _common_area(box, by)
    if not common:
        return 0.0
    return common / (box.width * box.height)


def is_cut(box: Box) -> bool:
    """Say whether a box reaches the frame's edge, so that its insect may be larger than it shows."""
    x, y, width, height = box
    return min(x, y, 1 - x - width, 1 - y - height) < _EDGE


def _common_area(first: Box, second: Box) -> float:
    left, top, width, height = first
    other_left, other_top, other_width, other_height = second
    right = left + width
    bottom = top + height
    other_right = other_left + other_width
    other_bottom = other_top + other_height
    # This runs for every detection of a night, and `min` and `max` would make it twice as slow.
    across = (right if right < other_right else other_right) - (left if left > other_left else other_left)
    down = (bottom if bottom < other_bottom else other_bottom) - (top if top > other_top else other_top)
    return across * down if across > 0 and down > 0 else 0.0


class BoxIndex:
    """Finds the boxes that touch a given one. They are sorted from left to right, so that few need be tried."""

    def __init__(self, numbered: Iterable[tuple[int, Box]]) -> None:
        self._edges: list[tuple[float, float, float, float, int]] = []
        self._widest = 0.0
        for number, (x, y, width, height) in numbered:
            self._edges.append((x, y, x + width, y + height, number))
            if width > self._widest:
                self._widest = width
        self._edges.sort()
        self._lefts = [edges[0] for edges in self._edges]

    def touching(self, box: Box) -> list[int]:
        """List the numbers of the boxes that reach into a box. An edge in common is not enough."""
        left, top, width, height = box
        right = left + width
        bottom = top + height
        start = bisect_left(self._lefts, left - self._widest)
        numbers = []
        for other_left, other_top, other_right, other_bottom, number in self._edges[start:]:
            if other_left >= right:
                break
            if other_top < bottom and other_bottom > top and other_right > left:
                numbers.append(number)
        return numbers
