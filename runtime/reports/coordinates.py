"""Formats positions for reports, and finds the box around them."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

_FINEST_DEGREES = 1e-6


class BoundingBox(NamedTuple):
    """A box in degrees. West is greater than east where it spans the 180th meridian."""

    west: Decimal
    east: Decimal
    north: Decimal
    south: Decimal


def degrees(value: float) -> Decimal:
    """Return degrees as a number that prints without an exponent. EML's schema refuses `-5e-05`."""
    return Decimal(repr(value if abs(value) >= _FINEST_DEGREES else 0.0))


def bounding_box(positions: Sequence[tuple[float, float]]) -> BoundingBox:
    """Return the smallest box around (latitude, longitude) pairs: the one without the widest gap in longitude."""
    latitudes = [latitude for latitude, _ in positions]
    longitudes = sorted(longitude for _, longitude in positions)
    west = longitudes[0]
    east = longitudes[-1]
    widest_gap = 360 - (east - west)
    for before, after in pairwise(longitudes):
        if after - before > widest_gap:
            widest_gap = after - before
            west = after
            east = before
    return BoundingBox(
        west=degrees(west), east=degrees(east), north=degrees(max(latitudes)), south=degrees(min(latitudes))
    )
