"""Takes each frame once through the stages: detection, tracking, classification and the store."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from pstn.runtime.arrays import Pixels
from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.visits import is_beyond_doubt, views_of
from pstn.runtime.detection.base import Detector
from pstn.runtime.detection.crops import cut_crop, cut_original_crops
from pstn.runtime.detection.silhouette import Ruler
from pstn.runtime.io.batching import ahead
from pstn.runtime.output.drawing import save_drawn
from pstn.runtime.output.kept_frames import FrameKeeper
from pstn.runtime.output.records import NamedDetection, Record
from pstn.runtime.searching import Searched, Searcher
from pstn.runtime.sources.frame import Frame, at_most
from pstn.runtime.sources.media import OUT_OF_MEMORY
from pstn.runtime.sources.plan import ImportPlan
from pstn.runtime.store.searches import Search
from pstn.runtime.store.series import Entry, Recorded, Recorder, Series
from pstn.runtime.tracking.looks import Look
from pstn.runtime.tracking.tracker import Tracked, Tracker

_FRAMES_AHEAD = 2
_MOST_WAITING = 16
"""So many frames may wait for their crops to fill a batch."""


@dataclass
class _Waiting:
    """A frame that has been tracked, and is not yet stored."""

    entry: Entry
    is_classified: bool = False


class Stages:
    """Runs the stages for one trap's settings, over a card or a camera's frames."""

    def __init__(
        self,
        detector: Detector,
        classifier: Classifier,
        recorder: Recorder,
        ruler: Ruler | None = None,
        save_frames: Path | None = None,
    ) -> None:
        self._searcher = Searcher(detector)
        self._classifier = classifier
        self._recorder = recorder
        self._ruler = ruler
        self._save_frames = save_frames
        self._series: Series | None = None
        self._waiting: deque[_Waiting] = deque()
        self._ready: deque[Record] = deque()

    def take_card(self, card: ImportPlan, helpers: int, limit: int | None = None) -> Generator[Record, None, None]:
        """Take up to `limit` frames of a card. `helpers` threads decode and detect ahead of the caller's."""
        self._drop_waiting()
        stored_searches = self._recorder.searches()
        if stored_searches is not None:  # The store may be behind an earlier call's searches.
            self.forget()
            self._searcher.continue_from(stored_searches)
        least_side = max if self._save_frames else self._searcher.least_side
        decoded = ahead(at_most(card.frames(least_side), limit), 1 if helpers > 1 else 0)
        try:
            for searched in ahead(map(self._searcher.search, decoded), _FRAMES_AHEAD if helpers else 0):
                if self._series and not self._series.continues_with(searched.frame):
                    yield from self._finish()
                yield from self._track(searched)
                if not self._waits_for_more_crops():
                    yield from self._classify_and_store()
            yield from self._finish()
        finally:
            self._drop_waiting()

    def follow_clock(self, frame: Frame) -> None:
        """If the clock was set or stepped before this frame, put the stored ones right and go on from them."""
        if self._recorder.follow_clock(frame):
            self.forget()

    def take_live(self, frame: Frame, keeper: FrameKeeper | None = None) -> Record:
        """Take a camera's next frame. It comes after the last, whatever the clock says."""
        of_a_card = list(self._finish())  # Its records may still be being taken.
        try:
            checked = self._recorder.with_clock_checked(frame)
            records = list(self._track(self._searcher.search(checked), keeper))
            records += self._finish()
            [record] = records
            return record
        finally:
            self._drop_waiting()
            self._ready += of_a_card

    def forget(self) -> None:
        """Read the night from the store again at the next frame."""
        self._series = None

    def _track(self, searched: Searched, keeper: FrameKeeper | None = None) -> Iterator[Record]:
        """Track a frame, and let it wait with the crops that are wanted of it. Yield any that are stored first."""
        frame = searched.frame
        if self._series is None or not self._series.continues_with(frame):
            self._series = self._recorder.open_series(frame, self._searcher.stored(frame))
        series = self._series
        if frame.pixels is None:
            self._waiting.append(_Waiting(_failed_entry(frame, series)))
            return
        tracker, tracked = _tracked_by_a_copy(series, searched)
        if self._has_waiting_crop_of(tracked.looks.keys() | tracked.turns.keys()):
            yield from self._classify_and_store()  # Whether those insects need another look depends on their names.
            tracker, tracked = _tracked_by_a_copy(series, searched)
        try:
            crops = _cut_crops(frame, tracked.looks)
        except MemoryError:
            self._waiting.append(_Waiting(Entry(replace(frame, pixels=None, original=None, error=OUT_OF_MEMORY))))
            return
        arrivals = [track for track in tracked.looks if track >= series.next_track]
        is_search_kept = frame.kind != "camera" and searched.stillness.found is not None
        entry = Entry(
            frame=frame if self._save_frames else replace(frame, pixels=None, original=None, jpeg=None),
            tracker=tracker,
            tracked=tracked,
            crops=crops,
            kept=keeper.keep(frame) if keeper and arrivals else None,
            search=Search(searched.stillness, tracker.last) if is_search_kept else None,
        )
        self._waiting.append(_Waiting(entry))
        series.tracker = replace(tracker)
        series.next_track += len(arrivals)

    def _has_waiting_crop_of(self, tracks: Container[int]) -> bool:
        return any(track in tracks for waiting in self._waiting for track in waiting.entry.crops)

    def _waits_for_more_crops(self) -> bool:
        """Say whether to track another frame first. For a GPU, the crops of several are gathered into one batch."""
        crops = sum(len(waiting.entry.crops) for waiting in self._waiting)
        has_room = crops < self._classifier.crops_to_gather and len(self._waiting) < _MOST_WAITING
        return crops > 0 and has_room and not self._save_frames

    def _classify(self) -> None:
        """Read the crops of all waiting frames at once."""
        unread = [waiting for waiting in self._waiting if not waiting.is_classified]
        readings = self._classifier.read(crop for waiting in unread for crop in waiting.entry.crops.values())
        for waiting in unread:
            entry = waiting.entry
            if entry.tracked:
                crops = list(entry.crops.values())
                views = views_of(entry.tracked, crops, list(islice(readings, len(crops))), self._ruler)
                waiting.entry = replace(entry, views=views)
            waiting.is_classified = True

    def _classify_and_store(self) -> Iterator[Record]:
        """Classify all waiting crops, and then store their frames one by one."""
        self._classify()
        while self._ready or (self._waiting and self._series):
            if self._ready:
                yield self._ready.popleft()
            elif self._series:
                recorded = self._series.add(self._waiting[0].entry, self._draw if self._save_frames else None)
                stored = self._waiting.popleft().entry
                self._look_again_at_unnamed(self._series, stored, recorded)
                self._ready += map(_record, recorded)

    def _look_again_at_unnamed(self, series: Series, entry: Entry, recorded: Sequence[Recorded]) -> None:
        """Ask for a view of each insect that no model has seen, as when a person has just split it from a visit."""
        if not (entry.tracked and self._classifier.classes):
            return
        unnamed = {sighting.box for one in recorded for sighting in one.sightings if not sighting.name.top}
        linked = zip(entry.tracked.detections, entry.tracked.visits, strict=True)
        tracks = {track for detection, track in linked if track is not None and detection.box in unnamed}
        if tracks:
            series.tracker.look_again(tracks)

    def _finish(self) -> Iterator[Record]:
        """Give the records of all frames that have been tracked."""
        yield from self._classify_and_store()
        if self._series:
            self._ready += map(_record, self._series.finish())
        yield from self._classify_and_store()

    def _draw(self, recorded: Recorded) -> None:
        assert self._save_frames is not None
        save_drawn(recorded.frame, list(_record(recorded).detections), self._save_frames)

    def _drop_waiting(self) -> None:
        """Drop the frames that a failure or an early end has left unstored, since the tracker is then ahead."""
        self._ready.clear()
        if self._waiting:
            self._waiting.clear()
            self.forget()


