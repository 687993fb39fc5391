"""Cutting a detection out of its frame."""

from __future__ import annotations

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.io.images import pad_with_sheet

# Boxes hug the body and wings, and training photos leave room for the antennae.
_MARGIN = 1.15


def cut_crop(frame: Pixels, box: Box) -> Pixels:
    """A square around the box at the frame's full resolution, padded where it overhangs the edge."""
    height, width = frame.shape[:2]
    side = max(2, round(_MARGIN * max(box.width * width, box.height * height)))
    left = round((box.x + box.width / 2) * width - side / 2)
    top = round((box.y + box.height / 2) * height - side / 2)
    inside = frame[max(0, top) : top + side, max(0, left) : left + side]
    if inside.shape[:2] == (side, side):
        return inside.copy()
    return pad_with_sheet(inside, side, top=max(0, -top), left=max(0, -left))


def crop_box(box: Box, aspect: float) -> Box:
    """Where `cut_crop` cuts, in a frame whose height is `aspect` times its width."""
    side = _MARGIN * max(box.width, box.height * aspect)
    return Box(box.x + (box.width - side) / 2, box.y + (box.height - side / aspect) / 2, side, side / aspect)
