"""Cuts a detection's crop out of its frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.io.images import Bounds, Original, pad_with_sheet

# Boxes hug the body and wings, and training photos leave room for the antennae.
_MARGIN = 1.15


class _Square(NamedTuple):
    """A crop's place in its frame, in pixels. It may overhang the frame's edge."""

    left: int
    top: int
    side: int

    @classmethod
    def around(cls, box: Box, width: int, height: int) -> _Square:
        side = max(2, round(_MARGIN * max(box.width * width, box.height * height)))
        left = round((box.x + box.width / 2) * width - side / 2)
        top = round((box.y + box.height / 2) * height - side / 2)
        return cls(left=left, top=top, side=side)

    def within(self, width: int, height: int) -> Bounds:
        right = min(width, self.left + self.side)
        bottom = min(height, self.top + self.side)
        return Bounds(left=max(0, self.left), top=max(0, self.top), right=right, bottom=bottom)

    def padded(self, inside: Pixels) -> Pixels:
        """Make the whole square from the part of it that lies in the frame."""
        if inside.shape[:2] == (self.side, self.side):
            return inside.copy()
        return pad_with_sheet(inside, self.side, top=max(0, -self.top), left=max(0, -self.left))


def cut_crop(frame: Pixels, box: Box) -> Pixels:
    """Cut a square around a box from H×W×3, padded where it overhangs the edge."""
    height, width = frame.shape[:2]
    square = _Square.around(box, width, height)
    left, top, right, bottom = square.within(width, height)
    return square.padded(frame[top:bottom, left:right])


def cut_original_crops(original: Original, boxes: Sequence[Box]) -> list[Pixels]:
    """Cut the crops that `cut_crop` would from a JPEG at its full size, without making an array of all of it."""
    squares = [_Square.around(box, *original.size) for box in boxes]
    parts = original.decode_parts([square.within(*original.size) for square in squares])
    return [square.padded(part) for square, part in zip(squares, parts, strict=True)]


def crop_box(box: Box, aspect: float) -> Box:
    """Give the box that `cut_crop` cuts, in a frame whose height is `aspect` times its width."""
    side = _MARGIN * max(box.width, box.height * aspect)
    return Box(box.x + (box.width - side) / 2, box.y + (box.height - side / aspect) / 2, side, side / aspect)
