"""Saves frames with their boxes and names drawn on them, for `--save-frames`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.output.records import NamedDetection
from pstn.runtime.sources.frame import Frame

_LONGEST_SIDE = 1920
_COLOUR = (0, 70, 200)
_LINE_WIDTH = 2
_SMALLEST_FONT = 11
_WIDTH_IN_FONT_SIZES = 110
_JPEG_QUALITY = 88
_LONGEST_STEM = 50


def save_drawn(frame: Frame, detections: Sequence[NamedDetection], folder: Path) -> None:
    """Save a JPEG of the frame with each detection's box and caption. An unreadable frame is skipped."""
    if frame.pixels is None:
        return
    image = Image.fromarray(frame.pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(max(_SMALLEST_FONT, image.width // _WIDTH_IN_FONT_SIZES))
    for detection in detections:
        left = detection.box.x * image.width
        top = detection.box.y * image.height
        right = left + detection.box.width * image.width
        bottom = top + detection.box.height * image.height
        draw.rectangle((left, top, right, bottom), outline=_COLOUR, width=_LINE_WIDTH)

        # The caption stands above the box, and within the picture.
        caption = f"{detection.visit or ''} {detection}".strip()
        _, _, text_width, text_height = draw.textbbox((0, 0), caption, font)
        x = max(0, min(left, image.width - text_width))
        y = max(0, top - text_height - _LINE_WIDTH)
        draw.rectangle((x, y, x + text_width, y + text_height + _LINE_WIDTH), fill=_COLOUR)
        draw.text((x, y), caption, fill="white", font=font)
    with replacing_file(folder / _file_name(frame)) as draft:
        image.save(draft, "JPEG", quality=_JPEG_QUALITY)


def _file_name(frame: Frame) -> str:
    """Name a drawn frame. A part of its content's digest tells apart files of one name from different folders."""
    if frame.key is None:
        return f"camera-{frame.time:%Y%m%dT%H%M%S.%f%z}.jpg"
    stem = re.sub(r"[^\w.-]", "_", Path(frame.source).stem)[:_LONGEST_STEM]
    digest = frame.key.content[1:7]
    if frame.kind == "video":
        return f"{stem}-{digest}-{frame.index:06d}.jpg"
    return f"{stem}-{digest}.jpg"
