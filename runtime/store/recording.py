"""Records a run's frames in its database, with one transaction for each."""

from __future__ import annotations

import logging
import sqlite3
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from pstn.runtime.classification.classifier import Classifier
from pstn.runtime.classification.naming import Prediction
from pstn.runtime.io.files import printable
from pstn.runtime.sources.frame import Frame
from pstn.runtime.store import progress, redating, rows
from pstn.runtime.store.checkpoints import checkpoint
from pstn.runtime.store.connection import transaction
from pstn.runtime.store.deriving.facts import Linking, order_in_night
from pstn.runtime.store.deriving.joining import RUN_SEQUENCE
from pstn.runtime.store.deriving.mixtures import has_later_nights
from pstn.runtime.store.deriving.naming import UNNAMED
from pstn.runtime.store.deriving.nights import catch_up
from pstn.runtime.store.deriving.visits import model_name_of
from pstn.runtime.store.entries import crop_of, detection_rows, frame_row, with_jpeg
from pstn.runtime.store.frames import (
    add_frame,
    box_of,
    frame_key,
    mark_due,
    next_turn,
    picture_identity,
    place_frames,
)
from pstn.runtime.store.models import RunSettings, add_model, add_settings, read_models, read_settings
from pstn.runtime.store.open_night import OpenNight
from pstn.runtime.store.readings import add_crop, add_reading
from pstn.runtime.store.reidentifying import complete_night, read_visit_again
from pstn.runtime.store.searches import Search, StoredSearches
from pstn.runtime.store.series import Entry, Recorded, Recorder, Series, VisitDetection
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
_DETECTIONS = """SELECT x, y, d.width, d.height, angle, visit FROM frame_facts AS f JOIN links ON links.frame = id
JOIN detection_facts AS d ON d.frame = key AND d.number = links.number WHERE id = ? ORDER BY d.number"""


class _HeldFrame(NamedTuple):
    """A frame whose record waits until its night has been derived."""

    frame: Frame
    id: int | None
    """None for a file that an earlier run has stored as unreadable."""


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
        self.stored_searches = StoredSearches(db, self.settings_key)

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
        nights = redating.redate(self.db, self.night_of(frame).trap, frame.clock, zone)
        if not nights:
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
        """Return a frame's night, and add its trap if that is new."""
        name = frame.trap or ""
        if name not in self._traps:
            with transaction(self.db):
                self._traps[name] = add_trap(self.db, name, is_named=self._traps_are_named)
            self._warn_of_changed_settings(name)
        return Night(self._traps[name], frame.night.isoformat() if frame.night else "")

    def checkpoint_if_due(self) -> None:
        """Checkpoint often, so that a copy without the -wal file lacks little."""
        if time.monotonic() >= self._checkpoint_due:
            checkpoint(self.db)
            self._checkpoint_due = time.monotonic() + _CHECKPOINT_SECONDS

    def _warn_of_changed_settings(self, trap: str) -> None:
        query = "SELECT settings FROM placed_frames WHERE +trap = ? ORDER BY id DESC LIMIT 1"
        last_key = rows.value_of(self.db, query, self._traps[trap])
        if last_key is None:
            return
        before = read_settings(self.db)[last_key]
        changes = self.settings.changes_from(before)
        if not changes:
            return
        note = ""
        if not self.settings.model.names_as(before.model):
            note = " Earlier visits keep their names; --reidentify names them again."
        logger.warning("The trap %s goes on with %s.%s", trap, " and ".join(changes), note)


