"""Turns fetched bytes into a small, upright JPEG."""

from __future__ import annotations

import io
import tempfile
from pathlib import Path

from PIL import Image

from pstn.runtime.errors import UnreadableInputError
from pstn.runtime.io.images import read_reduced

_MIN_SIDE = 32
_JPEG_QUALITY = 90


def reduce_photo(content: bytes, longest_side: int) -> bytes:
    """Decode a photo as training does, and return it as a JPEG in sRGB. Raises UnreadableInputError."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "A fetched photo")
        path.write_bytes(content)
        pixels, _ = read_reduced(path, lambda width, height: longest_side)
    image = Image.fromarray(pixels)
    if min(image.size) < _MIN_SIDE:
        raise UnreadableInputError(f"under {_MIN_SIDE} px")
    image.thumbnail((longest_side, longest_side), Image.Resampling.LANCZOS)
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=_JPEG_QUALITY)
    return jpeg.getvalue()
