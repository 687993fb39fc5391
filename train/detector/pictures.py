"""Draws what a detector found, and what it missed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from pstn.runtime.arrays import Pixels
from pstn.runtime.detection.base import Box
from pstn.runtime.io.replacing import replacing_file
from pstn.train.detector.scoring import BoxMatches

# Colour-blind readers can tell these apart.
_RIGHT_COLOUR = (0, 114, 178)
_FALSE_COLOUR = (204, 60, 167)
_MISSED_COLOUR = (230, 110, 0)
_FONT_SIZE = 13
_CAPTION_HEIGHT = 15
_MAX_SIDE = 2048
_CELL_SIDE = 640
_CELL_MARGIN = 4
_COLUMNS = 3


def draw_matches(pixels: Pixels, matches: BoxMatches, max_side: int = _MAX_SIDE) -> Image.Image:
    """Draw the right, false and missed boxes on a reduced copy of H×W×3."""
    image = Image.fromarray(pixels)
    image.thumbnail((max_side, max_side))
    _draw_boxes(image, [found.box for found in matches.right], _RIGHT_COLOUR, caption="", thickness=1)
    _draw_boxes(image, [found.box for found in matches.false], _FALSE_COLOUR, caption="false", thickness=2)
    _draw_boxes(image, matches.missed, _MISSED_COLOUR, caption="missed", thickness=2)
    return image


def save_picture(image: Image.Image, path: Path) -> None:
    with replacing_file(path) as draft:
        image.save(draft, "JPEG", quality=90)


def contact_sheet(results: Sequence[tuple[Pixels, BoxMatches]]) -> Image.Image:
    """Draw several images with their boxes, in a grid."""
    pictures = [draw_matches(pixels, matches, _CELL_SIDE) for pixels, matches in results]
    rows = [pictures[start : start + _COLUMNS] for start in range(0, len(pictures), _COLUMNS)]
    row_heights = [max(picture.height for picture in row) + 2 * _CELL_MARGIN for row in rows]
    column_width = max(picture.width for picture in pictures) + 2 * _CELL_MARGIN
    sheet = Image.new("RGB", (column_width * len(rows[0]), sum(row_heights)), "white")
    top = 0
    for row, height in zip(rows, row_heights, strict=True):
        for column, picture in enumerate(row):
            sheet.paste(picture, (column * column_width + _CELL_MARGIN, top + _CELL_MARGIN))
        top += height
    return sheet


def _draw_boxes(
    image: Image.Image, boxes: Iterable[Box], colour: tuple[int, int, int], *, caption: str, thickness: int
) -> None:
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(_FONT_SIZE)
    for box in boxes:
        left = box.x * image.width
        top = box.y * image.height
        right = left + box.width * image.width
        bottom = top + box.height * image.height
        draw.rectangle((left, top, right, bottom), outline=colour, width=thickness)
        draw.text((left, max(0, top - _CAPTION_HEIGHT)), caption, fill=colour, font=font)
