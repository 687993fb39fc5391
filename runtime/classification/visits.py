"""Turns the looks that the tracker asks for into views, which are pooled into a visit's name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.naming import Reading
from pstn.runtime.detection.silhouette import Ruler
from pstn.runtime.tracking.tracker import Tracked

_BEYOND_DOUBT = 0.99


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


def is_conclusive(view: View, classifier: Classifier) -> bool:
    """Say whether one view settles a name: it is whole, and alone it states a species that has no rival."""
    if view.worth < 1:
        return False
    prediction = classifier.name(view.reading)
    return prediction.label is not None and prediction.confidence >= _BEYOND_DOUBT
