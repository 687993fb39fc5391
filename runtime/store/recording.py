"""Records a run's frames in its database, with one transaction for each."""

from __future__ import annotations

import logging
import sqlite3
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any
from zoneinfo import ZoneInfo

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.io.files import printable
from pstn.runtime.sources.frame import Frame
from pstn.runtime.store import progress, redating, rows
from pstn.runtime.store.checkpoints import checkpoint
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.deriving.facts import Linking, order_in_night
from pstn.runtime.store.deriving.joining import RUN_SEQUENCE
from pstn.runtime.store.deriving.mixtures import has_later_nights
from pstn.runtime.store.deriving.nights import catch_up
from pstn.runtime.store.deriving.visits import model_name_of
from pstn.runtime.store.entries import as_kept, crop_of, detection_rows, frame_row
from pstn.runtime.store.frames import (
    add_frame,
    box_of,
    frame_key,
    mark_due,
    picture_of_frame,
    place_frames,
)
from pstn.runtime.store.models import RunSettings, add_model, add_settings, read_models, read_settings
from pstn.runtime.store.open_night import OpenNight
from pstn.runtime.store.readings import add_crop, add_reading
from pstn.runtime.store.reidentifying import complete_night, read_visit_again
from pstn.runtime.store.searches import Search, Searches
from pstn.runtime.store.series import Entry, Recorded, Recorder, Series, Sighting
from pstn.runtime.store.traps import OF_NIGHT, Night, add_trap, origin_of
from pstn.runtime.tracking.linking import has_ended

logger = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 2.0
_HAS_FAILED = (
    "SELECT 1 FROM placed_frames WHERE content = ? AND copy = ? AND position = ? AND +trap = ? AND error NOT NULL"
)
_AT_ITS_TIME = """SELECT * FROM placed_frames
WHERE trap = :trap AND night = :night AND seconds IS :seconds AND +content IS :content"""
_OF_ITS_FILE = """SELECT * FROM placed_frames
WHERE content = :content AND copy = :copy AND position = :position AND +trap = :trap AND +night = :night"""
_SIGHTINGS = """SELECT x, y, d.width, d.height, angle, visit FROM frame_facts AS f JOIN links ON links.frame = id
JOIN detection_facts AS d ON d.frame = key AND d.number = links.number WHERE id = ? ORDER BY d.number"""


class StoringRecorder(Recorder):
    """Records frames under one set of settings, and says where those differ from a trap's last."""

    def __init__(
        self, db: sqlite3.Connection, settings: RunSettings, classifier: Classifier, *, traps_are_named: bool
    ) -> None:
        super().__init__(classifier)
        self.db = db
        self.settings = settings
        self.classifier = classifier
        self._traps_are_named = traps_are_named
        self._traps: dict[str, int] = {}
        self._checkpoint_due = 0.0
        with transaction(db):
            self.model = add_model(db, settings.model)
            self.settings_key = add_settings(db, settings)
        self.stored_searches = Searches(db, self.settings_key)

    def open_series(self, first: Frame, search: Search) -> Series:
        if first.trap is None:  # A mistyped path is no part of any night.
            return super().open_series(first, search)
        return _StoredSeries(self, first, search)

    def searches(self) -> Mapping[tuple[object, ...], Search]:
        return self.stored_searches.load()

    def follow_clock(self, frame: Frame) -> bool:
        if frame.clock is None:
            return False
        zone = ZoneInfo(self.settings.trap.timezone or "UTC")
        if not (nights := redating.redate(self.db, self.night_of(frame).trap, frame.clock, zone)):
            return False
        catch_up(self.db)
        for night in nights:
            complete_night(self.db, night, self.classifier, self.model)
        self._live_seconds = None
        return True

    def with_clock_checked(self, frame: Frame) -> Frame:
        if self._live_seconds is None:
            query = "SELECT seconds FROM placed_frames WHERE +trap = ? AND kind = 'camera' ORDER BY id DESC LIMIT 1"
            self._live_seconds = rows.value_of(self.db, query, self.night_of(frame).trap)
        return super().with_clock_checked(frame)

    def night_of(self, frame: Frame) -> Night:
        name = frame.trap or ""
        if name not in self._traps:
            with transaction(self.db):
                self._traps[name] = add_trap(self.db, name, is_named=self._traps_are_named)
            self._tell_changes(name)
        return Night(self._traps[name], frame.night.isoformat() if frame.night else "")

    def checkpoint_if_due(self) -> None:
        """Checkpoint often, so that a copy without the -wal file lacks little."""
        if time.monotonic() >= self._checkpoint_due:
            checkpoint(self.db)
            self._checkpoint_due = time.monotonic() + _CHECKPOINT_SECONDS

    def _tell_changes(self, trap: str) -> None:
        query = "SELECT settings FROM placed_frames WHERE +trap = ? ORDER BY id DESC LIMIT 1"
        if (last := rows.value_of(self.db, query, self._traps[trap])) is None:
            return
        before = read_settings(self.db)[last]
        if changes := self.settings.changes_from(before):
            note = " Earlier visits keep their names; --reidentify names them again."
            if self.settings.model.names_as(before.model):
                note = ""
            logger.warning("The trap %s goes on with %s.%s", trap, " and ".join(changes), note)


