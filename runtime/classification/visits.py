"""Turns the looks that the tracker asks for into views, which are pooled into a visit's name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.naming import Prediction, Reading
from pstn.runtime.detection.silhouette import Ruler
from pstn.runtime.tracking.tracker import Tracked

_SURE_CONFIDENCE = 0.99
_SURE_LISTED = math.log(9)
"""The log odds of 9 in 10."""


class View(NamedTuple):
    """One reading of an insect, with how good its picture was."""

    reading: Reading
    worth: float
    sharpness: float


def views_of(
    tracked: Tracked, crops: Sequence[Pixels], readings: Sequence[Reading], ruler: Ruler | None
) -> dict[int, View]:
    """Return a view for each track that was looked at. Each look has a crop and a reading."""
    views = {}
    for (track, look), crop, reading in zip(tracked.looks.items(), crops, readings, strict=True):
        length = None
        if ruler and look.worth >= 1:  # Only an insect that is whole and alone, in a sound frame, is measured.
            length = ruler.measure(crop, tracked.facts.size[0], look.box, reading.angle)
        views[track] = View(reading._replace(length_mm=length), look.worth, look.sharpness)
    return views


def is_beyond_doubt(name: Prediction) -> bool:
    """Say whether a visit's name is settled: its first candidate has no rival, and it looks like a listed species.

    The trap's mixture plays no part, so which views are taken does not depend on the order in which nights are read.
    """
    if name.grounds is None:
        return False
    return name.confidence >= _SURE_CONFIDENCE and name.grounds.listed >= _SURE_LISTED
