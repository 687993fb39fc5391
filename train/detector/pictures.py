"""Drawing what a detector found, and what it missed."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from pstn.runtime.arrays import Pixels
from pstn.runtime.io.replacing import replacing_file
from pstn.train.detector.scoring import Matched

# Colour-blind readers can tell these apart.
_FOUND, _FALSE, _MISSED = (0, 114, 178), (204, 60, 167), (230, 110, 0)
_WIDEST, _CELL, _COLUMNS = 2048, 640, 3


def draw_verdicts(pixels: Pixels, verdicts: Matched, widest: int = _WIDEST) -> Image.Image:
    image = Image.fromarray(pixels)
    image.thumbnail((widest, widest))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    kinds = (
        ([found.box for found in verdicts.right], _FOUND, ""),
        ([found.box for found in verdicts.false], _FALSE, "false"),
        (verdicts.missed, _MISSED, "missed"),
    )
    for boxes, colour, word in kinds:
        for box in boxes:
            left, top = box.x * image.width, box.y * image.height
            corners = (left, top, left + box.width * image.width, top + box.height * image.height)
            draw.rectangle(corners, None, colour, 2 if word else 1)
            draw.text((left, max(0, top - 15)), word, colour, font)
    return image


def save_picture(image: Image.Image, path: Path) -> None:
    with replacing_file(path) as draft:
        image.save(draft, "JPEG", quality=90)


def contact_sheet(results: Sequence[tuple[Pixels, Matched]]) -> Image.Image:
    pictures = [draw_verdicts(pixels, verdicts, _CELL) for pixels, verdicts in results]
    rows = [pictures[start : start + _COLUMNS] for start in range(0, len(pictures), _COLUMNS)]
    heights = [max(picture.height for picture in row) + 8 for row in rows]
    width = max(picture.width for picture in pictures) + 8
    sheet = Image.new("RGB", (width * len(rows[0]), sum(heights)), "white")
    for number, row in enumerate(rows):
        for column, picture in enumerate(row):
            sheet.paste(picture, (column * width + 4, sum(heights[:number]) + 4))
    return sheet
