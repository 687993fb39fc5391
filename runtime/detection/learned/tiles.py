"""Covers a frame with tiles of one size, at as many scales as its smallest insects need.

The first scale fits the whole frame into one tile, so that no seam cuts a large insect. Each finer scale finds
only what is too small for the one before it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pstn.runtime.arrays import Pixels

FEWEST_PIXELS = 6
"""The shortest insect that the network can find."""
LARGEST_IN_TILES = 64
_WANTED_PIXELS = 10
_LARGEST_STEP = 4
_OVERLAP = LARGEST_IN_TILES + 32
_SLACK = 8
"""Two tiles place one centre a little apart. Both keep it, and one is then dropped as a double."""

Shape = tuple[int, int]
"""Height and width."""


@dataclass(frozen=True)
class Span:
    """A tile's place along one axis."""

    start: int
    own: tuple[float, float]
    """The centres that this tile answers for, in its own pixels."""


def fitting_scale(frame: tuple[int, ...], tile: Shape) -> float:
    """Return the factor that fits a frame into one tile, with its long side along the tile's."""
    return min(max(tile) / max(frame[:2]), min(tile) / min(frame[:2]))


def scales(frame: tuple[int, ...], tile: Shape, shortest: float) -> list[float]:
    """Return the factors at which to search, coarsest first, for insects of `shortest` of the frame's pixels."""
    first = fitting_scale(frame, tile)
    last = min(1.0, _WANTED_PIXELS / shortest)
    if shortest * first >= FEWEST_PIXELS or last <= first:
        return [first]
    steps = math.ceil(math.log(last / first, _LARGEST_STEP))
    return [first * (last / first) ** (step / steps) for step in range(steps + 1)]


def spans(length: int, tile: int) -> Iterator[Span]:
    """Cover a length with evenly spaced tiles that overlap by more than any insect that they are to find."""
    count = 1 + max(0, math.ceil((length - tile) / (tile - _OVERLAP)))
    starts = np.linspace(0, max(0, length - tile), count).round().astype(int).tolist()
    seams = [-math.inf, *((before + tile + after) / 2 for before, after in pairwise(starts)), math.inf]
    for start, (low, high) in zip(starts, pairwise(seams), strict=True):
        yield Span(start, (low - start - _SLACK, high - start + _SLACK))


def cut_tile(image: Pixels, top: int, left: int, shape: Shape) -> Pixels:
    """Cut shape×3 from H×W×3. What lies beyond the image is black, like the surround of a sheet."""
    tile = np.zeros((*shape, 3), np.uint8)
    part = image[top : top + shape[0], left : left + shape[1]]
    tile[: part.shape[0], : part.shape[1]] = part
    return tile
