"""Shortens a JPEG to its upper rows, so that a decoder stops once it has the rows that are wanted."""

from __future__ import annotations

import struct

_START_OF_FRAME = (0xC0, 0xC1, 0xC2)
"""The markers of the header that holds the picture's size: baseline, extended and progressive."""
_START_OF_SCAN = 0xDA
_SEGMENT = struct.Struct(">BBH")
"""0xFF, the marker, and the length of what follows the marker."""
_HEIGHT_OFFSET = 5
_ROWS_OF_CONTEXT = 16
"""Colour is interpolated between rows, so the last wanted row depends on those below it."""


def upper_rows(jpeg: bytes, rows: int) -> bytes:
    """Return a JPEG whose header says that it ends soon after `rows`. Those decode exactly as in the whole one."""
    position = 2
    while position + _HEIGHT_OFFSET + 2 <= len(jpeg):
        lead, marker, length = _SEGMENT.unpack_from(jpeg, position)
        if lead != 0xFF or marker in (0xFF, _START_OF_SCAN):
            break
        if marker in _START_OF_FRAME:
            start = position + _HEIGHT_OFFSET
            height = min(rows + _ROWS_OF_CONTEXT, int.from_bytes(jpeg[start : start + 2], "big"))
            return jpeg[:start] + height.to_bytes(2, "big") + jpeg[start + 2 :]
        position += 2 + length
    return jpeg
