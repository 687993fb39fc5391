"""Finds insects in a frame of any size with a network that sees one tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product

import cv2
import numpy as np

from pstn.runtime.arrays import Floats, Outputs, Pixels
from pstn.runtime.detection.base import WHOLE_FRAME, Box, Detection
from pstn.runtime.detection.learned.decoding import decode, longer_sides, outside_of, without_doubles
from pstn.runtime.detection.learned.parts import join_parts
from pstn.runtime.detection.learned.tiles import FEWEST_PIXELS, LARGEST_IN_TILES, Shape, cut_tile, scales, spans
from pstn.runtime.detection.scaling import pixel_bounds, rescale, smoothed
from pstn.runtime.errors import PstnError
from pstn.runtime.settings import MIN_SIZE

_NOISE = 10
"""Grey levels by which a place in a still scene may change, after smoothing."""
_TOO_LARGE_TO_SEE = 160
"""In an insect of more pixels than this, the network may take a marking for a small insect."""
_TRANSPOSED_COLUMNS = [1, 0, 3, 2, 4]
"""Swaps x and y in rows of left, top, right, bottom and score."""


@dataclass
class LearnedDetector:
    """Finds insects, moving or not. A tile in which nothing has changed keeps its answer, and costs no pass."""

    run: Callable[[Pixels], Outputs]
    """From N×tile×3 to `scores` N×h×w and `extents` N×4×h×w."""
    tile: Shape
    threshold: float
    region: Box = WHOLE_FRAME
    min_size: float = MIN_SIZE
    _answered: dict[tuple[float, int, int], tuple[Pixels, Floats]] = field(default_factory=dict, repr=False)
    """By scale and place, a smoothed copy of the tile that was last passed through the network, and its boxes."""

    def detect(self, frame: Pixels, earlier: Sequence[Detection] = ()) -> list[Detection]:
        """Find the insects in one RGB frame, H×W×3, from left to right. It keeps tiles, and needs no `earlier`."""
        height, width = frame.shape[:2]
        left, top, right, bottom = pixel_bounds(self.region, frame)
        if right <= left or bottom <= top:
            return []
        shortest = max(self.min_size * width, 1)
        factors = scales(frame.shape, self.tile, shortest)
        self._answered = {key: answer for key, answer in self._answered.items() if key[0] in factors}
        view = frame[top:bottom, left:right]
        boxes = join_parts(view, self._search(view, factors, is_upright=height > width), max(height, width))
        # The diagonal, since an insect that lies along it is longer than either side of its box.
        boxes = boxes[np.hypot(*(boxes[:, 2:4] - boxes[:, :2]).T) >= shortest]
        found = []
        for x0, y0, x1, y1, score in boxes.tolist():
            box = Box(x=(left + x0) / width, y=(top + y0) / height, width=(x1 - x0) / width, height=(y1 - y0) / height)
            found.append(Detection(box=box, score=score))
        return sorted(found, key=lambda detection: detection.box)

    def forget(self) -> None:
        self._answered.clear()

    def least_side(self, width: int, height: int) -> int:
        """Give the long side that a frame needs. A search at several scales takes all, since those depend on it."""
        factors = scales((height, width), self.tile, max(self.min_size * width, 1))
        return math.ceil(max(height, width) * (factors[0] if len(factors) == 1 else 1))

    def aimed(self, region: Box, min_size: float) -> LearnedDetector:
        return LearnedDetector(self.run, self.tile, self.threshold, region, min_size)

    def _search(self, view: Pixels, factors: list[float], *, is_upright: bool) -> Floats:
        """Return N×5 in the view's pixels. A tile lies on its long side, so an upright frame is laid down for it."""
        boxes = np.zeros((0, 5), np.float32)
        for factor in factors:
            image = rescale(view, factor)
            found = self._search_tiles(image.swapaxes(0, 1) if is_upright else image, factor)
            if is_upright:
                found = found[:, _TRANSPOSED_COLUMNS]
            if factor != factors[0]:
                found = found[longer_sides(found) <= LARGEST_IN_TILES]
            if factor != factors[-1]:
                found = found[longer_sides(found) >= 2 * FEWEST_PIXELS]
            size = np.tile(view.shape[1::-1], 2)
            found[:, :4] = (found[:, :4] * size / np.tile(image.shape[1::-1], 2)).clip(0, size)
            found = found[(found[:, 2:4] - found[:, :2]).min(1) * factor >= 1]
            giants = boxes[longer_sides(boxes) * factor > _TOO_LARGE_TO_SEE]
            boxes = np.concatenate([boxes, outside_of(found, giants)])
        return without_doubles(boxes)

    def _search_tiles(self, image: Pixels, factor: float) -> Floats:
        parts = []
        for row, column in product(*map(spans, image.shape[:2], self.tile)):
            tile = cut_tile(image, row.start, column.start, self.tile)
            boxes = self._answer(tile, (factor, row.start, column.start))
            x, y = (boxes[:, :2] + boxes[:, 2:4]).T / 2
            is_own = (column.own[0] <= x) & (x <= column.own[1]) & (row.own[0] <= y) & (y <= row.own[1])
            parts.append(boxes[is_own] + np.array([column.start, row.start, column.start, row.start, 0], np.float32))
        return np.concatenate(parts)

    def _answer(self, tile: Pixels, key: tuple[float, int, int]) -> Floats:
        """Give a tile's boxes, N×5, and keep the earlier ones if it has not changed."""
        smooth = smoothed(tile)
        if key in self._answered:
            earlier, boxes = self._answered[key]
            if cv2.absdiff(smooth, earlier).max() <= _NOISE:
                return boxes
        outputs = self.run(tile[None])
        if not all(np.isfinite(values).all() for values in outputs.values()):
            raise PstnError("The detector gave non-finite values. Use --precision fp32, or --detector sheet.")
        boxes = decode(outputs["scores"][0], outputs["extents"][0], self.threshold)
        self._answered[key] = (smooth, boxes)
        return boxes