class _StoredSeries(Series):
    """Extends a night in place while its frames come after all that is stored.

    Frames that do not are only added. Their records wait until `finish` has derived the night afresh.
    """

    def __init__(self, recorder: StoringRecorder, first: Frame, search: Search) -> None:
        super().__init__(first, recorder.classifier, count(1))
        self._recorder = recorder
        self._db = recorder.db
        self._night = recorder.night_of(first)
        self._held: list[_HeldFrame] = []
        self._is_finished = False
        self._without_evidence: set[int] = set()
        """The tracks whose visits' crops are read again once they are looked at."""
        self._open_night: OpenNight | None = None
        """None once frames can only be added, and the night must be derived afresh."""

        self._derive_night_so_far()
        open_night = OpenNight(self._db, self._night, recorder.model, recorder.classifier)
        self._last_frame = open_night.linking.last
        self._begins_late = self._is_late(first)
        if not self._begins_late:
            self._open_night = open_night
            self.tracker = open_night.tracker(search.tracked)
            self.next_track = open_night.linking.next_track
            self._angles = open_night.angles()
            self._read_open_visits(open_night, first)

    def continues_with(self, frame: Frame) -> bool:
        if self._is_finished or not super().continues_with(frame):
            return False
        return self._is_late(frame) == self._begins_late or frame.error is not None

    def add(self, entry: Entry, draw: Callable[[Recorded], None] | None) -> list[Recorded]:
        for track in self._without_evidence.intersection(entry.views):
            self._without_evidence.remove(track)
            visit = self._open_night.visit_of(track) if self._open_night else None
            if visit:
                read_visit_again(self._db, visit, self._classifier, self._recorder.model)
        with transaction(self._db):
            recorded = self._store(entry, draw)
        self._recorder.checkpoint_if_due()
        return recorded

    def finish(self) -> list[Recorded]:
        if self._open_night:
            if has_later_nights(self._db, self._night):
                catch_up(self._db)  # They learn from what was added.
            return []
        if self._is_finished:
            return []
        self._is_finished = True
        catch_up(self._db)
        complete_night(self._db, self._night, self._classifier, self._recorder.model)
        if self._held:
            first = self._held[0].frame
            logger.info(
                "Linked %d late frames into the night of %s at the trap %s.", len(self._held), first.night, first.trap
            )
        return [self._as_derived(held) for held in self._held]

    def name_of_track(self, track: int) -> Prediction:
        """Return the model's present name for a track's visit. Late frames' tracks have none until `finish`."""
        return self._open_night.name_of_track(track) if self._open_night else UNNAMED

    def _derive_night_so_far(self) -> None:
        """Derive all that is due, and link this night again if the state of its linking is lost."""
        is_state_lost = progress.load(self._db, self._night, progress.TRACKS, Linking) is None
        if is_state_lost and rows.exists(self._db, f"SELECT 1 FROM night_frames WHERE {OF_NIGHT}", *self._night):
            mark_due(self._db, [self._night], has_new_frames=True)
        catch_up(self._db)

    def _read_open_visits(self, night: OpenNight, first: Frame) -> None:
        """Read the crops of open visits that this model has no evidence of, so that one new look does not name them.

        A name that this very model has given stands until its visit is looked at again.
        """
        now = first.time.timestamp() if first.time else 0
        model = self._recorder.settings.model
        equal_models = {key for key, stored in read_models(self._db).items() if stored.names_as(model)}
        for track, state in night.linking.state.tracks.items():
            visit = night.visit_of(track)
            if not visit or has_ended(state, now):
                continue
            name = model_name_of(self._db, visit)
            if name is None or (name.is_pooled and name.model == night.model):
                continue
            if name.prediction.top and not name.is_pooled and name.model in equal_models:
                self._without_evidence.add(track)
            else:
                read_visit_again(self._db, visit, self._classifier, night.model)

    def _is_late(self, frame: Frame) -> bool:
        """Say whether a file's frame belongs before the night's last. A camera's never does."""
        taken = frame.time or frame.near
        if frame.kind == "camera" or taken is None or self._last_frame is None:
            return False
        order = order_in_night(taken.timestamp(), printable(frame.source), frame.index)
        return order <= order_in_night(*self._last_frame)

    def _store(self, entry: Entry, draw: Callable[[Recorded], None] | None) -> list[Recorded]:
        """Add a frame's facts, and derive it in place if that can be done. Return the records that are now known."""
        frame = entry.frame
        row, detections = self._facts_of(entry)
        frame_id = None if self._has_failed_before(row) else add_frame(self._db, row, detections)
        if frame_id is None:
            return self._pass_over(frame, row["key"])
        if self._open_night and (self._open_night.has_changed() or not self._is_next(entry, row)):
            self._open_night = None
        if frame.clock:
            redating.note_frame(self._db, self._night.trap, frame_id, frame.clock)
        if self._open_night is None:
            self._add_without_deriving(entry, frame_id, row["key"], draw)
            return []
        recorded = self._with_angles(self._open_night.extend(frame_id, row, entry), entry)
        self._last_frame = self._open_night.linking.last
        if entry.search:
            self._recorder.stored_searches.save(self._night, entry.search)
        if draw and entry.tracked:
            draw(recorded)
        return [recorded]

    def _facts_of(self, entry: Entry) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Return a frame's row of `frame_facts`, with its key, and its rows of `detection_facts`."""
        row = frame_row(entry)
        row["settings"] = self._recorder.settings_key
        row["timezone"] = self._recorder.settings.trap.timezone
        row["night"] = self._night.date
        row["turn"] = self._turn_of(entry.frame)
        row["origin"] = origin_of(self._db, self._night.trap, picture_identity(row))
        self._follow_angles(entry)
        detections = detection_rows(entry, self._angles)
        row["key"] = frame_key(row, detections)
        return row, detections

    def _has_failed_before(self, row: Mapping[str, Any]) -> bool:
        """Say whether a frame is unreadable, and an earlier run has stored that."""
        if not row["error"]:
            return False
        return rows.exists(self._db, _HAS_FAILED, row["content"], row["copy"], row["position"], self._night.trap)

    def _pass_over(self, frame: Frame, key: bytes) -> list[Recorded]:
        """Take a frame that the database has already. Return its record, unless that must wait."""
        if frame.error and self._open_night:
            return [Recorded(frame)]
        if frame.error:
            self._held.append(_HeldFrame(frame, id=None))
            return []
        self._open_night = None
        frame_id = rows.value_of(self._db, "SELECT id FROM frame_facts WHERE key = ?", key)
        self._held.append(_HeldFrame(_without_pictures(frame), frame_id))
        return []

    def _add_without_deriving(
        self, entry: Entry, frame_id: int, key: bytes, draw: Callable[[Recorded], None] | None
    ) -> None:
        """Put a frame in its night, with its readings. All its crops are kept, since its visits are not known."""
        place_frames(self._db, "f.id = ?", frame_id)
        for track, view in entry.views.items():
            crop = crop_of(entry, track, frame_id, self._classifier)
            crop = with_jpeg(crop, entry, track, self._classifier)
            add_reading(self._db, key, crop, view, self._recorder.model, RUN_SEQUENCE)
            add_crop(self._db, key, crop)
        if draw and entry.tracked:
            recorded = self._with_angles(self._with_visits(entry), entry)
            unnumbered = [sighting._replace(visit=None) for sighting in recorded.sightings]
            draw(replace(recorded, sightings=unnumbered))
        self._held.append(_HeldFrame(_without_pictures(entry.frame), frame_id))

    def _is_next(self, entry: Entry, row: Mapping[str, Any]) -> bool:
        """Say whether deriving the night would take this frame after all others, and as a picture of its own."""
        if entry.tracker and self._is_late(entry.frame):
            return False
        query = _OF_ITS_FILE if row["seconds"] is None and row["content"] else _AT_ITS_TIME
        alike = self._db.execute(query, {**row, "trap": self._night.trap})
        identity = picture_identity(row)
        return all(picture_identity(other) != identity for other in alike)

    def _turn_of(self, frame: Frame) -> float:
        taken = frame.time or frame.near
        if taken and frame.kind != "camera":
            return taken.timestamp()
        return next_turn(frame.kind, taken.timestamp() if taken else None, self._last_turn())

    def _last_turn(self) -> float:
        if self._open_night is None:  # Others have added frames, of which this series knows nothing.
            return rows.value_of(self._db, f"SELECT max(turn) FROM night_frames WHERE {OF_NIGHT}", *self._night) or 0.0
        return self._last_frame.turn if self._last_frame else 0.0

    def _as_derived(self, held: _HeldFrame) -> Recorded:
        """Read a held frame's visits and names, now that its night is derived."""
        if held.frame.error:
            return Recorded(held.frame)
        sightings = []
        for row in self._db.execute(_DETECTIONS, [held.id]).fetchall():
            if name := model_name_of(self._db, row["visit"]):
                length = None if name.length_mm is None else round(name.length_mm, 1)
                prediction = replace(name.prediction, angle=row["angle"], length_mm=length)
                sightings.append(VisitDetection(box=box_of(row), visit=row["visit"], name=prediction))
        health = rows.value_of(self._db, "SELECT health FROM night_frames WHERE frame = ?", held.id)
        return Recorded(held.frame, sightings, tuple(health.split()))


def _without_pictures(frame: Frame) -> Frame:
    return replace(frame, pixels=None, original=None, jpeg=None)
