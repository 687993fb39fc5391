"""Follows a series of frames to their visits' numbers and names, where there is no database."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from pstn.runtime.store.deriving.joining import glimpse_of
from pstn.runtime.store.deriving.naming import UNNAMED
from pstn.runtime.store.searches import Search
from pstn.runtime.tracking.joining import Joiner
from pstn.runtime.tracking.tracker import Tracked, Tracker
from pstn.runtime.tracking.turning import wrapped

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
    """The crops and the views are by track, of the tracks that were looked at."""
    kept: Path | None = None
    search: Search | None = None
    """Of a card's frame. A camera's is not kept, since no frame of it comes twice."""

    def advance(self, joiner: Joiner) -> list[list[int]]:
        """Take a joiner through this frame. Return the groups of tracks that it parts from their visits."""
        assert self.tracked is not None
        glimpses = {}
        for track, view in self.views.items():
            if view.reading.embedding:
                look = self.tracked.looks[track]
                glimpses[track] = glimpse_of(view.reading.embedding, look.box, look.size)
        tracks = [track for track in self.tracked.visits if track is not None]
        return joiner.advance(self.tracked.facts.seconds, tracks, glimpses)


class VisitDetection(NamedTuple):
    """A detection with its visit's number and present name."""

    box: Box
    visit: int | None
    name: Prediction


@dataclass(frozen=True)
class Recorded:
    """A frame whose detections have been given their visits."""

    frame: Frame
    sightings: list[VisitDetection] = field(default_factory=list)
    health: tuple[str, ...] = ()


@dataclass
class _OpenVisit:
    """A visit that may go on, with the views that name it."""

    number: int
    views: list[tuple[int, View]] = field(default_factory=list)
    """Each with its track, in case that is parted from the visit."""
    evidence: Evidence = field(default_factory=Evidence)

    def add(self, track: int, view: View) -> None:
        self.views.append((track, view))
        self.evidence = self.evidence.with_view(view.reading, view.worth, view.sharpness)


class Series:
    """Numbers and names the visits in frames of one trap and night, which one tracker follows."""

    def __init__(self, first: Frame, classifier: Classifier, numbers: Iterator[int]) -> None:
        self.tracker = Tracker()
        self.next_track = 1
        self._trap_night = first.trap_night
        self._month = health.month_of(first.night)
        self._classifier = classifier
        self._numbers = numbers
        self._joiner = Joiner()
        self._visits: dict[int, _OpenVisit] = {}
        """By the track with which each began."""
        self._angles: dict[int, float] = {}
        """Each open track's: that of its latest view, and how far it has turned since."""

    def continues_with(self, frame: Frame) -> bool:
        """Say whether a frame belongs to this series. If not, the series is finished and another is opened."""
        return frame.trap_night == self._trap_night

    def add(self, entry: Entry, draw: Callable[[Recorded], None] | None) -> list[Recorded]:
        """Take a frame, and return those whose visits are now known. `draw` is called before a frame is stored."""
        self._follow_angles(entry)
        recorded = self._with_angles(self._with_visits(entry), entry)
        if draw and entry.tracked:
            draw(recorded)
        return [recorded]

    def finish(self) -> list[Recorded]:
        """Return the frames that `add` has held back."""
        return []

    def name_of_track(self, track: int) -> Prediction:
        """Return the model's present name for a track's visit."""
        visit = self._visits.get(self._joiner.first_track_of(track))
        return self._name_of(visit) if visit else UNNAMED

    def _follow_angles(self, entry: Entry) -> None:
        if not (entry.tracked and entry.tracker):
            return
        self._angles = {track: angle for track, angle in self._angles.items() if track in entry.tracker.state.tracks}
        for track, view in entry.views.items():
            self._angles[track] = view.reading.angle
        for track, turn in entry.tracked.turns.items():
            if self._angles.get(track):  # It is 0 from a model that finds no angle.
                self._angles[track] = wrapped(self._angles[track] + turn)

    def _with_angles(self, recorded: Recorded, entry: Entry) -> Recorded:
        """Give each of a frame's detections its own angle, in place of that of its visit's last view."""
        if entry.tracked is None:
            return recorded
        linked = zip(entry.tracked.detections, entry.tracked.visits, strict=True)
        angles = {detection.box: self._angles.get(track or 0, 0.0) for detection, track in linked}
        sightings = [one._replace(name=replace(one.name, angle=angles[one.box])) for one in recorded.sightings]
        return replace(recorded, sightings=sightings)

    def _with_visits(self, entry: Entry) -> Recorded:
        """Give a frame's detections their visits and names."""
        if not (entry.tracked and entry.tracker):
            return Recorded(entry.frame)
        parted = entry.advance(self._joiner)
        self._pool(entry.views, parted)
        sightings = []
        for detection, track in zip(entry.tracked.detections, entry.tracked.visits, strict=True):
            if track is None:
                continue
            if visit := self._visits.get(self._joiner.first_track_of(track)):
                sightings.append(VisitDetection(box=detection.box, visit=visit.number, name=self._name_of(visit)))
        still_open = {self._joiner.first_track_of(track) for track in entry.tracker.state.tracks}
        self._visits = {first: visit for first, visit in self._visits.items() if first in still_open}
        return Recorded(entry.frame, sightings, entry.tracked.health)

    def _pool(self, views: Mapping[int, View], parted: Sequence[Sequence[int]]) -> None:
        """Give each view to its visit. If tracks were parted from theirs, all earlier views are given out again."""
        to_give: list[tuple[int, View]] = []
        if parted:
            for visit in self._visits.values():
                to_give += visit.views
            self._visits = {first: _OpenVisit(visit.number) for first, visit in self._visits.items()}
        to_give += views.items()
        parts = [tracks[0] for tracks in parted]
        arrivals = [track for track in views if self._joiner.first_track_of(track) == track and track not in parts]
        # In this order, visits get the numbers that a database gives them.
        for first in arrivals + parts:
            if first not in self._visits:
                self._visits[first] = _OpenVisit(next(self._numbers))
        for track, view in to_give:
            self._visits[self._joiner.first_track_of(track)].add(track, view)

    def _name_of(self, visit: _OpenVisit) -> Prediction:
        if not self._classifier.classes:
            return UNNAMED
        return self._classifier.name(visit.evidence.reading(self._month))


class Recorder:
    """Gives frames their visits, and stores nothing."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._numbers = count(1)
        self._live_seconds: float | None = None

    def open_series(self, first: Frame, search: Search) -> Series:
        """Begin a series at the frame `first`. `search` is the last search of that frame's night."""
        return Series(first, self._classifier, self._numbers)

    def searches(self) -> Mapping[tuple[object, ...], Search] | None:
        """Return each trap's last search by trap and night, or None if the caller's own are the latest."""
        return None

    def follow_clock(self, frame: Frame) -> bool:
        """Correct earlier frames' times by the clock that dated this one, and return whether any changed."""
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