class _StoredSeries(Series):
    """Extends a night in place while its frames come after all that is stored.

    Frames that do not are only added. Their records wait until `finish` has derived the night afresh.
    """

    def __init__(self, recorder: StoringRecorder, first: Frame, search: Search) -> None:
        super().__init__(first, recorder.classifier, count(1))
        self._recorder = recorder
        self._db = db = recorder.db
        self._night = night = recorder.night_of(first)
        self._held: list[tuple[Frame, int | None]] = []
        self._is_finished = False
        self._angles: dict[int, float] = {}
        self._without_evidence: set[int] = set()
        linking = progress.load(db, night, progress.TRACKS, Linking)
        if linking is None and db.execute(f"SELECT 1 FROM night_frames WHERE {OF_NIGHT}", night).fetchone():
            mark_due(db, [night], has_new_frames=True)
        catch_up(db)
        self._open: OpenNight | None = OpenNight(db, night, recorder.model, recorder.classifier)
        self._last = self._open.linking.last
        self._begins_late = self._is_late(first)
        if self._begins_late:
            self._open = None
        else:
            self.tracker = self._open.tracker(search.tracked)
            self.next_track = self._open.linking.next_track
            self._angles = self._open.angles()
            self._take_over(self._open, first)

    def continues_with(self, frame: Frame) -> bool:
        if self._is_finished or not super().continues_with(frame):
            return False
        return self._is_late(frame) == self._begins_late or frame.error is not None

    def add(self, entry: Entry, draw: Callable[[Recorded], None] | None) -> list[Recorded]:
        for track in self._without_evidence.intersection(entry.views):
            self._without_evidence.remove(track)
            if self._open and (visit := self._open.visit_of(track)):
                read_visit_again(self._db, visit, self._recorder.classifier, self._open.model)
        with transaction(self._db):
            recorded = self._store(entry, draw)
        self._recorder.checkpoint_if_due()
        return recorded

    def finish(self) -> list[Recorded]:
        if self._open and has_later_nights(self._db, self._night):
            catch_up(self._db)  # They learn from what was added.
        if self._open or self._is_finished:
            return []
        self._is_finished = True
        catch_up(self._db)
        complete_night(self._db, self._night, self._recorder.classifier, self._recorder.model)
        if self._held:
            first, _ = self._held[0]
            logger.info(
                "Linked %d late frames into the night of %s at the trap %s.", len(self._held), first.night, first.trap
            )
        return [self._as_derived(frame, frame_id) for frame, frame_id in self._held]

    def _take_over(self, night: OpenNight, first: Frame) -> None:
        """Read the crops of open visits that this model has no evidence of, so that one new look does not name them.

        A name that this very model has given stands until its visit is looked at again.
        """
        now = first.time.timestamp() if first.time else 0
        own = {key for key, model in read_models(self._db).items() if model.names_as(self._recorder.settings.model)}
        for track, state in night.linking.state.tracks.items():
            visit = night.visit_of(track)
            name = model_name_of(self._db, visit) if visit else None
            if not (visit and name) or has_ended(state, now) or (name.is_pooled and name.model == night.model):
                continue
            if name.prediction.top and not name.is_pooled and name.model in own:
                self._without_evidence.add(track)
            else:
                read_visit_again(self._db, visit, self._recorder.classifier, night.model)

    def _is_late(self, frame: Frame) -> bool:
        """Say whether a file's frame belongs before the night's last. A camera's never does."""
        time = frame.time or frame.near
        if frame.kind == "camera" or time is None or self._last is None:
            return False
        return order_in_night(time.timestamp(), printable(frame.source), frame.index) <= order_in_night(*self._last)

    def _store(self, entry: Entry, draw: Callable[[Recorded], None] | None) -> list[Recorded]:
        db, frame = self._db, entry.frame
        row = frame_row(entry)
        row |= {"settings": self._recorder.settings_key, "turn": self._turn_of(frame)}
        row |= {"timezone": self._recorder.settings.trap.timezone, "night": self._night.date}
        row["origin"] = origin_of(db, self._night.trap, picture_of_frame(row))
        self._angles |= {track: view.reading.angle for track, view in entry.views.items()}
        detections = detection_rows(entry, self._angles)
        row["key"] = frame_key(row, detections)
        has_failed = frame.error and rows.value_of(
            db, _HAS_FAILED, row["content"], row["copy"], frame.index, self._night.trap
        )
        frame_id = None if has_failed else add_frame(db, row, detections)
        if frame_id is None and frame.error:  # An earlier run has recorded that it is unreadable.
            return self._in_turn(Recorded(frame))
        if self._open and (frame_id is None or self._open.has_changed() or not self._is_next(entry, row)):
            self._open = None
        if frame_id is None:
            self._held.append(
                (_light(frame), rows.value_of(db, "SELECT id FROM frame_facts WHERE key = ?", row["key"]))
            )
            return []
        if frame.clock:
            redating.note_frame(db, self._night.trap, frame_id, frame.clock)
        if self._open:
            recorded = self._open.extend(frame_id, row, entry)
            self._last = self._open.linking.last
            if entry.search:
                self._recorder.stored_searches.save(self._night, entry.search)
            if draw and entry.tracked:
                draw(recorded)
            return [recorded]
        place_frames(db, "f.id = ?", frame_id)
        for track, view in entry.views.items():
            crop = as_kept(crop_of(entry, track, frame_id, self._classifier), entry, track, self._classifier)
            add_reading(db, row["key"], crop, view, self._recorder.model, RUN_SEQUENCE)
            add_crop(db, row["key"], crop)
        if draw and entry.tracked:
            [unlinked] = super().add(entry, None)
            draw(replace(unlinked, sightings=[one._replace(visit=None) for one in unlinked.sightings]))
        self._held.append((_light(frame), frame_id))
        return []

    def _in_turn(self, recorded: Recorded) -> list[Recorded]:
        if self._open:
            return [recorded]
        self._held.append((recorded.frame, None))
        return []

    def _is_next(self, entry: Entry, row: Mapping[str, Any]) -> bool:
        """Say whether deriving the night would take this frame after all others, and as a picture of its own."""
        if entry.tracker and self._is_late(entry.frame):
            return False
        query = _OF_ITS_FILE if row["seconds"] is None and row["content"] else _AT_ITS_TIME
        alike = self._db.execute(query, {**row, "trap": self._night.trap})
        return picture_of_frame(row) not in map(picture_of_frame, alike)

    def _turn_of(self, frame: Frame) -> float:
        time = frame.time or frame.near
        if time and frame.kind != "camera":
            return time.timestamp()
        last = self._last[0] if self._last else 0.0
        if self._open is None:  # Others have added frames, of which this series knows nothing.
            last = rows.value_of(self._db, f"SELECT max(turn) FROM night_frames WHERE {OF_NIGHT}", *self._night) or 0
        if time is None:
            return last + 1
        return time.timestamp() if time.timestamp() > last else last + 1e-3

    def _as_derived(self, frame: Frame, frame_id: int | None) -> Recorded:
        if frame.error:
            return Recorded(frame)
        sightings = []
        for row in self._db.execute(_SIGHTINGS, [frame_id]).fetchall():
            if name := model_name_of(self._db, row["visit"]):
                length = name.length_mm and round(name.length_mm, 1)
                prediction = replace(name.prediction, angle=row["angle"], length_mm=length)
                sightings.append(Sighting(box_of(row), row["visit"], prediction))
        health = rows.value_of(self._db, "SELECT health FROM night_frames WHERE frame = ?", frame_id)
        return Recorded(frame, sightings, tuple(health.split()))


def _light(frame: Frame) -> Frame:
    return replace(frame, pixels=None, original=None, jpeg=None)
