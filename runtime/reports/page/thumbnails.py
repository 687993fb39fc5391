"""Crops turned upright, and small enough that a season of them fits in one page."""

from __future__ import annotations

import base64
import io
import math

import numpy as np
from PIL import Image

_LARGEST_SIDE = 256
_PIXELS_PER_PAGE = 65e6
_DIAGONAL_ROOM = 0.15
"""An insect that lay along its crop's diagonal may be longer than the crop is wide."""


def side_for(visits: int) -> int:
    return min(_LARGEST_SIDE, int(math.sqrt(_PIXELS_PER_PAGE / max(1, visits))))


def thumbnail(jpeg: bytes, angle: float, side: int) -> str:
    """A data URL, which is empty if the crop is damaged."""
    webp = upright_webp(jpeg, angle, side)
    return "data:image/webp;base64," + base64.b64encode(webp).decode() if webp else ""


def upright_webp(jpeg: bytes, angle: float, side: int) -> bytes:
    """Empty if the crop is damaged."""
    try:
        with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as stored:
            stored.draft("RGB", (side, side))
            crop = stored.convert("RGB")
    except OSError:
        return b""
    webp = io.BytesIO()
    _upright(crop, angle, side).save(webp, "WEBP", quality=75, method=2)
    return webp.getvalue()


def _upright(crop: Image.Image, angle: float, side: int) -> Image.Image:
    """`angle` is in degrees counter-clockwise by which the insect lies turned."""
    margin = round(side * _DIAGONAL_ROOM * abs(math.sin(math.radians(2 * angle))) / 2)
    crop = crop.resize((side - 2 * margin,) * 2, Image.Resampling.BICUBIC)
    pixels = np.asarray(crop)
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    sheet = tuple(np.sort(rim, axis=0)[len(rim) // 2].tolist())
    canvas = Image.new("RGB", (side, side), sheet)
    canvas.paste(crop, (margin, margin))
    return canvas.rotate(-angle, Image.Resampling.BICUBIC, fillcolor=sheet)
