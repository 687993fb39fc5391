"""The stages in a row: detection, tracking, classification, store. A frame passes each once."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.visits import VisitNamer
from pstn.runtime.detection.base import Detection, Detector
from pstn.runtime.detection.silhouette import Ruler
from pstn.runtime.output.drawing import save_drawn
from pstn.runtime.output.kept_frames import FrameKeeper
from pstn.runtime.output.records import NamedDetection, Record
from pstn.runtime.sources import health
from pstn.runtime.sources.frame import Frame
from pstn.runtime.sources.media import OUT_OF_MEMORY
from pstn.runtime.store.progress import Looks
from pstn.runtime.store.recording import Entry, Recorder
from pstn.runtime.tracking.tracker import Tracker

logger = logging.getLogger(__name__)


@dataclass
class _Watch:
    """One trap's night, as far as it has been followed."""

    night: tuple[object, ...]
    tracker: Tracker
    namer: VisitNamer
    latest: float | None = None
    """When the latest frame that an earlier run stored was taken."""
    is_late: bool = False
    """It follows frames from before that one, which the store links in afterwards."""


class Stages:
    def __init__(
        self,
        detector: Detector,
        classifier: Classifier,
        recorder: Recorder | None,
        save_frames: Path | None,
        ruler: Ruler | None = None,
    ) -> None:
        self._detector, self._classifier, self._recorder = detector, classifier, recorder
        self._save_frames, self._ruler = save_frames, ruler
        self._watch: _Watch | None = None
        self._searched_night: tuple[object, ...] = ()
        self._next_visit, self._clock = 1, None if recorder else -float("inf")

    def take_in_order(self, frames: Iterable[Frame]) -> Iterator[Record]:
        """Take a card's frames, which come by trap and time.

        Some may be older than what is stored of their night. Their records wait until that night is linked again.
        """
        self.forget(only_if_stored=True)
        waiting: list[tuple[Record, int | None]] = []
        late: Frame | None = None
        for frame in frames:
            if late and not (_night(frame) == _night(late) and self._is_late(frame)):
                yield from self._link_in(late, waiting)
                late, waiting = None, []
            if not late and frame.pixels is not None and self._is_late(frame):
                late = replace(frame, pixels=None)
                self._watch = replace(self._watch_of(frame), tracker=Tracker(), is_late=True)
            record, frame_id = self._take(frame)
            if late:
                waiting.append((replace(record, detections=()), frame_id))
            else:
                yield record
        if late:
            yield from self._link_in(late, waiting)

    def take_live(self, frame: Frame, keeper: FrameKeeper | None = None) -> Record:
        """Take a camera's next frame. It comes after the last, whatever the clock says."""
        assert frame.time is not None
        if self._watch and self._watch.is_late:
            self.forget()
        if self._clock is None and self._recorder:
            self._clock = self._recorder.last_live_seconds(self._recorder.night_of(frame))
        if frame.pixels is not None:
            step, self._clock = frame.time.timestamp() - (self._clock or 0), frame.time.timestamp()
            if step < 0:
                logger.warning("The clock went back by %.1f s, to %s.", -step, f"{frame.time:%F %T}")
            if step < 0 or health.is_unset_clock(frame.time):
                frame = replace(frame, faults=(*frame.faults, health.CLOCK))
        return self._take(frame, keeper)[0]

    def forget(self, *, only_if_stored: bool = False) -> None:
        """Read the night from the store again at the next frame."""
        if self._recorder or not only_if_stored:
            self._watch = None

    def _take(self, frame: Frame, keeper: FrameKeeper | None = None) -> tuple[Record, int | None]:
        if frame.trap is None:  # A mistyped path is no part of any night.
            return Record.of(frame), None
        frame, detections = self._detect(frame)
        if frame.pixels is None and frame.kind != "camera":
            return Record.of(frame), self._recorder.add(Entry(frame), None) if self._recorder else None
        watch, self._watch = self._watch_of(frame), None  # If anything below fails, it is ahead of the store.
        tracker, background = watch.tracker, watch.tracker.background
        entry = self._follow(watch, frame, detections, keeper)
        frame_id = None
        if self._recorder:
            looks = Looks(self._recorder.model, tracker.last_looks, watch.namer.evidence, tracker.background)
            progress = (tracker.state, looks if entry.crops or tracker.background != background else None)
            frame_id = self._recorder.add(entry, None if watch.is_late else progress)
        self._watch = watch
        if entry.tracked is None:
            return Record.of(frame), frame_id
        pairs = zip(entry.tracked.detections, entry.tracked.visits, strict=True)
        named = [NamedDetection.of(found.box, visit, entry.names[visit]) for found, visit in pairs if visit]
        if self._save_frames:
            save_drawn(frame, [replace(n, visit=None) for n in named] if watch.is_late else named, self._save_frames)
        return Record.of(frame, named, entry.tracked.health), frame_id

    def _detect(self, frame: Frame) -> tuple[Frame, list[Detection]]:
        """What is found in a damaged frame is as likely the damage as an insect, so nothing is looked for."""
        if frame.pixels is None or health.DAMAGED in frame.faults:
            return frame, []
        if _night(frame) != self._searched_night:  # So that a night's visits do not depend on what was read before it.
            self._searched_night = _night(frame)
            self._detector.forget()
        try:
            return frame, self._detector.detect(frame.pixels)
        except (MemoryError, cv2.error) as error:
            if isinstance(error, cv2.error) and "alloc" not in str(error):
                raise
            return replace(frame, pixels=None, error=OUT_OF_MEMORY), []

    def _follow(self, watch: _Watch, frame: Frame, detections: list[Detection], keeper: FrameKeeper | None) -> Entry:
        if frame.pixels is None:
            watch.tracker.lose_camera()
            return Entry(frame)
        first_new = self._recorder.next_visit() if self._recorder else self._next_visit
        tracked = watch.tracker.track(frame, frame.pixels, detections, first_new)
        self._next_visit = max([first_new - 1, *tracked.looks]) + 1
        names, crops = watch.namer.name(frame.pixels, tracked, watch.tracker.state.tracks)
        kept = keeper.keep(frame) if keeper and self._next_visit > first_new else None
        return Entry(frame, tracked, names, crops, kept, first_new)

    def _watch_of(self, frame: Frame) -> _Watch:
        if self._watch and self._watch.night == _night(frame):
            return self._watch
        if self._recorder:
            night = self._recorder.night_of(frame)
            state, looks = self._recorder.load(night)
            namer = VisitNamer(self._classifier, looks.evidence, self._recorder.crops, self._ruler)
            self._watch = _Watch(
                _night(frame), Tracker(state, looks.last, looks.background), namer, self._recorder.last_seconds(night)
            )
        else:
            namer = VisitNamer(self._classifier, {}, None, self._ruler)
            self._watch = _Watch(_night(frame), Tracker(), namer)
        return self._watch

    def _is_late(self, frame: Frame) -> bool:
        time = frame.time or frame.near
        latest = self._watch_of(frame).latest if time and frame.trap is not None else None
        return time is not None and latest is not None and time.timestamp() < latest

    def _link_in(self, late: Frame, waiting: list[tuple[Record, int | None]]) -> Iterator[Record]:
        assert self._recorder is not None
        self.forget()
        self._recorder.relink(self._recorder.night_of(late))
        logger.info("Linked %d late frames into the night of %s at the trap %s.", len(waiting), late.night, late.trap)
        for record, frame_id in waiting:
            found, flags = self._recorder.names_in(frame_id) if frame_id else ([], ())
            yield replace(record, detections=tuple(NamedDetection.of(*one) for one in found), health=flags)


def _night(frame: Frame) -> tuple[object, ...]:
    return frame.trap, frame.night
