"""Saving frames with their boxes and names drawn on them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from pstn.runtime.io.replacing import replacing_file
from pstn.runtime.output.records import NamedDetection
from pstn.runtime.sources.frame import Frame

_WIDEST = 1920
_COLOUR = (0, 70, 200)


def save_drawn(frame: Frame, detections: Sequence[NamedDetection], folder: Path) -> None:
    if frame.pixels is None:
        return
    image = Image.fromarray(frame.pixels)
    image.thumbnail((_WIDEST, _WIDEST))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(max(11, image.width // 110))
    for found in detections:
        box = found.box
        left, top = box.x * image.width, box.y * image.height
        draw.rectangle((left, top, left + box.width * image.width, top + box.height * image.height), None, _COLOUR, 2)
        text = f"{found.visit or ''} {found}".strip()
        _, _, width, height = draw.textbbox((0, 0), text, font)
        corner = (max(0, min(left, image.width - width)), max(0, top - height - 2))
        draw.rectangle((*corner, corner[0] + width, corner[1] + height + 2), _COLOUR)
        draw.text(corner, text, "white", font)
    with replacing_file(folder / _file_name(frame)) as draft:
        image.save(draft, "JPEG", quality=88)


def _file_name(frame: Frame) -> str:
    """Add a part of the key, which tells apart files of one name from different folders."""
    if frame.key is None:
        return f"camera-{frame.time:%Y%m%dT%H%M%S.%f%z}.jpg"
    stem = re.sub(r"[^\w.-]", "_", Path(frame.source).stem)[:50]
    return f"{stem}-{frame.key.content[1:7]}" + (f"-{frame.index:06d}" if frame.kind == "video" else "") + ".jpg"