def _failed_entry(frame: Frame, series: Series) -> Entry:
    """Make the entry of a frame that has an error. A camera's error is an outage, which the tracker must know of."""
    if frame.kind != "camera":
        return Entry(frame)
    series.tracker.lose_camera()
    return Entry(frame, tracker=replace(series.tracker))


def _tracked_by_a_copy(series: Series, searched: Searched) -> tuple[Tracker, Tracked]:
    """Track a frame with a copy of the series' tracker, so that it can still be dropped."""
    frame, stillness = searched
    assert frame.pixels is not None
    tracker = replace(series.tracker)
    tracked = tracker.track(
        frame,
        frame.pixels,
        stillness.found or (),
        series.next_track,
        is_still=stillness.in_a_row > 0,
        is_settled=lambda track: is_beyond_doubt(series.name_of_track(track)),
    )
    return tracker, tracked


def _cut_crops(frame: Frame, looks: Mapping[int, Look]) -> dict[int, Pixels]:
    """Cut each look's crop at the frame's full resolution. Return them by track."""
    assert frame.pixels is not None
    boxes = [look.box for look in looks.values()]
    if frame.original and boxes:
        crops = cut_original_crops(frame.original, boxes)
    else:
        crops = [cut_crop(frame.pixels, box) for box in boxes]
    return dict(zip(looks, crops, strict=True))


def _record(recorded: Recorded) -> Record:
    detections = [NamedDetection.of(*sighting) for sighting in recorded.sightings]
    return Record.of(recorded.frame, detections, recorded.health)
