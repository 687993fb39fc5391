"""Turns crops upright, and makes them small enough that a season of them fits in one page."""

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


def thumbnail_side(visits: int) -> int:
    """Return the side, in pixels, at which this many thumbnails fit in one page."""
    return min(_LARGEST_SIDE, int(math.sqrt(_PIXELS_PER_PAGE / max(1, visits))))


def thumbnail_url(jpeg: bytes, angle: float, side: int) -> str:
    """Return the upright thumbnail as a data URL, which is empty if the crop is damaged."""
    webp = upright_webp(jpeg, angle, side)
    if not webp:
        return ""
    return "data:image/webp;base64," + base64.b64encode(webp).decode()


def upright_webp(jpeg: bytes, angle: float, side: int) -> bytes:
    """Turn a crop upright, and return it as a square WebP, which is empty if the crop is damaged.

    `angle` is in degrees counter-clockwise by which the insect lies turned.
    """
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
    nearness_to_diagonal = abs(math.sin(math.radians(2 * angle)))
    margin = round(side * _DIAGONAL_ROOM * nearness_to_diagonal / 2)
    inner_side = side - 2 * margin
    crop = crop.resize((inner_side, inner_side), Image.Resampling.BICUBIC)
    sheet_colour = _median_edge_colour(crop)
    canvas = Image.new("RGB", (side, side), sheet_colour)
    canvas.paste(crop, (margin, margin))
    return canvas.rotate(-angle, Image.Resampling.BICUBIC, fillcolor=sheet_colour)


def _median_edge_colour(image: Image.Image) -> tuple[int, ...]:
    pixels = np.asarray(image)
    edge = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return tuple(np.sort(edge, axis=0)[len(edge) // 2].tolist())
