"""Follows a series of frames to their visits' numbers and names, where there is no database."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.evidence import Evidence
from pstn.runtime.classification.naming import Prediction
from pstn.runtime.classification.visits import View
from pstn.runtime.detection.base import Box
from pstn.runtime.sources import health
from pstn.runtime.sources.frame import Frame
from pstn.runtime.store.deriving.naming import UNNAMED
from pstn.runtime.store.searches import Search
from pstn.runtime.tracking.tracker import Tracked, Tracker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """All that the stages made of one frame."""

    frame: Frame
    tracker: Tracker | None = None
    """As this frame left it. None for a file that could not be read."""
    tracked: Tracked | None = None
    """None if the frame has an error."""
    crops: dict[int, Pixels] = field(default_factory=dict)
    views: dict[int, View] = field(default_factory=dict)
    """Both by track, of those that were looked at."""
    kept: Path | None = None
    search: Search | None = None
    """Of a card's frame. A camera's is not kept, since no frame of it comes twice."""


class Sighting(NamedTuple):
    box: Box
    visit: int | None
    name: Prediction


@dataclass(frozen=True)
class Recorded:
    frame: Frame
    sightings: list[Sighting] = field(default_factory=list)
    health: tuple[str, ...] = ()


class Series:
    """Frames of one trap and night that one tracker follows. Here each track is a visit."""

    def __init__(self, first: Frame, classifier: Classifier, numbers: Iterator[int]) -> None:
        self.tracker = Tracker()
        self.next_track = 1
        self._trap_night = first.trap_night
        self._month = health.month_of(first.night)
        self._classifier = classifier
        self._numbers = numbers
        self._visit_of: dict[int, int] = {}
        self._evidence: dict[int, Evidence] = {}

    def continues_with(self, frame: Frame) -> bool:
        return frame.trap_night == self._trap_night

    def add(self, entry: Entry, draw: Callable[[Recorded], None] | None) -> list[Recorded]:
        """Take a frame, and return those whose visits are now known. `draw` is called before a frame is stored."""
        if not (entry.tracked and entry.tracker):
            return [Recorded(entry.frame)]
        for track, view in entry.views.items():
            if track not in self._visit_of:
                self._visit_of[track] = next(self._numbers)
            self._evidence[track] = self._evidence.get(track, Evidence()).with_view(*view)
        sightings = [
            Sighting(found.box, self._visit_of[track], self._name_of(track))
            for found, track in zip(entry.tracked.detections, entry.tracked.visits, strict=True)
            if track in self._evidence
        ]
        for track in self._evidence.keys() - entry.tracker.state.tracks.keys():
            del self._evidence[track], self._visit_of[track]
        recorded = Recorded(entry.frame, sightings, entry.tracked.health)
        if draw:
            draw(recorded)
        return [recorded]

    def finish(self) -> list[Recorded]:
        """Return the frames that `add` has held back."""
        return []

    def _name_of(self, track: int) -> Prediction:
        if not self._classifier.classes:
            return UNNAMED
        return self._classifier.name(self._evidence[track].reading(self._month))


class Recorder:
    """Gives frames their visits, and stores nothing."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._numbers = count(1)
        self._live_seconds: float | None = None

    def open_series(self, first: Frame, search: Search) -> Series:
        """`search` is the last one of that frame's night."""
        return Series(first, self._classifier, self._numbers)

    def searches(self) -> Mapping[tuple[object, ...], Search] | None:
        """Return each trap's last search by trap and night, or None if the caller's own are the latest."""
        return None

    def follow_clock(self, frame: Frame) -> bool:
        """Put earlier frames right by the clock that dated this one, and return whether any changed."""
        return False

    def with_clock_checked(self, frame: Frame) -> Frame:
        """Flag a camera's frame if its clock went back, or was never set."""
        if frame.pixels is None or frame.time is None:
            return frame
        step = frame.time.timestamp() - (self._live_seconds or 0)
        self._live_seconds = frame.time.timestamp()
        if step < 0:
            logger.warning("The clock went back by %.1f s, to %s.", -step, f"{frame.time:%F %T}")
        if step < 0 or health.is_unset_clock(frame.time):
            return replace(frame, faults=(*frame.faults, health.CLOCK))
        return frame
